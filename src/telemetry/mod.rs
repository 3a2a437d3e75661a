//! Logs and metrics.

mod logs;
mod metrics;

pub use self::{
    logs::init_logs,
    metrics::{Metrics, Outcome, StoreMetrics, TaskMetrics},
};
