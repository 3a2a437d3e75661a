//! `GET /v1/tasks`: the loaded tasks and their faults.

use http::StatusCode;
use serde_json::{Value, json};

use super::{Body, Response, body::JSON};
use crate::task::{Catalog, Executor, Fault, Task};

pub(super) fn listing(executor: &Executor, catalog: &Catalog) -> Response {
    let rejected = executor.rejected_faults();
    let faults = catalog.faults().into_iter().chain(&rejected).map(Fault::to_string);
    let tasks = catalog.tasks().map(|task| describe(executor, task));
    let page = json!({"tasks": tasks.collect::<Value>(), "faults": faults.collect::<Value>()});
    Body::from(page.to_string()).respond(StatusCode::OK, JSON)
}

/// Without the source's address: a secret may have been written straight into it.
fn describe(executor: &Executor, task: &Task) -> Value {
    let warnings = task.warnings.iter().cloned().chain(executor.why_no_read_through(task));
    json!({
        "key": task.id.key,
        "domain": task.id.domain,
        "version": task.id.version.to_string(),
        "type": task.task_type.name(),
        "storeName": &*task.store,
        "cacheKey": task.summary().map(|summary| summary.key),
        "file": task.file.to_string_lossy(),
        "faults": task.faults.iter().map(Fault::to_string).collect::<Value>(),
        "warnings": warnings.collect::<Value>(),
    })
}
