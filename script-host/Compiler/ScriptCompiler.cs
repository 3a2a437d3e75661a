using BBT.Workflow.Scripting;
using Microsoft.CodeAnalysis;
using Microsoft.CodeAnalysis.CSharp;
using Microsoft.CodeAnalysis.Emit;

namespace ScriptHost;

internal sealed record SourceFile(string Name, string Code);

internal sealed record CompileJob(SourceFile Script, SourceFile[] Helpers, bool IsKey);

/// <summary>The parent keeps this, so that a new host runs the script without loading the compiler.</summary>
internal sealed record ScriptAssembly(byte[] Image, string ClassName, bool HasInputHandler, bool HasOutputHandler);

/// <summary>A problem in a script, for its author.</summary>
internal sealed record Fault(Location Location, string Problem);

internal static class ScriptCompiler
{
    /// <summary>Stands for the script's name in the assembly, which scripts with the same text share.</summary>
    public const string ScriptPath = "<script>";

    private const int MaxFaults = 10;

    private static readonly MetadataReference[] References =
    [
        .. ((string)AppContext.GetData("TRUSTED_PLATFORM_ASSEMBLIES")!).Split(Path.PathSeparator)
            .Where(path => Path.GetFileName(path).StartsWith("System.", StringComparison.Ordinal))
            .Append(typeof(IMapping).Assembly.Location)
            .Select(path => AssemblyMetadata.CreateFromFile(path).GetReference()),
        AssemblyMetadata.CreateFromFile(typeof(Microsoft.CSharp.RuntimeBinder.Binder).Assembly.Location)
            .GetReference(aliases: ["global", Prelude.BinderAlias]),
    ];

    private static readonly CSharpCompilationOptions Options =
        new(OutputKind.DynamicallyLinkedLibrary, optimizationLevel: OptimizationLevel.Release, concurrentBuild: false);

    public static ScriptAssembly Compile(CompileJob job)
    {
        SyntaxTree script = ScriptSource.Script(job.Script.Code, ScriptPath);
        SyntaxTree[] authored = [script, .. job.Helpers.Select(helper => ScriptSource.Library(helper.Code, helper.Name))];
        var compilation = CSharpCompilation.Create($"script-{Guid.NewGuid():N}", [.. authored, .. Prelude.Trees], References, Options);

        using var image = new MemoryStream();
        EmitResult emitted = compilation.Emit(image, options: new(debugInformationFormat: DebugInformationFormat.Embedded));
        Refuse(job, [
            .. emitted.Diagnostics.Where(diagnostic => diagnostic.Severity == DiagnosticSeverity.Error)
                .Select(error => new Fault(error.Location, $"{error.Id}: {error.GetMessage()}")),
            .. authored.SelectMany(tree => Bans.Find(compilation.GetSemanticModel(tree))),
        ]);

        var entry = new EntryClass(compilation.GetSemanticModel(script), job.IsKey);
        Refuse(job, [.. entry.Faults()]);
        return new(image.ToArray(), entry.Name, entry.Has(nameof(IMapping.InputHandler)), entry.Has(nameof(IMapping.OutputHandler)));
    }

    private static void Refuse(CompileJob job, Fault[] faults)
    {
        if (faults.Length == 0) return;
        IEnumerable<string> lines = faults.Select(fault =>
        {
            FileLinePositionSpan place = fault.Location.GetMappedLineSpan();
            string file = place.Path is null or ScriptPath ? job.Script.Name : place.Path;
            return place.IsValid
                ? $"{file}: line {place.StartLinePosition.Line + 1}: {fault.Problem}"
                : $"{file}: {fault.Problem}";
        });
        throw new ScriptException(string.Join("; ", lines.Distinct().Take(MaxFaults)));
    }
}
