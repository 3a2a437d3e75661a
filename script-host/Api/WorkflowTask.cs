using System.Text.Json;
using ScriptHost;

namespace BBT.Workflow.Definitions;

public enum TaskType
{
    DaprHttpEndpoint = 1,
    DaprBinding = 2,
    DaprService = 3,
    Http = 6,
    GetInstanceData = 13,
    Soap = 16,
    StateStore = 17,
    CacheAside = 18,
    ExternalHttp = 22,
}

/// <summary>A view of a task's <c>config</c>. Fields that a script does not set go back as they came.</summary>
public abstract class WorkflowTask
{
    private TaskType type;

    private protected WorkflowTask()
    {
    }

    public string Key { get; private set; } = "";
    public string Domain { get; private set; } = "";
    public string Version { get; private set; } = "";
    public string Flow => "sys-tasks";
    public string Type => $"{(int)type}";
    public JsonElement Config => JsonOutput.Element(Fields);

    internal OrderedDictionary<string, JsonElement> Fields { get; } = new(StringComparer.OrdinalIgnoreCase);

    public TaskType GetTaskType() => type;

    internal static WorkflowTask From(JsonElement definition)
    {
        var type = (TaskType)definition.GetProperty("typeNumber").GetInt32();
        WorkflowTask task = type switch
        {
            TaskType.DaprHttpEndpoint => new DaprHttpEndpointTask(),
            TaskType.DaprBinding => new DaprBindingTask(),
            TaskType.DaprService => new DaprServiceTask(),
            TaskType.Http => new HttpTask(),
            TaskType.GetInstanceData => new GetInstanceDataTask(),
            TaskType.Soap => new SoapTask(),
            TaskType.StateStore => new StateStoreTask(),
            TaskType.CacheAside => new CacheAsideTask(),
            TaskType.ExternalHttp => new ExternalHttpTask(),
            _ => throw new ScriptException($"a script cannot be given a task of type {type}"),
        };
        task.type = type;
        task.Key = definition.GetProperty("key").ToString();
        task.Domain = definition.GetProperty("domain").ToString();
        task.Version = definition.GetProperty("version").ToString();
        if (definition.GetProperty("config") is { ValueKind: JsonValueKind.Object } config)
        {
            foreach (JsonProperty field in config.EnumerateObject()) task.Fields[field.Name] = field.Value;
        }
        return task;
    }

    private protected JsonElement Json(string field) => Fields.GetValueOrDefault(field);

    private protected string? Text(string field) => Json(field).Text();

    private protected int? Number(string field) => int.TryParse(Text(field), out int number) ? number : null;

    private protected bool? Flag(string field) => bool.TryParse(Text(field), out bool flag) ? flag : null;

    private protected string[]? Texts(string field) =>
        Json(field) is { ValueKind: JsonValueKind.Array } items ? [.. items.EnumerateArray().Select(item => item.ToString())] : null;

    private protected void Set(string field, object? value) => Fields[field] = JsonOutput.Element(value);

    private protected void SetRequired(string field, string? text) =>
        Set(field, string.IsNullOrWhiteSpace(text) ? throw new ScriptException($"the task's {field} cannot be set to blank text") : text);
}

/// <summary>A task that sends an HTTP request.</summary>
public abstract class RequestTask : WorkflowTask
{
    private protected RequestTask()
    {
    }

    public JsonElement? Headers => Json("headers").Present();
    public int TimeoutSeconds => Number("timeoutSeconds") ?? 30;
    public bool ValidateSSL => Flag("validateSsl") ?? true;
    public IReadOnlyList<string>? AcceptedStatusCodes => Texts("acceptedStatusCodes");

    /// <summary>Replaces all headers.</summary>
    public void SetHeaders(Dictionary<string, string?> headers) => Set("headers", headers);

    public void AddHeader(string key, string? value) => EditHeaders(headers => headers[key] = value);

    public void RemoveHeader(string key) => EditHeaders(headers => headers.Remove(key));

    private void EditHeaders(Action<OrderedDictionary<string, string?>> edit)
    {
        var headers = new OrderedDictionary<string, string?>(StringComparer.OrdinalIgnoreCase);
        if (Headers is { ValueKind: JsonValueKind.Object } present)
        {
            foreach (JsonProperty header in present.EnumerateObject()) headers[header.Name] = header.Value.Text();
        }
        edit(headers);
        Set("headers", headers);
    }
}
