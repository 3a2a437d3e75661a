//! Holds back repeated warnings and errors. A store that is down fails every call, and a line for
//! each would bury the first one and slow the calls that bypass it.

use std::{
    collections::HashMap,
    fmt::{self, Write},
    sync::Arc,
};

use parking_lot::Mutex;
use tracing::{Event, Level, Subscriber, field::Field};
use tracing_subscriber::{Layer, layer::Context};

/// How often one line is written before the rest of its window is only counted.
const MOST_REPEATS: u64 = 5;

/// Past this many different lines in a window, all those from one place in the code count as one.
const MOST_LINES: usize = 256;

/// How often each line has come in this window.
#[derive(Clone, Default)]
pub(super) struct Repeats(Arc<Mutex<HashMap<String, u64>>>);

impl Repeats {
    /// Reports what was held back, and opens a new window.
    pub fn start_over(&self) {
        let counts = std::mem::take(&mut *self.0.lock());
        for (line, count) in counts.into_iter().filter(|(_, count)| *count > MOST_REPEATS) {
            tracing::warn!(line, repeats = count - MOST_REPEATS, "held back a repeated line");
        }
    }

    fn admits(&self, event: &Event<'_>) -> bool {
        let mut line = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            match field.name() {
                "message" => write!(line, "{value:?}"),
                name => write!(line, " {name}={value:?}"),
            }
            .ok();
        });
        let mut counts = self.0.lock();
        if counts.len() >= MOST_LINES && !counts.contains_key(&line) {
            event.metadata().name().clone_into(&mut line);
        }
        let count = counts.entry(line).or_default();
        *count += 1;
        *count <= MOST_REPEATS
    }
}

impl<S: Subscriber> Layer<S> for Repeats {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        let line = event.metadata();
        *line.level() > Level::WARN || line.target() == module_path!() || self.admits(event)
    }
}

#[cfg(test)]
mod tests {
    use tracing_subscriber::layer::SubscriberExt;

    use super::*;

    #[test]
    fn lines_that_all_differ_are_bounded_too() {
        let repeats = Repeats::default();
        tracing::subscriber::with_default(
            tracing_subscriber::registry().with(repeats.clone()),
            || (0..10_000).for_each(|number| tracing::warn!(number, "a script logs its input")),
        );
        let counts = repeats.0.lock();
        assert_eq!((counts.len(), counts.values().sum()), (MOST_LINES + 1, 10_000));
    }
}
