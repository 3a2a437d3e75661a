using System.Diagnostics;
using Microsoft.CSharp.RuntimeBinder;

namespace ScriptHost;

/// <summary>A failure whose message we wrote, and which holds no value.</summary>
internal sealed class ScriptException(string message) : InvalidOperationException(message);

/// <summary>Words an exception for the caller, who must learn neither a secret nor unmapped data from it.</summary>
internal static class Failure
{
    private const int MaxCharacters = 4096;

    public static string Describe(Exception error, LoadedScript? script)
    {
        while (error is AggregateException or TypeInitializationException && error.InnerException is { } inner)
        {
            error = inner;
        }
        string problem = error switch
        {
            ScriptException => error.Message,
            _ when IsSafeToShow(error, script) => $"{error.GetType().Name}: {error.Message}",
            _ => $"{error.GetType().Name} (its message may hold data, so it is left out)",
        };
        StackFrame? frame = script is null ? null : new StackTrace(error, fNeedFileInfo: true).GetFrames()
            .FirstOrDefault(frame => frame.GetFileName() == ScriptCompiler.ScriptPath);
        problem = problem[..Math.Min(problem.Length, MaxCharacters)];
        return frame is null ? problem : $"line {frame.GetFileLineNumber()}: {problem}";
    }

    private static bool IsSafeToShow(Exception error, LoadedScript? script) => error switch
    {
        _ when script is null || script.HasLiteral(error.Message) => true,
        // The binder names types and members only.
        RuntimeBinderException => true,
        // A dictionary quotes the key that it lacks.
        KeyNotFoundException => error.Message.Split('\'') is ["The given key ", var key, " was not present in the dictionary."]
            && script.HasLiteral(key),
        _ => false,
    };
}
