//! What the cache is given to call on a miss, and how that describes its result.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::future::BoxFuture;

use super::Admission;
use crate::{
    store::{CallerInputs, Content, Entry, StaleWindows},
    telemetry::TaskMetrics,
};

/// Works out the source request, without sending it. A hit never pays for this.
pub type Prepare = BoxFuture<'static, Result<Load, LoadFailure>>;

pub type Loading = BoxFuture<'static, Result<Loaded, LoadFailure>>;

/// A source request that is ready to be sent.
#[derive(Clone)]
pub struct Load {
    /// Equal for loads that would send the same request. Only those share a result in memory.
    pub fingerprint: u64,
    pub admission: Arc<Admission>,
    /// For the wait to be admitted and the call together.
    pub timeout: Duration,
    pub metrics: TaskMetrics,
    /// The part of a value that an audit compares, without what differs from call to call.
    pub compared: fn(&[u8]) -> &[u8],
    /// Calls the source. It must end within the policy's `load_limit`.
    pub run: Arc<dyn Fn(Sending) -> Loading + Send + Sync>,
}

/// What the cache knows when the request is sent.
pub struct Sending {
    /// The entry that the result would replace, if the source may be asked to confirm it.
    pub previous: Option<Arc<Entry>>,
    /// How much of the timeout has gone by in the queue.
    pub waited: Duration,
    /// Whether no caller waits for the result.
    pub is_background: bool,
}

#[derive(Clone)]
pub struct Loaded {
    pub finding: Finding,
    pub storage: Storage,
    /// The source's status, which the cache only keeps.
    pub status: u16,
    /// The result's own TTL. It can shorten the policy's, but not lengthen it.
    pub ttl: Option<Duration>,
    /// The tags that the result must carry, besides those of its key.
    pub tags: Vec<String>,
    pub validator: Option<String>,
    /// Opaque bytes that come back with the value.
    pub head: Option<Bytes>,
    /// The result's own, in place of the policy's.
    pub windows: Option<StaleWindows>,
    pub caller: Option<Box<CallerInputs>>,
    /// Whether the bytes alone would read back as another answer. A store of bare values then
    /// keeps nothing.
    pub needs_origin: bool,
}

#[derive(Clone)]
pub enum Finding {
    /// A value, or an absence with the source's explanation of it, which is never stored.
    New(Content, Bytes),
    /// The source confirmed the validator that it was given.
    Unchanged,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Storage {
    /// The result replaces the key's entry.
    Store,
    /// The result is only passed on, and says nothing against the key's entry.
    KeepEntry,
    /// The result is only passed on, and the key's entry must not be served again.
    RemoveEntry,
}

impl Loaded {
    pub fn new(finding: Finding, status: u16) -> Self {
        let (ttl, tags, validator, head, windows, caller, needs_origin) = Default::default();
        let storage = Storage::Store;
        Self { finding, storage, status, ttl, tags, validator, head, windows, caller, needs_origin }
    }
}

#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct LoadFailure {
    pub kind: LoadFailureKind,
    /// Holds no key, value, address or secret.
    pub message: String,
    /// The source's status, where it answered.
    pub status: Option<u16>,
    /// The source's reply as JSON, where it had a readable one.
    pub data: Option<Bytes>,
    /// How long the source asked not to be sent this request again.
    pub retry_after: Option<Duration>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LoadFailureKind {
    /// A value of the caller's cannot go into the request.
    Refused,
    /// The task or its mapping is at fault.
    Faulty,
    /// The source answered, and the answer is not a value.
    Answered,
    /// The source cannot be reached, or says that it cannot serve now.
    Down,
    TimedOut,
    /// This process has no room for the load.
    Overloaded,
}

impl LoadFailure {
    pub fn new(kind: LoadFailureKind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string(), status: None, data: None, retry_after: None }
    }

    pub fn overloaded() -> Self {
        let message = "too many loads are waiting for this source, so this one was not sent";
        Self::new(LoadFailureKind::Overloaded, message)
    }

    /// Whether a stale value may be served instead.
    pub fn is_outage(&self) -> bool {
        use LoadFailureKind::{Down, Overloaded, TimedOut};
        matches!(self.kind, Down | TimedOut | Overloaded)
    }
}
