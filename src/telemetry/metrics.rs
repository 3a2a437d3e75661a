//! Prometheus metrics. Labels come from task files and Components, never from callers.

use std::{sync::Arc, time::Duration};

use prometheus_client::{
    encoding::text,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};

/// How a read was answered. Responses, metrics and logs all use these words.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Hit,
    /// Not found, so this call ran the source.
    Miss,
    /// Waited for another caller's load, in this pod or another.
    Joined,
    /// A forced refresh.
    Refresh,
    /// The source is down, and the expired value was served.
    Stale,
    /// The cache failed, and the source answered.
    Bypass,
}

impl Outcome {
    /// The word for a read that ended in an error, and so has no outcome.
    pub const FAILED: &str = "error";

    const ALL: [Self; 6] =
        [Self::Hit, Self::Miss, Self::Joined, Self::Refresh, Self::Stale, Self::Bypass];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Hit => "hit",
            Self::Miss => "miss",
            Self::Joined => "joined",
            Self::Refresh => "refresh",
            Self::Stale => "stale",
            Self::Bypass => "bypass",
        }
    }
}

type Labels = Vec<(&'static str, String)>;
type Histograms = Family<Labels, Histogram, fn() -> Histogram>;

pub struct Metrics {
    registry: Registry,
    requests: Family<Labels, Counter>,
    source_calls: Family<Labels, Counter>,
    hit_seconds: Histograms,
    source_seconds: Histograms,
    store_errors: Family<Labels, Counter>,
    fenced_fills: Family<Labels, Counter>,
    breaker_open: Family<Labels, Gauge>,
    memory_bytes: Family<Labels, Gauge>,
    pub task_faults: Gauge,
}

impl Default for Metrics {
    fn default() -> Self {
        fn add<M: Metric + Clone>(to: &mut Registry, name: &str, help: &str, metric: M) -> M {
            to.register(name, help, metric.clone());
            metric
        }
        let from_10_microseconds: Histograms =
            Family::new_with_constructor(|| Histogram::new(exponential_buckets(1e-5, 4.0, 9)));
        let from_a_millisecond: Histograms =
            Family::new_with_constructor(|| Histogram::new(exponential_buckets(1e-3, 2.0, 16)));
        let mut registry = Registry::with_prefix("cache_aside");
        let to = &mut registry;
        Self {
            requests: add(to, "requests", "Reads of a cache task", Family::default()),
            source_calls: add(to, "source_calls", "Calls to a task's source", Family::default()),
            hit_seconds: add(
                to,
                "hit_duration_seconds",
                "Time to find a hit",
                from_10_microseconds,
            ),
            source_seconds: add(
                to,
                "source_duration_seconds",
                "Source latency",
                from_a_millisecond,
            ),
            store_errors: add(to, "store_errors", "Store calls that failed", Family::default()),
            fenced_fills: add(to, "fenced_fills", "Loads overtaken by a write", Family::default()),
            breaker_open: add(to, "breaker_open", "1 while a store is bypassed", Family::default()),
            memory_bytes: add(to, "memory_bytes", "Use of memoryLimit", Family::default()),
            task_faults: add(to, "task_faults", "Faults in the task files", Gauge::default()),
            registry,
        }
    }
}

impl Metrics {
    /// The handles are looked up once, so counting a hit takes no lookup.
    pub fn task(&self, task: &str) -> TaskMetrics {
        let only_task = vec![("task", label(task))];
        let with = |name, value: &str| vec![("task", label(task)), (name, value.to_owned())];
        let requests = |outcome| self.requests.get_or_create_owned(&with("outcome", outcome));
        TaskMetrics {
            by_outcome: Outcome::ALL.map(|outcome| requests(outcome.as_str())),
            failed: requests(Outcome::FAILED),
            source_ok: self.source_calls.get_or_create_owned(&with("result", "ok")),
            source_error: self.source_calls.get_or_create_owned(&with("result", "error")),
            hit_seconds: self.hit_seconds.get_or_create_owned(&only_task),
            source_seconds: self.source_seconds.get_or_create_owned(&only_task),
        }
    }

    pub fn store(&self, store: &str) -> StoreMetrics {
        let labels = vec![("store", label(store))];
        StoreMetrics {
            name: store.into(),
            errors: self.store_errors.get_or_create_owned(&labels),
            fenced_fills: self.fenced_fills.get_or_create_owned(&labels),
            breaker_open: self.breaker_open.get_or_create_owned(&labels),
            memory_bytes: self.memory_bytes.get_or_create_owned(&labels),
        }
    }

    /// Everything, in the OpenMetrics text format.
    pub fn render(&self) -> Result<String, std::fmt::Error> {
        let mut page = String::new();
        text::encode(&mut page, &self.registry)?;
        Ok(page)
    }
}

/// The encoder writes label values as they are.
fn label(value: &str) -> String {
    value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")
}

#[derive(Clone)]
pub struct TaskMetrics {
    by_outcome: [Counter; Outcome::ALL.len()],
    failed: Counter,
    source_ok: Counter,
    source_error: Counter,
    hit_seconds: Histogram,
    source_seconds: Histogram,
}

impl TaskMetrics {
    pub fn answered(&self, outcome: Outcome, took: Duration) {
        if let Some(counter) = self.by_outcome.get(outcome as usize) {
            counter.inc();
        }
        if outcome == Outcome::Hit {
            self.hit_seconds.observe(took.as_secs_f64());
        }
    }

    pub fn failed(&self) {
        self.failed.inc();
    }

    pub fn called_source(&self, succeeded: bool, took: Duration) {
        if succeeded { &self.source_ok } else { &self.source_error }.inc();
        self.source_seconds.observe(took.as_secs_f64());
    }
}

#[derive(Clone)]
pub struct StoreMetrics {
    pub name: Arc<str>,
    pub errors: Counter,
    pub fenced_fills: Counter,
    pub breaker_open: Gauge,
    pub memory_bytes: Gauge,
}
