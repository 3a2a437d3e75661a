using BBT.Workflow.Scripting;
using Microsoft.CodeAnalysis;
using Microsoft.CodeAnalysis.CSharp;
using Microsoft.CodeAnalysis.CSharp.Syntax;

namespace ScriptHost;

/// <summary>The class that runs: the one around bare methods, or the script's first that has the interface.</summary>
internal sealed class EntryClass
{
    private readonly INamedTypeSymbol contract;
    private readonly INamedTypeSymbol? entry;

    public EntryClass(SemanticModel script, bool isKey)
    {
        contract = script.Compilation.GetTypeByMetadataName((isKey ? typeof(ICacheKeyMapping) : typeof(IMapping)).FullName!)!;
        entry = script.SyntaxTree.GetRoot().DescendantNodes().OfType<TypeDeclarationSyntax>()
            .Select(declaration => script.GetDeclaredSymbol(declaration))
            .FirstOrDefault(type => type is { TypeKind: TypeKind.Class, IsAbstract: false, IsGenericType: false }
                && (type.Name == ScriptSource.BareClass || type.AllInterfaces.Contains(contract, SymbolEqualityComparer.Default)));
    }

    /// <summary>As reflection spells it.</summary>
    public string Name => ReflectionName(entry!);

    private bool IsBare => entry?.Name == ScriptSource.BareClass;

    public bool Has(string handler) =>
        contract.GetMembers(handler).Any() && entry is not null && (!IsBare || entry.GetMembers(handler).Any());

    public IEnumerable<Fault> Faults()
    {
        IMethodSymbol[] handlers = [.. contract.GetMembers().OfType<IMethodSymbol>()];
        if (entry is null || !handlers.Any(handler => Has(handler.Name)))
        {
            string names = string.Join(" or ", handlers.Select(handler => handler.Name));
            yield return new(Location.None, $"the script needs a class that implements {contract.Name}, or a bare {names} method");
            yield break;
        }
        if (!entry.InstanceConstructors.Any(constructor => constructor is { Parameters: [], DeclaredAccessibility: Accessibility.Public }))
        {
            yield return new(entry.Locations[0], $"{entry.Name} needs a public constructor that takes nothing");
        }
        // The compiler has checked a whole class against its interface, but not bare methods.
        foreach (IMethodSymbol handler in IsBare ? handlers : [])
        {
            foreach (ISymbol member in entry.GetMembers(handler.Name).Where(member => !HasSignature(member, handler)))
            {
                string parameters = string.Join(", ", handler.Parameters.Select(parameter => parameter.Type.Name));
                string result = handler.ReturnType.ToDisplayString(SymbolDisplayFormat.MinimallyQualifiedFormat);
                yield return new(member.Locations[0], $"this must be {result} {handler.Name}({parameters})");
            }
        }
    }

    private static bool HasSignature(ISymbol member, IMethodSymbol handler) =>
        member is IMethodSymbol { IsGenericMethod: false } method
        && Types(method).SequenceEqual(Types(handler), SymbolEqualityComparer.Default);

    private static IEnumerable<ISymbol> Types(IMethodSymbol method) =>
        method.Parameters.Select(parameter => parameter.Type).Append(method.ReturnType);

    private static string ReflectionName(ISymbol symbol) => symbol.ContainingSymbol switch
    {
        INamespaceSymbol { IsGlobalNamespace: true } => symbol.MetadataName,
        INamespaceSymbol outer => $"{ReflectionName(outer)}.{symbol.MetadataName}",
        var outer => $"{ReflectionName(outer)}+{symbol.MetadataName}",
    };
}
