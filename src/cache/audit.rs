//! Compares a hit with what its source says now, so that a team can see how stale its cache is.

use std::sync::Arc;

use serde_json::Value;

use super::{
    Cache, Quota, Storage,
    job::{Draft, Job},
};
use crate::{
    json,
    store::{Entry, Permit},
};

impl Cache {
    /// Counts the result, and lets a difference replace the entry. Returns the entry that stands then.
    pub(super) async fn finish_audit(
        self: &Arc<Self>,
        job: &Job,
        draft: Draft,
        permit: Box<dyn Permit>,
    ) -> Option<Arc<Entry>> {
        let served = job.previous.as_ref().filter(|_| draft.storage != Storage::KeepEntry)?;
        // If the entry was written or invalidated meanwhile, the cache knew of the change.
        let current = self.inspect(&job.key, &Quota::default().portion()).await.ok()??;
        if current.etag != served.etag || current.data.bytes() != served.data.bytes() {
            return Some(current);
        }
        let is_same = say_the_same(served, &draft.entry, job.load.compared);
        job.load.metrics.audited(is_same);
        if is_same && draft.storage == Storage::Store {
            return Some(current);
        }
        self.clone().settle(draft, permit).await.ok()?
    }
}

/// An item of a batch may be laid out otherwise than the same JSON from a single call.
fn say_the_same(served: &Entry, loaded: &Entry, compared: fn(&[u8]) -> &[u8]) -> bool {
    if served.is_absence() || loaded.is_absence() {
        return served.is_absence() == loaded.is_absence();
    }
    let parsed = |data: &[u8]| {
        let text = str::from_utf8(data).ok().filter(|text| text.len() <= json::LARGEST_INLINE)?;
        json::parse::<Value>(text).ok()
    };
    let (old, new) = (compared(served.data.bytes()), compared(loaded.data.bytes()));
    served.status() == loaded.status()
        && (old == new || parsed(old).is_some_and(|old| Some(old) == parsed(new)))
}
