//! The snippets of docs/state-api.md, but for .NET's, whose SDK the tests do not install.

use std::{fs, path::Path, process::Command};

use crate::{
    examples::{build_go, node},
    support::{program::command, text::code_blocks},
    system::System,
};

const PAGE: &str = include_str!("../../docs/state-api.md");

const AROUND_GO: &str = r#"package main
import ("context"; "log"; "os"; dapr "github.com/dapr/go-sdk/client")
func run(ctx context.Context, client dapr.Client) error { SNIPPET }
func main() {
    log.SetOutput(os.Stdout)
    client, err := dapr.NewClient()
    if err == nil { err = run(context.Background(), client) }
    if err != nil { panic(err) }
}"#;

fn snippet(language: &str) -> String {
    code_blocks(PAGE, language).remove(0)
}

fn interpreted(interpreter: &str, script: &str) -> Command {
    let mut command = command(interpreter);
    command.args(["-c", script]);
    command
}

fn go(folder: &Path) -> Command {
    let file = folder.join("main.go");
    fs::write(&file, AROUND_GO.replace("SNIPPET", &snippet("go"))).unwrap();
    command(build_go(&file, folder))
}

#[tokio::test]
async fn each_snippet_reads_through_and_ends_by_invalidating_the_tag() {
    let Some(system) = System::start().await else { return };
    let folder = tempfile::tempdir().unwrap();
    let python =
        format!("from dapr.clients import DaprClient\n{}print(profile)", snippet("python"));
    let javascript = format!(
        "import {{ DaprClient }} from '@dapr/dapr';\n{}console.log(profile); await client.stop();",
        snippet("js")
    );
    let sidecar = format!("127.0.0.1:{}", system.shop.daprd.http_port());
    let shell = snippet("sh").replace("localhost:3500", &sidecar);

    // Each starts with a miss, which shows that the one before it has invalidated the entry.
    for (program, printed, calls_so_far) in [
        (interpreted("python3", &python), "Ada Lovelace", 2),
        (node(&["--input-type=module", "--eval", &javascript]), "Ada Lovelace", 4),
        (go(folder.path()), r#"miss: {"id": "42", "name": "Ada Lovelace"}"#, 5),
        (interpreted("sh", &shell), "204 No Content", 5),
    ] {
        let output = system.shop.run(program).finish().await.unwrap();
        assert!(output.contains(printed), "{output}");
        assert_eq!(system.source_calls(), calls_so_far, "after {output}");
    }
}
