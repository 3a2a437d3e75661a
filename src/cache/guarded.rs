//! A store with a deadline on every call, and breakers. The cache reaches its store only through here.
//!
//! Reads and writes have a breaker each, because a store that refuses writes can still serve every
//! warm key. While the one for reads is open, a bypassable call does not use the store at all, and a
//! probe in the background waits for it to recover. While the one for writes is open, such a call
//! only skips its claim and so its fill. No probe can tell that writes work again, so now and then a
//! claim is let through as a trial. Calls that cannot be bypassed always try.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use tokio::time::{Instant, sleep, timeout};

use super::breaker::{Breaker, TRIAL_INTERVAL};
use crate::{
    limits,
    store::{
        Claim, Claimed, Consistency, Entry, Feature, Fill, Get, Looked, Metadata, Permit,
        QueryPage, Store, StoreError, Write,
    },
    telemetry::StoreMetrics,
};

/// A bulk delete walks the whole store, so it gets longer than other calls.
const BULK_DELETE_LIMIT: Duration = Duration::from_secs(300);

/// How long a call may still wait for its store, over all of its steps.
#[derive(Debug, Clone, Copy)]
pub(super) struct StoreTime {
    pub left: Duration,
    pub is_bypassable: bool,
    /// A step that runs out of what an earlier step left over says nothing of the store's health.
    is_whole: bool,
}

impl StoreTime {
    pub fn full() -> Self {
        Self::at_most(limits::STORE_CALL)
    }

    fn at_most(left: Duration) -> Self {
        Self { left, is_bypassable: false, is_whole: true }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    Reads,
    Writes,
}

#[derive(Clone)]
pub(super) struct GuardedStore(Arc<Guarded>);

struct Guarded {
    store: Arc<dyn Store>,
    timeout: Duration,
    reads: Breaker,
    writes: Breaker,
    metrics: StoreMetrics,
}

impl GuardedStore {
    /// `timeout` is the longest that a bypassable call waits.
    pub fn new(store: Arc<dyn Store>, timeout: Duration, metrics: StoreMetrics) -> Self {
        let (reads, writes) = Default::default();
        Self(Arc::new(Guarded { store, timeout, reads, writes, metrics }))
    }

    pub fn time_for_call(&self, is_bypassable: bool) -> StoreTime {
        let left = if is_bypassable { self.0.timeout } else { limits::STORE_CALL };
        StoreTime { is_bypassable, ..StoreTime::at_most(left) }
    }

    /// Whether bypassable calls are doing without the store altogether.
    pub fn is_bypassed(&self) -> bool {
        self.0.reads.is_open()
    }

    pub fn resident_bytes(&self) -> u64 {
        self.0.store.resident_bytes()
    }

    pub fn peek(&self, key: &str, consistency: Consistency) -> Option<Arc<Entry>> {
        (consistency == Consistency::Eventual)
            .then(|| self.0.store.peek(key))?
            .inspect(|it| it.prefetch())
    }

    /// Makes `claim` too, if the store finds nothing, can do both at once, and takes writes.
    pub async fn get(
        &self,
        get: Get<'_>,
        claim: Option<Claim<'_>>,
        time: &mut StoreTime,
    ) -> Result<Looked, StoreError> {
        let looking = async {
            match claim.filter(|_| !self.0.writes.is_open()) {
                Some(claim) => self.0.store.get_or_claim(get, claim).await,
                None => self.0.store.get(get).await.map(Looked::Found),
            }
        };
        self.call(Side::Reads, time, looking).await
    }

    pub async fn claim(
        &self,
        claim: Claim<'_>,
        time: &mut StoreTime,
    ) -> Result<Claimed, StoreError> {
        self.call(Side::Writes, time, self.0.store.claim(claim)).await
    }

    pub async fn fill(
        &self,
        permit: Box<dyn Permit>,
        fill: Fill,
    ) -> Result<Option<Arc<Entry>>, StoreError> {
        self.change(async {
            check_size(&fill.data)?;
            permit.fill(fill).await
        })
        .await
    }

    pub async fn clear(&self, permit: Box<dyn Permit>) -> Result<(), StoreError> {
        self.change(permit.clear()).await
    }

    pub async fn write(&self, write: Write) -> Result<(), StoreError> {
        self.change(self.0.store.write(write)).await
    }

    pub async fn transact(&self, writes: Vec<Write>, metadata: Metadata) -> Result<(), StoreError> {
        self.change(self.0.store.transact(writes, metadata)).await
    }

    pub async fn invalidate_tag(&self, tag: &str, mut time: StoreTime) -> Result<(), StoreError> {
        self.call(Side::Writes, &mut time, self.0.store.invalidate_tag(tag)).await
    }

    pub async fn invalidate_tags_where(
        &self,
        matches: &(dyn for<'tag> Fn(&'tag str) -> bool + Sync),
    ) -> Result<(), StoreError> {
        let invalidate = self.0.store.invalidate_tags_where(matches);
        self.call(Side::Writes, &mut StoreTime::at_most(BULK_DELETE_LIMIT), invalidate).await
    }

    pub async fn delete_matching(
        &self,
        prefix: &str,
        matches: &(dyn for<'key> Fn(&'key str) -> bool + Sync),
    ) -> Result<u64, StoreError> {
        let delete = self.0.store.delete_matching(prefix, matches);
        self.call(Side::Writes, &mut StoreTime::at_most(BULK_DELETE_LIMIT), delete).await
    }

    pub async fn query(&self, query: String, metadata: Metadata) -> Result<QueryPage, StoreError> {
        self.call(Side::Reads, &mut StoreTime::full(), self.0.store.query(query, metadata)).await
    }

    pub async fn ping(&self) -> Result<(), StoreError> {
        self.call(Side::Reads, &mut StoreTime::full(), self.0.store.ping()).await
    }

    /// Why the store cannot give `feature`, if it says so in time. No caller is waiting for this, so
    /// it counts towards nothing.
    pub async fn why_it_lacks(&self, feature: Feature) -> Option<String> {
        match timeout(self.0.timeout, self.0.store.require(feature)).await {
            Ok(Err(StoreError::Refused(why))) => Some(why),
            _ => None,
        }
    }

    async fn change<T>(
        &self,
        change: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        self.call(Side::Writes, &mut StoreTime::full(), change).await
    }

    async fn call<T>(
        &self,
        side: Side,
        time: &mut StoreTime,
        call: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        let unavailable = |reason: &str| StoreError::Unavailable(reason.to_owned());
        let late = || unavailable("it did not answer in time");
        if time.left.is_zero() {
            return Err(late());
        }
        let is_skipped =
            || self.is_bypassed() || (side == Side::Writes && !self.0.writes.admits_a_trial());
        if time.is_bypassable && is_skipped() {
            return Err(unavailable("its last calls failed"));
        }
        let (started, was_whole) = (Instant::now(), std::mem::take(&mut time.is_whole));
        let result = timeout(time.left, call).await;
        time.left = time.left.saturating_sub(started.elapsed());
        let result = match result {
            Err(_) if !was_whole => return Err(late()),
            result => result.unwrap_or_else(|_| Err(late())),
        };
        match (&result, side) {
            (Ok(_) | Err(StoreError::EtagMismatch | StoreError::EtagInvalid), _)
            | (Err(StoreError::TooLarge(_)), Side::Reads) => self.0.succeeded(side),
            (Err(error), _) => self.failed(side, error),
        }
        result
    }

    fn failed(&self, side: Side, error: &StoreError) {
        let store = &*self.0.metrics.name;
        self.0.metrics.errors.inc();
        tracing::warn!(store, %error, "a store call failed");
        if !matches!(error, StoreError::Unavailable(_)) || !self.0.breaker(side).failed() {
            return;
        }
        if side == Side::Reads {
            tracing::warn!(store, "bypassing the store until it recovers");
            tokio::spawn(probe(Arc::downgrade(&self.0)));
        } else {
            tracing::warn!(store, "storing no loads until the store takes writes again");
        }
    }
}

impl Guarded {
    fn breaker(&self, side: Side) -> &Breaker {
        if side == Side::Reads { &self.reads } else { &self.writes }
    }

    fn succeeded(&self, side: Side) {
        if self.breaker(side).succeeded() {
            tracing::info!(store = &*self.metrics.name, "the store has recovered");
        }
    }
}

/// Ends when the store is in use again, or its cache is gone. The first probe goes at once, since a
/// pause of this process's own fails calls to a store that is well.
async fn probe(guarded: Weak<Guarded>) {
    while let Some(guarded) = guarded.upgrade().filter(|guarded| guarded.reads.is_open()) {
        if let Ok(Ok(())) = timeout(guarded.timeout, guarded.store.ping()).await {
            // The outage will have failed writes too. If those still fail, they soon show it again.
            guarded.writes.succeeded();
            return guarded.succeeded(Side::Reads);
        }
        drop(guarded);
        sleep(TRIAL_INTERVAL).await;
    }
}

pub(super) fn check_size(data: &[u8]) -> Result<(), StoreError> {
    if data.len() > limits::VALUE_BYTES {
        return Err(StoreError::TooLarge(data.len()));
    }
    Ok(())
}
