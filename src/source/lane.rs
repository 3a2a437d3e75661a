//! A bound on the loads of each source, so that a slow one cannot use up the process.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::{budget::Budget, limits};

pub(super) struct Lanes {
    by_source: Mutex<HashMap<String, Arc<Lane>>>,
    replies: Budget,
}

pub(super) struct Lane {
    admitted: Semaphore,
    running: Semaphore,
    pub replies: Budget,
}

impl Default for Lanes {
    fn default() -> Self {
        let replies = Budget::new(limits::REPLY_POOL_BYTES, limits::REPLY_ALLOWANCE_BYTES);
        Self { by_source: Mutex::default(), replies }
    }
}

impl Lanes {
    /// Each new lane clears away those that hold nothing.
    pub fn of(&self, source: &str) -> Arc<Lane> {
        let mut lanes = self.by_source.lock();
        lanes.get(source).cloned().unwrap_or_else(|| {
            let lane = Arc::new(Lane {
                admitted: Semaphore::new(
                    limits::LOADS_PER_SOURCE + limits::QUEUED_LOADS_PER_SOURCE,
                ),
                running: Semaphore::new(limits::LOADS_PER_SOURCE),
                replies: self.replies.sibling(),
            });
            lanes.retain(|_, lane| Arc::strong_count(lane) > 1 || lane.replies.is_overdrawn());
            lanes.insert(source.to_owned(), lane.clone());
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
