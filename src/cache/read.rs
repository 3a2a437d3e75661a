//! The read-through path: look, and on a miss load once. `miss.rs` has how loads are shared.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    Answer, Cache, Failure, LoadFailure, Mode, Portion, Prepare, Read, SameInputs,
    guarded::StoreTime,
    job::{Job, Purpose},
    miss::EarlyClaim,
};
use crate::{
    limits,
    store::{CallerInputs, Claim, Consistency, Entry, Get, Looked, StoreError},
    telemetry::Outcome,
};

/// What a look at the store means to one reader.
enum Found {
    Nothing,
    /// Nothing, and the look has claimed the key.
    Claimed(EarlyClaim),
    /// An entry that may be served now. It may have expired, if it is served while it is reloaded.
    Usable(Arc<Entry>),
    /// A value that has expired, and can still stand in for a source that is down.
    Stale(Arc<Entry>),
    /// An entry that is too old to be served, but that the source may still confirm.
    Expired(Arc<Entry>),
    /// An entry that was loaded from these inputs of another caller's.
    OtherCaller(Box<CallerInputs>),
    /// An entry of another recipe, which is too young to be replaced.
    OtherRecipe,
    /// The store failed, and the task may do without it.
    StoreFailed,
}

impl Cache {
    /// Answers from the cache if it can, and else from the load that `prepare` describes.
    pub async fn read(
        self: &Arc<Self>,
        read: Read<'_>,
        prepare: impl FnOnce() -> Prepare,
    ) -> Result<Answer, Failure> {
        let (now, need) = (Instant::now(), read.policy.need(read.tags));
        let mut time = self.store.time_for_call(read.policy.bypass);
        let may_load = read.mode != Mode::CacheOnly;
        let found = match self.look(read, &mut time, now).await {
            Err(Failure::Read(_)) if read.policy.bypass && may_load => Found::StoreFailed,
            found => found?,
        };
        match found {
            Found::Usable(entry) => {
                let hit = Answer::cached(entry, need, Outcome::Hit);
                match &hit.entry {
                    Some(_) if !may_load => {}
                    Some(entry)
                        if !entry.is_absence() && read.policy.is_due_for_refresh(&hit, now) =>
                    {
                        self.refresh_in_background(read, entry, Purpose::RefreshAhead, prepare);
                    }
                    Some(entry) if read.policy.audits(entry) => {
                        self.refresh_in_background(read, entry, Purpose::Audit, prepare);
                    }
                    _ => {}
                }
                Ok(hit)
            }
            Found::OtherCaller(inputs) if read.policy.has_variants => {
                Err(Failure::OtherCaller(inputs))
            }
            _ if !may_load => Ok(Answer::unstored(None, Outcome::Miss)),
            Found::Stale(stale) if self.background.is_source_down(read.key, &stale) => {
                self.refresh_in_background(read, &stale, Purpose::Probe, prepare);
                Ok(Answer::cached(stale, need, Outcome::Stale))
            }
            // Boxed, so that a hit does not carry the state of a miss.
            found => Box::pin(self.miss(read, found, time, prepare())).await,
        }
    }

    /// Reads plain state: no source, and never a stale value or an absence.
    pub async fn get(
        &self,
        get: Get<'_>,
        has_same_inputs: SameInputs<'_>,
        portion: &Portion<'_>,
    ) -> Result<Option<Arc<Entry>>, Failure> {
        let entry = self.fetch(get, portion).await?;
        Ok(entry.filter(|it| {
            it.is_fresh_value(Instant::now()) && other_caller(it, has_same_inputs).is_none()
        }))
    }

    /// Whatever the store holds at `key`, for someone who wants to know why a read went as it did.
    pub async fn inspect(
        &self,
        key: &str,
        portion: &Portion<'_>,
    ) -> Result<Option<Arc<Entry>>, Failure> {
        self.fetch(Get::new(key, Consistency::Strong), portion).await
    }

    async fn look(
        &self,
        read: Read<'_>,
        time: &mut StoreTime,
        now: Instant,
    ) -> Result<Found, Failure> {
        if read.mode == Mode::ForceRefresh {
            return Ok(Found::Nothing);
        }
        let entry = match self.store.peek(read.key, read.policy.consistency) {
            Some(entry) => entry,
            None => match Box::pin(self.look_in_store(read, time)).await? {
                Ok(entry) => entry,
                Err(no_entry) => return Ok(no_entry),
            },
        };
        let need = read.policy.need(read.tags);
        if !need.is_suited_by(&entry) {
            let is_spared = need.must_spare(&entry, now);
            return Ok(if is_spared { Found::OtherRecipe } else { Found::Nothing });
        }
        let (expires, windows) = (need.expiry_of(&entry), read.policy.windows_of(&entry));
        let is_within = |window| expires.is_none_or(|expires| now < expires + window);
        Ok(match other_caller(&entry, read.has_same_inputs) {
            None if is_within(windows.while_revalidating) => Found::Usable(entry),
            None if is_within(windows.if_error) => Found::Stale(entry),
            None if is_within(windows.for_validation) => Found::Expired(entry),
            Some(inputs) if read.policy.has_variants || is_within(Duration::ZERO) => {
                Found::OtherCaller(inputs)
            }
            _ => Found::Nothing,
        })
    }

    /// The entry, or else what the lack of one means.
    async fn look_in_store(
        &self,
        read: Read<'_>,
        time: &mut StoreTime,
    ) -> Result<Result<Arc<Entry>, Found>, Failure> {
        let Read { key, policy, tags, portion, .. } = read;
        let get = Get { tags, lifetime: policy.lifetime(), ..Get::new(key, policy.consistency) };
        // Opened first, because others can hear of the claim before its holder does.
        let flight = self.flight_for_look(read);
        let claim = flight.as_ref().map(|flight| policy.claim(key, tags, flight.id()));
        Ok(match (self.fetch_from_store(get, claim, portion, time).await?, flight) {
            (Looked::Found(Some(entry)), _) => Ok(entry),
            (Looked::Permit(permit), Some(flight)) => Err(Found::Claimed((flight, permit))),
            _ => Err(Found::Nothing),
        })
    }

    async fn fetch(
        &self,
        get: Get<'_>,
        portion: &Portion<'_>,
    ) -> Result<Option<Arc<Entry>>, Failure> {
        if let Some(entry) = self.store.peek(get.key, get.consistency) {
            return Ok(Some(entry));
        }
        match Box::pin(self.fetch_from_store(get, None, portion, &mut StoreTime::full())).await? {
            Looked::Found(entry) => Ok(entry),
            Looked::Permit(_) => Ok(None),
        }
    }

    /// Asks for a small value first, and for a large one once there is room for it.
    async fn fetch_from_store(
        &self,
        get: Get<'_>,
        claim: Option<Claim<'_>>,
        portion: &Portion<'_>,
        time: &mut StoreTime,
    ) -> Result<Looked, Failure> {
        if portion.has_met_outage() {
            time.left = Duration::ZERO;
        }
        let small = Get { max_bytes: limits::SMALL_VALUE_BYTES, ..get };
        let mut result = self.store.get(small, claim, time).await;
        let waited_long = !time.is_bypassable && time.left < limits::STORE_CALL / 2;
        if waited_long && matches!(result, Err(StoreError::Unavailable(_))) {
            portion.note_outage();
        }
        if let Err(StoreError::TooLarge(size)) = result {
            portion.cover(size).await?;
            // The store has just answered, and the source would be no quicker to send so much.
            result = self.store.get(get, None, &mut StoreTime::full()).await;
        }
        result.map_err(Failure::Read)
    }

    async fn miss(
        self: &Arc<Self>,
        read: Read<'_>,
        found: Found,
        time: StoreTime,
        prepare: Prepare,
    ) -> Result<Answer, Failure> {
        let _turn = if read.policy.is_batched { None } else { read.portion.turn_to_load().await };
        let had_stale = matches!(found, Found::Stale(_));
        let load = match prepare.await {
            Ok(load) => load,
            Err(failure) => return self.stale_or(failure, had_stale, read).await,
        };
        let mut claimed = None;
        let (purpose, stale) = match found {
            Found::Stale(stale) if load.admission.is_down() => {
                let prepare = || -> Prepare { Box::pin(async { Ok(load) }) };
                self.refresh_in_background(read, &stale, Purpose::Probe, prepare);
                return Ok(Answer::cached(stale, read.policy.need(read.tags), Outcome::Stale));
            }
            Found::Usable(entry) | Found::Stale(entry) | Found::Expired(entry) => {
                (Purpose::Miss, Some(entry))
            }
            Found::Nothing if read.mode == Mode::ForceRefresh => (Purpose::ForceRefresh, None),
            Found::Nothing => (Purpose::Miss, None),
            Found::Claimed(claim) => {
                claimed = Some(claim);
                (Purpose::Miss, None)
            }
            Found::OtherCaller(_) => (Purpose::OwnReply, None),
            Found::OtherRecipe => (Purpose::SharedReply, None),
            Found::StoreFailed => (Purpose::AfterFailedLook, None),
        };
        let job = Arc::new(Job::new(read, purpose, stale, load));
        let answer = match self.load(job.clone(), claimed, time).await {
            Err(Failure::Load(failure)) => return self.stale_or(failure, had_stale, read).await,
            result => result?,
        };
        // Only a load's result says which inputs it read, so a waiter learns only now that the load
        // it waited for was no use to it.
        match answer.entry.as_ref().and_then(|entry| other_caller(entry, read.has_same_inputs)) {
            Some(inputs) if read.policy.has_variants => Err(Failure::OtherCaller(inputs)),
            Some(_) => self.load_unclaimed(&job, Outcome::Uncached).await,
            None => Ok(answer),
        }
    }

    async fn stale_or(
        &self,
        failure: LoadFailure,
        had_stale: bool,
        read: Read<'_>,
    ) -> Result<Answer, Failure> {
        let stale = if had_stale && failure.is_outage() { self.stand_in(read).await } else { None };
        stale.ok_or(Failure::Load(failure))
    }

    /// The old value, in place of a source that is down. It is read again, because it may have been
    /// invalidated, or have left its stale window, while the source was tried.
    async fn stand_in(&self, read: Read<'_>) -> Option<Answer> {
        let (need, mut time) =
            (read.policy.need(read.tags), self.store.time_for_call(read.policy.bypass));
        let read = Read { mode: Mode::CacheOnly, ..read };
        match self.look(read, &mut time, Instant::now()).await.ok()? {
            Found::Usable(entry) => Some(Answer::cached(entry, need, Outcome::Hit)),
            Found::Stale(entry) => {
                self.background.note_source_down(read.key, &entry);
                Some(Answer::cached(entry, need, Outcome::Stale))
            }
            _ => None,
        }
    }
}

/// The inputs that `entry` was loaded from, unless this caller would have got the same.
fn other_caller(entry: &Entry, has_same_inputs: SameInputs<'_>) -> Option<Box<CallerInputs>> {
    entry.origin.as_ref()?.caller.as_ref().filter(|inputs| !has_same_inputs(inputs)).cloned()
}
