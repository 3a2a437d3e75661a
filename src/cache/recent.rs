//! What sources have lately said of a key, which changes how its next load is made.
//!
//! Both tables are bounded, and forgetting a note costs no more than a wait or a source call.

use std::{
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use bytes::Bytes;
use parking_lot::Mutex;
use quick_cache::{Weighter, sync::Cache};
use tokio::time::Instant;

use super::{LoadFailure, Policy, Storage, job::Job};
use crate::limits;

const MOST_NOTES: usize = 65_536;

/// What the pauses may take, with their replies.
const PAUSE_BYTES: u64 = 16 * 1024 * 1024;
const PAUSE_OVERHEAD: usize = 256;

/// How long a key's loads skip their claims after a reply that could not be stored.
const UNCACHEABLE_FOR: Duration = Duration::from_secs(10);

pub(super) struct Recent {
    hasher: RandomState,
    /// By key and recipe.
    uncacheable_until: Cache<u64, Instant>,
    /// By request, so that one caller's rate limit holds back no other caller.
    paused_until: Cache<u64, Pause, ByBytes>,
    last_pause_ends: Mutex<Option<Instant>>,
}

type Pause = (Instant, Box<LoadFailure>);

#[derive(Clone)]
struct ByBytes;

impl Weighter<u64, Pause> for ByBytes {
    fn weight(&self, _: &u64, (_, failure): &Pause) -> u64 {
        (PAUSE_OVERHEAD + failure.data.as_ref().map_or(0, Bytes::len)) as u64
    }
}

impl Default for Recent {
    fn default() -> Self {
        let uncacheable_until = Cache::new(MOST_NOTES);
        let paused_until = Cache::with_weighter(MOST_NOTES, PAUSE_BYTES, ByBytes);
        let last_pause_ends = Mutex::default();
        Self { hasher: RandomState::new(), uncacheable_until, paused_until, last_pause_ends }
    }
}

impl Recent {
    fn id(&self, key: &str, policy: &Policy) -> u64 {
        self.hasher.hash_one((key, policy.recipe))
    }

    pub fn is_uncacheable(&self, key: &str, policy: &Policy) -> bool {
        let until = self.uncacheable_until.get(&self.id(key, policy));
        until.is_some_and(|until| Instant::now() < until)
    }

    pub fn note_storage(&self, job: &Job, storage: Storage) {
        let id = self.id(&job.key, &job.policy);
        if storage == Storage::Store {
            self.uncacheable_until.remove(&id);
        } else {
            self.uncacheable_until.insert(id, Instant::now() + UNCACHEABLE_FOR);
        }
    }

    pub fn has_pauses(&self) -> bool {
        self.last_pause_ends.lock().is_some_and(|end| Instant::now() < end)
    }

    /// Fails as the source did, if it has asked not to be sent this request yet.
    pub fn check_pause(&self, job: &Job) -> Result<(), LoadFailure> {
        match self.paused_until.get(&job.load.fingerprint) {
            Some((until, failure)) if Instant::now() < until => {
                Err(LoadFailure { retry_after: Some(until - Instant::now()), ..*failure })
            }
            _ => Ok(()),
        }
    }

    pub fn note_failure(&self, job: &Job, failure: &LoadFailure) {
        if let Some(pause) = failure.retry_after {
            let until = Instant::now() + pause.min(limits::LONGEST_RETRY_AFTER);
            // A copy, so that it keeps no larger buffer alive.
            let data = failure.data.as_deref().filter(|it| it.len() <= limits::SMALL_VALUE_BYTES);
            let failure =
                Box::new(LoadFailure { data: data.map(Bytes::copy_from_slice), ..failure.clone() });
            self.paused_until.insert(job.load.fingerprint, (until, failure));
            let mut last_ends = self.last_pause_ends.lock();
            *last_ends = last_ends.max(Some(until));
        }
    }
}
