//! A sick cache costs little, and still serves no wrong value.

use tokio::time::{Instant, sleep};

use super::fixture::*;
use crate::cache::DEFAULT_TIMEOUT;

/// A fixture whose store is silent, and has been for long enough to be shunned.
async fn shunning() -> Fixture {
    let fixture = Fixture::new(policy());
    fixture.store.set_health(Health::Silent);
    let readers = fixture.read_many(5).await;
    sleep(DEFAULT_TIMEOUT).await;
    settle().await;
    assert_eq!(fixture.calls(), 1, "after one timeout, one merged load");
    fixture.answer(0, "first").await;
    for reader in readers {
        assert_eq!(got(reader).await.0, "first");
    }
    fixture
}

#[tokio::test(start_paused = true)]
async fn after_a_few_failures_no_read_waits_and_loads_stay_merged() {
    let fixture = shunning().await;
    let (first, second) = (fixture.read().await, fixture.read().await);
    assert_eq!(fixture.calls(), 2);
    fixture.answer(1, "v2").await;
    assert_eq!(got(first).await, ("v2".into(), Outcome::Bypass));
    assert!(!second.await.unwrap().unwrap().is_cache_hit());
    assert_eq!(fixture.stored(), None);
}

#[tokio::test(start_paused = true)]
async fn a_recovered_store_is_used_again_within_five_seconds() {
    let fixture = shunning().await;
    sleep(seconds(60)).await;
    fixture.store.set_health(Health::Well);
    sleep(seconds(2)).await;
    fixture.warm("v2").await;
}

#[tokio::test(start_paused = true)]
async fn a_write_is_never_bypassed_and_fences_bypassing_loads_even_if_it_fails() {
    let fixture = shunning().await;
    let _before = fixture.read().await;
    let started = Instant::now();
    assert!(fixture.delete().await.is_err());
    assert!(started.elapsed() < seconds(5));

    let after = fixture.read().await;
    fixture.answer(1, "old").await;
    fixture.answer(2, "new").await;
    assert_eq!(got(after).await.0, "new");
}

#[tokio::test(start_paused = true)]
async fn a_load_that_began_unclaimed_is_not_stored_when_the_store_returns() {
    let fixture = shunning().await;
    let _reader = fixture.read().await;
    fixture.store.set_health(Health::Well);
    fixture.other_pod().delete().await.unwrap();
    fixture.answer(1, "old").await;
    assert_eq!(fixture.stored(), None);
}

#[tokio::test(start_paused = true)]
async fn without_bypass_a_read_fails_within_five_seconds_and_runs_no_source() {
    let fixture = Fixture::new(Policy { bypass: false, ..policy() });
    fixture.store.set_health(Health::Silent);
    let started = Instant::now();
    assert!(matches!(fixture.read().await.await.unwrap(), Err(Failure::Read(_))));
    assert!(started.elapsed() < seconds(5));
    assert_eq!(fixture.calls(), 0);
}

#[tokio::test(start_paused = true)]
async fn after_a_failed_read_the_result_is_stored_if_a_claim_can_be_had() {
    let fixture = Fixture::new(policy());
    fixture.store.set_health(Health::FailsGets);
    let reader = fixture.read().await;
    fixture.answer(0, "v1").await;
    let answer = reader.await.unwrap().unwrap();
    assert!(answer.outcome == Outcome::Bypass && answer.is_refreshed());
    assert_eq!(fixture.stored().unwrap(), "v1");
}
