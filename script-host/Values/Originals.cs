namespace ScriptHost;

/// <summary>
/// Remembers, by identity, what one call read from JSON. Scripts see plain doubles and ExpandoObjects, as
/// in vNext, yet a number that is only passed along keeps its digits, and an object its members' names.
/// </summary>
internal sealed class Originals
{
    private readonly Lock gate = new();
    private readonly Dictionary<object, string> digits = new(ReferenceEqualityComparer.Instance);
    private readonly HashSet<object> objects = new(ReferenceEqualityComparer.Instance);

    public void Add(object boxedNumber, string text)
    {
        lock (gate) digits[boxedNumber] = text;
    }

    public void Add(IDictionary<string, object?> parsed)
    {
        lock (gate) objects.Add(parsed);
    }

    public string? DigitsOf(object boxedNumber)
    {
        lock (gate) return digits.GetValueOrDefault(boxedNumber);
    }

    public bool Contains(IDictionary<string, object?> value)
    {
        lock (gate) return objects.Contains(value);
    }
}
