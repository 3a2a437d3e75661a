using System.Reflection;
using System.Runtime.InteropServices;
using System.Runtime.Loader;
using BBT.Workflow.Definitions;
using BBT.Workflow.Scripting;

namespace ScriptHost;

/// <summary>A compiled script's handlers. Each call gets a new instance of the script's class.</summary>
internal sealed class LoadedScript : IDisposable
{
    private readonly AssemblyLoadContext loadContext = new(name: null, isCollectible: true);
    private readonly byte[] image;
    private readonly Handler<ScriptResponse>? input;
    private readonly Handler<ScriptResponse>? output;
    private readonly Handler<string>? key;

    public LoadedScript(byte[] image, string className)
    {
        this.image = image;
        Type entry = loadContext.LoadFromStream(new MemoryStream(image)).GetType(className, throwOnError: true)!;
        input = Handler<ScriptResponse>.Find(entry, typeof(IMapping), nameof(IMapping.InputHandler));
        output = Handler<ScriptResponse>.Find(entry, typeof(IMapping), nameof(IMapping.OutputHandler));
        key = Handler<string>.Find(entry, typeof(ICacheKeyMapping), nameof(ICacheKeyMapping.Handler));
    }

    public void Input(WorkflowTask task, ScriptContext context) => Required(input).Run(task, context);

    public ScriptResponse? Output(ScriptContext context) => Required(output).Run(context);

    public string? Key(ScriptContext context) => Required(key).Run(context);

    /// <summary>Whether the author wrote this text in quotes. An assembly keeps those as UTF-16.</summary>
    public bool HasLiteral(string text) => image.AsSpan().IndexOf(MemoryMarshal.AsBytes(text.AsSpan())) >= 0;

    public void Dispose() => loadContext.Unload();

    private static Handler<T> Required<T>(Handler<T>? handler) =>
        handler ?? throw new ScriptException("the script has no such handler");

    private sealed class Handler<T>(ConstructorInvoker constructor, MethodInvoker method)
    {
        public static Handler<T>? Find(Type entry, Type contract, string name)
        {
            const BindingFlags Any = BindingFlags.Public | BindingFlags.NonPublic | BindingFlags.Instance | BindingFlags.Static;
            MethodInfo? method = entry.Name == ScriptSource.BareClass ? entry.GetMethod(name, Any)
                : contract.IsAssignableFrom(entry) ? contract.GetMethod(name)
                : null;
            if (method is null) return null;
            return new(ConstructorInvoker.Create(entry.GetConstructor(Type.EmptyTypes)!), MethodInvoker.Create(method));
        }

        public T? Run(params Span<object?> arguments) =>
            ((Task<T?>)method.Invoke(constructor.Invoke(), arguments)!).GetAwaiter().GetResult();
    }
}
