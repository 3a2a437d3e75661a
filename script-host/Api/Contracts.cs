using BBT.Workflow.Definitions;

// The types under Api/ carry vNext's names, so that its scripts compile unchanged.
namespace BBT.Workflow.Scripting;

public interface IMapping
{
    /// <summary>Works by changing <paramref name="task"/>. What it returns is not used.</summary>
    Task<ScriptResponse> InputHandler(WorkflowTask task, ScriptContext context);

    Task<ScriptResponse> OutputHandler(ScriptContext context);
}

public interface ICacheKeyMapping
{
    Task<string?> Handler(ScriptContext context);
}

/// <summary>Only <see cref="Data"/> is used. The rest matters to a workflow engine.</summary>
public sealed class ScriptResponse
{
    public dynamic? Data { get; set; }
    public string? Key { get; set; }
    public int? StatusCode { get; set; }
    public dynamic? Headers { get; set; }
    public dynamic? RouteValues { get; set; }
    public string[] Tags { get; set; } = [];
}
