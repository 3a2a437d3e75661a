using System.Dynamic;
using System.Globalization;
using System.Reflection;
using System.Security;
using System.Xml;
using ScriptHost;

namespace BBT.Workflow.Scripting.Functions;

/// <summary>Helpers for scripts. This part works on objects, lists and XML.</summary>
public abstract partial class ScriptBase
{
    private const BindingFlags AnyCase = BindingFlags.Public | BindingFlags.Instance | BindingFlags.IgnoreCase;

    protected static dynamic CreateObject() => new ExpandoObject();

    protected static bool HasProperty(object? obj, string propertyName) => TryGet(obj, propertyName, out _);

    protected static object? GetPropertyValue(object? obj, string propertyName) =>
        TryGet(obj, propertyName, out object? value) ? value : null;

    protected static T? GetPropertyValue<T>(object? obj, string propertyName) =>
        ConvertOr<T?>(GetPropertyValue(obj, propertyName), default);

    protected static T GetPropertyValue<T>(object? obj, string propertyName, T defaultValue) =>
        ConvertOr(GetPropertyValue(obj, propertyName), defaultValue);

    protected static void SetProperty(object obj, string propertyName, object? value)
    {
        if (obj is IDictionary<string, object?> members) members[propertyName] = value;
        else obj.GetType().GetProperty(propertyName, AnyCase)?.SetValue(obj, value);
    }

    protected static bool RemoveProperty(object? obj, string propertyName) =>
        obj is IDictionary<string, object?> members && members.Remove(propertyName);

    protected static Dictionary<string, object?> ToDictionary(object? obj) =>
        obj is IDictionary<string, object?> members ? new(members) : [];

    protected static List<object?> CreateList() => [];

    /// <summary>A JSON array itself, so that changes to it hold; a copy of another list; otherwise empty.</summary>
    protected static List<object?> AsList(object? list) => list switch
    {
        List<object?> items => items,
        System.Collections.IList items => [.. items.Cast<object?>()],
        _ => [],
    };

    protected static List<object?> GetList(object? obj, string propertyName) => AsList(GetPropertyValue(obj, propertyName));

    protected static List<object?> ListFilter(object? list, Func<dynamic, bool> predicate) => [.. Matching(list, predicate)];

    protected static dynamic? ListFirst(object? list, Func<dynamic, bool>? predicate = null) => Matching(list, predicate).FirstOrDefault();

    protected static dynamic? ListLast(object? list, Func<dynamic, bool>? predicate = null) => Matching(list, predicate).LastOrDefault();

    protected static bool ListAny(object? list, Func<dynamic, bool>? predicate = null) => Matching(list, predicate).Any();

    protected static int ListCount(object? list, Func<dynamic, bool>? predicate = null) => Matching(list, predicate).Count();

    protected static List<TResult> ListSelect<TResult>(object? list, Func<dynamic, TResult> selector) => AsList(list).ConvertAll(item => selector(item!));

    protected static void ListAdd(object? list, object? item) => AsList(list).Add(item);

    protected static int ListRemove(object? list, Func<dynamic, bool> predicate) => AsList(list).RemoveAll(item => predicate(item!));

    /// <summary>Null for text that is not XML. External entities are never fetched.</summary>
    protected static XmlDocument? ParseXml(string? xmlString)
    {
        try
        {
            var document = new XmlDocument { XmlResolver = null };
            document.LoadXml(xmlString ?? "");
            return document;
        }
        catch (XmlException)
        {
            return null;
        }
    }

    protected static string? XmlToString(XmlDocument? xmlDoc) => xmlDoc?.OuterXml;

    protected static string? EscapeXml(string? value) => SecurityElement.Escape(value);

    private static IEnumerable<object?> Matching(object? list, Func<object, bool>? predicate) =>
        AsList(list).Where(item => predicate?.Invoke(item!) ?? true);

    private static bool TryGet(object? obj, string name, out object? value)
    {
        switch (obj)
        {
            case IDictionary<string, object?> members:
                return members.TryGetValue(name, out value);
            case IDictionary<string, string?> names:
                value = names.TryGetValue(name, out string? text) ? text : null;
                return names.ContainsKey(name);
            default:
                PropertyInfo? property = obj?.GetType().GetProperty(name, AnyCase);
                FieldInfo? field = obj?.GetType().GetField(name, AnyCase);
                value = property?.GetValue(obj) ?? field?.GetValue(obj);
                return property is not null || field is not null;
        }
    }

    private static T ConvertOr<T>(object? value, T fallback)
    {
        if (value is T same) return same;
        if (value is null) return fallback;
        Type type = Nullable.GetUnderlyingType(typeof(T)) ?? typeof(T);
        try
        {
            return value is double && type == typeof(decimal)
                ? (T)(object)ExactBinder.ToDecimal(value)
                : (T)Convert.ChangeType(value, type, CultureInfo.InvariantCulture);
        }
        catch (Exception error) when (error is InvalidCastException or FormatException or OverflowException)
        {
            return fallback;
        }
    }
}
