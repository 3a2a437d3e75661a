//! Large values are sent only to a caller with room, and hold nobody else up.

use dapr_cache_aside::store::{Consistency, Get, Ttl};
use futures_util::{future::join_all, poll};

use super::*;

const SMALL: usize = 64 * 1024;
const LARGE: usize = 3_300_000;
const NARROW_LINK: u32 = 8_000_000;

fn bytes(redis: &Redis, direction: &str) -> usize {
    redis.info(&format!("total_net_{direction}_bytes")).parse().unwrap()
}

/// How many large values Redis has sent or is sending. One that is under way counts for its bytes that
/// have left and for the whole of its buffer, and so for more than one and less than two.
fn fetches(redis: &Redis) -> usize {
    let clients: String = redis.query(&["CLIENT", "LIST"]);
    let buffers = clients.split(' ').filter_map(|field| field.strip_prefix("omem="));
    let buffered: usize = buffers.map(|size| size.parse::<usize>().unwrap()).sum();
    (buffered + bytes(redis, "output")) / LARGE
}

async fn size_within(pod: &Fixture, max_bytes: usize) -> Result<Option<usize>, StoreError> {
    let entry = pod.store.get(Get { max_bytes, ..Get::new(KEY, Consistency::Eventual) }).await?;
    Ok(entry.map(|entry| entry.data.bytes().len()))
}

#[tokio::test]
async fn redis_sends_no_value_that_the_caller_has_no_room_for() {
    let redis = Redis::start();
    let value = "x".repeat(LARGE);
    for (rules, is_string) in
        [("", false), ("", true), (" -hstrlen -strlen", false), (" -strlen", true)]
    {
        let pod = pod(redis.user(&format!("~* +@all{rules}")));
        if is_string {
            redis.run(&["SET", KEY, &value])
        } else {
            pod.write(set(KEY, &value)).await
        }
        let before = bytes(&redis, "output");
        for room in [0, SMALL, LARGE - 1] {
            assert_eq!(size_within(&pod, room).await, Err(StoreError::TooLarge(LARGE)));
        }
        assert!(bytes(&redis, "output") - before < SMALL);
        assert_eq!(size_within(&pod, LARGE).await, Ok(Some(LARGE)));
    }
}

#[tokio::test]
async fn merged_reads_each_keep_their_own_limit() {
    let redis = Redis::start();
    let pod = pod(with(redis.metadata(), &[("localCachePrefixes", "none")]));
    pod.write(set(KEY, &"x".repeat(LARGE))).await;
    let rooms = [SMALL, LARGE].repeat(50);
    let sizes = join_all(rooms.iter().map(|room| size_within(&pod, *room))).await;
    assert_eq!(sizes, vec![[Err(StoreError::TooLarge(LARGE)), Ok(Some(LARGE))]; 50].concat());
    assert!(fetches(&redis) <= 2);
}

#[tokio::test]
async fn a_large_copy_is_served_whatever_the_limit_and_ends_with_a_change() {
    let redis = Redis::start();
    let (writer, reader) = (pod(redis.metadata()), pod(redis.metadata()));
    let (tags, value) = (writer.tags(&["t"]), "x".repeat(LARGE));
    for by_tag in [false, true] {
        writer.write(set_with(KEY, &value, Ttl::Never, &tags)).await;
        warm(&reader, KEY, &value).await;
        eventually("it is served", async || size_within(&reader, 1).await == Ok(Some(LARGE))).await;
        if by_tag {
            writer.invalidate(&tags[0]).await
        } else {
            writer.write(delete(KEY)).await
        }
        forgotten(&reader, KEY).await;
        assert_eq!(size_within(&reader, 1).await, Ok(None));
    }
}

#[tokio::test]
async fn a_claim_is_met_by_a_large_value_and_does_not_fetch_one_that_it_cannot_use() {
    let redis = Redis::start();
    let pod = pod(redis.metadata());
    pod.write(set(KEY, &"x".repeat(LARGE))).await;
    pod.permit(tagged(KEY, &pod.tags(&["t"]))).await;
    assert_eq!(fetches(&redis), 0);
    assert_eq!(pod.met(claim(KEY)).await.data.bytes().len(), LARGE);
}

#[tokio::test]
async fn a_slow_transfer_in_either_direction_keeps_its_link_and_lets_small_reads_pass() {
    let transfer = async |kind: &str| {
        let (redis, value) = (Redis::start(), "x".repeat(LARGE));
        let (pod, link) = proxied_pod(&redis).await;
        pod.transact(vec![set(KEY, &value), set("small", "v")]).await.unwrap();
        let permit = pod.permit(claim("lasts only as long as the link")).await;
        let direction = if kind == "read" { "output" } else { "input" };
        let before = bytes(&redis, direction);
        // The write that waits longest for a sign of life is given a link that is slower still.
        link.narrow(if kind == "strong" { NARROW_LINK / 2 } else { NARROW_LINK });
        let mut large = Box::pin(async {
            match kind {
                "read" => assert!(pod.text(KEY).await == Some(value.clone())),
                "write" => pod.write(set(KEY, &value)).await,
                _ => pod.write(strong(set(KEY, &value))).await,
            }
        });
        let small = async {
            eventually("it has begun", async || bytes(&redis, direction) > before + SMALL * 4)
                .await;
            assert_eq!(pod.text("small").await.unwrap(), "v");
        };
        tokio::select! {
            () = &mut large => panic!("the small read waited for the {kind}"),
            () = small => {}
        }
        assert!(poll!(&mut large).is_pending());
        large.await;
        assert!(stores(permit, "v").await, "the link was dropped during the {kind}");
    };
    join_all(["read", "write", "strong"].map(transfer)).await;
}

#[tokio::test]
async fn readers_that_give_up_do_not_pile_transfers_onto_a_slow_link() {
    let redis = Redis::start();
    let (pod, link) = proxied_pod(&redis).await;
    pod.write(set(KEY, &"x".repeat(LARGE))).await;
    assert!(size_within(&pod, 0).await.is_err());
    link.narrow(NARROW_LINK / 8);
    for _ in 0..5 {
        let mut read = Box::pin(pod.try_get(KEY));
        // Each small read takes the same connection as the step of the large one before it.
        for _ in 0..3 {
            assert!(poll!(&mut read).is_pending());
            pod.get("small").await;
        }
    }
    eventually("a transfer has begun", async || fetches(&redis) > 0).await;
    assert_eq!(fetches(&redis), 1);
}

#[tokio::test]
async fn when_a_link_breaks_a_queued_write_is_sent_on_the_next_and_a_queued_fill_is_not() {
    let redis = Redis::start();
    let (pod, link) = proxied_pod(&redis).await;
    let (permit, value) = (pod.permit(claim(KEY)).await, "x".repeat(LARGE));
    link.hold_requests();
    let mut calls = Box::pin(async {
        tokio::join!(
            biased;
            pod.store.write(set("on its way", &value)),
            pod.store.write(first(set("queued", &value))),
            permit.fill(fill(&value)),
        )
    });
    assert!(poll!(&mut calls).is_pending());
    link.reset();
    link.restore();
    let (on_its_way, queued, filled) = calls.await;
    assert!(is_unavailable(on_its_way) && is_unavailable(filled));
    assert_eq!((queued, pod.text(KEY).await), (Ok(()), None));
}
