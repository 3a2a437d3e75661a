using System.Dynamic;
using System.Globalization;
using System.Runtime.InteropServices;
using System.Text;
using System.Text.Json;

namespace ScriptHost;

/// <summary>JSON as scripts see it: ExpandoObject, List, string, bool, and long or else double.</summary>
internal static class DynamicJson
{
    public const int ValueDepth = 256;

    /// <summary>Leaves room for the request around a value.</summary>
    public const int FrameDepth = ValueDepth + 8;

    public static object? Read(JsonElement element) =>
        element.ValueKind == JsonValueKind.Undefined ? null : Read(JsonMarshal.GetRawUtf8Value(element));

    public static object? Read(ReadOnlySpan<byte> json)
    {
        var reader = new Utf8JsonReader(json, new JsonReaderOptions { MaxDepth = FrameDepth });
        reader.Read();
        return Value(ref reader, Call.Current?.Originals);
    }

    private static object? Value(ref Utf8JsonReader reader, Originals? originals)
    {
        switch (reader.TokenType)
        {
            case JsonTokenType.StartObject:
                IDictionary<string, object?> members = new ExpandoObject();
                while (reader.Read() && reader.TokenType != JsonTokenType.EndObject)
                {
                    string name = reader.GetString()!;
                    reader.Read();
                    WideObject.Set(ref members, name, Value(ref reader, originals));
                }
                originals?.Add(members);
                return members;
            case JsonTokenType.StartArray:
                List<object?> items = [];
                while (reader.Read() && reader.TokenType != JsonTokenType.EndArray)
                {
                    items.Add(Value(ref reader, originals));
                }
                return items;
            case JsonTokenType.Number:
                return Number(ref reader, originals);
            case JsonTokenType.String:
                return reader.GetString();
            case JsonTokenType.Null:
                return null;
            default:
                return reader.GetBoolean();
        }
    }

    private static object Number(ref Utf8JsonReader reader, Originals? originals)
    {
        ReadOnlySpan<byte> digits = reader.ValueSpan;
        bool isLong = reader.TryGetInt64(out long whole);
        if (isLong && !digits.SequenceEqual("-0"u8)) return whole;
        // An id too large for a long must not round, or two ids would print as one key.
        if (!isLong && !digits.ContainsAny(".eE"u8) && reader.TryGetDecimal(out decimal large)) return large;

        object box = isLong ? (object)whole : double.Parse(digits, CultureInfo.InvariantCulture);
        originals?.Add(box, Encoding.UTF8.GetString(digits));
        return box;
    }
}
