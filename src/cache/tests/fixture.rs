use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::{sync::oneshot, task::JoinHandle, time::sleep};

pub use crate::{
    cache::{
        Admission, Answer, Failure, Finding, LoadFailure, LoadFailureKind, Loaded, Mode, Policy,
        Storage,
    },
    store::{Content, StaleWindows},
    telemetry::Outcome,
};
use crate::{
    cache::{Cache, Load, Loading, Options, Prepare, Quota, Read, Sending},
    store::{
        CallerInputs, Change, Claim, Claimed, Entry, Get, Metadata, Store, StoreError, Ttl, Write,
        memory::MemoryStore,
    },
    telemetry::{Metrics, TaskMetrics},
};

pub const KEY: &str = "app||custom:k";
pub const TTL: Duration = Duration::from_secs(10);

pub fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub fn policy() -> Policy {
    Policy { ttl: Some(TTL), bypass: true, load_limit: seconds(600), ..Policy::default() }
}

pub fn stale_for(if_error: Duration) -> StaleWindows {
    StaleWindows { if_error, ..StaleWindows::default() }
}

/// With the clock paused, a sleep ends only when every other task is waiting.
pub async fn settle() {
    sleep(Duration::from_millis(1)).await;
}

pub type Reader = JoinHandle<Result<Answer, Failure>>;

/// The value and outcome of a read that succeeds.
pub async fn got(reader: Reader) -> (String, Outcome) {
    let answer = reader.await.unwrap().unwrap();
    let data = answer.entry.map(|entry| entry.data.bytes().to_vec()).unwrap_or_default();
    (String::from_utf8(data).unwrap(), answer.outcome)
}

/// The value is its own validator.
pub fn value(text: &str) -> Loaded {
    let finding = Finding::New(Content::Json, Bytes::from(text.to_owned()));
    Loaded { validator: Some(text.to_owned()), ..Loaded::new(finding, 200) }
}

pub fn not_found() -> Loaded {
    Loaded::new(Finding::New(Content::NotFound, Bytes::new()), 404)
}

pub fn unchanged() -> Loaded {
    Loaded::new(Finding::Unchanged, 304)
}

pub struct SourceCall {
    validator: Option<String>,
    reply: Option<oneshot::Sender<Result<Loaded, LoadFailure>>>,
}

/// A cache whose source holds every call until the test answers it.
#[derive(Clone)]
pub struct Fixture {
    pub cache: Arc<Cache>,
    pub store: Arc<Ailing>,
    pub policy: Policy,
    pub tags: Vec<String>,
    pub fingerprint: u64,
    pub key: String,
    pub admission: Arc<Admission>,
    pub timeout: Duration,
    /// The digest of what a load would read of this caller.
    pub inputs: u128,
    /// Why the request cannot be made, if it cannot.
    pub unprepared: Option<LoadFailure>,
    pub calls: Arc<Mutex<Vec<SourceCall>>>,
    pub metrics: TaskMetrics,
}

impl Fixture {
    pub fn new(policy: Policy) -> Self {
        let store = Arc::new(Ailing { inner: MemoryStore::new(1 << 24), health: Mutex::default() });
        let cache = cache_over(&store);
        Self {
            cache,
            store,
            policy,
            tags: Vec::new(),
            fingerprint: 1,
            key: KEY.to_owned(),
            admission: Admission::new(256, 16),
            timeout: seconds(600),
            inputs: 1,
            unprepared: None,
            calls: Arc::default(),
            metrics: TaskMetrics::default(),
        }
    }

    /// Another process with the same store and source.
    pub fn other_pod(&self) -> Self {
        Self { cache: cache_over(&self.store), admission: Admission::new(256, 16), ..self.clone() }
    }

    /// A caller of another key, whose request differs too.
    pub fn of_key(&self, number: u64) -> Self {
        Self { key: format!("{KEY}{number}"), fingerprint: 1000 + number, ..self.clone() }
    }

    pub fn start(&self, mode: Mode) -> Reader {
        let Self {
            cache,
            policy,
            tags,
            fingerprint,
            key,
            admission,
            timeout,
            inputs,
            unprepared,
            calls,
            metrics,
            ..
        } = self.clone();
        let run = move |Sending { previous, waited, .. }| -> Loading {
            let validator = previous.and_then(|it| it.origin.as_ref()?.validator.clone());
            let (reply, answer) = oneshot::channel();
            calls.lock().push(SourceCall { validator, reply: Some(reply) });
            Box::pin(async move {
                let answer = tokio::time::timeout(timeout - waited, answer).await;
                answer.map_or_else(
                    |_| Err(LoadFailure::new(LoadFailureKind::TimedOut, "late")),
                    Result::unwrap,
                )
            })
        };
        let prepare = move || -> Prepare {
            let load = Load {
                fingerprint,
                admission,
                timeout,
                metrics,
                compared: |data| data,
                run: Arc::new(run),
            };
            Box::pin(std::future::ready(unprepared.map_or(Ok(load), Err)))
        };
        tokio::spawn(async move {
            let (quota, policy, tags) = (Quota::default(), &policy, &tags);
            let has_same_inputs = &|loaded: &CallerInputs| loaded.digest == inputs;
            let portion = &quota.portion();
            cache
                .read(Read { key: &key, policy, tags, mode, has_same_inputs, portion }, prepare)
                .await
        })
    }

    /// Starts a read, and lets it get as far as it can.
    pub async fn read(&self) -> Reader {
        self.read_as(Mode::ReadThrough).await
    }

    pub async fn read_as(&self, mode: Mode) -> Reader {
        let reader = self.start(mode);
        settle().await;
        reader
    }

    pub async fn read_many(&self, count: usize) -> Vec<Reader> {
        let readers = (0..count).map(|_| self.start(Mode::ReadThrough)).collect();
        settle().await;
        readers
    }

    pub fn calls(&self) -> usize {
        self.calls.lock().len()
    }

    pub fn validator_of(&self, call: usize) -> Option<String> {
        self.calls.lock()[call].validator.clone()
    }

    pub async fn reply(&self, call: usize, result: Result<Loaded, LoadFailure>) {
        let reply = self.calls.lock()[call].reply.take().unwrap();
        assert!(reply.send(result).is_ok(), "the load was cancelled");
        settle().await;
    }

    pub async fn answer(&self, call: usize, text: &str) {
        self.reply(call, Ok(value(text))).await;
    }

    pub async fn fail(&self, call: usize, kind: LoadFailureKind) {
        self.reply(call, Err(LoadFailure::new(kind, "no"))).await;
    }

    /// Loads `value` into the cache.
    pub async fn warm(&self, value: &str) {
        let reader = self.read().await;
        self.answer(self.calls() - 1, value).await;
        assert_eq!(got(reader).await, (value.to_owned(), Outcome::Miss));
    }

    /// What the store holds, fresh or not.
    pub fn stored(&self) -> Option<Bytes> {
        self.store.inner.peek(&self.key).map(|entry| entry.data.bytes().clone())
    }

    pub async fn delete(&self) -> Result<(), StoreError> {
        self.cache.write(Write::new(KEY, Change::Delete)).await
    }

    pub async fn set(&self, value: &'static str) {
        let set = Change::Set { data: value.into(), ttl: Ttl::Never, tags: Vec::new() };
        self.cache.write(Write::new(KEY, set)).await.unwrap();
    }
}

fn cache_over(store: &Arc<Ailing>) -> Arc<Cache> {
    Cache::new(store.clone(), Options::DEFAULT, Arc::default(), Metrics::default().store("test"))
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Health {
    #[default]
    Well,
    Silent,
    FailsGets,
    RefusesWrites,
    /// Each call takes this long.
    Distant(Duration),
}

/// The embedded store, made to behave like a remote one that can fall ill.
pub struct Ailing {
    inner: MemoryStore,
    health: Mutex<Health>,
}

impl Ailing {
    pub fn set_health(&self, health: Health) {
        *self.health.lock() = health;
    }

    async fn reached(&self) -> &MemoryStore {
        let health = *self.health.lock();
        match health {
            Health::Silent => std::future::pending().await,
            Health::Distant(delay) => sleep(delay).await,
            _ => {}
        }
        &self.inner
    }
}

#[async_trait]
impl Store for Ailing {
    fn peek(&self, _: &str) -> Option<Arc<Entry>> {
        None
    }

    async fn get(&self, get: Get<'_>) -> Result<Option<Arc<Entry>>, StoreError> {
        if *self.health.lock() == Health::FailsGets {
            return Err(StoreError::Unavailable("ill".to_owned()));
        }
        self.reached().await.get(get).await
    }

    async fn write(&self, write: Write) -> Result<(), StoreError> {
        self.reached().await.write(write).await
    }

    async fn transact(&self, writes: Vec<Write>, metadata: Metadata) -> Result<(), StoreError> {
        self.reached().await.transact(writes, metadata).await
    }

    async fn claim(&self, claim: Claim<'_>) -> Result<Claimed, StoreError> {
        if *self.health.lock() == Health::RefusesWrites {
            return Err(StoreError::Unavailable("it cannot save".to_owned()));
        }
        self.reached().await.claim(claim).await
    }

    async fn invalidate_tag(&self, tag: &str) -> Result<(), StoreError> {
        self.reached().await.invalidate_tag(tag).await
    }

    async fn delete_matching(
        &self,
        prefix: &str,
        matches: &(dyn for<'key> Fn(&'key str) -> bool + Sync),
    ) -> Result<u64, StoreError> {
        self.reached().await.delete_matching(prefix, matches).await
    }

    async fn ping(&self) -> Result<(), StoreError> {
        self.reached().await.ping().await
    }

    fn resident_bytes(&self) -> u64 {
        self.inner.resident_bytes()
    }
}
