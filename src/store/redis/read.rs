//! Reads an entry, and keeps a local copy of it where that can be kept true.

use std::sync::Arc;

use super::{
    Shared,
    fetch::Fetch,
    net::{Mode, SMALL_BYTES},
    vacancy::Bid,
};
use crate::{
    key,
    store::{Consistency, Entry, Get, StoreError},
};

pub type Read = Result<Option<Arc<Entry>>, StoreError>;

/// Everything that a read's answer depends on. Callers that agree on it can share one.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Question {
    key: String,
    uses_copy: bool,
    max_bytes: usize,
}

impl Shared {
    /// The bid is sent only if this caller is the one to ask Redis.
    pub(super) async fn get(&self, get: Get<'_>, bid: Option<Bid<'_>>) -> Read {
        let Get { key, max_bytes, .. } = get;
        let uses_copy = get.consistency == Consistency::Eventual && self.is_copied(key);
        let copy = || uses_copy.then(|| self.local.get(key)).flatten();
        if let Some(entry) = copy() {
            return Ok(Some(entry));
        }
        // The caller waits for an outage to end before it joins a round. Otherwise it would wait
        // once in the running round, and again in its own.
        self.router.link_for(key).await?;
        let mode = if uses_copy { Mode::Tracked } else { Mode::Plain };
        let read = async {
            // The round before this one may have left a copy.
            match copy() {
                Some(entry) => Ok(Some(entry)),
                None => self.read(get, mode, bid).await,
            }
        };
        self.reads.share(Question { key: key.to_owned(), uses_copy, max_bytes }, read).await
    }

    fn is_copied(&self, stored_key: &str) -> bool {
        // A route's entries are copied whenever all of the tasks' entries are.
        let key = stored_key.starts_with(key::ROUTES).then_some(key::CUSTOM);
        key.or_else(|| key::app_key(stored_key))
            .is_some_and(|key| self.local_prefixes.iter().any(|prefix| key.starts_with(prefix)))
    }

    /// The first fetch takes only a small value. A large one follows on a connection of its own,
    /// which has no tracking. The first proof covers it all the same: Redis announces any change
    /// since the first fetch, whether the second saw it or not.
    async fn read(&self, get: Get<'_>, mode: Mode, bid: Option<Bid<'_>>) -> Read {
        let Get { key, max_bytes, .. } = get;
        let first = Fetch { key, mode, max_bytes: max_bytes.min(SMALL_BYTES), expected_bytes: 0 };
        let (fetched, early) =
            tokio::join!(biased; self.fetch(first, bid), self.look_early(get, mode));
        let Some((mut found, proof)) = fetched? else { return Ok(None) };
        let Some(mut tag_proofs) = self.verify(&found, &early, mode).await? else {
            return Ok(None);
        };
        if let Some(size) = found.withheld.filter(|size| *size <= max_bytes) {
            let second = Box::pin(self.fetch(Fetch::large(key, size, max_bytes), None)).await?;
            let Some((whole, _)) = second else { return Ok(None) };
            if whole.stamps != found.stamps {
                let Some(proofs) = self.verify(&whole, &early, mode).await? else {
                    return Ok(None);
                };
                tag_proofs = proofs;
            }
            found = whole;
        }
        if let Some(size) = found.withheld {
            return Err(StoreError::TooLarge(size));
        }
        let entry = Arc::new(found.entry);
        if let (Some(proof), Some(tags)) = (proof, tag_proofs.into_iter().collect()) {
            self.local.keep(key, entry.clone(), found.expires, proof, tags);
        }
        Ok(Some(entry))
    }
}
