//! Loads the task files, and loads them again when they change.
//!
//! It polls. Notifications miss what matters most here: a ConfigMap changes by the swap of a link
//! inside a hidden folder, and some mounted volumes send none at all.

use std::{
    collections::HashSet,
    hash::{DefaultHasher, Hash, Hasher},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use tokio::time::{Instant, sleep};

use super::{
    Catalog, Executor, Loader,
    load::files::{self, PROJECT_FILE, Projects},
};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// How long the files must stay as they are before they are read, so that an editor's or a deploy's
/// half-done change is not taken for the new state.
const SETTLING_TIME: Duration = Duration::from_millis(200);

/// A large tree is polled less often, so that polling takes at most this fraction of a core.
const POLLING_SHARE: u32 = 100;

/// Never ends. `after_first` is told whether the first load had no fault.
pub async fn keep_loaded(loader: &Loader, executor: &Executor, after_first: impl FnOnce(bool)) {
    let mut files = Watched { paths: loader.paths.clone(), scripts: Vec::new() };
    let mut loaded = load(loader, executor, &mut files).await;
    after_first(executor.is_ready());
    let mut reported = HashSet::new();
    let mut interval = POLL_INTERVAL;
    loop {
        sleep(interval).await;
        report_stores(executor, &mut reported);
        let started = Instant::now();
        let seen = files.state().await;
        interval = POLL_INTERVAL.max(started.elapsed() * POLLING_SHARE).min(10 * POLL_INTERVAL);
        if Some(seen) != loaded {
            sleep(SETTLING_TIME).await;
            if files.state().await == seen {
                loaded = load(loader, executor, &mut files).await;
            }
        }
    }
}

/// Returns the state of the files that were loaded, if they did not change meanwhile.
async fn load(loader: &Loader, executor: &Executor, files: &mut Watched) -> Option<u64> {
    let (before, started) = (files.state().await, std::time::SystemTime::now());
    let (catalog, scripts) = loader.load().await;
    let is_whole = files.state().await == before;
    files.scripts = scripts;
    let state = files.state().await;
    if is_whole || executor.loaded().is_none() {
        offer(catalog, loader, executor);
    }
    // A script that is watched for the first time has no earlier state to be compared with.
    let was_edited = |path: &PathBuf| {
        let modified = path.metadata().and_then(|it| it.modified());
        modified.is_ok_and(|at| at >= started && at.elapsed().is_ok())
    };
    (is_whole && !files.scripts.iter().any(was_edited)).then_some(state)
}

fn offer(catalog: Catalog, loader: &Loader, executor: &Executor) {
    let (tasks, faults) = (catalog.tasks().count(), catalog.faults());
    faults.iter().for_each(|fault| tracing::error!(%fault, "a task file has a fault"));
    for task in catalog.tasks() {
        task.warnings
            .iter()
            .for_each(|it| tracing::warn!(task = %task.id, warning = it, "check this task"));
    }
    let faults = faults.len();
    loader.metrics().task_faults.set(i64::try_from(faults).unwrap_or(i64::MAX));
    if executor.offer(catalog) {
        tracing::info!(tasks, faults, "loaded the tasks");
    } else {
        tracing::error!(
            faults,
            "the changed task files have faults, so the previous tasks stay in use"
        );
    }
}

fn report_stores(executor: &Executor, reported: &mut HashSet<String>) {
    let Some(catalog) = executor.loaded() else { return };
    let reasons =
        catalog.tasks().filter_map(|task| Some((task, executor.why_no_read_through(task)?)));
    let current: HashSet<_> =
        reasons.map(|(task, why)| format!("task {}: {why}", task.id)).collect();
    current.difference(reported).for_each(|warning| tracing::warn!(warning, "check this task"));
    *reported = current;
}

#[derive(Clone)]
struct Watched {
    paths: Vec<PathBuf>,
    scripts: Vec<PathBuf>,
}

impl Watched {
    /// Changes when any of the files does, or when one comes or goes.
    async fn state(&self) -> u64 {
        let watched = self.clone();
        tokio::task::spawn_blocking(move || watched.hash_files()).await.unwrap_or_default()
    }

    fn hash_files(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        let mut add = |path: &Path| {
            let stamp =
                path.metadata().map(|it| (it.ino(), it.size(), it.ctime(), it.ctime_nsec()));
            (path, stamp.ok()).hash(&mut hasher);
        };
        let mut projects = Projects::default();
        for path in &self.paths {
            for file in files::json_files(path, &mut projects) {
                add(&file.unwrap_or_else(|fault| fault.file));
            }
            match projects.around(path) {
                Some(Ok(project)) => add(&project.root.join(PROJECT_FILE)),
                Some(Err(fault)) => add(&fault.file),
                None => {}
            }
        }
        self.scripts.iter().for_each(|script| add(script));
        hasher.finish()
    }
}
