//! One load between all pods, and no late fill.

use futures_util::future::join_all;
use serde_json::json;

use crate::{
    CUSTOMER, pods,
    support::{
        proxy::Proxy,
        redis::{Redis, metadata},
        source::Source,
        wait::until,
    },
};

#[tokio::test(flavor = "multi_thread")]
async fn three_thousand_readers_of_a_cold_key_on_three_pods_make_one_call() {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let (redis, source) = (Redis::start(), Source::start());
    let pods: [_; 3] = pods(redis.metadata(), &source, json!({})).await;
    source.hold();
    let readers = pods.iter().cycle().take(3000).map(|pod| tokio::spawn(pod.get(CUSTOMER)));
    let readers = Vec::from_iter(readers);
    for pod in &pods {
        let are_in = async || pod.metric("cache_aside_runtime_tasks").await >= 1000.0;
        until("its readers have connected", are_in).await;
    }
    source.release();
    for reply in join_all(readers).await {
        assert_eq!(reply.unwrap().data()["call"], 1);
    }
    assert_eq!(source.calls(), 1);
}

#[tokio::test]
async fn when_the_loading_pod_is_killed_one_other_takes_over_for_the_rest() {
    let (redis, source) = (Redis::start(), Source::start());
    let [mut doomed, b, c] = pods(redis.metadata(), &source, json!({})).await;
    source.hold();
    tokio::spawn(doomed.request(http::Method::GET, &format!("/v1/tasks/{CUSTOMER}")).send());
    source.until_called(1).await;
    let waiters = [&b, &c, &b, &c].map(|pod| tokio::spawn(pod.get(CUSTOMER)));
    doomed.kill();
    source.until_called(2).await;
    source.release();
    for reply in join_all(waiters).await {
        assert_eq!(reply.unwrap().data()["call"], 2);
    }
    assert_eq!(source.calls(), 2);
}

#[tokio::test]
async fn after_another_pods_delete_the_loading_pod_neither_joins_nor_stores_its_old_load() {
    let (redis, source) = (Redis::start(), Source::start());
    let [loader, writer] = pods(redis.metadata(), &source, json!({})).await;
    source.hold();
    let older = tokio::spawn(loader.get(CUSTOMER));
    source.until_called(1).await;
    writer.delete(CUSTOMER).await.data();
    let newer = tokio::spawn(loader.get(CUSTOMER));
    source.until_called(2).await;
    source.release();
    assert_eq!(older.await.unwrap().json["Metadata"]["Refreshed"], false);
    assert_eq!(newer.await.unwrap().data()["call"], 2);
    assert_eq!(writer.get(CUSTOMER).await.data()["call"], 2);
    assert_eq!(loader.metric("cache_aside_fenced_fills_total").await, 1.0);
}

#[tokio::test]
async fn a_waiter_whose_load_was_fenced_gives_way_to_its_pods_newer_reader() {
    let (redis, source) = (Redis::start(), Source::start());
    let link = Proxy::to(redis.port());
    let [loader] = pods(redis.metadata(), &source, json!({})).await;
    let [other] = pods(metadata(&[("redisHost", &link.host())]), &source, json!({})).await;
    other.get("customer?id=warm").await.data();
    source.hold();
    let older = tokio::spawn(loader.get(CUSTOMER));
    source.until_called(2).await;
    let before = redis.calls("client|caching");
    let waiter = tokio::spawn(other.get(CUSTOMER));
    until("it has looked and watches", async || redis.calls("client|caching") >= before + 2).await;

    // The notice is held back until the newer reader's look has claimed the key.
    link.hold_replies();
    loader.delete(CUSTOMER).await.data();
    let newer = tokio::spawn(other.get(CUSTOMER));
    until("the key is claimed", async || redis.query::<u64>(&["DBSIZE"]) == 2).await;
    let before = redis.calls("hmget");
    link.restore();
    source.until_called(3).await;
    until("the waiter has asked again", async || redis.calls("hmget") >= before + 2).await;
    source.release();
    older.await.unwrap().data();
    for reply in [waiter, newer] {
        assert_eq!(reply.await.unwrap().data()["call"], 3);
    }
    assert_eq!(source.calls(), 3);
}
