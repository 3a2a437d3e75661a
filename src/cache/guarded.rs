//! A store with a deadline on every call, and a breaker.
//!
//! After a few failures in a row the store is *shunned*: bypassable calls fail at once, while a
//! background probe waits for it to recover. Other calls have no alternative, so they always try.

use std::{
    ops::Deref,
    sync::{
        Arc, Weak,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::{
    limits,
    store::{Consistency, Entry, Store, StoreError},
    telemetry::StoreMetrics,
};

const FAILURES_TO_SHUN: u32 = 3;
const PROBE_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, Copy)]
pub(super) struct Patience {
    pub deadline: Instant,
    bypassable: bool,
}

impl Patience {
    pub fn full() -> Self {
        Self::at_most(limits::STORE_CALL)
    }

    pub fn at_most(limit: Duration) -> Self {
        Self { deadline: Instant::now() + limit, bypassable: false }
    }
}

pub(super) struct GuardedStore(Arc<Breaker>);

struct Breaker {
    store: Arc<dyn Store>,
    timeout: Duration,
    failures_in_a_row: AtomicU32,
    metrics: StoreMetrics,
}

impl GuardedStore {
    pub fn new(store: Arc<dyn Store>, timeout: Duration, metrics: StoreMetrics) -> Self {
        Self(Arc::new(Breaker { store, timeout, failures_in_a_row: AtomicU32::new(0), metrics }))
    }

    pub fn patience(&self, bypassable: bool, now: Instant) -> Patience {
        let limit = if bypassable { self.0.timeout } else { limits::STORE_CALL };
        Patience { deadline: now + limit, bypassable }
    }

    pub fn peek(&self, key: &str, consistency: Consistency) -> Option<Arc<Entry>> {
        (consistency == Consistency::Eventual).then(|| self.0.store.peek(key))?
    }

    pub fn is_shunned(&self) -> bool {
        self.0.is_shunned()
    }

    pub async fn call<T>(
        &self,
        patience: Patience,
        call: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        let unavailable = |reason: &str| Err(StoreError::Unavailable(reason.to_owned()));
        if patience.bypassable && (self.is_shunned() || patience.deadline <= Instant::now()) {
            return unavailable("its last calls failed");
        }
        let result = timeout_at(patience.deadline, call).await;
        let result = result.unwrap_or_else(|_| unavailable("it did not answer in time"));
        match &result {
            Ok(_) | Err(StoreError::EtagMismatch | StoreError::EtagInvalid) => self.0.succeeded(),
            Err(error) => self.failed(error),
        }
        result
    }

    fn failed(&self, error: &StoreError) {
        let Breaker { failures_in_a_row, metrics, .. } = &*self.0;
        metrics.errors.inc();
        tracing::warn!(store = &*metrics.name, %error, "a store call failed");
        if matches!(error, StoreError::Unavailable(_))
            && failures_in_a_row.fetch_add(1, Ordering::Relaxed) == FAILURES_TO_SHUN - 1
        {
            tracing::warn!(store = &*metrics.name, "bypassing the store until it recovers");
            tokio::spawn(probe(Arc::downgrade(&self.0)));
        }
    }
}

impl Deref for GuardedStore {
    type Target = dyn Store;

    fn deref(&self) -> &Self::Target {
        &*self.0.store
    }
}

impl Breaker {
    fn is_shunned(&self) -> bool {
        self.failures_in_a_row.load(Ordering::Relaxed) >= FAILURES_TO_SHUN
    }

    fn succeeded(&self) {
        if self.failures_in_a_row.swap(0, Ordering::Relaxed) >= FAILURES_TO_SHUN {
            tracing::info!(store = &*self.metrics.name, "the store has recovered");
        }
    }
}

/// Ends when the store is in use again, or its cache is gone.
async fn probe(breaker: Weak<Breaker>) {
    loop {
        sleep(PROBE_INTERVAL).await;
        let Some(breaker) = breaker.upgrade().filter(|breaker| breaker.is_shunned()) else {
            return;
        };
        if let Ok(Ok(())) = timeout(breaker.timeout, breaker.store.ping()).await {
            breaker.succeeded();
        }
    }
}
