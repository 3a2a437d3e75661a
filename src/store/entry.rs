//! A value and what is known about it.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use smallstr::SmallString;
use tokio::time::Instant;

use super::Metadata;
use crate::json::{self, Payload};

#[derive(Debug, Clone, Default)]
pub struct Entry {
    pub data: Payload,
    /// Empty when the store has none for it. Ours fit in place, which spares a hit one pointer.
    pub etag: SmallString<[u8; 16]>,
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

    /// The value's bytes, held by way of the entry. A clone of them would keep its count in another
    /// place in memory, which a hit would have to wait for.
    pub fn bytes(self: &Arc<Self>) -> Bytes {
        struct Holder(Arc<Entry>);
        impl AsRef<[u8]> for Holder {
            fn as_ref(&self) -> &[u8] {
                self.0.data.bytes()
            }
        }
        Bytes::from_owner(Holder(self.clone()))
    }

    /// The value as JSON text: itself if it is JSON, else a string that holds it.
    pub fn json(self: &Arc<Self>) -> Bytes {
        if self.data.is_json() {
            return self.bytes();
        }
        json::quote(&String::from_utf8_lossy(self.data.bytes())).into()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_that_are_not_json_become_a_string() {
        let as_json = |bytes: &'static [u8]| {
            Arc::new(Entry { data: Bytes::from(bytes).into(), ..Entry::default() }).json()
        };
        assert_eq!(as_json(b"{\"a\": 1}"), "{\"a\": 1}");
        assert_eq!(as_json(b"1, \"IsSuccess\": false"), r#""1, \"IsSuccess\": false""#);
        assert_eq!(as_json(b""), "\"\"");
        assert_eq!(as_json(b"\"\xff\""), "\"\\\"\u{fffd}\\\"\"");
    }
}
