//! The loads that are running in this process, and the callers who share their results.
//!
//! A flight normally stands behind a claim, and the store says who may join it. A load has no claim
//! while the store fails or while it is queued, so then its flight is *offered* by key instead. Each
//! write of this process withdraws the offers that it makes out of date.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};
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
    /// By app key, and then by the group to which it is offered.
    offered: HashMap<String, HashMap<u64, ClaimId>>,
}

struct Open {
    result: Receiver,
    opened: Instant,
    offered_for: Option<(String, u64)>,
}

/// The right to publish one result. Dropping it unused sends its waiters back to ask again.
pub(super) struct Flight {
    listing: Listing,
    result: watch::Sender<Option<Shared>>,
}

/// Another caller's flight.
pub(super) struct Running {
    result: Receiver,
    /// Its load did not begin before this.
    pub opened: Instant,
}

struct Listing {
    flights: Arc<Flights>,
    id: ClaimId,
}

impl Flights {
    pub(super) fn open(self: &Arc<Self>, group: u64) -> Flight {
        let id = ClaimId { group, serial: fastrand::u64(..) };
        let (sender, result) = watch::channel(None);
        self.0.lock().open.insert(id, Open { result, opened: Instant::now(), offered_for: None });
        Flight { listing: Listing { flights: self.clone(), id }, result: sender }
    }

    /// `None` if the flight is already over.
    pub(super) fn find(&self, id: ClaimId) -> Option<Running> {
        self.0.lock().running(id)
    }

    pub(super) fn has_offers(&self, key: &str) -> bool {
        self.0.lock().offered.contains_key(app_key(key).unwrap_or(key))
    }

    pub(super) fn offered(&self, key: &str, group: u64) -> Option<Running> {
        self.0.lock().offered(app_key(key).unwrap_or(key), group)
    }

    /// Lets no more callers find the flight by its key.
    pub(super) fn withdraw(&self, id: ClaimId) {
        self.0.lock().withdraw(id);
    }

    pub(super) fn fence_keys(&self, writes: &[Write]) -> Fence<'_> {
        let keys = writes.iter().filter_map(|write| app_key(&write.key)).map(str::to_owned);
        Fence { flights: self, keys: Some(keys.collect()) }
    }

    pub(super) fn fence_all(&self) -> Fence<'_> {
        Fence { flights: self, keys: None }
    }
}

impl Board {
    fn running(&self, id: ClaimId) -> Option<Running> {
        self.open.get(&id).map(|open| Running { result: open.result.clone(), opened: open.opened })
    }

    fn offered(&self, key: &str, group: u64) -> Option<Running> {
        self.running(*self.offered.get(key)?.get(&group)?)
    }

    fn withdraw(&mut self, id: ClaimId) {
        // After a write has withdrawn the offer, another flight's may stand in its place.
        if let Some((key, group)) = self.open.get_mut(&id).and_then(|it| it.offered_for.take())
            && let Some(offers) = self.offered.get_mut(&key)
            && offers.get(&group) == Some(&id)
        {
            offers.remove(&group);
            if offers.is_empty() {
                self.offered.remove(&key);
            }
        }
    }
}

async fn received(mut result: Receiver) -> Option<Shared> {
    result.wait_for(Option::is_some).await.ok()?.clone()
}

fn abandoned() -> Shared {
    Err(LoadFailure::new(LoadFailureKind::Faulty, "the load was abandoned").into())
}

impl Running {
    /// `None` if the flight never ran.
    pub async fn result(self) -> Option<Shared> {
        Some(match received(self.result).await? {
            Ok(answer) if answer.outcome == Outcome::Uncached => Ok(answer),
            Ok(answer) => Ok(Answer { outcome: Outcome::Joined, ..answer }),
            Err(Failure::Load(mut failure)) if failure.kind == LoadFailureKind::TimedOut => {
                failure.message.push_str(
                    ". This read waited for another's load; if it comes from the source's \
                     handler, that reads its own key and waits for itself",
                );
                Err(failure.into())
            }
            Err(failure) => Err(failure),
        })
    }

    /// For a flight that was offered, and so is sure to run.
    pub async fn join(self) -> Shared {
        self.result().await.unwrap_or_else(abandoned)
    }
}

impl Flight {
    pub fn id(&self) -> ClaimId {
        self.listing.id
    }

    /// Offers this flight to the callers of `key` in `group`, unless one is offered to them already,
    /// which it then returns. Whoever has offered a flight must run it before its next await.
    pub fn offer(&self, key: &str, group: u64) -> Option<Running> {
        let (key, mut board) = (app_key(key).unwrap_or(key), self.listing.flights.0.lock());
        if let Some(running) = board.offered(key, group) {
            return Some(running);
        }
        board.open.get_mut(&self.id())?.offered_for = Some((key.to_owned(), group));
        board.offered.entry(key.to_owned()).or_default().insert(group, self.id());
        None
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
        received(own).await.unwrap_or_else(abandoned)
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        let mut board = self.flights.0.lock();
        board.withdraw(self.id);
        board.open.remove(&self.id);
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
