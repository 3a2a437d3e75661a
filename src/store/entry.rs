//! A value and what is known about it.

use std::time::Duration;

use tokio::time::Instant;

use super::Metadata;
use crate::json::Payload;

#[derive(Debug, Clone, Default)]
pub struct Entry {
    pub data: Payload,
    /// Empty when the store has none for it.
    pub etag: String,
    /// The end of its TTL. After that it can only stand in for a source that is down.
    pub fresh_until: Option<Instant>,
    /// Present when a load stored it, absent after an explicit write.
    pub origin: Option<Origin>,
    pub tags: Vec<String>,
    /// What a store behind the sidecar sent with it.
    pub metadata: Metadata,
}

/// What a load records beside its value.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Origin {
    /// The source's status.
    pub status: u16,
    pub form: Form,
    /// Opaque text with which the next load can ask the source whether the value has changed.
    pub validator: Option<String>,
}

/// Whether a task stores its source's reply as it came, or after its mapping.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Form {
    #[default]
    Raw,
    Mapped,
}

/// What an entry must be like to answer a task.
#[derive(Debug, Clone, Copy, Default)]
pub struct Need<'a> {
    pub form: Form,
    pub tags: &'a [String],
}

impl Entry {
    pub fn is_fresh(&self, now: Instant) -> bool {
        self.fresh_until.is_none_or(|end| now < end)
    }

    /// The TTL that remains, if it has one.
    pub fn ttl(&self, now: Instant) -> Option<Duration> {
        self.fresh_until.map(|end| end.saturating_duration_since(now))
    }

    pub fn status(&self) -> u16 {
        self.origin.as_ref().map_or(200, |origin| origin.status)
    }

    /// An explicit write has no form and suits either. An entry that lacks one of the task's tags
    /// would outlive that tag's invalidation, so it does not suit.
    pub fn suits(&self, need: Need<'_>) -> bool {
        self.origin.as_ref().is_none_or(|origin| origin.form == need.form)
            && need.tags.iter().all(|tag| self.tags.contains(tag))
    }
}
