//! What a caller asks of the cache.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{Answer, Portion};
use crate::store::{
    CallerInputs, Claim, ClaimId, Consistency, Entry, Form, Need, Recipe, StaleWindows, WaitFor,
};

/// How a task caches. A zero duration turns its feature off.
#[derive(Debug, Clone, Copy, Default, Hash)]
pub struct Policy {
    pub ttl: Option<Duration>,
    /// How long an absence is remembered, if it is.
    pub absence_ttl: Option<Duration>,
    pub ttl_jitter: Duration,
    pub windows: StaleWindows,
    pub refresh_ahead: Duration,
    pub consistency: Consistency,
    pub form: Form,
    pub recipe: Option<Recipe>,
    /// Whether a load can depend on something of the caller's that the key does not hold.
    pub reads_caller: bool,
    /// Present if the key alone decides the source request, and it takes no wait to work that out.
    /// It then stands in for the request's fingerprint, and differs from task to task.
    pub fixed_request: Option<u64>,
    /// Whether each caller can be given a key of its own. One who meets another's entry is then told
    /// so, in place of being given an uncached reply.
    pub has_variants: bool,
    /// Whether a load can bring tags that its key does not tell.
    pub has_reply_tags: bool,
    /// Whether loads that wait at the same time become one source call.
    pub is_batched: bool,
    /// The share of hits that are loaded again and compared, in millionths.
    pub audited_share: u32,
    /// Whether the source may answer in place of a failing store.
    pub bypass: bool,
    /// The longest that a load can take.
    pub load_limit: Duration,
}

impl Policy {
    /// Whether a new entry is sure to spend some time neither expired nor due for a refresh.
    pub fn leaves_time_to_live(&self) -> bool {
        self.ttl.is_none_or(|ttl| self.refresh_ahead + self.ttl_jitter < ttl)
    }

    /// With another TTL, and without the margins that would not fit inside it.
    pub fn with_ttl(self, ttl: Option<Duration>) -> Self {
        let policy = Self { ttl, ..self };
        if policy.leaves_time_to_live() {
            return policy;
        }
        Self { refresh_ahead: Duration::ZERO, ttl_jitter: Duration::ZERO, ..policy }
    }

    /// How long `entry` is of use after its expiry.
    pub fn windows_of(&self, entry: &Entry) -> StaleWindows {
        let own = entry.origin.as_ref().and_then(|origin| origin.windows.as_deref());
        if entry.is_absence() { StaleWindows::default() } else { *own.unwrap_or(&self.windows) }
    }

    /// Picks the share of hits that are audited. An explicit write has no load to compare with.
    pub(super) fn audits(&self, entry: &Entry) -> bool {
        self.audited_share > 0
            && entry.origin.is_some()
            && fastrand::u32(..1_000_000) < self.audited_share
    }

    pub fn need<'a>(&self, tags: &'a [String]) -> Need<'a> {
        let Self { form, recipe, reads_caller, ttl, absence_ttl, .. } = *self;
        Need { form, tags, recipe, reads_caller, ttl, absence_ttl }
    }

    /// How long an entry is kept: its TTL and its stale window.
    pub(super) fn lifetime(&self) -> Option<Duration> {
        self.ttl.map(|ttl| ttl + self.windows.longest())
    }

    /// The claim of a plain miss.
    pub(super) fn claim<'a>(&self, key: &'a str, tags: &'a [String], id: ClaimId) -> Claim<'a> {
        Claim {
            key,
            id,
            wait_for: WaitFor::AnyLoad,
            need: self.need(tags),
            may_add_tags: self.has_reply_tags,
            replaces: None,
            lifetime: self.lifetime(),
            load_limit: self.load_limit,
            consistency: self.consistency,
        }
    }

    /// An entry whose own TTL is no longer than the margin would be due on every hit, so it is left
    /// to expire.
    pub(super) fn is_due_for_refresh(&self, hit: &Answer, now: Instant) -> bool {
        let outlasts_margin = |entry: &Arc<Entry>| {
            entry.lifetime().is_none_or(|lifetime| self.refresh_ahead < lifetime)
        };
        hit.expires.is_some_and(|expires| {
            expires <= now
                || (expires <= now + self.refresh_ahead && hit.entry.iter().all(outlasts_margin))
        })
    }

    pub(super) fn jittered_ttl(&self) -> Option<Duration> {
        self.ttl.map(|ttl| ttl.saturating_sub(self.ttl_jitter.mul_f64(fastrand::f64())))
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    ReadThrough,
    /// Skip the read, run the source and overwrite the entry.
    ForceRefresh,
    /// Look, but never run the source.
    CacheOnly,
}

impl Mode {
    pub fn from_flags(force_refresh: bool, cache_only: bool) -> Result<Self, &'static str> {
        match (force_refresh, cache_only) {
            (false, false) => Ok(Self::ReadThrough),
            (true, false) => Ok(Self::ForceRefresh),
            (false, true) => Ok(Self::CacheOnly),
            (true, true) => Err("forceRefresh and cacheOnly cannot both be true"),
        }
    }
}

/// Says whether this caller has the values that a load read from its own caller.
pub type SameInputs<'a> = &'a (dyn Fn(&CallerInputs) -> bool + Sync);

#[derive(Clone, Copy)]
pub struct Read<'a> {
    pub key: &'a str,
    pub policy: &'a Policy,
    pub tags: &'a [String],
    pub mode: Mode,
    pub has_same_inputs: SameInputs<'a>,
    pub portion: &'a Portion<'a>,
}
