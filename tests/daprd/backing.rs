//! `backingStore` over two of Dapr's own stores.

use std::{os::unix::process::CommandExt, process::Command};

use serde_json::json;
use tempfile::TempDir;

use crate::{
    KEY, customer,
    support::{
        daprd::{Daprd, Plan},
        pod::{Pod, STORE, task},
        program::{Program, command},
        redis::free_port,
        source::Source,
        wait::until,
    },
};

const EXACT: &str = r#"{"id":9223372036854775807}"#;

async fn check(plan: Plan, store_type: &str, connection: &str) -> (Pod, Daprd) {
    let source = Source::start();
    source.respond_json(200, EXACT);
    let purge = json!({"command": "delete", "query": {"filter": {"EQ": {"n": 7}}}});
    let pod = plan.pod().task(customer(&source)).task(task("purge", "StateStore", purge));
    let pod = pod.start().await;
    let plan = plan.component("sql", store_type, &[("connectionString", connection)]);
    let plan = plan.store(STORE, &[("backingStore", "sql")]);
    let daprd = plan.beside(&pod).start().await;

    assert_eq!(daprd.get(STORE, KEY).await.text, EXACT);
    for store in [STORE, "sql"] {
        let stored = daprd.get(store, KEY).await;
        assert_eq!(stored.text.replace(' ', ""), EXACT);
        assert!(stored.headers.contains_key("metadata.ttlexpiretime"));
    }
    pod.until_store_is_found("customer").await;
    assert_eq!((pod.get("customer?id=42").await.outcome(), source.calls()), ("hit", 1));

    let post = |path: &str, body| daprd.post(&format!("/v1.0/state/{STORE}{path}"), body);
    let upsert = |key| json!({"operation": "upsert", "request": {"key": key, "value": {"n": key}}});
    assert_eq!(
        post("/transaction", json!({"operations": [upsert("a"), upsert("b")]})).await.status,
        204
    );
    let etag = daprd.get(STORE, "a").await.headers["etag"].to_str().unwrap().to_owned();
    for status in [204, 409] {
        assert_eq!(post("", json!([{"key": "a", "value": 1, "etag": etag}])).await.status, status);
    }
    assert_eq!(post("/bulk", json!({"keys": ["b"]})).await.json[0]["key"], "b");
    daprd.delete(STORE, KEY).await;
    assert_eq!(daprd.get("sql", KEY).await.status, 204);
    (pod, daprd)
}

#[tokio::test]
async fn over_sqlite() {
    let Some(plan) = Plan::new("orders") else { return };
    check(plan, "state.sqlite", "state.db").await;
}

#[tokio::test]
async fn over_postgresql_with_its_queries() {
    let Some(plan) = Plan::new("orders") else { return };
    let (folder, port) = (TempDir::new().unwrap(), free_port());
    let mut create = postgres("initdb", &folder);
    assert!(create.args(["--no-sync", "--username", "dapr"]).output().unwrap().status.success());
    let mut serve = postgres("postgres", &folder);
    serve.args(["-h", "127.0.0.1", "-k", "", "-p", &port.to_string()]);
    let server = Program::start(serve, 0, 0);
    until("PostgreSQL is up", async || server.log().contains("ready to accept")).await;

    let connection = format!("host=127.0.0.1 port={port} user=dapr dbname=postgres");
    let (pod, daprd) = check(plan, "state.postgresql", &connection).await;
    // Without a content type PostgreSQL gets bytes, into which it cannot look.
    let metadata = json!({"contentType": "application/json"});
    let items =
        ["c", "custom:d"].map(|key| json!({"key": key, "value": {"n": 7}, "metadata": metadata}));
    daprd.post(&format!("/v1.0/state/{STORE}"), json!(items)).await;

    assert_eq!(pod.post("purge", json!({})).await.data(), &json!({"DeletedCount": 1}));
    let left = daprd
        .post(&format!("/v1.0-alpha1/state/{STORE}/query"), json!({"filter": {"EQ": {"n": 7}}}))
        .await
        .json;
    assert_eq!((&left["results"][0]["key"], left["results"].get(1)), (&json!("c"), None));
}

/// PostgreSQL refuses to run as root.
fn postgres(program: &str, folder: &TempDir) -> Command {
    const NOBODY: u32 = 65534;
    let mut postgres = command(program);
    if std::os::unix::fs::chown(folder, Some(NOBODY), None).is_ok() {
        postgres.uid(NOBODY);
    }
    postgres.current_dir(folder).env("LC_ALL", "C").env("PGDATA", folder.path());
    postgres
}
