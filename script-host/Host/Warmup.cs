namespace ScriptHost;

/// <summary>Pays for the first use of <c>dynamic</c> and of the serializer outside any script's time limit.</summary>
internal static class Warmup
{
    public static void Run()
    {
        dynamic? value = DynamicJson.Read("""{"items":[1.5]}"""u8);
        JsonOutput.Mapped(new { Sum = value?.items[0] + 1, Text = value?.ToString() });
    }
}
