//! Where entries live. One contract suite, `tests/store`, runs against every implementation.
//!
//! A store never decides what to load. It keeps values, and it keeps *claims*, because a claim is
//! only worth something if every write to its key voids it in the same atomic step.

mod capabilities;
mod claim;
mod entry;
mod local_claims;
pub mod memory;
mod need;
mod origin;
pub mod redis;
pub mod sidecar;
mod sparse;
mod stamp;
mod write;

use std::{collections::HashMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;

pub use self::{
    capabilities::{Capabilities, Feature},
    claim::{Claim, ClaimId, Claimed, Ended, Fill, Looked, Permit, Wait, WaitFor},
    entry::Entry,
    need::Need,
    origin::{CallerInputs, Content, Form, Origin, Recipe, StaleWindows},
    write::{Change, Concurrency, Precondition, Ttl, Write},
};

/// Dapr's request or response metadata. Only a store behind the sidecar looks inside.
pub type Metadata = HashMap<String, String>;

/// Request metadata: a write's TTL.
pub const TTL_IN_SECONDS: &str = "ttlInSeconds";
/// Request metadata: `true` turns read-through off.
pub const CACHE_ONLY: &str = "cacheOnly";
/// Response metadata: when the entry expires, in RFC 3339.
pub const TTL_EXPIRE_TIME: &str = "ttlExpireTime";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Consistency {
    #[default]
    Eventual,
    /// A read skips any local copy, and a write waits for the store's replicas.
    Strong,
}

/// One read of one key.
#[derive(Debug, Clone, Copy)]
pub struct Get<'a> {
    pub key: &'a str,
    pub consistency: Consistency,
    pub metadata: Option<&'a Metadata>,
    /// The tags that the entry is expected to carry, which a store may check while it reads it.
    pub tags: &'a [String],
    /// How long a load of it would be kept, if the reader knows of a limit.
    pub lifetime: Option<Duration>,
    /// The caller has room for a value of this size. Where a store can tell that a value is larger
    /// before it has fetched it, it fails with [`StoreError::TooLarge`] instead.
    pub max_bytes: usize,
}

impl<'a> Get<'a> {
    pub fn new(key: &'a str, consistency: Consistency) -> Self {
        Self { key, consistency, metadata: None, tags: &[], lifetime: None, max_bytes: usize::MAX }
    }
}

/// No message holds a key or a value, since messages are logged.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// The store did not answer, or cannot serve now. A write may or may not have happened.
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
    #[error("the etag does not match, or a first write found a value")]
    EtagMismatch,
    #[error("the etag is not one that this store issues")]
    EtagInvalid,
    /// There is no room. Nothing was written.
    #[error("{0}")]
    Full(String),
    #[error("the value has {0} bytes, and daprd can read back at most {max}", max = crate::limits::VALUE_BYTES)]
    TooLarge(usize),
    /// The store is well, but cannot do this. Nothing was written.
    #[error("{0}")]
    Refused(String),
}

/// One page of a Dapr state query.
#[derive(Default)]
pub struct QueryPage {
    pub items: Vec<QueryItem>,
    pub token: String,
    pub metadata: Metadata,
}

pub struct QueryItem {
    pub key: String,
    pub data: Bytes,
    pub etag: String,
    pub error: String,
}

/// Keys are stored keys, prefix included. The cache puts a deadline on every call, so any of these
/// futures may be dropped at any await.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    fn capabilities(&self) -> Capabilities {
        Capabilities::FULL
    }

    /// Fails with [`StoreError::Refused`] if the store is known to lack `feature`.
    async fn require(&self, feature: Feature) -> Result<(), StoreError> {
        if feature == Feature::Query { Err(no_query_api()) } else { Ok(()) }
    }

    /// What an `Eventual` [`get`](Self::get) would return, if that is a value and takes no I/O to
    /// know. This is the hot path.
    fn peek(&self, key: &str) -> Option<Arc<Entry>>;

    /// The entry, fresh or within its stale window, which may be an absence. One with an
    /// invalidated tag is not returned.
    async fn get(&self, get: Get<'_>) -> Result<Option<Arc<Entry>>, StoreError>;

    /// A [`get`](Self::get) that may also make `claim`, if the key has neither an entry nor a claim.
    /// That is worth doing only where it saves a round trip. If the future is dropped, no claim
    /// stays behind.
    async fn get_or_claim(&self, get: Get<'_>, _claim: Claim<'_>) -> Result<Looked, StoreError> {
        self.get(get).await.map(Looked::Found)
    }

    /// Sets or deletes one key. If it takes effect, it voids every claim on that key.
    async fn write(&self, write: Write) -> Result<(), StoreError>;

    /// Applies all the writes in order, or none. Each sees the ones before it.
    async fn transact(&self, writes: Vec<Write>, metadata: Metadata) -> Result<(), StoreError>;

    /// Asks for the right to load a key. If the future is dropped, no claim stays behind.
    async fn claim(&self, claim: Claim<'_>) -> Result<Claimed, StoreError>;

    /// Voids every entry and claim that carries `tag`, under any prefix, in constant time.
    async fn invalidate_tag(&self, tag: &str) -> Result<(), StoreError>;

    /// Does the same for every tag that `matches`, in time that grows with the store. A store without
    /// tags has nothing to do.
    async fn invalidate_tags_where(
        &self,
        _matches: &(dyn for<'tag> Fn(&'tag str) -> bool + Sync),
    ) -> Result<(), StoreError> {
        Ok(())
    }

    /// Deletes the keys that start with `prefix` and pass `matches`, and voids their claims.
    /// Returns how many held a value.
    async fn delete_matching(
        &self,
        prefix: &str,
        matches: &(dyn for<'key> Fn(&'key str) -> bool + Sync),
    ) -> Result<u64, StoreError>;

    /// Runs a Dapr state query, given as JSON.
    async fn query(&self, _query: String, _metadata: Metadata) -> Result<QueryPage, StoreError> {
        Err(no_query_api())
    }

    /// Succeeds if the store can serve now.
    async fn ping(&self) -> Result<(), StoreError>;

    /// The memory that entries take in this process, as counted against `memoryLimit`.
    fn resident_bytes(&self) -> u64;
}

fn no_query_api() -> StoreError {
    let cure = "to query, wrap a store that has one with backingStore";
    StoreError::Refused(format!("this store has no query API; {cure}"))
}
