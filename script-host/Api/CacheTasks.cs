using System.Text.Json;

namespace BBT.Workflow.Definitions;

/// <summary>A task that addresses an entry of a store.</summary>
public abstract class EntryTask : WorkflowTask
{
    private protected EntryTask()
    {
    }

    public string CacheKey => Json("key") is { ValueKind: JsonValueKind.String } key ? key.ToString() : "";
    public string StoreName => Text("storeName") ?? "";
    public int? TtlInSeconds => Number("ttlInSeconds");
    public string? Consistency => Text("consistency");

    /// <summary>Null makes a blank key, which fails the task. It must not bring back the static key.</summary>
    public void SetCacheKey(string? cacheKey) => Set("key", cacheKey ?? "");

    public void SetStoreName(string? storeName) => Set("storeName", storeName);
    public void SetTtlInSeconds(int? ttlInSeconds) => Set("ttlInSeconds", ttlInSeconds);
}

public sealed class CacheAsideTask : EntryTask
{
    public bool BypassOnCacheError => Flag("bypassOnCacheError") ?? true;
    public bool ForceRefresh => Flag("forceRefresh") ?? false;
}

public sealed class StateStoreTask : EntryTask
{
    public string Command => Text("command") ?? "";
    public IReadOnlyList<string>? CacheKeys => Texts("keys");
    public JsonElement Query => Json("query");
    public JsonElement Value => Json("value");
    public JsonElement Metadata => Json("metadata");
    public string? ETag => Text("etag");
    public string? Concurrency => Text("concurrency");

    public void SetCommand(string command) => SetRequired("command", command);
    public void SetCacheKeys(IReadOnlyList<string>? cacheKeys) => Set("keys", cacheKeys);
    public void SetValue(object? value) => Set("value", value);
    public void SetMetadata(Dictionary<string, string?> metadata) => Set("metadata", metadata);
}
