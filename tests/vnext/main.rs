//! vNext's tasks, scripts and Execution protocol, through the real binary.

#[path = "../support/mod.rs"]
pub mod support;

mod execution;
mod expressions;
mod forwarding;
mod instance_data;
mod scripts;
mod soap;
mod specification;
mod state_store;
mod through_dapr;

use serde_json::{Value, json};

use crate::support::{
    pod::{Pod, Setup},
    vnext::{cache_aside, definition},
};

/// Adds the State Store tasks `get`, `set` and `delete`, which take their key from the request.
fn with_state_tasks(setup: Setup) -> Setup {
    let task = |command| definition(command, 17, json!({"command": command}));
    ["get", "set", "delete"].map(task).into_iter().fold(setup, Setup::task)
}

/// Adds the task `name`, which takes an `id`, and its source.
fn with_source(setup: Setup, name: &str, task_type: u8, config: Value) -> Setup {
    let (source, pattern) = (format!("{name}-source"), format!("{name}:{{id}}"));
    setup.task(definition(&source, task_type, config)).task(cache_aside(
        name,
        &source,
        json!({"keyPattern": pattern}),
    ))
}

/// What the store holds under `key`, with no mapping and no load.
async fn stored(pod: &Pod, key: &str) -> Value {
    pod.post("get", json!({"key": key})).await.data().clone()
}

/// The names of the pod's child processes.
fn children(pod: &Pod) -> Vec<String> {
    let child_name = |entry: std::fs::DirEntry| {
        let stat = std::fs::read_to_string(entry.path().join("stat")).ok()?;
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
        (rest.split(' ').nth(1)? == pod.pid().to_string()).then(|| name.to_owned())
    };
    std::fs::read_dir("/proc").unwrap().flatten().filter_map(child_name).collect()
}
