//! One Redis shared with Dapr's own store, and with what was there before.

use dapr_cache_aside::store::{Claim, Ended, Fill, StoreError, Ttl};
use tokio::time::Instant;

use super::*;

/// What Dapr's store does on a set: it knows `data`, `version` and `first-write`, and nothing else.
const DAPR_SET: &str = "
    local key, expected, data, is_first = KEYS[1], ARGV[1], ARGV[2], ARGV[3] == 'first'
    if redis.call('TYPE', key).ok ~= 'hash' then redis.call('DEL', key) end
    local version, marker = unpack(redis.call('HMGET', key, 'version', 'first-write'))
    if version and version ~= expected and (marker or expected ~= '0') then return 0 end
    redis.call('HSET', key, 'data', data)
    if is_first then redis.call('HSET', key, 'first-write', 0) end
    redis.call('HINCRBY', key, 'version', 1)
    return 1";

fn dapr_set(redis: &Redis, etag: &str, data: &str, concurrency: &str) -> bool {
    redis.query(&["EVAL", DAPR_SET, "1", KEY, etag, data, concurrency])
}

fn dapr_get(redis: &Redis) -> (String, String) {
    redis.query(&["HMGET", KEY, "data", "version"])
}

#[tokio::test]
async fn each_side_reads_the_others_values_and_honours_its_etags() {
    let redis = Redis::start();
    let pod = pod(redis.metadata());
    assert!(dapr_set(&redis, "0", "theirs", ""));
    assert_eq!((pod.text(KEY).await.unwrap(), pod.etag(KEY).await), ("theirs".into(), "1".into()));

    pod.write(if_match("1", set(KEY, "ours"))).await;
    let (data, etag) = dapr_get(&redis);
    assert_eq!((data.as_str(), &etag), ("ours", &pod.etag(KEY).await));
    assert!(!dapr_set(&redis, "1", "outdated", ""));
    assert!(dapr_set(&redis, &etag, "theirs again", ""));
    assert_eq!(
        pod.store.write(if_match(&etag, set(KEY, "v"))).await,
        Err(StoreError::EtagMismatch)
    );
    assert_eq!(pod.strong_text(KEY).await.unwrap(), "theirs again");
}

#[tokio::test]
async fn etags_are_read_as_dapr_reads_them() {
    let redis = Redis::start();
    let pod = pod(redis.metadata());
    pod.write(if_match("0", set(KEY, "zero is none"))).await;
    let with_words = |write| pod.store.write(if_match("bad-etag", write));
    assert_eq!(with_words(set(KEY, "v")).await, Err(StoreError::EtagInvalid));
    assert_eq!(with_words(delete(KEY)).await, Err(StoreError::EtagMismatch));
}

#[tokio::test]
async fn a_first_write_keeps_out_the_other_sides() {
    let redis = Redis::start();
    let pod = pod(redis.metadata());
    pod.write(first(set(KEY, "ours"))).await;
    assert!(!dapr_set(&redis, "0", "theirs", "first"));

    pod.write(delete(KEY)).await;
    let _placeholder = pod.permit(claim(KEY)).await;
    assert!(dapr_set(&redis, "0", "theirs", "first"));
    assert_eq!(pod.store.write(first(set(KEY, "ours"))).await, Err(StoreError::EtagMismatch));
}

#[tokio::test]
async fn a_foreign_write_during_a_load_is_never_overwritten() {
    let redis = Redis::start();
    let pod = pod(redis.metadata());
    let permit = pod.permit(claim(KEY)).await;
    assert_eq!(dapr_get(&redis), (String::new(), "0".to_owned()));
    let wait = pod.wait(claim(KEY)).await;
    assert!(dapr_set(&redis, "0", "over a placeholder", ""));
    assert_eq!(ended(wait).await, Ended::Gone);
    assert!(!stores(permit, "late").await);
    assert_eq!(dapr_get(&redis).0, "over a placeholder");

    let permit = pod.permit(forced(KEY)).await;
    assert!(dapr_set(&redis, "0", "over a value", ""));
    // This one binds our fields to the new version, and must not revive the first with them.
    let later = pod.permit(forced(KEY)).await;
    assert!(!stores(permit, "late").await);
    assert_eq!(dapr_get(&redis).0, "over a value");

    redis.run(&["DEL", KEY]);
    assert!(!stores(later, "late").await);
    assert_eq!(redis.query::<u64>(&["DBSIZE"]), 0);
}

#[tokio::test]
async fn a_foreign_write_voids_what_we_knew_of_the_old_value() {
    let redis = Redis::start();
    let pod = pod(redis.metadata());
    let tags = pod.tags(&["t"]);
    let soon_stale = Fill { ttl: Some(HOUR / 60), stale_for: HOUR, ..fill("ours") };
    pod.load(tagged(KEY, &tags), soon_stale).await;
    assert!(dapr_set(&redis, "0", "theirs", ""));
    pod.invalidate(&tags[0]).await;

    let before_a_claim = pod.get(KEY).await.unwrap();
    let _permit = pod.permit(tagged(KEY, &tags)).await;
    for entry in [before_a_claim, pod.met(claim(KEY)).await] {
        assert_eq!((text_of(&entry).as_str(), &entry.origin), ("theirs", &None));
        assert!(entry.tags.is_empty() && entry.ttl(Instant::now()).unwrap() > HOUR / 2);
    }
}

#[tokio::test]
async fn a_foreign_ttl_can_shorten_freshness_but_not_lengthen_it() {
    let redis = Redis::start();
    let pod = pod(redis.metadata());
    let ttl = async || pod.met(claim(KEY)).await.ttl(Instant::now()).unwrap();
    pod.load(claim(KEY), fill("v")).await;
    redis.run(&["PERSIST", KEY]);
    assert!(ttl().await <= HOUR);
    redis.run(&["EXPIRE", KEY, "600"]);
    assert!(ttl().await <= HOUR / 6);
}

#[tokio::test]
async fn a_legacy_string_is_a_value_without_an_etag() {
    let redis = Redis::start();
    let pod = pod(redis.metadata());
    redis.run(&["SET", KEY, "legacy", "EX", "600"]);
    let entry = pod.met(claim(KEY)).await;
    assert_eq!((text_of(&entry).as_str(), entry.etag.as_str()), ("legacy", ""));
    assert_eq!(pod.store.write(first(set(KEY, "v"))).await, Err(StoreError::EtagMismatch));

    let permit = pod.permit(Claim { replaces: Some(""), ..claim(KEY) }).await;
    assert_eq!(dapr_get(&redis).0, "legacy");
    assert!((1..=600).contains(&redis.query::<i64>(&["TTL", KEY])));
    assert!(stores(permit, "loaded").await);

    redis.run(&["SET", KEY, "legacy"]);
    pod.write(set_with(KEY, "written", Ttl::Never, &[])).await;
    assert_eq!(dapr_get(&redis).0, "written");
}

/// A RedisJSON document is just such a key: one of a type that is neither a hash nor a string.
#[tokio::test]
async fn a_key_of_another_kind_is_an_error_to_read_and_is_never_overwritten() {
    let redis = Redis::start();
    let pod = pod(redis.metadata());
    for create in [&["RPUSH", KEY, "item"][..], &["HSET", KEY, "name", "Ada"]] {
        redis.run(create);
        let before: Vec<u8> = redis.query(&["DUMP", KEY]);
        let failures = [
            pod.try_get(KEY).await.err(),
            pod.store.claim(forced(KEY)).await.err(),
            pod.store.write(set(KEY, "v")).await.err(),
            pod.transact(vec![set("other", "v"), delete(KEY), set(KEY, "v")]).await.err(),
        ];
        for failure in failures {
            assert!(
                matches!(failure, Some(StoreError::Refused(why)) if why.contains("backingStore"))
            );
        }
        assert_eq!(redis.query::<Vec<u8>>(&["DUMP", KEY]), before);
        pod.write(delete(KEY)).await;
        assert_eq!(redis.query::<u64>(&["DBSIZE"]), 0);
    }
}

#[tokio::test]
async fn a_pattern_never_takes_tag_records() {
    let redis = Redis::start();
    let pod = pod(redis.metadata());
    pod.load(tagged(KEY, &pod.tags(&["t"])), fill("v")).await;
    assert_eq!(pod.store.delete_matching("", &|key| key != KEY).await, Ok(0));
    assert!(pod.strong_text(KEY).await.is_some());
}
