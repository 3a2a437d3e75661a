//! Gets a miss its load: runs it, or waits for whoever is running it.

use std::{hash::BuildHasher, sync::Arc};

use futures_util::future::BoxFuture;
use tokio::time::{Instant, timeout_at};

use super::{
    Admitted, Answer, Cache, Failure, Mode, Policy, Read,
    admission::Expected,
    background::PROBE_GROUP,
    flight::Flight,
    guarded::StoreTime,
    job::{Job, Purpose},
};
use crate::{
    store::{ClaimId, Claimed, Ended, Permit, WaitFor},
    telemetry::Outcome,
};

/// A claim that a look has made, and the flight that stands behind it.
pub(super) type EarlyClaim = (Flight, Box<dyn Permit>);

/// Keeps apart the kinds of flight that callers in one group can share.
#[derive(Hash)]
pub(super) enum Sharing {
    Claimed,
    /// Its load has not begun, so anyone may join it, whatever was written before.
    Queued,
    /// The store has failed, so only this process's own writes fence it.
    Bypassing,
}

impl Cache {
    /// Callers are in one group when any one's result would do for them all.
    pub(super) fn group_of(&self, job: &Job, sharing: Sharing) -> u64 {
        let request = job.policy.fixed_request.unwrap_or(job.load.fingerprint);
        self.group(sharing, request, &job.policy, &job.tags)
    }

    fn group(&self, sharing: Sharing, request: u64, policy: &Policy, tags: &[String]) -> u64 {
        self.group_hasher.hash_one((sharing, request, policy, tags))
    }

    /// The flight for a claim to send with the look, if a miss would go straight on to the source.
    /// Others wait for a claim, so none is made that would sit idle or be given up again. A batch
    /// learns that more keys are coming from the claims that are on their way.
    pub(super) fn flight_for_look(&self, read: Read<'_>) -> Option<Flight> {
        let Read { key, policy, tags, mode, portion, .. } = read;
        let request = policy.fixed_request.filter(|_| mode == Mode::ReadThrough)?;
        let may_not_go_on = portion.takes_turns()
            || policy.is_batched
            || self.flights.has_offers(key)
            || self.recent.has_pauses()
            || self.recent.is_uncacheable(key, policy);
        (!may_not_go_on)
            .then(|| self.flights.open(self.group(Sharing::Claimed, request, policy, tags)))
    }

    pub(super) async fn load(
        self: &Arc<Self>,
        job: Arc<Job>,
        claimed: Option<EarlyClaim>,
        time: StoreTime,
    ) -> Result<Answer, Failure> {
        self.recent.check_pause(&job)?;
        if let Some((flight, permit)) = claimed {
            let expected = job.load.admission.expect_one();
            return self.run_or_queue(job, flight, (permit, expected), time, None).await;
        }
        // Waiting for a load that will store nothing only adds its time to one's own. But a stale
        // value may have to be removed, which takes a claim.
        let skips_claim = match job.purpose {
            Purpose::Miss => {
                job.previous.is_none() && self.recent.is_uncacheable(&job.key, &job.policy)
            }
            purpose => purpose == Purpose::OwnReply,
        };
        if skips_claim {
            return self.load_unclaimed(&job, Outcome::Uncached).await;
        }
        self.load_once(job, time, None).await
    }

    /// A caller joins a load only when its *own* claim step names that load. Joining any running
    /// load of the key would be quicker, and wrong: a load begins, another pod deletes the key, and
    /// a read that starts after the delete gets the value from before it.
    ///
    /// A claim knows nothing of the tags in its reply. So where there can be such tags, a caller takes
    /// the result of an older load only from the store, which checks them.
    ///
    /// | The load that it waited for | Its next claim |
    /// |---|---|
    /// | Lapsed, because its pod died | Is the same, so all pods ask again and one takes over |
    /// | Ended, and may have left no value | Gives way only to its own group |
    /// | Outlasted the time that a load can take | The same, and after that to nothing |
    async fn load_once(
        self: &Arc<Self>,
        job: Arc<Job>,
        mut time: StoreTime,
        mut admitted: Option<Admitted>,
    ) -> Result<Answer, Failure> {
        let group = self.group_of(&job, Sharing::Claimed);
        let began = Instant::now();
        let stop_waiting = began + job.policy.load_limit;
        let (mut wait_for, mut outcome_if_found) = (job.first_wait_for(), Outcome::Hit);
        let may_join = job.purpose != Purpose::ForceRefresh;
        loop {
            if may_join
                && admitted.is_none()
                && let Some(queued) =
                    self.flights.offered(&job.key, self.group_of(&job, Sharing::Queued))
            {
                return queued.join().await;
            }
            // Opened first, because others can hear of the claim before its holder does.
            let (flight, expected) = (self.flights.open(group), job.load.admission.expect_one());
            let wait = match self.store.claim(job.claim(flight.id(), wait_for), &mut time).await {
                Ok(Claimed::Value(entry)) => {
                    return Ok(Answer::cached(entry, job.need(), outcome_if_found));
                }
                Ok(Claimed::Permit(permit)) => {
                    return self
                        .run_or_queue(job, flight, (permit, expected), time, admitted)
                        .await;
                }
                Ok(Claimed::Wait(wait)) => wait,
                Err(_) if job.policy.bypass => {
                    drop(expected);
                    return self.bypass(job, flight, time, admitted).await;
                }
                Err(error) => return Err(Failure::Read(error)),
            };
            drop((flight, expected, admitted.take()));

            if let (PROBE_GROUP, Some(stale)) = (wait.on.group, job.stand_in()) {
                self.background.note_source_down(&job.key, stale);
                return Ok(Answer::cached(stale.clone(), job.need(), Outcome::Stale));
            }
            if wait.on.group == group
                && let Some(running) = self.flights.find(wait.on)
                && let is_older = running.opened < began
                && let Some(shared) = running.result().await
                && !(job.policy.has_reply_tags && is_older && shared.is_ok())
            {
                return shared;
            }
            wait_for = match timeout_at(stop_waiting, wait.ended).await {
                Ok(Ended::Lapsed) if Instant::now() < stop_waiting => wait_for,
                Ok(_) => WaitFor::OwnGroup,
                Err(_) if wait_for == WaitFor::AnyLoad => WaitFor::OwnGroup,
                Err(_) => WaitFor::Nothing,
            };
            outcome_if_found = Outcome::Joined;
            time = self.store.time_for_call(job.policy.bypass);
        }
    }

    /// A claim has to be renewed, so a load gives it up while it waits for a place at the source, and
    /// claims again once it has one.
    async fn run_or_queue(
        self: &Arc<Self>,
        job: Arc<Job>,
        flight: Flight,
        (permit, expected): (Box<dyn Permit>, Expected),
        time: StoreTime,
        admitted: Option<Admitted>,
    ) -> Result<Answer, Failure> {
        if let Some(admitted) = admitted.or_else(|| job.load.admission.try_enter()) {
            let cache = self.clone();
            let loading = async move {
                drop(expected);
                cache.load_and_settle(job, admitted, permit, time).await
            };
            return flight.run(loading).await;
        }
        // The queued load needs a flight of its own. Its next claim can meet this one before the
        // release has landed, and would then wait for itself.
        let queued = self.flights.open(flight.id().group);
        let group = self.group_of(&job, Sharing::Queued);
        let may_join = job.purpose != Purpose::ForceRefresh;
        let ahead = may_join.then(|| queued.offer(&job.key, group)).flatten();
        drop((flight, permit, expected));
        match ahead {
            Some(ahead) => ahead.join().await,
            None => {
                let queueing = self.clone().queue(job, queued.id());
                queued.run(queueing).await
            }
        }
    }

    /// Boxed, because it calls `load_once`, which calls it.
    fn queue(
        self: Arc<Self>,
        job: Arc<Job>,
        flight: ClaimId,
    ) -> BoxFuture<'static, Result<Answer, Failure>> {
        Box::pin(async move {
            let admitted = job.load.admission.enter(job.load.timeout).await?;
            self.flights.withdraw(flight);
            let time = self.store.time_for_call(job.policy.bypass);
            self.load_once(job, time, Some(admitted)).await
        })
    }

    /// Answers from the source alone. Without a claim nothing is stored, but callers still merge.
    async fn bypass(
        self: &Arc<Self>,
        job: Arc<Job>,
        flight: Flight,
        time: StoreTime,
        admitted: Option<Admitted>,
    ) -> Result<Answer, Failure> {
        // A store that is too far away for a look and a claim within one call's time would never
        // be filled, though its hits come in time.
        if time.left.is_zero() && matches!(job.purpose, Purpose::Miss | Purpose::ForceRefresh) {
            self.fill_in_background(&job);
        }
        if job.purpose != Purpose::ForceRefresh
            && let Some(running) = flight.offer(&job.key, self.group_of(&job, Sharing::Bypassing))
        {
            drop((flight, admitted));
            return running.join().await;
        }
        let cache = self.clone();
        let loading = async move {
            let Some(admitted) = admitted else {
                return cache.load_unclaimed(&job, Outcome::Bypass).await;
            };
            let draft = cache.call_source(&job, admitted).await?;
            Ok(Answer::unstored(Some(draft.entry), Outcome::Bypass))
        };
        flight.run(loading).await
    }

    pub(super) async fn load_unclaimed(
        &self,
        job: &Job,
        outcome: Outcome,
    ) -> Result<Answer, Failure> {
        let admitted = job.load.admission.enter(job.load.timeout).await?;
        Ok(Answer::unstored(Some(self.call_source(job, admitted).await?.entry), outcome))
    }
}
