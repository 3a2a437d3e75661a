//! The right to load a key and store the result.
//!
//! Each key has a list of claims, oldest first. A load claims *before* it calls the source, and can
//! fill only while it is listed. Three rules then give the cache its promises:
//!
//! - A write empties the list, so a load that began before the write stores nothing.
//! - A fill removes its own claim and all earlier ones, so an older load never replaces a newer.
//! - A claim that is listed now has seen no write since it began, so a caller may wait for it.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use tokio::time::Instant;

use super::{Consistency, Entry, Need, Origin, StoreError};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct ClaimId {
    /// Equal for the loads of one process that would send the same request.
    pub group: u64,
    /// Random.
    pub serial: u64,
}

/// Which running loads a caller would rather wait for than start a load of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WaitFor {
    /// Any running load with the same tags and recipe. A usable value is taken without waiting.
    AnyLoad,
    /// Only a load of its own group. A usable value is taken without waiting. A caller asks for this
    /// once it has waited in vain, so that waiters do not try a failing source one after another.
    OwnGroup,
    /// No load, and it takes no stored value either. This is a forced refresh.
    Nothing,
}

#[derive(Debug, Clone, Copy)]
pub struct Claim<'a> {
    pub key: &'a str,
    pub id: ClaimId,
    pub wait_for: WaitFor,
    /// The fill will carry these tags, and invalidating one of them voids the claim.
    pub need: Need<'a>,
    /// Whether the fill may bring [more tags](Fill::more_tags).
    pub may_add_tags: bool,
    /// The etag of an entry that is due for a refresh, and so does not count as usable.
    pub replaces: Option<&'a str>,
    /// How long the filled entry would be kept: its TTL and its stale window.
    pub lifetime: Option<Duration>,
    /// The longest that the load can take.
    pub load_limit: Duration,
    pub consistency: Consistency,
}

impl Claim<'_> {
    /// Whether `entry` makes this load unnecessary.
    pub fn is_met_by(&self, entry: &Entry, now: Instant) -> bool {
        self.wait_for != WaitFor::Nothing
            && self.need.is_met_by(entry, now)
            && self.replaces != Some(entry.etag.as_str())
    }
}

pub enum Claimed {
    /// A usable value is there after all.
    Value(Arc<Entry>),
    Permit(Box<dyn Permit>),
    Wait(Wait),
}

pub enum Looked {
    Found(Option<Arc<Entry>>),
    /// The key was vacant, and the read has claimed it.
    Permit(Box<dyn Permit>),
}

/// Another load is running. Where several are, this is the newest that the claim gives way to.
pub struct Wait {
    pub on: ClaimId,
    /// Does nothing until it is polled: most waiters share the load's result in memory instead.
    pub ended: BoxFuture<'static, Ended>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ended {
    /// The claim has left the list: filled, released or voided.
    Gone,
    /// Its holder stopped renewing it, or the store can no longer tell.
    Lapsed,
}

/// A listed claim. Dropping it releases the claim and wakes its waiters.
#[async_trait]
pub trait Permit: Send {
    /// Stores the value with its TTL in one step and returns the new entry, or returns `None` if
    /// the claim is no longer listed: the fill is *fenced*.
    async fn fill(self: Box<Self>, fill: Fill) -> Result<Option<Arc<Entry>>, StoreError>;

    /// Removes the key's entry and every earlier claim, unless this claim is no longer listed. It is
    /// for a load which has found that the source would no longer give the stored value.
    async fn clear(self: Box<Self>) -> Result<(), StoreError>;
}

#[derive(Clone)]
pub struct Fill {
    /// Empty for an absence, which only a store with annotations can keep.
    pub data: Bytes,
    pub origin: Origin,
    /// Tags that only the result could tell, and that the claim does not have. The fill is fenced if
    /// one of them was invalidated after the claim was made, or if the store cannot tell.
    pub more_tags: Vec<String>,
    /// `None` is no expiry. Only a store behind the sidecar then applies a default TTL of its own.
    pub ttl: Option<Duration>,
    /// How long the entry is kept after its TTL.
    pub stale_for: Duration,
    pub consistency: Consistency,
}
