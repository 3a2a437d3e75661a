//! A bound on the loads of each source, so that a slow one cannot use up the process.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::limits;

#[derive(Default)]
pub(super) struct Lanes(Mutex<HashMap<String, Weak<Lane>>>);

pub(super) struct Lane {
    admitted: Semaphore,
    running: Semaphore,
}

impl Lanes {
    /// A lane lives while its source has loads.
    pub fn of(&self, source: &str) -> Arc<Lane> {
        let mut lanes = self.0.lock();
        lanes.get(source).and_then(Weak::upgrade).unwrap_or_else(|| {
            let lane = Arc::new(Lane {
                admitted: Semaphore::new(
                    limits::LOADS_PER_SOURCE + limits::QUEUED_LOADS_PER_SOURCE,
                ),
                running: Semaphore::new(limits::LOADS_PER_SOURCE),
            });
            lanes.retain(|_, lane| lane.strong_count() > 0);
            lanes.insert(source.to_owned(), Arc::downgrade(&lane));
            lane
        })
    }
}

impl Lane {
    /// Waits for a turn, or returns `None` at once if the queue is full.
    pub async fn enter(&self) -> Option<[SemaphorePermit<'_>; 2]> {
        Some([self.admitted.try_acquire().ok()?, self.running.acquire().await.ok()?])
    }
}
