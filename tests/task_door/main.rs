//! The task door, through the real binary.

#[path = "../support/mod.rs"]
pub mod support;

mod keys;
mod limits;
mod loads;
mod resilience;
mod routes;
mod sources;
mod wire;

use serde_json::{Value, json};

use crate::support::{
    pod::{Pod, Setup, http_task},
    source::Source,
};

/// The call that most tests make.
const CUSTOMER: &str = "customer?id=42";

/// The task `customer`, with `more` in its config.
fn customer(url: &str, mut more: Value) -> Value {
    more["keyPattern"] = json!("c:{id}");
    http_task("customer", url, more)
}

async fn start(more: Value) -> (Source, Pod) {
    let source = Source::start();
    let pod = Setup::standalone().task(customer(&source.url("/c/{id}"), more)).start().await;
    (source, pod)
}
