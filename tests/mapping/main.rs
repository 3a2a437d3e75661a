//! Expressions, transforms and C# scripts, through the mapping layer's public API.

#[path = "../support/mod.rs"]
pub mod support;

mod csharp;
mod environment;
mod expressions;
mod generated;
mod isolation;
mod script_api;
mod script_values;
mod transforms;

use std::collections::BTreeMap;

use dapr_cache_aside::mapping::{Context, TaskResult};
use serde_json::{Value, json};

use crate::support::text::assert_mentions;

/// Numbers that a double would change, and members out of alphabetical order.
const EXACT: &str =
    r#"{"z":9007199254740993,"A":0.123456789012345678901234567890,"m":1.10,"n":null}"#;

fn parse(text: &str) -> Value {
    dapr_cache_aside::json::parse(text).unwrap()
}

fn names(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
}

fn nested(levels: usize) -> String {
    "[".repeat(levels) + &"]".repeat(levels)
}

fn context() -> Context {
    Context {
        headers: names(&[("customerid", "42"), ("x-channel", "web")]),
        query_parameters: names(&[("page", "2")]),
        route_values: names(&[("id", "7")]),
        body: json!({"name": "Işık Çağrı", "count": 5, "tags": ["a", "b"], "nothing": null}),
        instance: json!({
            "id": "8b1f0c52-3c0e-4b7e-9d0a-0f6d1c2e3a4b",
            "key": "order-1",
            "data": {"customer": {"id": "c 42/x"}, "exact": parse(EXACT)},
        }),
        workflow: json!("orders"),
        transition: json!({"key": "approve"}),
        domain: "core".into(),
    }
}

fn result(data: &str) -> TaskResult {
    TaskResult {
        task_key: "get-customer".into(),
        task_type: "Http",
        data: data.to_owned().into(),
        status_code: 200,
        headers: names(&[("x-request-id", "r-1")]),
        metadata: json!({"CacheHit": true}),
    }
}
