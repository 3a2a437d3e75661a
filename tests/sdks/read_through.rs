use std::process::Command;

use crate::{
    examples::{build_go, example, node, python},
    support::program::command,
    system::System,
};

/// Each run is a new process, so only the cache can remember a customer.
async fn reads_through(mut system: System, program: impl Fn() -> Command) {
    let name_of = async |id: &str| {
        let mut program = program();
        program.arg(id);
        system.shop.run(program).finish().await
    };
    for (id, printed, calls_so_far) in [
        ("42", "Ada Lovelace\n", 1),
        ("42", "Ada Lovelace\n", 1),
        ("eu:7", "Cahit Arf\n", 2),
        ("43", "no such customer\n", 3),
    ] {
        assert_eq!(name_of(id).await.as_deref(), Ok(printed), "customer {id}");
        assert_eq!(system.source_calls(), calls_so_far, "after customer {id}");
    }

    system.customers_sidecar.kill();
    assert_eq!(name_of("eu:7").await.as_deref(), Ok("Cahit Arf\n"));
    let failure = name_of("44").await.expect_err("an outage must not read as a miss");
    assert!(failure.contains("cannot reach the source"), "{failure}");
}

#[tokio::test]
async fn python_reads_through_with_get_state() {
    let Some(system) = System::start().await else { return };
    reads_through(system, || python("python/read_through.py")).await;
}

#[tokio::test]
async fn javascript_reads_through_with_state_get() {
    let Some(system) = System::start().await else { return };
    reads_through(system, || node(&["read-through.js"])).await;
}

#[tokio::test]
async fn go_reads_through_with_get_state() {
    let Some(system) = System::start().await else { return };
    let folder = tempfile::tempdir().unwrap();
    let binary = build_go(&example("go/main.go"), folder.path());
    reads_through(system, || command(&binary)).await;
}
