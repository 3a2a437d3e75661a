using System.Text.Json;
using ScriptHost;

// The engine's objects, as far as a caller describes them in its request.

namespace BBT.Workflow.Instances
{
    public sealed class Instance
    {
        private readonly string? id;

        internal Instance(JsonElement instance)
        {
            id = instance.Member("id").Text();
            Key = instance.Member("key").Text();
            Flow = instance.Member("flow").Text();
            Status = instance.Member("status").Text();
            CurrentState = instance.Member("currentState").Text();
            EffectiveState = instance.Member("effectiveState").Text();
            LatestData = new(DynamicJson.Read(instance.Member("data")), instance.Member("version").Text(), instance.Member("etag").Text());
        }

        /// <summary>Throws without one, since callers would otherwise share the empty GUID.</summary>
        public Guid Id => Guid.TryParse(id, out Guid guid) ? guid : throw new ScriptException("the request's instance.id is missing or is not a GUID");

        public string? Key { get; }
        public string? Flow { get; }
        public string? Status { get; }
        public string? CurrentState { get; }
        public string? EffectiveState { get; }
        public InstanceData LatestData { get; }
        public dynamic? Data => LatestData.Attributes;
    }

    public sealed record InstanceData(dynamic? Attributes, string? Version, string? ETag);
}

namespace BBT.Workflow.Definitions
{
    public sealed class Workflow
    {
        internal Workflow(JsonElement workflow, string domain)
        {
            Key = (workflow.ValueKind == JsonValueKind.Object ? workflow.Member("key") : workflow).Text();
            Domain = workflow.Member("domain").Text() ?? domain;
            Flow = workflow.Member("flow").Text();
            Version = workflow.Member("version").Text();
        }

        public string? Key { get; }
        public string Domain { get; }
        public string? Flow { get; }
        public string? Version { get; }
    }

    public sealed class Transition
    {
        internal Transition(JsonElement transition)
        {
            Key = (transition.ValueKind == JsonValueKind.Object ? transition.Member("key") : transition).Text();
            From = transition.Member("from").Text();
            Target = transition.Member("target").Text();
        }

        public string? Key { get; }
        public string? From { get; }
        public string? Target { get; }
    }
}

namespace BBT.Workflow.Runtime
{
    public interface IRuntimeInfoProvider
    {
        string Domain { get; }
    }

    internal sealed record RuntimeInfo(string Domain) : IRuntimeInfoProvider;
}
