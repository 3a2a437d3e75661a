using Microsoft.CodeAnalysis;
using Microsoft.CodeAnalysis.CSharp.Syntax;

namespace ScriptHost;

/// <summary>
/// What vNext refuses to compile. This catches mistakes and is no sandbox: <c>dynamic</c> goes around it.
/// The compiler itself refuses <c>unsafe</c>, and <c>DllImport</c> lives in a banned namespace.
/// </summary>
internal static class Bans
{
    private static readonly string[] Namespaces =
        ["System.IO", "System.Net", "System.Diagnostics", "System.Reflection", "System.Runtime.InteropServices", "Microsoft.Win32"];

    public static IEnumerable<Fault> Find(SemanticModel model)
    {
        foreach (SyntaxNode node in model.SyntaxTree.GetRoot().DescendantNodes())
        {
            if (node is not (SimpleNameSyntax or BaseObjectCreationExpressionSyntax)) continue;
            // A call with a dynamic argument is not bound yet, and has only candidates.
            SymbolInfo info = model.GetSymbolInfo(node);
            ISymbol? symbol = info.Symbol ?? info.CandidateSymbols.FirstOrDefault();
            ITypeSymbol? type = symbol as ITypeSymbol ?? symbol?.ContainingType;
            string home = $"{type?.ContainingNamespace}.";
            string? banned = Namespaces.FirstOrDefault(name => home.StartsWith($"{name}.", StringComparison.Ordinal));
            // value.GetType().Name is allowed.
            if (banned is not null && (type?.Name, symbol?.Name) is not ("MemberInfo", "Name"))
            {
                yield return new(node.GetLocation(), $"{type?.Name} is in {banned}, which scripts may not use");
            }
        }
    }
}
