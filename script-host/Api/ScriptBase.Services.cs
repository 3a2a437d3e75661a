using System.Collections;
using System.Text.RegularExpressions;
using ScriptHost;

namespace BBT.Workflow.Scripting.Functions;

/// <summary>This part reaches the log, the environment and Dapr's secrets.</summary>
public abstract partial class ScriptBase
{
    // A script passes `args:` by name. vNext fills the three parameters before it with the caller's place.

    protected static void LogTrace(string message, string? file = null, string? method = null, int line = 0, params object?[] args) =>
        Log(LogLevel.Trace, message, args);

    protected static void LogDebug(string message, string? file = null, string? method = null, int line = 0, params object?[] args) =>
        Log(LogLevel.Debug, message, args);

    protected static void LogInformation(string message, string? file = null, string? method = null, int line = 0, params object?[] args) =>
        Log(LogLevel.Information, message, args);

    protected static void LogWarning(string message, string? file = null, string? method = null, int line = 0, params object?[] args) =>
        Log(LogLevel.Warning, message, args);

    protected static void LogError(string message, string? file = null, string? method = null, int line = 0, params object?[] args) =>
        Log(LogLevel.Error, message, args);

    protected static void LogCritical(string message, string? file = null, string? method = null, int line = 0, params object?[] args) =>
        Log(LogLevel.Error, message, args);

    /// <summary>An environment variable: <c>A:B</c> is <c>A__B</c>, in any letter case.</summary>
    protected static string? GetConfigValue(string key)
    {
        string name = key.Replace(":", "__");
        return Environment.GetEnvironmentVariable(name) ?? Environment.GetEnvironmentVariables().Cast<DictionaryEntry>()
            .FirstOrDefault(variable => name.Equals($"{variable.Key}".Replace(":", "__"), StringComparison.OrdinalIgnoreCase))
            .Value as string;
    }

    protected static string GetConfigValue(string key, string defaultValue) => GetConfigValue(key) ?? defaultValue;

    protected static T? GetConfigValue<T>(string key) => ConvertOr<T?>(GetConfigValue(key), default);

    protected static T GetConfigValue<T>(string key, T defaultValue) => ConvertOr(GetConfigValue(key), defaultValue);

    protected static bool ConfigExists(string key) => GetConfigValue(key) is not null;

    protected static string? GetConnectionString(string name) => GetConfigValue($"ConnectionStrings:{name}");

    /// <param name="storeName">The Dapr component.</param>
    /// <param name="secretStore">The secret's name.</param>
    protected static Task<Dictionary<string, string>> GetSecretsAsync(string storeName, string secretStore) =>
        Secrets.Get(storeName, secretStore);

    protected static Dictionary<string, string> GetSecrets(string storeName, string secretStore) =>
        GetSecretsAsync(storeName, secretStore).GetAwaiter().GetResult();

    /// <summary>Empty where the secret lacks the key.</summary>
    protected static async Task<string> GetSecretAsync(string storeName, string secretStore, string secretKey) =>
        (await GetSecretsAsync(storeName, secretStore)).GetValueOrDefault(secretKey, "");

    protected static string GetSecret(string storeName, string secretStore, string secretKey) =>
        GetSecretAsync(storeName, secretStore, secretKey).GetAwaiter().GetResult();

    /// <summary>Each <c>{name}</c> in the message takes the next argument.</summary>
    private static void Log(LogLevel level, string? message, object?[]? args)
    {
        int next = 0;
        string text = args is null or []
            ? $"{message}"
            : Placeholder().Replace($"{message}", match => next < args.Length ? $"{args[next++]}" : match.Value);
        Call.Current?.Log(level, text);
    }

    [GeneratedRegex(@"\{[^{}]+\}")]
    private static partial Regex Placeholder();
}
