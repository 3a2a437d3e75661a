//! A Redis that is down, silent, full or behind with its replicas.

use dapr_cache_aside::store::{Consistency, Fill, StoreError, Ttl};
use futures_util::{FutureExt, future::join_all, poll};
use tokio::time::timeout;

use super::*;

fn is_unavailable<T>(outcome: Result<T, StoreError>) -> bool {
    matches!(outcome, Err(StoreError::Unavailable(_)))
}

/// Waits until a call fails without waiting at all.
async fn known_to_be_down(pod: &Fixture) {
    let fails_at_once = async || pod.try_get(KEY).now_or_never().is_some_and(is_unavailable);
    eventually("calls fail at once", fails_at_once).await;
}

#[tokio::test]
async fn a_call_waits_for_the_first_connection() {
    let redis = Redis::start();
    let link = Proxy::to(redis.port());
    link.hold_replies();
    let pod = pod(metadata(&[("redisHost", &link.host()), ("dialTimeout", "30s")]));
    let mut write = pod.store.write(set(KEY, "v"));
    let is_dialling =
        async || poll!(&mut write).is_pending() && redis.info("connected_clients") != "1";
    eventually("the store is connecting", is_dialling).await;
    link.restore();
    write.await.unwrap();
}

#[tokio::test]
async fn a_store_that_starts_without_redis_fails_at_once_and_recovers() {
    let redis = Redis::start();
    for fault in [Proxy::cut, Proxy::silence] {
        let link = Proxy::to(redis.port());
        fault(&link);
        let pod = pod(metadata(&[("redisHost", &link.host())]));
        assert!(is_unavailable(pod.store.ping().await));
        known_to_be_down(&pod).await;
        link.restore();
        recovered(&pod).await;
        pod.write(set(KEY, "v")).await;
    }
}

#[tokio::test]
async fn calls_to_a_silent_redis_end_and_later_ones_do_not_wait() {
    let redis = Redis::start();
    let (pod, link) = proxied_pod(&redis).await;
    link.silence();
    let calls = async { tokio::join!(pod.try_get(KEY), pod.store.write(strong(set(KEY, "v")))) };
    let (read, write) = timeout(PATIENCE, calls).await.unwrap();
    assert!(is_unavailable(read) && is_unavailable(write));
    known_to_be_down(&pod).await;
}

#[tokio::test]
async fn a_write_during_an_outage_fails_as_an_outage_and_is_not_applied_later() {
    let redis = Redis::start();
    let (pod, link) = proxied_pod(&redis).await;
    pod.write(set(KEY, "v")).await;
    let etag = pod.etag(KEY).await;
    let permit = pod.permit(forced(KEY)).await;

    link.cut();
    for write in [delete(KEY), if_match(&etag, delete(KEY)), if_match(&etag, set(KEY, "new"))] {
        assert!(is_unavailable(pod.store.write(write).await));
    }
    assert!(is_unavailable(pod.store.invalidate_tag("t").await));
    assert!(is_unavailable(permit.fill(fill("new")).await));
    link.restore();
    recovered(&pod).await;
    assert_eq!((pod.text(KEY).await.unwrap(), pod.etag(KEY).await), ("v".into(), etag));
}

#[tokio::test]
async fn a_write_whose_reply_is_lost_is_not_sent_again() {
    let redis = Redis::start();
    let (pod, link) = proxied_pod(&redis).await;
    pod.write(delete(KEY)).await;
    link.hold_replies();
    let lose_the_reply = async {
        eventually("Redis has the write", async || redis.query(&["EXISTS", KEY])).await;
        link.reset();
        link.restore();
    };
    // Sent again, it would find its own value and report a conflict.
    let (outcome, ()) = tokio::join!(pod.store.write(first(set(KEY, "v"))), lose_the_reply);
    assert!(is_unavailable(outcome));
}

#[tokio::test]
async fn a_load_that_began_before_a_reconnection_is_not_stored() {
    let redis = Redis::start();
    let (pod, link) = proxied_pod(&redis).await;
    let permit = pod.permit(claim(KEY)).await;
    link.cut();
    known_to_be_down(&pod).await;
    link.restore();
    recovered(&pod).await;
    assert!(!stores(permit, "from another history, perhaps").await);
    assert_eq!(redis.query::<u64>(&["DBSIZE"]), 0);
}

#[tokio::test]
async fn a_restart_and_a_flush_of_the_scripts_are_survived() {
    let mut redis = Redis::start();
    let pod = pod(redis.metadata());
    pod.write(set(KEY, "old")).await;
    warm(&pod, KEY, "old").await;
    redis.restart();
    recovered(&pod).await;
    assert_eq!(pod.text(KEY).await, None);
    pod.load(claim(KEY), fill("new")).await;
    redis.run(&["SCRIPT", "FLUSH"]);
    assert_eq!(pod.strong_text(KEY).await.unwrap(), "new");
}

#[tokio::test]
async fn no_cancelled_write_leaves_a_key_without_its_ttl() {
    let redis = Redis::start();
    let (pod, link) = proxied_pod(&redis).await;
    pod.write(delete(KEY)).await;
    for batch in 0..20 {
        let keys = (0..100).map(|number| format!("{batch}:{number}"));
        let writes = keys.map(|key| pod.store.write(set_with(&key, "v", Ttl::After(HOUR), &[])));
        let mut writes = Box::pin(join_all(writes));
        for _ in 0..batch % 5 + 1 {
            if poll!(&mut writes).is_ready() {
                break;
            }
            tokio::task::yield_now().await;
        }
        if batch == 10 {
            link.reset();
        }
        drop(writes);
        recovered(&pod).await;
    }
    let keyspace = redis.info("db0");
    let counts: Vec<_> = keyspace.split([',', '=']).collect();
    assert!(counts[1] == counts[3] && counts[1] != "0", "{keyspace}");
}

#[tokio::test]
async fn a_full_redis_refuses_whole_writes_and_still_serves_reads_and_deletes() {
    let redis = Redis::start();
    pod(redis.metadata()).write(set(KEY, "v")).await;
    redis.run(&["SET", "legacy", "v"]);
    redis.run(&["CONFIG", "SET", "maxmemory", "1"]);

    let pod = pod(redis.metadata());
    let failures = [
        pod.store.write(set("legacy", "new")).await.err(),
        pod.transact(vec![delete(KEY), set("new", "v")]).await.err(),
        pod.store.claim(claim("new")).await.err(),
    ];
    assert!(failures.iter().all(|f| matches!(f, Some(StoreError::Full(_)))), "{failures:?}");
    for key in [KEY, "legacy"] {
        assert_eq!(pod.text(key).await.unwrap(), "v");
        pod.write(delete(key)).await;
    }
}

/// A primary, the link to its replica, and that replica.
fn replicated() -> (Redis, Proxy, Redis) {
    let primary = Redis::start();
    let replication = Proxy::to(primary.port());
    let replica = Redis::replica_of(replication.port());
    (primary, replication, replica)
}

#[tokio::test]
async fn a_strong_write_succeeds_only_once_its_replicas_have_it() {
    let (primary, replication, replica) = replicated();
    let pod = pod(primary.metadata());
    let is_confirmed = async || pod.store.write(strong(set(KEY, "v"))).await.is_ok();
    eventually("the replica acknowledges", is_confirmed).await;
    assert_eq!(replica.query::<String>(&["HGET", KEY, "data"]), "v");

    replication.hold_replies();
    let permit = pod.permit(claim("loaded")).await;
    let (sets, deleted, filled) = tokio::join!(
        join_all((0..100).map(|_| pod.store.write(strong(set(KEY, "new"))))),
        pod.store.write(strong(delete(KEY))),
        permit.fill(Fill { consistency: Consistency::Strong, ..fill("v") }),
    );
    for outcome in sets.into_iter().chain([deleted, filled.map(drop)]) {
        let is_short =
            matches!(&outcome, Err(StoreError::Unavailable(why)) if why.contains("0 of 1"));
        assert!(is_short, "{outcome:?}");
    }
}

#[tokio::test]
async fn a_strong_write_that_waits_for_its_replicas_holds_no_other_call_up() {
    let (primary, replication, _replica) = replicated();
    let pod = pod(primary.metadata());
    replication.hold_replies();
    let keep_waiting =
        async { while is_unavailable(pod.store.write(strong(set(KEY, "v"))).await) {} };
    let others_go_on = async || {
        let is_waiting = || primary.info("blocked_clients") == "1";
        let waits = primary.calls("wait");
        let was_waiting = is_waiting();
        pod.write(set("other", "v")).await;
        pod.strong_text("other").await;
        was_waiting && is_waiting() && primary.calls("wait") == waits
    };
    tokio::select! {
        () = keep_waiting => panic!("a strong write did without its replica"),
        () = eventually("calls pass during one WAIT", others_go_on) => {}
    }
}
