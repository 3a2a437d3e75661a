//! Redis or Valkey, shared by all pods and laid out as Dapr's `state.redis` lays it out.
//!
//! `docs/redis.md` describes the stored format and the claim protocol. Each step of that protocol is
//! a script in `lua/`; the files beside this one call them, and `net` gets the calls to a primary.

mod address;
mod claim;
mod fetch;
mod found;
mod invalidations;
mod local_copy;
mod net;
mod origin;
mod permit;
mod proof;
mod read;
mod registry;
mod request;
mod rounds;
mod script;
mod settings;
mod sweep;
mod tags;
mod tls;
mod vacancy;
mod verify;
mod write;

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::try_join_all;
use tokio::sync::OnceCell;

pub use self::{address::Address, settings::RedisSettings};
use self::{local_copy::LocalCopy, net::Router, registry::Registry, rounds::Rounds, vacancy::Bid};
use super::{
    Claim, ClaimId, Claimed, Ended, Entry, Feature, Get, Looked, Metadata, Store, StoreError,
    Write, no_query_api,
};

/// How the keys that are not entries begin. No app's key can, even under a blank prefix, because
/// daprd refuses a separator inside a key.
const OWN_KEYS: &str = "||cache-aside||";

/// Its connections close, and its tasks stop, once it and the permits and waits that it gave out
/// have been dropped.
pub struct RedisStore(Arc<Shared>);

struct Shared {
    router: Router,
    local: Arc<LocalCopy>,
    local_prefixes: Vec<String>,
    reads: Rounds<read::Question, read::Read>,
    claims: Rounds<claim::Question, Result<claim::KeyState, StoreError>>,
    waits: Registry<(String, ClaimId), OnceCell<Ended>>,
}

impl RedisStore {
    /// Connects in the background, so it has to be called within a Tokio runtime. `memory_limit`
    /// bounds the local copy.
    pub fn new(settings: RedisSettings, memory_limit: u64) -> Self {
        let local = Arc::new(LocalCopy::new(memory_limit));
        Self(Arc::new(Shared {
            router: Router::start(&settings, local.clone()),
            local,
            local_prefixes: settings.local_prefixes,
            reads: Rounds::default(),
            claims: Rounds::default(),
            waits: Registry::default(),
        }))
    }
}

#[async_trait]
impl Store for RedisStore {
    async fn require(&self, feature: Feature) -> Result<(), StoreError> {
        match feature {
            Feature::Values => self.0.router.check_readiness().await,
            Feature::Query => Err(no_query_api()),
            _ => Ok(()),
        }
    }

    fn peek(&self, key: &str) -> Option<Arc<Entry>> {
        self.0.local.get(key)
    }

    async fn get(&self, get: Get<'_>) -> Result<Option<Arc<Entry>>, StoreError> {
        self.0.get(get, None).await
    }

    async fn get_or_claim(&self, get: Get<'_>, claim: Claim<'_>) -> Result<Looked, StoreError> {
        let mut permit = None;
        let entry = self.0.get(get, Bid::new(&self.0, claim, &mut permit)).await?;
        Ok(permit.map_or(Looked::Found(entry), |permit| Looked::Permit(Box::new(permit))))
    }

    async fn write(&self, write: Write) -> Result<(), StoreError> {
        self.0.write(write).await
    }

    async fn transact(&self, writes: Vec<Write>, _: Metadata) -> Result<(), StoreError> {
        self.0.apply(writes).await.map(drop)
    }

    async fn claim(&self, claim: Claim<'_>) -> Result<Claimed, StoreError> {
        self.0.claim(claim).await
    }

    async fn invalidate_tag(&self, tag: &str) -> Result<(), StoreError> {
        self.0.invalidate(tag).await
    }

    async fn invalidate_tags_where(
        &self,
        matches: &(dyn for<'tag> Fn(&'tag str) -> bool + Sync),
    ) -> Result<(), StoreError> {
        // The loss of the log fences the running loads whose tags are not known yet.
        self.0.remove(invalidations::LOG_KEY).await?;
        let prefix = tags::record_key("");
        let is_named = |key: &str| key.strip_prefix(&prefix).is_some_and(matches);
        self.0.sweep(&prefix, &is_named).await.map(drop)
    }

    async fn delete_matching(
        &self,
        prefix: &str,
        matches: &(dyn for<'key> Fn(&'key str) -> bool + Sync),
    ) -> Result<u64, StoreError> {
        self.0.sweep(prefix, matches).await
    }

    async fn ping(&self) -> Result<(), StoreError> {
        let primaries = self.0.router.primaries().await?;
        try_join_all(primaries.iter().map(|primary| primary.ping())).await.map(drop)
    }

    fn resident_bytes(&self) -> u64 {
        self.0.local.weight()
    }
}
