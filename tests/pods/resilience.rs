//! Stale serving, refresh-ahead and tags, across pods.

use futures_util::future::join_all;
use serde_json::json;

use crate::{
    CUSTOMER, pods,
    support::{
        redis::{Cluster, Redis},
        source::Source,
        wait::until,
    },
};

#[tokio::test]
async fn through_an_outage_of_three_ttls_no_pod_fails_a_warm_key_until_its_tag_is_invalidated() {
    let (redis, source) = (Redis::start(), Source::start());
    let config = json!({"ttlInSeconds": 1, "staleIfErrorInSeconds": 600, "cacheTags": ["all"]});
    let pods: [_; 3] = pods(redis.metadata(), &source, config).await;
    pods[0].get(CUSTOMER).await.data();
    source.respond_json(503, "{}");
    let began = std::time::Instant::now();
    until("the value is three TTLs old", async || {
        let replies = join_all(pods.iter().map(|pod| pod.get(CUSTOMER))).await;
        assert!(replies.iter().all(|reply| reply.data()["call"] == 1));
        let status = replies[0].headers["cache-status"].to_str().unwrap();
        let ttl: i32 = status.rsplit('=').next().unwrap().parse().unwrap();
        assert!(ttl > -2 || replies.iter().all(|reply| reply.outcome() == "stale"));
        ttl < -3
    })
    .await;
    // Each pod's first try, and then a probe a second between them.
    assert!(source.calls() as u64 <= 1 + 3 + 1 + began.elapsed().as_secs(), "{}", source.calls());
    pods[0].invalidate("all").await;
    for pod in &pods {
        until("the old value is gone", async || pod.get(CUSTOMER).await.status == 502).await;
    }
}

#[tokio::test]
async fn one_refresh_runs_for_all_pods_and_no_reader_waits_for_it() {
    let (redis, source) = (Redis::start(), Source::start());
    let config = json!({"ttlInSeconds": 600, "refreshAheadInSeconds": 599});
    let pods: [_; 3] = pods(redis.metadata(), &source, config).await;
    pods[0].get(CUSTOMER).await.data();
    source.hold();
    let read_everywhere = async || {
        let replies = join_all(pods.iter().map(|pod| pod.get(CUSTOMER))).await;
        Vec::from_iter(replies.iter().map(|reply| {
            assert_eq!(reply.outcome(), "hit");
            reply.data()["call"].clone()
        }))
    };
    until("a refresh has begun", async || read_everywhere().await == [1; 3] && source.calls() > 1)
        .await;
    for _ in 0..50 {
        assert_eq!(read_everywhere().await, [1; 3]);
    }
    assert_eq!(source.calls(), 2);
    source.release_up_to(2);
    until("all have the new value", async || read_everywhere().await == [2; 3]).await;
}

#[tokio::test]
async fn on_a_cluster_a_tag_is_one_delete_however_many_carry_it_and_entries_go_from_every_node() {
    let (cluster, source) = (Cluster::start(), Source::start());
    let [a, b] = pods(cluster.metadata(), &source, json!({"cacheTags": ["all"]})).await;
    let load_all = async || {
        for id in 0..200 {
            assert_eq!(b.get(&format!("customer?id={id}")).await.outcome(), "miss");
        }
    };
    let keys = || cluster.nodes.iter().map(|node| node.query::<u64>(&["DBSIZE"])).sum::<u64>();
    load_all().await;
    let before = keys();
    a.invalidate("all").await;
    assert_eq!(keys(), before - 1);
    load_all().await;
    assert_eq!(a.delete("customer/entries").await.data(), &json!({"DeletedCount": 200}));
}
