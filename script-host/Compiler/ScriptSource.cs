using System.Text;
using Microsoft.CodeAnalysis;
using Microsoft.CodeAnalysis.CSharp;
using Microsoft.CodeAnalysis.CSharp.Syntax;

namespace ScriptHost;

/// <summary>Turns a <c>.csx</c> file into ordinary C#, keeping its line numbers.</summary>
internal static class ScriptSource
{
    /// <summary>The class that is put around bare methods.</summary>
    public const string BareClass = "BareScript";

    // Fixed, so that a newer SDK cannot change what a script means.
    private static readonly CSharpParseOptions Options = new(LanguageVersion.CSharp12);

    public static SyntaxTree Library(string code, string path) => Parse(WithoutEditorLines(code), path);

    public static SyntaxTree Script(string code, string path)
    {
        code = WithoutEditorLines(code);
        CompilationUnitSyntax root = AsCsx(code);
        if (!root.Members.OfType<MethodDeclarationSyntax>().Any()) return Parse(code, path);

        int start = root.Usings.LastOrDefault()?.FullSpan.End ?? 0;
        int line = root.SyntaxTree.GetText().Lines.IndexOf(start) + 1;
        return Parse($"{code[..start]}\nclass {BareClass} : ScriptBase {{\n#line {line}\n{code[start..]}\n}}", path);
    }

    /// <summary>Blanks <c>#load</c> and <c>#r</c>, which are there only for an editor's completion.</summary>
    private static string WithoutEditorLines(string code)
    {
        code = code.TrimStart('\uFEFF');
        char[] text = code.ToCharArray();
        foreach (SyntaxTrivia trivia in AsCsx(code).DescendantTrivia())
        {
            if (trivia.Kind() is SyntaxKind.LoadDirectiveTrivia or SyntaxKind.ReferenceDirectiveTrivia)
            {
                text.AsSpan(trivia.Span.Start, trivia.Span.Length).TrimEnd("\r\n").Fill(' ');
            }
        }
        return new string(text);
    }

    private static CompilationUnitSyntax AsCsx(string code) =>
        CSharpSyntaxTree.ParseText(code, Options.WithKind(SourceCodeKind.Script)).GetCompilationUnitRoot();

    private static SyntaxTree Parse(string code, string path) => CSharpSyntaxTree.ParseText(code, Options, path, Encoding.UTF8);
}
