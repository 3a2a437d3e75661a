//! Copies of hot entries in this process, kept true by Redis's key tracking.
//!
//! A copy is served only while it has a [`Proof`] for its key and for each of its tags. A proof has
//! two halves:
//!
//! - A [`Watch`], taken *before* the read was sent. Every notice of a change fires it, so it does
//!   not matter whether the notice or the reply is handled first.
//! - The [`Lease`] of the connection that the notices would come on, because a dead connection
//!   looks just like a quiet one.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};

use quick_cache::{Weighter, sync::Cache};
use smallvec::SmallVec;
use tokio::{sync::Notify, time::Instant};

use super::registry::{Member, Registry};
use crate::store::Entry;

/// A backstop for the changes that Redis does not announce, such as `SWAPDB`.
const LONGEST_LIFE: Duration = Duration::from_secs(60);

/// What a copy costs beyond its texts: its structs, its share of two tables, and rounding.
const COPY_OVERHEAD: usize = 704;
const TAG_OVERHEAD: usize = 320;

/// Only a hint: it decides how many evicted keys are remembered, and caps the number of shards.
const TYPICAL_WEIGHT: u64 = 16 * 1024;

pub struct LocalCopy {
    copies: Cache<Box<str>, Arc<Copied>, ByBytes>,
    watches: Registry<Arc<str>, Signal>,
}

struct Copied {
    entry: Arc<Entry>,
    expires: Instant,
    /// In place, since each pointer that a hit follows is likely to miss the CPU's cache.
    proofs: Proofs,
}

/// For a key, and then for each of its tags.
pub type Proofs = SmallVec<[Proof; 1]>;

pub struct Proof {
    pub watch: Watch,
    pub lease: Arc<Lease>,
}

pub type Watch = Arc<Member<Arc<str>, Signal>>;

/// Fires once, when its key may have changed.
#[derive(Default)]
pub struct Signal {
    has_fired: AtomicBool,
    waiters: Notify,
}

/// Until when the absence of notices on a connection means that nothing has changed.
pub struct Lease {
    origin: Instant,
    millis_from_origin: AtomicU64,
}

/// Forgets its keys when it is dropped, which is when a write has ended in whatever way. Redis's
/// own notice can come later than the write's reply.
pub struct Changing<'a> {
    local: &'a LocalCopy,
    keys: Vec<&'a str>,
}

impl LocalCopy {
    pub fn new(memory_limit: u64) -> Self {
        let items = usize::try_from(memory_limit / TYPICAL_WEIGHT).unwrap_or(usize::MAX);
        let copies = Cache::with_weighter(items.clamp(1, 1 << 20), memory_limit, ByBytes);
        Self { copies, watches: Registry::default() }
    }

    pub fn get(&self, key: &str) -> Option<Arc<Entry>> {
        let copied = self.copies.get(key)?;
        copied.holds(Instant::now()).then(|| copied.entry.clone())
    }

    pub fn keep(&self, key: &str, entry: Arc<Entry>, expires: Option<Instant>, proofs: Proofs) {
        let now = Instant::now();
        let latest = now + LONGEST_LIFE;
        let copied = Copied { entry, expires: expires.map_or(latest, |e| e.min(latest)), proofs };
        if copied.holds(now) {
            self.copies.insert(key.into(), Arc::new(copied));
        }
    }

    pub fn watch(&self, key: &str) -> Watch {
        self.watches.join(key.into())
    }

    pub fn changing<'a>(&'a self, keys: impl IntoIterator<Item = &'a str>) -> Changing<'a> {
        Changing { local: self, keys: keys.into_iter().collect() }
    }

    /// Voids the copy of an entry, or all the copies that carry a tag, and wakes the key's waiters.
    pub fn forget(&self, key: &str) {
        self.watches.retire(key, Signal::fire);
        self.copies.remove(key);
    }

    pub fn forget_where(&self, matches: impl Fn(&str) -> bool) {
        self.watches.retire_where(|key| matches(key), Signal::fire);
        self.copies.retain(|key, _| !matches(key));
    }

    pub fn forget_all(&self) {
        self.forget_where(|_| true);
    }

    pub fn weight(&self) -> u64 {
        self.copies.weight()
    }
}

impl Copied {
    fn holds(&self, now: Instant) -> bool {
        let is_sound = |proof: &Proof| !proof.watch.has_fired() && proof.lease.covers(now);
        now < self.expires && self.proofs.iter().all(is_sound)
    }
}

impl Signal {
    fn fire(&self) {
        self.has_fired.store(true, Ordering::SeqCst);
        self.waiters.notify_waiters();
    }

    fn has_fired(&self) -> bool {
        self.has_fired.load(Ordering::SeqCst)
    }

    pub async fn fired(&self) {
        let notified = self.waiters.notified();
        if !self.has_fired() {
            notified.await;
        }
    }
}

impl Lease {
    /// One that covers nothing yet.
    pub fn new() -> Self {
        Self { origin: Instant::now(), millis_from_origin: AtomicU64::new(0) }
    }

    pub fn extend_to(&self, end: Instant) {
        self.millis_from_origin.store(self.millis_at(end), Ordering::SeqCst);
    }

    pub fn revoke(&self) {
        self.millis_from_origin.store(0, Ordering::SeqCst);
    }

    fn covers(&self, now: Instant) -> bool {
        self.millis_at(now) < self.millis_from_origin.load(Ordering::SeqCst)
    }

    fn millis_at(&self, instant: Instant) -> u64 {
        u64::try_from(instant.duration_since(self.origin).as_millis()).unwrap_or(u64::MAX)
    }
}

impl Drop for Changing<'_> {
    fn drop(&mut self) {
        self.keys.iter().for_each(|key| self.local.forget(key));
    }
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<Box<str>, Arc<Copied>> for ByBytes {
    fn weight(&self, key: &Box<str>, copied: &Arc<Copied>) -> u64 {
        let Entry { data, origin, tags, .. } = &*copied.entry;
        let validator = origin.as_ref().and_then(|origin| origin.validator.as_ref());
        // A key or a tag is held a second time by its watch.
        let texts = 2 * key.len() + data.bytes().len() + validator.map_or(0, String::len);
        let tags: usize = tags.iter().map(|tag| 2 * tag.len() + TAG_OVERHEAD).sum();
        (texts + tags + COPY_OVERHEAD) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proof(local: &LocalCopy, key: &str) -> Proof {
        let lease = Arc::new(Lease::new());
        lease.extend_to(Instant::now() + 2 * LONGEST_LIFE);
        Proof { watch: local.watch(key), lease }
    }

    #[tokio::test(start_paused = true)]
    async fn a_reply_that_its_notice_overtook_is_not_kept() {
        let local = LocalCopy::new(1 << 20);
        let before_the_read = proof(&local, "key");
        local.forget("key");
        local.keep("key", Arc::default(), None, [before_the_read].into());
        assert!(local.get("key").is_none());
    }

    #[tokio::test(start_paused = true)]
    async fn no_copy_outlives_the_backstop() {
        let local = LocalCopy::new(1 << 20);
        local.keep("key", Arc::default(), None, [proof(&local, "key")].into());
        assert!(local.get("key").is_some());
        tokio::time::advance(LONGEST_LIFE).await;
        assert!(local.get("key").is_none());
    }
}
