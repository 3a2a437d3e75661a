//! A read of a key that does not exist claims it, so that a miss takes two round trips.

use dapr_cache_aside::store::{Claim, Consistency, Ended, Get, Looked, Permit};
use futures_util::poll;

use super::*;

async fn look(pod: &Fixture, claim: Claim<'_>) -> Looked {
    let get = Get { tags: claim.need.tags, ..Get::new(claim.key, Consistency::Eventual) };
    pod.store.get_or_claim(get, claim).await.unwrap()
}

async fn granted(pod: &Fixture, claim: Claim<'_>) -> Box<dyn Permit> {
    let Looked::Permit(permit) = look(pod, claim).await else { panic!("it made no claim") };
    permit
}

async fn finds_nothing(pod: &Fixture, claim: Claim<'_>) -> bool {
    matches!(look(pod, claim).await, Looked::Found(None))
}

fn exists(redis: &Redis, key: &str) -> bool {
    redis.query(&["EXISTS", key])
}

#[tokio::test]
async fn others_wait_for_its_load_and_then_get_the_value() {
    let redis = Redis::start();
    let (first, second, own) = (pod(redis.metadata()), pod(redis.metadata()), claim(KEY));
    let permit = granted(&first, own).await;
    assert!(finds_nothing(&second, claim(KEY)).await);
    let wait = second.wait(claim(KEY)).await;
    assert_eq!(wait.on, own.id);
    assert!(stores(permit, "v").await);
    assert_eq!(ended(wait).await, Ended::Gone);
    let Looked::Found(Some(entry)) = look(&second, claim(KEY)).await else { panic!("no hit") };
    assert_eq!(text_of(&entry), "v");
    assert!(second.store.peek(KEY).is_some());
}

#[tokio::test]
async fn a_delete_fences_it() {
    let redis = Redis::start();
    let (loader, writer) = (pod(redis.metadata()), pod(redis.metadata()));
    let permit = granted(&loader, claim(KEY)).await;
    writer.write(delete(KEY)).await;
    assert!(!stores(permit, "old").await);
}

#[tokio::test]
async fn a_load_with_tags_has_to_claim_for_itself() {
    let redis = Redis::start();
    let pod = pod(redis.metadata());
    assert!(finds_nothing(&pod, tagged(KEY, &pod.tags(&["t"]))).await);
    assert!(finds_nothing(&pod, Claim { may_add_tags: true, ..claim(KEY) }).await);
    assert!(!exists(&redis, KEY));
}

#[tokio::test]
async fn a_redis_that_refuses_writes_still_answers_the_read() {
    let full = Redis::with_config("maxmemory 1\nmaxmemory-policy noeviction");
    let unsaved = Redis::start();
    let replica = Redis::replica_of(unsaved.port());
    unsaved.fail_to_save();
    for redis in [full, replica, unsaved] {
        assert!(finds_nothing(&pod(redis.metadata()), claim(KEY)).await);
        assert!(!exists(&redis, KEY));
    }
}

#[tokio::test]
async fn a_claim_whose_reply_is_lost_or_not_awaited_is_released_and_not_made_again() {
    for is_awaited in [true, false] {
        let redis = Redis::start();
        let (pod, link) = proxied_pod(&redis).await;
        pod.get("app||custom:another").await;
        link.hold_replies();
        let mut read = Box::pin(finds_nothing(&pod, claim(KEY)));
        let has_run = async || poll!(&mut read).is_pending() && exists(&redis, KEY);
        eventually("Redis has listed the claim", has_run).await;
        if is_awaited {
            // A repeated claim would find the key vacant again.
            redis.run(&["DEL", KEY]);
            link.reset();
            link.restore();
            assert!(read.await);
        } else {
            drop(read);
            link.restore();
        }
        eventually("no claim is left", async || !exists(&redis, KEY)).await;
    }
}
