//! From files to a [`Catalog`].
//!
//! Loading is strict where silence would give a wrong result, and lenient elsewhere. A fault fails
//! only the tasks that it touches, and all faults are found in one pass.

mod compile;
mod definition;
pub(super) mod files;
mod library;
mod scripts;
mod source;

use std::{path::PathBuf, sync::Arc};

use serde_json::Value;

use self::{compile::Compiler, definition::Definition, library::Library};
use super::{Catalog, Task, TaskType};
use crate::{mapping::ScriptHost, source::Target, telemetry::Metrics};

const DEFAULT_STORE: &str = "vnext-state";

pub struct Loader {
    pub(super) paths: Vec<PathBuf>,
    scripts: ScriptHost,
    metrics: Arc<Metrics>,
    default_store: String,
}

impl Loader {
    pub fn new(paths: Vec<PathBuf>, scripts: ScriptHost, metrics: Arc<Metrics>) -> Self {
        let named = std::env::var("DAPR_STATE_STORE_NAME").ok().filter(|it| !it.trim().is_empty());
        let default_store = named.map_or(DEFAULT_STORE.to_owned(), |name| name.trim().to_owned());
        Self { paths, scripts, metrics, default_store }
    }

    /// Also returns the script files that it looked for, which need not be under its paths.
    pub async fn load(&self) -> (Catalog, Vec<PathBuf>) {
        let paths = self.paths.clone();
        let reading = tokio::task::spawn_blocking(move || Library::read(&paths));
        let library = reading.await.unwrap_or_else(Library::unread);
        let (mut tasks, mut script_files) = (Vec::new(), Vec::new());
        for definition in library.served() {
            let (task, looked_for) = Compiler::new(self, &library, definition).compile().await;
            tasks.push(task);
            script_files.extend(looked_for);
        }
        (Catalog::new(tasks, library.faults), script_files)
    }

    /// A task whose `config` came with a request. It cannot read the environment, and is counted
    /// under one name whatever its key. `domain_target` is where its vNext source runs.
    pub async fn requested(
        &self,
        key: &str,
        task_type: TaskType,
        config: Value,
        domain_target: Option<Target>,
    ) -> Task {
        let definition = Definition::requested(key, task_type, config, domain_target);
        Compiler::new(self, &Library::default(), &definition).compile().await.0
    }

    pub(super) fn metrics(&self) -> &Metrics {
        &self.metrics
    }
}
