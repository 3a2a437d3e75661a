using System.Buffers;
using System.Dynamic;
using System.Text.Encodings.Web;
using System.Text.Json;
using System.Text.Json.Serialization;

namespace ScriptHost;

/// <summary>Writes a script's values as JSON, under the naming rule that vNext has for each place.</summary>
internal static class JsonOutput
{
    /// <summary>The parent's limit for a source's reply.</summary>
    private const int MaxBytes = 32 << 20;

    private static readonly JsonSerializerOptions VerbatimOptions = new()
    {
        MaxDepth = DynamicJson.FrameDepth,
        Converters = { new DynamicConverter() },
    };

    private static readonly JsonSerializerOptions MappedOptions = new(VerbatimOptions)
    {
        PropertyNamingPolicy = JsonNamingPolicy.CamelCase,
        DictionaryKeyPolicy = JsonNamingPolicy.CamelCase,
        DefaultIgnoreCondition = JsonIgnoreCondition.WhenWritingNull,
        IncludeFields = true,
        Converters = { new JsonStringEnumConverter(JsonNamingPolicy.CamelCase) },
    };

    /// <summary>For <c>ScriptResponse.Data</c>: names in camelCase, and null properties left out.</summary>
    public static ReadOnlyMemory<byte> Mapped(object? value) => Write(value, MappedOptions);

    /// <summary>For what is set on a task: names as written, and nulls kept.</summary>
    public static ReadOnlyMemory<byte> Verbatim(object? value) => Write(value, VerbatimOptions);

    public static JsonElement Element(object? value) =>
        JsonElement.Parse(Verbatim(value).Span, new JsonDocumentOptions { MaxDepth = DynamicJson.FrameDepth });

    private static ReadOnlyMemory<byte> Write(object? value, JsonSerializerOptions options)
    {
        var buffer = new BoundedBuffer();
        using var writer = new Utf8JsonWriter(buffer, new JsonWriterOptions
        {
            Encoder = JavaScriptEncoder.UnsafeRelaxedJsonEscaping,
            MaxDepth = DynamicJson.ValueDepth,
        });
        try
        {
            JsonSerializer.Serialize(writer, value, options);
        }
        catch (Exception) when (writer.CurrentDepth >= DynamicJson.ValueDepth)
        {
            throw new ScriptException($"the value is nested deeper than {DynamicJson.ValueDepth} levels, or contains itself");
        }
        return buffer.Written;
    }

    /// <summary>Sees each value that is declared as <c>object</c> or <c>dynamic</c>, still in its box.</summary>
    private sealed class DynamicConverter : JsonConverter<object>
    {
        public override bool CanConvert(Type type) =>
            type == typeof(object) || type.IsAssignableTo(typeof(IDictionary<string, object?>));

        public override object Read(ref Utf8JsonReader reader, Type type, JsonSerializerOptions options) =>
            throw new NotSupportedException();

        public override void Write(Utf8JsonWriter writer, object value, JsonSerializerOptions options) =>
            Write(writer, value, options, Call.Current?.Originals);

        public override void WriteAsPropertyName(Utf8JsonWriter writer, object value, JsonSerializerOptions options) =>
            writer.WritePropertyName($"{value}");

        private static void Write(Utf8JsonWriter writer, object? value, JsonSerializerOptions options, Originals? originals)
        {
            switch (value)
            {
                case null:
                    writer.WriteNullValue();
                    break;
                case string text:
                    writer.WriteStringValue(text);
                    break;
                case double or 0L when originals?.DigitsOf(value) is { } digits:
                    writer.WriteRawValue(digits, skipInputValidation: true);
                    break;
                case long whole:
                    writer.WriteNumberValue(whole);
                    break;
                case List<object?> items:
                    writer.WriteStartArray();
                    foreach (object? item in items) Write(writer, item, options, originals);
                    writer.WriteEndArray();
                    break;
                case IDictionary<string, object?> members:
                    JsonNamingPolicy? naming = originals?.Contains(members) == true ? null : options.DictionaryKeyPolicy;
                    writer.WriteStartObject();
                    foreach ((string name, object? member) in naming is null ? members : Renamed(members, naming))
                    {
                        writer.WritePropertyName(name);
                        Write(writer, member, options, originals);
                    }
                    writer.WriteEndObject();
                    break;
                case var _ when value.GetType() == typeof(object):
                    writer.WriteRawValue("{}");
                    break;
                default:
                    JsonSerializer.Serialize(writer, value, value.GetType(), options);
                    break;
            }
        }

        /// <summary>Of two names that become one, the later wins.</summary>
        private static IDictionary<string, object?> Renamed(IDictionary<string, object?> members, JsonNamingPolicy naming)
        {
            var renamed = new OrderedDictionary<string, object?>();
            foreach ((string name, object? member) in members) renamed[naming.ConvertName(name)] = member;
            return renamed;
        }
    }

    private sealed class BoundedBuffer : IBufferWriter<byte>
    {
        private readonly ArrayBufferWriter<byte> bytes = new();

        public ReadOnlyMemory<byte> Written => bytes.WrittenMemory;

        public void Advance(int count)
        {
            if (count > MaxBytes - bytes.WrittenCount) throw new ScriptException($"the value is larger than {MaxBytes >> 20} MiB");
            bytes.Advance(count);
        }

        public Memory<byte> GetMemory(int sizeHint = 0) => bytes.GetMemory(sizeHint);

        public Span<byte> GetSpan(int sizeHint = 0) => bytes.GetSpan(sizeHint);
    }
}
