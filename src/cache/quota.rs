//! What one call may take, over all the keys that it reads.
//!
//! A large value is fetched only once the call has room for it in its reply, and the process has
//! memory for it. That wait is no part of any store call, so it never makes a store look sick.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use tokio::sync::{Mutex, Semaphore, SemaphorePermit};

use crate::{
    budget::{Budget, Share},
    limits,
};

static MEMORY: LazyLock<Budget> =
    LazyLock::new(|| Budget::new(limits::ANSWER_POOL_BYTES, 0, Duration::from_secs(30)));

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum NoRoom {
    #[error("a reply holds 4 MiB through daprd and 64 MiB at the proxy; read this key on its own")]
    InReply,
    #[error("too many large values are being read at once")]
    InMemory,
}

pub struct Quota {
    most_bytes: usize,
    bytes: AtomicUsize,
    /// One share for the whole call. With several, calls could each hold some and wait for more.
    memory: Mutex<Option<Share>>,
    loads: Option<Semaphore>,
    has_met_outage: AtomicBool,
}

/// One key's part of a call's quota.
pub struct Portion<'a> {
    quota: &'a Quota,
    bytes: AtomicUsize,
}

impl Default for Quota {
    fn default() -> Self {
        Self::new(usize::MAX, None)
    }
}

impl Quota {
    pub fn new(most_bytes: usize, most_loads: Option<usize>) -> Self {
        let (bytes, memory, has_met_outage) = Default::default();
        Self { most_bytes, bytes, memory, loads: most_loads.map(Semaphore::new), has_met_outage }
    }

    pub fn portion(&self) -> Portion<'_> {
        Portion { quota: self, bytes: AtomicUsize::new(0) }
    }

    /// The memory that the call has taken, if any. Keep it until the reply has been sent.
    pub fn into_memory(self) -> Option<Share> {
        self.memory.into_inner()
    }

    /// `reply`, which now keeps the call's memory until its last clone is dropped.
    pub fn pay_for(self, reply: Bytes) -> Bytes {
        self.into_memory().into_iter().fold(reply, |reply, share| share.hold_bytes(reply))
    }
}

impl Portion<'_> {
    /// Makes sure that this key has room for `bytes`, counting what it was given before.
    pub async fn cover(&self, bytes: usize) -> Result<(), NoRoom> {
        let Quota { most_bytes, bytes: taken, memory, .. } = self.quota;
        let more = bytes.saturating_sub(self.bytes.load(Relaxed));
        let fitted = |total: usize| total.checked_add(more).filter(|total| total <= most_bytes);
        let before = taken.fetch_update(Relaxed, Relaxed, fitted).map_err(|_| NoRoom::InReply)?;
        self.bytes.fetch_add(more, Relaxed);
        if more == 0 || before + more <= limits::SMALL_VALUE_BYTES {
            return Ok(());
        }
        let growing = async {
            let mut memory = memory.lock().await;
            memory.get_or_insert_with(|| MEMORY.share()).grow(more).await
        };
        // Boxed, so that a small hit does not carry the state of this wait.
        Box::pin(growing).await.map_err(|_| NoRoom::InMemory)
    }

    pub(super) fn takes_turns(&self) -> bool {
        self.quota.loads.is_some()
    }

    /// The wait ends with the call's other loads, each of which has a deadline.
    pub(super) async fn turn_to_load(&self) -> Option<SemaphorePermit<'_>> {
        self.quota.loads.as_ref()?.acquire().await.ok()
    }

    /// Once the store has kept one key of a call waiting in vain, the other keys do not try it.
    pub(super) fn has_met_outage(&self) -> bool {
        self.quota.has_met_outage.load(Relaxed)
    }

    pub(super) fn note_outage(&self) {
        self.quota.has_met_outage.store(true, Relaxed);
    }
}
