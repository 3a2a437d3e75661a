//! Loads that no caller waits for: refreshes ahead of expiry, and probes of a source that is down.

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use tracing::Instrument;

use super::{Cache, Prepare, Read, load::Job};
use crate::{
    store::{ClaimId, Claimed, Entry, Turn},
    telemetry::Outcome,
};

/// The claim group of every probe in every pod. Whoever meets such a claim learns that the source
/// is down without having to wait for it.
pub(super) const PROBE_GROUP: u64 = 0;

/// The least time between two attempts on one entry.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// How long a source counts as down after the last sign that it is.
const OUTAGE_MEMORY: Duration = Duration::from_secs(5);

const MOST_RUNNING: usize = 4096;
const MOST_OUTAGES: usize = 65_536;

/// Entries are known by a hash of key and etag, so what is noted of one never applies to the next.
pub(super) struct Background {
    hasher: RandomState,
    running: Mutex<HashSet<u64>>,
    last_seen_down: quick_cache::sync::Cache<u64, Instant>,
}

impl Default for Background {
    fn default() -> Self {
        let last_seen_down = quick_cache::sync::Cache::new(MOST_OUTAGES);
        Self { hasher: RandomState::new(), running: Mutex::default(), last_seen_down }
    }
}

impl Background {
    fn id(&self, key: &str, entry: &Entry) -> u64 {
        self.hasher.hash_one((key, &entry.etag))
    }

    pub fn note_source_down(&self, key: &str, entry: &Entry) {
        self.last_seen_down.insert(self.id(key, entry), Instant::now());
    }

    /// A probe that hangs is as good a sign as one that has just failed.
    pub fn is_source_down(&self, key: &str, entry: &Entry) -> bool {
        let id = self.id(key, entry);
        self.last_seen_down
            .get(&id)
            .is_some_and(|seen| seen.elapsed() < OUTAGE_MEMORY || self.running.lock().contains(&id))
    }

    fn begin(self: &Arc<Self>, key: &str, entry: &Entry) -> Option<Attempt> {
        let id = self.id(key, entry);
        let mut running = self.running.lock();
        let is_first = running.len() < MOST_RUNNING && running.insert(id);
        is_first.then(|| Attempt { background: self.clone(), id })
    }
}

/// This process's one attempt on an entry.
struct Attempt {
    background: Arc<Background>,
    id: u64,
}

impl Attempt {
    fn found_source_down(&self, is_down: bool) {
        if is_down {
            self.background.last_seen_down.insert(self.id, Instant::now());
        } else {
            self.background.last_seen_down.remove(&self.id);
        }
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        self.background.running.lock().remove(&self.id);
    }
}

impl Cache {
    /// Starts to replace `entry`, unless that is under way or was tried a moment ago.
    pub(super) fn refresh_in_background(
        self: &Arc<Self>,
        read: Read<'_>,
        entry: &Arc<Entry>,
        prepare: impl FnOnce() -> Prepare,
    ) {
        let Some(attempt) = self.background.begin(read.key, entry) else { return };
        let is_probe = !entry.is_fresh(Instant::now());
        let job = Job::new(read, Some(entry.clone()), Outcome::Refresh);
        let (cache, prepare) = (self.clone(), prepare());
        let attempting = async move {
            let next_attempt = Instant::now() + RETRY_INTERVAL;
            if cache.refresh(&job, prepare, &attempt, is_probe, next_attempt).await.is_none() {
                sleep_until(next_attempt).await;
            }
        };
        tokio::spawn(attempting.in_current_span());
    }

    /// Returns the entry that took the old one's place, if any did.
    async fn refresh(
        self: &Arc<Self>,
        job: &Job,
        prepare: Prepare,
        attempt: &Attempt,
        is_probe: bool,
        next_attempt: Instant,
    ) -> Option<Arc<Entry>> {
        let load = prepare.await.ok()?;
        let group = if is_probe { PROBE_GROUP } else { self.group_of(job, &load) };
        let id = ClaimId { group, serial: fastrand::u64(..) };
        let claim = self.store.claim(job.claim(id, Turn::AfterAny));
        let permit = match self.store.call(self.patience(job.read()), claim).await.ok()? {
            Claimed::Value(entry) => return Some(entry),
            Claimed::Permit(permit) => permit,
            Claimed::Wait(wait) => {
                if wait.on.group == PROBE_GROUP {
                    attempt.found_source_down(true);
                }
                return None;
            }
        };
        let loaded = job.call_source(load).await;
        let is_down = loaded.as_ref().is_err_and(|failure| failure.is_outage());
        match loaded {
            Ok(loaded) => {
                // The note stays until the fill has landed, so that no reader waits for that.
                let stored = self.fill(job, &loaded, permit).await.ok().flatten();
                attempt.found_source_down(false);
                stored
            }
            Err(_) => {
                attempt.found_source_down(is_down);
                // Keeping the claim holds the other pods to the same interval. A probe's claim also
                // says that the source is down, so it is kept only if that is true.
                if is_down || !is_probe {
                    sleep_until(next_attempt).await;
                }
                None
            }
        }
    }
}
