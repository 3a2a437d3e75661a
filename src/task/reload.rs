//! Loads the task files, and loads them again when they change.
//!
//! It polls. Notifications miss what matters most here: a ConfigMap changes by the swap of a link
//! inside a hidden folder, and some mounted volumes send none at all.

use std::{collections::HashSet, time::Duration};

use tokio::time::{Instant, sleep};

use super::{Catalog, Executor, Loader, load::Stamp};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// How long the files must stay as they are before they are read, so that an editor's or a deploy's
/// half-done change is not taken for the new state.
const SETTLING_TIME: Duration = Duration::from_millis(200);

/// A large tree is polled less often, so that polling takes at most this fraction of a core.
const POLLING_SHARE: u32 = 100;

/// Never ends. `after_first` is told whether the first load had no fault.
pub async fn keep_loaded(loader: &Loader, executor: &Executor, after_first: impl FnOnce(bool)) {
    let mut loaded = load(loader, executor).await;
    after_first(executor.is_ready());
    let mut reported = HashSet::new();
    let mut interval = POLL_INTERVAL;
    loop {
        sleep(interval).await;
        report_stores(executor, &mut reported);
        let started = Instant::now();
        let seen = loaded.retaken(loader).await;
        interval = POLL_INTERVAL.max(started.elapsed() * POLLING_SHARE).min(10 * POLL_INTERVAL);
        if seen != loaded {
            sleep(SETTLING_TIME).await;
            if loaded.retaken(loader).await == seen {
                loaded = load(loader, executor).await;
            }
        }
    }
}

/// Returns the files as they were before they were read. If they changed meanwhile, the result may
/// mix old with new: it is dropped, and the next poll loads them again.
async fn load(loader: &Loader, executor: &Executor) -> Inputs {
    let listed = loader.listing().await;
    let (catalog, consulted) = loader.load().await;
    let inputs = Inputs { listed, consulted };
    if executor.loaded().is_none() || inputs.retaken(loader).await == inputs {
        offer(catalog, loader, executor);
    }
    inputs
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

/// Every file that decided what a load gave.
#[derive(PartialEq, Eq)]
struct Inputs {
    listed: Vec<Stamp>,
    consulted: Vec<Stamp>,
}

impl Inputs {
    async fn retaken(&self, loader: &Loader) -> Self {
        let earlier = self.consulted.clone();
        let retake = move || earlier.iter().map(Stamp::retaken).collect();
        let consulted = tokio::task::spawn_blocking(retake).await.unwrap_or_default();
        Self { listed: loader.listing().await, consulted }
    }
}
