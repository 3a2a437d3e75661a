//! Origins, stale windows, and deleting by pattern.

use std::time::Duration;

use dapr_cache_aside::store::{Claim, Fill, Form, Need, Origin, StoreError};
use futures_util::future::join_all;
use tokio::time::Instant;

use crate::fixture::*;

const MOMENT: Duration = Duration::from_millis(20);

fn mapped(key: &str) -> Claim<'_> {
    Claim { need: Need { form: Form::Mapped, tags: &[] }, ..claim(key) }
}

pub async fn an_entry_keeps_its_origin_until_it_is_overwritten(f: &Fixture) {
    let key = f.key("a");
    let origin = Origin { status: 404, form: Form::Mapped, validator: Some("W/\"é 1\"".into()) };
    f.load(mapped(&key), Fill { origin: origin.clone(), ttl: None, ..fill("{}") }).await;
    for entry in [f.get(&key).await.unwrap(), f.met(mapped(&key)).await] {
        assert_eq!((entry.origin.as_ref(), entry.fresh_until), (Some(&origin), None));
    }
    f.load(forced(&key), fill("{}")).await;
    assert_eq!(f.get(&key).await.unwrap().origin, Some(fill("").origin));
    f.write(set(&key, "{}")).await;
    assert_eq!(f.get(&key).await.unwrap().origin, None);
}

pub async fn an_entry_of_the_other_form_meets_no_claim(f: &Fixture) {
    let key = f.key("a");
    f.load(claim(&key), fill("raw")).await;
    let _permit = f.permit(mapped(&key)).await;
    f.write(set(&key, "prefilled")).await;
    assert_eq!(text_of(&*f.met(mapped(&key)).await), "prefilled");
}

pub async fn a_stale_entry_is_readable_but_meets_no_claim_or_etag(f: &Fixture) {
    let key = f.key("a");
    let entry = f.load(claim(&key), Fill { ttl: Some(MOMENT), stale_for: HOUR, ..fill("old") });
    let etag = entry.await.etag.clone();
    tokio::time::sleep(2 * MOMENT).await;
    // Not only now: it tells when it expired, which was before it was asked for.
    let earlier = Instant::now() - MOMENT / 2;
    assert!(!f.get(&key).await.unwrap().is_fresh(earlier));

    let _permit = f.permit(claim(&key)).await;
    assert_eq!(f.strong_text(&key).await.unwrap(), "old");
    let conditional = f.store.write(if_match(&etag, set(&key, "new"))).await;
    assert_eq!(conditional, Err(StoreError::EtagMismatch));
    f.write(first(set(&key, "new"))).await;
    assert!(f.get(&key).await.unwrap().is_fresh(Instant::now()));
}

pub async fn a_stale_entry_goes_with_its_window(f: &Fixture) {
    let key = f.key("a");
    f.load(claim(&key), Fill { ttl: Some(MOMENT), stale_for: 5 * MOMENT, ..fill("old") }).await;
    eventually("the window closes", async || f.get(&key).await.is_none()).await;
}

pub async fn a_load_outlives_the_value_it_replaces(f: &Fixture) {
    let (key, ttl) = (f.key("a"), Duration::from_secs(1));
    // A stalled machine can make a store miss its moment to save the claim, which costs one load.
    let is_stored = async || {
        f.load(forced(&key), Fill { ttl: Some(ttl), ..fill("old") }).await;
        let expiry = Instant::now() + ttl;
        let permit = f.permit(forced(&key)).await;
        tokio::time::sleep_until(expiry + MOMENT).await;
        assert_eq!(f.text(&key).await, None);
        stores(permit, "new").await
    };
    eventually("a load outlives the old value", is_stored).await;
}

pub async fn a_pattern_deletes_its_keys_and_no_others(f: &Fixture) {
    // The prefix is text, whatever it would mean as a glob.
    let prefix = f.key("[a]*?\\:");
    let doomed: Vec<_> = (0..1500).map(|number| format!("{prefix}{number}:x")).collect();
    let spared = [format!("{prefix}1:y"), f.key("ab:1:x"), format!("other{prefix}1:x")];
    join_all(doomed.iter().chain(&spared).map(|key| f.write(set(key, "v")))).await;
    f.get(&doomed[0]).await.unwrap();

    let deleted = f.store.delete_matching(&prefix, &|key| key.ends_with(":x")).await;
    assert_eq!(deleted, Ok(1500));
    assert!(join_all(doomed.iter().map(|key| f.get(key))).await.iter().all(Option::is_none));
    assert!(join_all(spared.iter().map(|key| f.get(key))).await.iter().all(Option::is_some));
}

pub async fn a_pattern_fences_its_loads(f: &Fixture) {
    let [loading, voided, other] = ["p:loading", "p:voided", "q:other"].map(|name| f.key(name));
    let tags = f.tags(&["t"]);
    f.load(tagged(&voided, &tags), fill("v")).await;
    f.invalidate(&tags[0]).await;
    let (fenced, spared) = (f.permit(claim(&loading)).await, f.permit(claim(&other)).await);

    assert_eq!(f.store.delete_matching(&f.key("p:"), &|_| true).await, Ok(0), "none was a value");
    assert!(!stores(fenced, "late").await);
    assert!(stores(spared, "v").await);
}
