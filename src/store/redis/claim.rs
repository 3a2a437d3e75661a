//! Claims a key, or finds out whom to wait for.

use std::{sync::Arc, time::Duration};

use futures_util::{FutureExt, future::OptionFuture};
use redis::Value;
use tokio::time::{Instant, timeout};

use super::{
    Shared,
    fetch::Fetch,
    found::{Found, Record},
    net::{Mode, SMALL_BYTES, decode},
    permit::{Listing, RedisPermit, TERM, Ticket, group_text, id_text, parse_id, recipe_text},
    request::Retry,
    script,
    tags::Keep,
    verify::EarlyRecords,
};
use crate::store::{Claim, ClaimId, Claimed, Ended, Entry, Need, StoreError, Wait, WaitFor};

/// Where Redis sends no notices, a waiter looks again after a tenth of the time that it has waited,
/// within these bounds.
const SHORTEST_POLL: Duration = Duration::from_millis(10);
const LONGEST_POLL: Duration = Duration::from_millis(200);

/// Everything that a claim's answer depends on. Callers that agree on it can share one.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Question {
    key: String,
    /// The group whose loads it waits for, or `None` if it waits for any load.
    group: Option<u64>,
    /// The claim's need without its tags, which are borrowed and so are copied below.
    need: Need<'static>,
    tags: Vec<String>,
    replaces: Option<String>,
}

#[derive(Clone)]
pub enum KeyState {
    Value(Arc<Entry>),
    /// A load holds this claim. It may be the claim that the caller has just asked for.
    Running(ClaimId),
}

impl Shared {
    pub(super) async fn claim(self: &Arc<Self>, claim: Claim<'_>) -> Result<Claimed, StoreError> {
        // The caller waits for an outage to end before it joins a round. Otherwise it would wait
        // once in the running round, and again in its own.
        self.router.link_for(claim.key).await?;
        let mut permit = None;
        let ask = self.ask(&claim, &mut permit);
        let answer = if claim.wait_for == WaitFor::Nothing {
            ask.await
        } else {
            let question = Question {
                key: claim.key.to_owned(),
                group: (claim.wait_for == WaitFor::OwnGroup).then_some(claim.id.group),
                need: Need { tags: &[], ..claim.need },
                tags: claim.need.tags.to_vec(),
                replaces: claim.replaces.map(str::to_owned),
            };
            self.claims.share(question, ask).await
        };
        Ok(match (permit, answer?) {
            (Some(permit), _) => Claimed::Permit(Box::new(permit)),
            (None, KeyState::Value(entry)) => Claimed::Value(entry),
            (None, KeyState::Running(on)) => {
                let ended = self.clone().ended(claim.key.to_owned(), on).boxed();
                Claimed::Wait(Wait { on, ended })
            }
        })
    }

    /// Whether a value suits is decided here, because its tags lie in other slots. One that does not
    /// is named in the next attempt, so each further attempt takes a new write by someone else.
    async fn ask(
        self: &Arc<Self>,
        claim: &Claim<'_>,
        permit: &mut Option<RedisPermit>,
    ) -> Result<KeyState, StoreError> {
        let mut passed_over = claim.replaces.map(str::to_owned);
        let ticket = Ticket::new(claim);
        let recipe = recipe_text(claim);
        loop {
            let keep = Keep::outliving(Some(claim.load_limit));
            let tags = claim.need.tags.iter().map(|tag| (tag.as_str(), keep)).collect();
            let mark = async {
                OptionFuture::from(claim.may_add_tags.then(|| self.mark(claim.load_limit)))
                    .await
                    .transpose()
            };
            let (current, mark) = tokio::try_join!(self.stamp(tags), mark)?;
            let stamps = current.of(claim.need.tags);
            let call = script::CLAIM
                .on([claim.key])
                .text(&ticket.id)
                .text(stamps.fingerprint() + &recipe)
                .millis(TERM)
                .millis(ticket.placeholder_lifetime)
                .flag(claim.wait_for == WaitFor::Nothing)
                .optional((claim.wait_for == WaitFor::OwnGroup).then(|| group_text(claim.id)))
                .optional(passed_over.as_ref().map(|version| format!("={version}")))
                .text(SMALL_BYTES);

            // From here on the claim may be listed, whether or not we stay for the reply.
            let listing = Listing::new(self.clone(), ticket.clone());
            let reply = self.router.run::<(String, Value)>(&call, Mode::Plain).await?;
            let (outcome, detail) = reply.value;
            if outcome == "listed" {
                let key_life = decode::<Option<u64>>(detail)?;
                *permit = Some(RedisPermit::new(listing, stamps, mark, &reply.link, key_life));
                return Ok(KeyState::Running(claim.id));
            }
            listing.disarm();
            if outcome == "wait" {
                return Ok(KeyState::Running(parse_id(&decode::<String>(detail)?)?));
            }
            let mut found = Record::parse(detail)?.open(reply.sent)?;
            while let Some(candidate) = found {
                passed_over = Some(candidate.entry.etag.to_string());
                if !self.meets(claim, &candidate).await? {
                    break;
                }
                let Some(size) = candidate.withheld else {
                    return Ok(KeyState::Value(Arc::new(candidate.entry)));
                };
                // With no limit, nothing is withheld a second time.
                let whole = self.fetch(Fetch::large(claim.key, size, usize::MAX), None).await?;
                found = whole.map(|(whole, _)| whole);
            }
        }
    }

    async fn meets(&self, claim: &Claim<'_>, found: &Found) -> Result<bool, StoreError> {
        Ok(claim.is_met_by(&found.entry, Instant::now())
            && self.verify(found, &EarlyRecords::none(), Mode::Plain).await?.is_some())
    }

    /// One of this process's waiters watches for all of them. If it leaves, another takes over.
    async fn ended(self: Arc<Self>, key: String, id: ClaimId) -> Ended {
        let end = self.waits.join((key.clone(), id));
        let watch = async || self.watch_claim(&key, id).await.unwrap_or(Ended::Lapsed);
        *end.get_or_init(watch).await
    }

    /// Redis sends one notice for each read, and a renewal uses it up, so every notice is followed
    /// by another read. A claim lapses without a notice, so its deadline counts as one.
    async fn watch_claim(&self, key: &str, id: ClaimId) -> Result<Ended, StoreError> {
        // A waiter that may bypass the cache must not sit out an outage here.
        let call = script::TIME_LEFT.on([key]).text(id_text(id)).retry(Retry::WhileUp);
        let began = Instant::now();
        loop {
            let change = self.local.watch(key);
            let reply = self.router.run::<Option<u64>>(&call, Mode::Tracked).await?;
            let time_left = match reply.value {
                None => return Ok(Ended::Gone),
                Some(0) => return Ok(Ended::Lapsed),
                Some(millis) => Duration::from_millis(millis),
            };
            let poll = (began.elapsed() / 10).clamp(SHORTEST_POLL, LONGEST_POLL);
            let pause = if reply.proof.is_some() { time_left } else { time_left.min(poll) };
            let _ = timeout(pause, change.fired()).await;
        }
    }
}
