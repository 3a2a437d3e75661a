//! The state door, called as daprd calls it. `tests/daprd` has the real one.

#[path = "../support/mod.rs"]
pub mod support;

mod backing;
mod lifecycle;
mod one_record;
mod plain;
mod read_through;

use serde_json::{Value, json};

use crate::support::{pod::http_task, source::Source};

const IN_MEMORY: &[(&str, &str)] = &[("inMemory", "true")];

/// Claims `custom:c:<id>`, and has `more` in its config.
fn customer(source: &Source, mut more: Value) -> Value {
    more["keyPattern"] = json!("c:{id}");
    http_task("customer", &source.url("/c/{id}"), more)
}
