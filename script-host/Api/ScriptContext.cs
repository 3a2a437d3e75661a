using System.Dynamic;
using System.Text;
using System.Text.Json;
using BBT.Workflow.Definitions;
using BBT.Workflow.Instances;
using BBT.Workflow.Runtime;
using ScriptHost;

namespace BBT.Workflow.Scripting;

public sealed class ScriptContext
{
    private object? body;

    internal ScriptContext(JsonElement request)
    {
        body = DynamicJson.Read(request.GetProperty("body"));
        Headers = Names<string>(request.GetProperty("headers"), text => text);
        QueryParameters = Names<object>(request.GetProperty("queryParameters"), text => text);
        RouteValues = Names<object>(request.GetProperty("routeValues"), text => text);
        Runtime = new RuntimeInfo(request.GetProperty("domain").ToString());
        Instance = request.GetProperty("instance").Present() is { } instance ? new(instance) : null;
        Workflow = request.GetProperty("workflow").Present() is { } workflow ? new(workflow, Runtime.Domain) : null;
        Transition = request.GetProperty("transition").Present() is { } transition ? new(transition) : null;
        CurrentTransition = new(body, (object)Headers);
    }

    public dynamic? Body => body;

    /// <summary>A name that is absent throws, so that it cannot become an empty part of a key.</summary>
    public dynamic Headers { get; }

    public dynamic QueryParameters { get; }
    public dynamic RouteValues { get; }
    public Instance? Instance { get; }
    public Definitions.Workflow? Workflow { get; }
    public Transition? Transition { get; }
    public TransitionRequest CurrentTransition { get; }
    public IRuntimeInfoProvider Runtime { get; }
    public Dictionary<string, dynamic?> TaskResponse { get; } = [];
    public Dictionary<string, dynamic?> OutputResponse { get; } = [];
    public Dictionary<string, dynamic?> MetaData { get; } = [];
    public Dictionary<string, dynamic?> Definitions { get; } = [];

    /// <summary>
    /// Puts a task's response on top of the request's body. Members are replaced whole: a deep merge would
    /// let a caller add to <c>data</c>, and so to what is cached for everyone.
    /// </summary>
    internal void AddResult(JsonElement result, byte[] json)
    {
        object? data = DynamicJson.Read(json);
        KeyValuePair<string, object?>[] response =
        [
            new("data", data),
            new("body", data as string ?? Encoding.UTF8.GetString(json)),
            new("statusCode", result.GetProperty("statusCode").GetInt64()),
            new("isSuccess", true),
            new("errorMessage", null),
            new("headers", DynamicJson.Read(result.GetProperty("headers"))),
            new("metadata", DynamicJson.Read(result.GetProperty("metadata"))),
            new("executionDurationMs", 0L),
            new("taskType", result.GetProperty("taskType").GetString()),
        ];
        object own = Merged(response);
        TaskResponse[VariableName(result.GetProperty("taskKey").ToString())] = own;
        body = body is IDictionary<string, object?> request ? Merged(request.Concat(response)) : own;
    }

    private static object Merged(IEnumerable<KeyValuePair<string, object?>> members)
    {
        IDictionary<string, object?> merged = new ExpandoObject();
        foreach ((string name, object? value) in members) WideObject.Set(ref merged, name, value);
        Call.Current?.Originals.Add(merged);
        return merged;
    }

    /// <summary><c>get-customer</c> becomes <c>getCustomer</c>.</summary>
    private static string VariableName(string taskKey) => string.Concat(
        taskKey.Split(['-', '_', '.', ' '], StringSplitOptions.RemoveEmptyEntries)
            .Select((word, index) => (index == 0 ? char.ToLowerInvariant(word[0]) : char.ToUpperInvariant(word[0])) + word[1..]));

    /// <summary>Found in any letter case, unless two names differ in nothing else.</summary>
    private static Dictionary<string, T> Names<T>(JsonElement names, Func<string, T> typed)
    {
        var loose = new Dictionary<string, T>(StringComparer.OrdinalIgnoreCase);
        foreach (JsonProperty entry in names.EnumerateObject())
        {
            if (!loose.TryAdd(entry.Name, typed(entry.Value.ToString())))
            {
                return names.EnumerateObject().ToDictionary(entry => entry.Name, entry => typed(entry.Value.ToString()));
            }
        }
        return loose;
    }
}

/// <summary>The caller's body and headers, before any task's response is added.</summary>
public sealed record TransitionRequest(dynamic? Data, dynamic Header);
