//! The loads that are running in this process, and the callers who share their results.
//!
//! A flight normally stands behind a claim, and the store says who may join it. While the store
//! fails there are no claims, so flights are *offered* by key instead, and each write of this
//! process withdraws the offers that it makes out of date.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::watch;
use tracing::Instrument;

use super::{Answer, Failure, LoadFailure, LoadFailureKind};
use crate::{
    key::app_key,
    store::{ClaimId, Write},
    telemetry::Outcome,
};

type Shared = Result<Answer, Failure>;
type Receiver = watch::Receiver<Option<Shared>>;

/// One for all of a process's caches: a store whose place is not yet known is read through a
/// stand-in cache, whose flights a write to the real one must fence as well.
#[derive(Default)]
pub struct Flights(Mutex<Board>);

#[derive(Default)]
struct Board {
    open: HashMap<ClaimId, Open>,
    /// By app key, and at most one of each group.
    offered: HashMap<String, Vec<ClaimId>>,
}

struct Open {
    result: Receiver,
    offered_for: Option<String>,
}

/// The right to publish one result. Dropping it unused sends its waiters back to ask again.
pub(super) struct Flight {
    listing: Listing,
    result: watch::Sender<Option<Shared>>,
}

struct Listing {
    flights: Arc<Flights>,
    id: ClaimId,
}

impl Flights {
    pub(super) fn open(self: &Arc<Self>, group: u64) -> Flight {
        let id = ClaimId { group, serial: fastrand::u64(..) };
        let (sender, result) = watch::channel(None);
        self.0.lock().open.insert(id, Open { result, offered_for: None });
        Flight { listing: Listing { flights: self.clone(), id }, result: sender }
    }

    /// The flight's result, or `None` if it is already over or never ran.
    pub(super) async fn join(&self, id: ClaimId) -> Option<Shared> {
        let result = self.0.lock().open.get(&id)?.result.clone();
        joined(result).await
    }

    /// Joins the flight that is offered for `key`. If there is none, offers `own` and returns `None`.
    pub(super) async fn join_or_offer(&self, key: &str, own: &Flight) -> Option<Shared> {
        let key = app_key(key).unwrap_or(key);
        let result = {
            let board = &mut *self.0.lock();
            let offers = board.offered.entry(key.to_owned()).or_default();
            let Some(offer) = offers.iter().find(|offer| offer.group == own.id().group) else {
                offers.push(own.id());
                board.open.get_mut(&own.id())?.offered_for = Some(key.to_owned());
                return None;
            };
            board.open.get(offer)?.result.clone()
        };
        joined(result).await
    }

    pub(super) fn fence_keys(&self, writes: &[Write]) -> Fence<'_> {
        let keys = writes.iter().filter_map(|write| app_key(&write.key)).map(str::to_owned);
        Fence { flights: self, keys: Some(keys.collect()) }
    }

    pub(super) fn fence_all(&self) -> Fence<'_> {
        Fence { flights: self, keys: None }
    }
}

async fn received(mut result: Receiver) -> Option<Shared> {
    result.wait_for(Option::is_some).await.ok()?.clone()
}

async fn joined(result: Receiver) -> Option<Shared> {
    Some(received(result).await?.map(|answer| Answer { outcome: Outcome::Joined, ..answer }))
}

impl Flight {
    pub fn id(&self) -> ClaimId {
        self.listing.id
    }

    /// Runs `load` in a task of its own, so that it ends whoever disconnects.
    pub async fn run(self, load: impl Future<Output = Shared> + Send + 'static) -> Shared {
        let Self { listing, result } = self;
        let own = result.subscribe();
        let publish = async move {
            let shared = load.await;
            // Unlisted first, or a caller's next read could be handed this same result again.
            drop(listing);
            result.send_replace(Some(shared));
        };
        tokio::spawn(publish.in_current_span());
        let abandoned = || LoadFailure::new(LoadFailureKind::Faulty, "the load was abandoned");
        received(own).await.unwrap_or_else(|| Err(abandoned().into()))
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        let mut board = self.flights.0.lock();
        if let Some(key) = board.open.remove(&self.id).and_then(|open| open.offered_for)
            && let Some(offers) = board.offered.get_mut(&key)
        {
            offers.retain(|offer| *offer != self.id);
            if offers.is_empty() {
                board.offered.remove(&key);
            }
        }
    }
}

/// Held across a write. When the write ends, however it ends, the offers for its keys are
/// withdrawn, so no later read joins a load that began before then.
pub(super) struct Fence<'a> {
    flights: &'a Flights,
    /// `None` is every key.
    keys: Option<Vec<String>>,
}

impl Drop for Fence<'_> {
    fn drop(&mut self) {
        let offered = &mut self.flights.0.lock().offered;
        match &self.keys {
            Some(keys) => keys.iter().for_each(|key| drop(offered.remove(key))),
            None => offered.clear(),
        }
    }
}
