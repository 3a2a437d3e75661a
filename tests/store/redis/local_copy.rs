//! The local copy is used where it can be, and never once it may be wrong.

use std::time::Duration;

use dapr_cache_aside::store::{Fill, Ttl};
use futures_util::{future::join_all, poll};
use tokio::time::sleep;

use super::*;

#[tokio::test]
async fn a_warm_hit_makes_no_call_even_as_other_entries_take_its_tag() {
    let redis = Redis::start();
    let pod = pod(redis.metadata());
    let tags = pod.tags(&["one", "two"]);
    pod.load(tagged(KEY, &tags), fill("v")).await;
    warm(&pod, KEY, "v").await;
    pod.load(tagged("another", &tags), fill("v")).await;

    eventually("the copy is in use", async || pod.store.peek(KEY).is_some()).await;
    // A stalled machine can let the lease lapse, which costs a call.
    let makes_no_call = async || {
        let before = redis.calls("evalsha");
        for _ in 0..100 {
            assert_eq!(pod.text(KEY).await.unwrap(), "v");
        }
        redis.calls("evalsha") == before
    };
    eventually("a hundred hits make no call", makes_no_call).await;
}

#[tokio::test]
async fn every_kind_of_change_elsewhere_ends_a_copy() {
    let redis = Redis::start();
    let (reader, writer) = (pod(redis.metadata()), pod(redis.metadata()));
    let tags = reader.tags(&["t"]);
    for change in ["set", "delete", "tag", "pattern", "ttl", "lost tag", "FLUSHDB", "FLUSHALL"] {
        writer.write(set_with(KEY, change, Ttl::Never, &tags)).await;
        warm(&reader, KEY, change).await;
        match change {
            "set" => writer.write(set(KEY, "new")).await,
            "delete" => writer.write(delete(KEY)).await,
            "tag" => writer.invalidate(&tags[0]).await,
            "pattern" => assert_eq!(writer.store.delete_matching("app", &|_| true).await, Ok(1)),
            "ttl" => redis.run(&["EXPIRE", KEY, "600"]),
            "lost tag" => redis.run(&["DEL", &format!("||cache-aside||tag||{}", tags[0])]),
            flush => redis.run(&[flush]),
        }
        forgotten(&reader, KEY).await;
    }
}

#[tokio::test]
async fn only_eventual_reads_of_the_listed_prefixes_are_copied() {
    let redis = Redis::start();
    let keys = ["app||custom:a", "custom:bare", "app||order:1", "app||Actor||1||custom:a"];
    let copied = async |prefixes| {
        let pod = pod(with(redis.metadata(), &[("localCachePrefixes", prefixes)]));
        for key in keys {
            pod.write(set(key, "v")).await;
        }
        join_all(keys.map(|key| pod.strong_text(key))).await;
        assert_eq!(pod.store.resident_bytes(), 0);
        join_all(keys.map(|key| pod.get(key))).await;
        keys.map(|key| pod.store.peek(key).is_some())
    };
    assert_eq!(copied("").await, [true, true, false, false]);
    assert_eq!(copied("order:, custom:b").await, [false, true, true, false]);
    assert_eq!(copied("*").await, [true, true, true, false]);
    assert_eq!(copied("none").await, [false; 4]);
}

#[tokio::test]
async fn a_strong_read_sees_a_write_whose_notice_is_still_on_its_way() {
    let redis = Redis::start();
    let (reader, link) = proxied_pod(&redis).await;
    reader.write(set(KEY, "old")).await;
    warm(&reader, KEY, "old").await;
    link.delay(Duration::from_millis(100));
    redis.run(&["HSET", KEY, "data", "new"]);
    assert_eq!(reader.strong_text(KEY).await.unwrap(), "new");
}

#[tokio::test]
async fn a_read_that_overlaps_a_delete_leaves_no_copy_and_is_not_joined() {
    let redis = Redis::start();
    let (pod, link) = proxied_pod(&redis).await;
    for delete in [delete(KEY), strong(delete(KEY))] {
        pod.write(set(KEY, "old")).await;
        pod.strong_text(KEY).await;
        let before = redis.calls("hmget");

        // Redis has answered the read, but its caller sees that only after the delete has returned.
        link.hold_replies();
        let mut read = Box::pin(pod.text(KEY));
        let has_run = async || poll!(&mut read).is_pending() && redis.calls("hmget") > before;
        eventually("Redis has run the read", has_run).await;
        link.restore();
        pod.write(delete).await;

        let (later, earlier) = tokio::join!(biased; pod.text(KEY), read);
        assert_eq!((earlier.as_deref(), later), (Some("old"), None));
        assert!(pod.store.peek(KEY).is_none());
    }
}

#[tokio::test]
async fn a_copy_ends_with_its_ttl_though_redis_has_not_noticed() {
    let redis = Redis::with_config("enable-debug-command local");
    redis.run(&["DEBUG", "SET-ACTIVE-EXPIRE", "0"]);
    let (writer, reader) = (pod(redis.metadata()), pod(redis.metadata()));
    recovered(&reader).await;
    let ttl = Duration::from_secs(2);
    writer.load(claim(KEY), Fill { ttl: Some(ttl), ..fill("v") }).await;
    let expiry = sleep(ttl + Duration::from_millis(2));
    sleep(ttl / 4).await;
    warm(&reader, KEY, "v").await;
    expiry.await;
    assert!(reader.store.peek(KEY).is_none());
}

#[tokio::test]
async fn copies_do_not_survive_a_reset() {
    let redis = Redis::start();
    let (reader, link) = proxied_pod(&redis).await;
    reader.write(set(KEY, "old")).await;
    warm(&reader, KEY, "old").await;

    link.hold_replies();
    redis.run(&["HSET", KEY, "data", "new"]);
    link.reset();
    link.restore();
    eventually("the copies are dropped", async || reader.store.resident_bytes() == 0).await;

    // Tracking is on again as well.
    warm(&reader, KEY, "new").await;
    redis.run(&["DEL", KEY]);
    forgotten(&reader, KEY).await;
}

#[tokio::test]
async fn copies_are_unused_a_second_after_the_link_falls_silent() {
    let redis = Redis::start();
    let (reader, link) = proxied_pod(&redis).await;
    reader.write(set(KEY, "old")).await;
    warm(&reader, KEY, "old").await;

    link.silence();
    redis.run(&["HSET", KEY, "data", "new"]);
    sleep(Duration::from_secs(1)).await;
    assert!(reader.store.peek(KEY).is_none());

    link.restore();
    recovered(&reader).await;
    assert_eq!(reader.text(KEY).await.unwrap(), "new");
}

#[tokio::test]
async fn a_key_that_redis_stops_tracking_is_no_longer_copied() {
    let redis = Redis::with_config("tracking-table-max-keys 5");
    let pod = pod(redis.metadata());
    let keys: Vec<_> = (0..50).map(|number| pod.key(&number.to_string())).collect();
    for key in &keys {
        pod.write(set(key, "v")).await;
        pod.get(key).await;
    }
    let copies = || keys.iter().filter(|key| pod.store.peek(key).is_some()).count();
    eventually("only tracked keys are left", async || copies() <= 5).await;
}

#[tokio::test]
async fn the_copy_stays_within_its_limit() {
    const LIMIT: u64 = 200_000;
    let redis = Redis::start();
    let pod = pod_with_limit(redis.metadata(), LIMIT);
    for number in 0..200 {
        let size = if number % 50 == 0 { 300_000 } else { 4000 };
        let (key, text) = (pod.key(&number.to_string()), "x".repeat(size));
        pod.write(set(&key, &text)).await;
        assert!(pod.text(&key).await == Some(text) && pod.store.resident_bytes() <= LIMIT);
    }
    assert!(pod.store.resident_bytes() > LIMIT / 2);
}
