//! Logs go to standard error: as text on a terminal, and as JSON anywhere else.

use std::{
    env,
    io::{IsTerminal, stderr},
    time::Duration,
};

use tokio::time::sleep;
use tracing::{Level, Metadata, level_filters::LevelFilter};
use tracing_subscriber::{
    Layer,
    filter::{Targets, filter_fn},
    fmt,
    layer::SubscriberExt,
    util::SubscriberInitExt,
};

use super::repeats::Repeats;

const REPEAT_WINDOW: Duration = Duration::from_secs(10);

/// Dropping it reports the repeats that are still held back.
pub struct Logs {
    repeats: Repeats,
}

impl Logs {
    /// `RUST_LOG` overrides `default_level`.
    pub fn start(default_level: LevelFilter) -> Self {
        let asked = env::var("RUST_LOG").ok().filter(|asked| !asked.trim().is_empty());
        let (asked, is_readable) = match asked.map(|asked| asked.trim().parse::<Targets>()) {
            Some(Ok(asked)) => (asked, true),
            unusable => (Targets::new(), unusable.is_none()),
        };
        // Any word parses as a module's name, and a misspelt level must not silence the log.
        let level = asked.default_level().unwrap_or(default_level);
        let lines = fmt::layer().with_writer(stderr).log_internal_errors(false);
        let lines = if stderr().is_terminal() {
            lines.with_target(false).boxed()
        } else {
            lines.json().flatten_event(true).boxed()
        };
        let repeats = Repeats::default();
        tracing_subscriber::registry()
            .with(lines)
            .with(repeats.clone())
            .with(filter_fn(is_safe_to_log))
            .with(asked.with_default(level))
            .init();
        if !is_readable {
            tracing::warn!("RUST_LOG is ignored; give a level such as debug, or module=level");
        }
        Self { repeats }
    }

    /// Lets held-back lines through again from time to time. Never ends.
    pub fn upkeep(&self) -> impl Future<Output = ()> + use<> {
        let repeats = self.repeats.clone();
        async move {
            loop {
                sleep(REPEAT_WINDOW).await;
                repeats.start_over();
            }
        }
    }
}

impl Drop for Logs {
    fn drop(&mut self) {
        self.repeats.start_over();
    }
}

/// At their lower levels, libraries write out URLs and frames, which hold values and secrets.
fn is_safe_to_log(line: &Metadata<'_>) -> bool {
    line.target().starts_with(env!("CARGO_CRATE_NAME")) || *line.level() <= Level::WARN
}
