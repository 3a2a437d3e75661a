using System.Net.Http.Json;

namespace ScriptHost;

/// <summary>Dapr's secrets API.</summary>
internal static class Secrets
{
    private static readonly string Endpoint =
        Setting("DAPR_HTTP_ENDPOINT")?.TrimEnd('/') ?? $"http://127.0.0.1:{Setting("DAPR_HTTP_PORT") ?? "3500"}";

    // The token is for the sidecar alone, so neither a proxy nor a redirect may see it.
    private static readonly HttpClient Client = new(new SocketsHttpHandler { UseProxy = false, AllowAutoRedirect = false })
    {
        // Within a script's own limit, which costs a new host when it is met.
        Timeout = TimeSpan.FromSeconds(4),
        MaxResponseContentBufferSize = 4 << 20,
    };

    public static async Task<Dictionary<string, string>> Get(string store, string secret)
    {
        using var request = new HttpRequestMessage(HttpMethod.Get, $"{Endpoint}/v1.0/secrets/{Segment(store)}/{Segment(secret)}");
        if (Setting("DAPR_API_TOKEN") is { } token) request.Headers.Add("dapr-api-token", token);
        try
        {
            using HttpResponseMessage response = await Client.SendAsync(request);
            if (response.StatusCode != System.Net.HttpStatusCode.OK)
            {
                throw new ScriptException($"the sidecar answered {(int)response.StatusCode} when asked for a secret");
            }
            return await response.Content.ReadFromJsonAsync<Dictionary<string, string>>() ?? [];
        }
        catch (Exception error) when (error is HttpRequestException or TaskCanceledException)
        {
            throw new ScriptException("the sidecar did not answer when asked for a secret");
        }
    }

    private static string Segment(string name) => string.IsNullOrWhiteSpace(name) || name is "." or ".."
        ? throw new ScriptException("a secret needs a store and a name")
        : Uri.EscapeDataString(name);

    private static string? Setting(string name) => Environment.GetEnvironmentVariable(name) is { Length: > 0 } value ? value : null;
}
