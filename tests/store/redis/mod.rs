//! The Redis store: the contract on each topology, then several stores on one server as pods.

mod access;
mod certificates;
mod expiry;
mod format;
mod large_values;
mod local_copy;
mod outages;
mod pods;
mod replicas;
mod rights;
mod settings;
mod sharing;
mod tag_costs;
mod topologies;
mod vacancy;

use dapr_cache_aside::{
    properties::Properties,
    store::{
        Feature, StoreError,
        redis::{RedisSettings, RedisStore},
    },
};

use crate::{
    fixture::*,
    support::{
        proxy::Proxy,
        redis::{Cluster, ComponentMetadata, Redis, Sentinel, TlsRedis, metadata},
    },
};

macro_rules! on_one_shared {
    ($($topology:ident: $kind:ty = $start:expr;)+) => {$(
        mod $topology {
            use super::*;

            static SERVERS: std::sync::LazyLock<$kind> = std::sync::LazyLock::new(|| $start);

            contract!(pod(SERVERS.metadata()));
            annotation_contract!(pod(SERVERS.metadata()));
        }
    )+};
}

on_one_shared! {
    node: Redis = Redis::start();
    sentinel: Sentinel = Sentinel::start();
    cluster: Cluster = Cluster::start();
    tls: TlsRedis = TlsRedis::start();
    without_resp3: Redis = Redis::with_config("rename-command HELLO \"\"");
}

/// A key of the kind that is copied locally.
const KEY: &str = "app||custom:key";

fn pod(metadata: ComponentMetadata) -> Fixture {
    pod_with_limit(metadata, 256 << 20)
}

fn pod_with_limit(metadata: ComponentMetadata, memory_limit: u64) -> Fixture {
    let settings = RedisSettings::parse(&Properties::new(metadata).unwrap()).unwrap();
    Fixture::new(RedisStore::new(settings, memory_limit))
}

/// A pod that is connected through a proxy of its own.
async fn proxied_pod(redis: &Redis) -> (Fixture, Proxy) {
    let proxy = Proxy::to(redis.port());
    let pod = pod(metadata(&[("redisHost", &proxy.host())]));
    recovered(&pod).await;
    (pod, proxy)
}

/// `base` with some settings replaced. A blank one counts as absent.
fn with(mut base: ComponentMetadata, changes: &[(&str, &str)]) -> ComponentMetadata {
    base.retain(|(name, _)| changes.iter().all(|(changed, _)| changed != name));
    base.extend(metadata(changes));
    base
}

async fn recovered(pod: &Fixture) {
    eventually("Redis is in use", async || pod.store.ping().await.is_ok()).await;
}

/// Why the pod is not ready. Its calls must fail with the same words.
async fn complaint(pod: &Fixture) -> String {
    let is_refused = async || pod.store.require(Feature::Values).await.is_err();
    eventually("the pod is not ready", is_refused).await;
    let Err(StoreError::Refused(cause)) = pod.store.require(Feature::Values).await else {
        panic!("it is not a refusal");
    };
    assert_eq!(pod.store.write(set(KEY, "v")).await, Err(StoreError::Unavailable(cause.clone())));
    cause
}

fn is_unavailable<T>(outcome: Result<T, StoreError>) -> bool {
    matches!(outcome, Err(StoreError::Unavailable(_)))
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T, StoreError>, words: &str) {
    let error = outcome.err();
    assert!(matches!(&error, Some(StoreError::Refused(why)) if why.contains(words)), "{error:?}");
}

/// Reads until the pod has a local copy with this text.
async fn warm(pod: &Fixture, key: &str, text: &str) {
    let has_copy = async || {
        let _ = pod.try_get(key).await;
        pod.store.peek(key).is_some_and(|entry| text_of(&entry) == text)
    };
    eventually("there is a local copy", has_copy).await;
}

/// Waits for the copy to go, and fails well before its own end of life would explain that.
async fn forgotten(pod: &Fixture, key: &str) {
    eventually("the local copy is gone", async || pod.store.peek(key).is_none()).await;
}
