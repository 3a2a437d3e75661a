using System.Text.Json;

namespace ScriptHost;

internal static class JsonMembers
{
    /// <summary>By its exact name or else in any letter case. Undefined where there is none.</summary>
    public static JsonElement Member(this JsonElement element, string name)
    {
        if (element.ValueKind != JsonValueKind.Object) return default;
        if (element.TryGetProperty(name, out JsonElement exact)) return exact;
        return element.EnumerateObject().FirstOrDefault(member => member.Name.Equals(name, StringComparison.OrdinalIgnoreCase)).Value;
    }

    public static JsonElement? Present(this JsonElement element) =>
        element.ValueKind is JsonValueKind.Undefined or JsonValueKind.Null ? null : element;

    /// <summary>A string's text, or another value's JSON.</summary>
    public static string? Text(this JsonElement element) => element.Present()?.ToString();
}
