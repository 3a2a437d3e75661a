//! What operators and readers rely on: telemetry, the published schemas, and the manual.

#[path = "../support/mod.rs"]
pub mod support;

mod manual;
mod monitoring;
mod schemas;
mod telemetry;

use std::path::{Path, PathBuf};

use serde_json::Value;

fn in_repository(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}

fn text(relative: &str) -> String {
    std::fs::read_to_string(in_repository(relative)).unwrap()
}

/// A YAML or JSON file.
fn document(relative: &str) -> Value {
    serde_saphyr::from_str(&text(relative)).unwrap()
}
