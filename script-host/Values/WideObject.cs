using System.Dynamic;
using System.Linq.Expressions;

namespace ScriptHost;

/// <summary>
/// A JSON object with very many members, such as a table keyed by id. It reads like an ExpandoObject,
/// which takes quadratic time to fill: seconds for twenty thousand members.
/// </summary>
public sealed class WideObject(IDictionary<string, object?> members)
    : OrderedDictionary<string, object?>(members), IDynamicMetaObjectProvider
{
    private const int ExpandoMembers = 256;

    /// <summary>Sets a member, and exchanges an ExpandoObject that has grown too wide.</summary>
    internal static void Set(ref IDictionary<string, object?> members, string name, object? value)
    {
        if (members is ExpandoObject && members.Count == ExpandoMembers) members = new WideObject(members);
        members[name] = value;
    }

    DynamicMetaObject IDynamicMetaObjectProvider.GetMetaObject(Expression parameter) => new Members(parameter, this);

    private sealed class Members(Expression self, WideObject value) : DynamicMetaObject(self, BindingRestrictions.Empty, value)
    {
        public override DynamicMetaObject BindGetMember(GetMemberBinder binder) => Bound(Member(binder.Name));

        public override DynamicMetaObject BindSetMember(SetMemberBinder binder, DynamicMetaObject value) =>
            Bound(Expression.Assign(Member(binder.Name), Expression.Convert(value.Expression, typeof(object))));

        private IndexExpression Member(string name) => Expression.Property(
            Expression.Convert(Expression, typeof(IDictionary<string, object?>)), "Item", Expression.Constant(name));

        private DynamicMetaObject Bound(Expression result) => new(result, BindingRestrictions.GetTypeRestriction(Expression, typeof(WideObject)));
    }
}
