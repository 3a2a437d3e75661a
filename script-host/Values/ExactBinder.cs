using System.Collections.ObjectModel;
using System.Globalization;
using System.Linq.Expressions;
using System.Runtime.CompilerServices;

namespace ScriptHost;

/// <summary>
/// Keeps a number's digits through a dynamic call. For <c>list.Add(data.price)</c> C#'s binder unboxes the
/// double and boxes it anew, and <see cref="Originals"/> would not know the new box. This passes the old one.
/// </summary>
public sealed class ExactBinder(CallSiteBinder inner) : CallSiteBinder
{
    public override Expression Bind(object[] args, ReadOnlyCollection<ParameterExpression> parameters, LabelTarget returnLabel) =>
        new Rewriter().Visit(inner.Bind(args, parameters, returnLabel));

    /// <summary>From the digits, since the way through a double keeps only 15 of them.</summary>
    internal static decimal ToDecimal(object boxedDouble) =>
        Call.Current?.Originals.DigitsOf(boxedDouble) is { } digits
            ? decimal.Parse(digits, NumberStyles.Float, CultureInfo.InvariantCulture)
            : (decimal)(double)boxedDouble;

    private sealed class Rewriter : ExpressionVisitor
    {
        protected override Expression VisitUnary(UnaryExpression node)
        {
            if (!IsConversion(node) || node.Operand is not UnaryExpression unboxing || !IsConversion(unboxing)
                || unboxing.Operand is not ParameterExpression box || box.Type != typeof(object))
            {
                return base.VisitUnary(node);
            }
            if (node.Type == typeof(object) && unboxing.Type.IsPrimitive) return box;
            if (unboxing.Type == typeof(double) && (Nullable.GetUnderlyingType(node.Type) ?? node.Type) == typeof(decimal))
            {
                return Expression.Convert(Expression.Call(((Func<object, decimal>)ToDecimal).Method, box), node.Type);
            }
            return base.VisitUnary(node);
        }

        private static bool IsConversion(UnaryExpression node) =>
            node.NodeType is ExpressionType.Convert or ExpressionType.ConvertChecked or ExpressionType.Unbox;
    }
}
