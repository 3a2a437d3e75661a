//! Orders this process's fills and writes on stores that know nothing of claims.
//!
//! Checking a claim and sending the fill are two steps here, so a lock per key closes the gap:
//!
//! - A fill holds its key exclusively from the check until the sidecar has answered. A delete that
//!   arrives meanwhile waits, and so lands after the fill.
//! - A write holds its keys shared, and voids their claims when it ends. A load that claimed while
//!   the write was on its way is voided too, before it can fill. So does a write that is refused:
//!   daprd may have retried it after it landed, and some stores apply part of a failed transaction.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock};

use crate::store::local_claims::Claims;

/// One for the whole process, since several caches can lead to the same store.
#[derive(Default)]
pub struct Fences {
    pub(super) claims: Arc<Claims>,
    locks: Mutex<HashMap<String, Arc<RwLock<()>>>>,
}

/// Names a record across stores.
pub(super) fn record(store: &str, key: &str) -> String {
    format!("{store}||{key}")
}

/// Takes a record's lock out of the map once nobody holds or awaits it.
struct Interest {
    fences: Arc<Fences>,
    record: String,
}

impl Drop for Interest {
    fn drop(&mut self) {
        let mut locks = self.fences.locks.lock();
        if locks.get(&self.record).is_some_and(|lock| Arc::strong_count(lock) == 1) {
            locks.remove(&self.record);
        }
    }
}

/// A guard is declared before its interest, so that it is dropped first.
pub(super) struct Filling {
    _guard: OwnedRwLockWriteGuard<()>,
    _interest: Interest,
}

/// Hold this until the write's outcome is known.
pub struct Writing(Vec<(OwnedRwLockReadGuard<()>, Interest)>);

impl Drop for Writing {
    fn drop(&mut self) {
        for (_, interest) in &self.0 {
            interest.fences.claims.void(&interest.record);
        }
    }
}

impl Fences {
    fn interest(self: &Arc<Self>, record: String) -> (Interest, Arc<RwLock<()>>) {
        let lock = self.locks.lock().entry(record.clone()).or_default().clone();
        (Interest { fences: self.clone(), record }, lock)
    }

    pub(super) async fn filling(self: &Arc<Self>, record: &str) -> Filling {
        let (interest, lock) = self.interest(record.to_owned());
        Filling { _guard: lock.write_owned().await, _interest: interest }
    }

    /// `keys` are app keys of `store`.
    pub async fn writing(self: &Arc<Self>, store: &str, keys: &[&str]) -> Writing {
        // In one order and once each, or two transactions could deadlock behind waiting fills.
        let records: BTreeSet<_> = keys.iter().map(|key| record(store, key)).collect();
        let mut writing = Writing(Vec::new());
        for record in records {
            let (interest, lock) = self.interest(record);
            writing.0.push((lock.read_owned().await, interest));
        }
        writing
    }
}
