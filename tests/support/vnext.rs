//! Components as a vNext project has them.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

/// A task in the whole envelope, as `core/<key>@1.0.0`.
pub fn definition(key: &str, task_type: u8, config: Value) -> Value {
    json!({
        "key": key,
        "version": "1.0.0",
        "domain": "core",
        "flow": "sys-tasks",
        "flowVersion": "1.0.0",
        "tags": ["test"],
        "attributes": {"type": task_type.to_string(), "config": config},
    })
}

pub fn reference(key: &str) -> Value {
    json!({"key": key, "domain": "core", "flow": "sys-tasks", "version": "1.0.0"})
}

/// A Cache-Aside task with `config`, which refers to the task `source`.
pub fn cache_aside(key: &str, source: &str, mut config: Value) -> Value {
    config["sourceTask"] = reference(source);
    definition(key, 18, config)
}

pub fn http_get(key: &str, url: &str) -> Value {
    definition(key, 6, json!({"url": url, "method": "GET"}))
}

pub fn base64(bytes: impl AsRef<[u8]>) -> String {
    STANDARD.encode(bytes)
}

/// A script object as vNext's CLI writes it.
pub fn script(code: &str) -> Value {
    json!({"location": "./src/mapping.csx", "code": base64(code)})
}

pub fn expression(code: &str) -> Value {
    json!({"location": "dynamicExpresso", "encoding": "NAT", "code": code})
}
