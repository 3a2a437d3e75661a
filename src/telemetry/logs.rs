//! Logs go to standard error: as text on a terminal, and as JSON anywhere else.

use std::io::{IsTerminal, stderr};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;

/// `RUST_LOG` overrides `default_level`.
pub fn init_logs(default_level: LevelFilter) {
    let filter = EnvFilter::builder().with_default_directive(default_level.into()).from_env_lossy();
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(stderr);
    if stderr().is_terminal() {
        logs.with_target(false).init();
    } else {
        logs.json().flatten_event(true).init();
    }
}
