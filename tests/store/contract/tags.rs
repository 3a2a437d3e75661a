//! Invalidation by tag.

use dapr_cache_aside::store::{StoreError, Ttl};

use crate::fixture::*;

pub async fn invalidating_a_tag_voids_its_entries_under_every_prefix(f: &Fixture) {
    let tags = f.tags(&["customer \"42\" {é}", "other"]);
    let (loaded, spared) = (f.key("loaded"), f.key("spared"));
    let prefilled = format!("other{}", f.key("prefilled"));
    f.load(tagged(&loaded, &tags), fill("v")).await;
    f.write(set_with(&prefilled, "v", Ttl::Never, &tags[..1])).await;
    f.load(tagged(&spared, &tags[1..]), fill("v")).await;
    assert_eq!(f.get(&loaded).await.unwrap().tags, tags);
    assert_eq!(f.get(&prefilled).await.unwrap().tags, tags[..1]);

    f.invalidate(&tags[0]).await;
    for key in [&loaded, &prefilled] {
        assert!(f.store.peek(key).is_none());
        assert_eq!((f.text(key).await, f.strong_text(key).await), (None, None));
    }
    assert!(f.get(&spared).await.is_some());
}

pub async fn a_voided_entry_stays_void_when_its_tag_is_used_again(f: &Fixture) {
    let (old, new, tags) = (f.key("old"), f.key("new"), f.tags(&["t"]));
    f.load(tagged(&old, &tags), fill("v")).await;
    f.invalidate(&tags[0]).await;
    f.load(tagged(&new, &tags), fill("v")).await;
    assert!(f.get(&old).await.is_none() && f.get(&new).await.is_some());
    // It is void even to a task that does not know the tag.
    f.permit(claim(&old)).await;
}

pub async fn invalidating_a_tag_fences_its_loads(f: &Fixture) {
    let (key, tags) = (f.key("a"), f.tags(&["one", "two"]));
    let permit = f.permit(tagged(&key, &tags)).await;
    f.invalidate(&tags[1]).await;
    assert!(!stores(permit, "late").await);
    assert_eq!(f.text(&key).await, None);
}

pub async fn a_claim_after_an_invalidation_does_not_join_the_older_load(f: &Fixture) {
    let (key, tags) = (f.key("a"), f.tags(&["t"]));
    let older = f.permit(tagged(&key, &tags)).await;
    f.wait(tagged(&key, &tags)).await;
    f.invalidate(&tags[0]).await;
    let newer = f.permit(tagged(&key, &tags)).await;
    assert!(!stores(older, "old").await);
    assert!(stores(newer, "new").await);
}

pub async fn an_entry_meets_a_claim_only_with_all_its_tags(f: &Fixture) {
    let (key, tags) = (f.key("a"), f.tags(&["one", "two"]));
    f.write(set_with(&key, "v", Ttl::Never, &tags[..1])).await;
    f.met(claim(&key)).await;
    f.met(tagged(&key, &tags[..1])).await;
    f.permit(tagged(&key, &tags)).await;
}

pub async fn a_voided_entry_counts_as_absent_for_conditions(f: &Fixture) {
    let ([a, b], tags) = (f.neighbours(), f.tags(&["t"]));
    for key in [&a, &b] {
        f.load(tagged(key, &tags), fill("v")).await;
    }
    assert_eq!(f.store.write(first(set(&a, "new"))).await, Err(StoreError::EtagMismatch));
    f.write(if_match(&f.etag(&a).await, set_with(&a, "v", Ttl::Never, &tags))).await;
    let etag = f.etag(&a).await;

    f.invalidate(&tags[0]).await;
    assert_eq!(f.store.write(if_match(&etag, set(&a, "new"))).await, Err(StoreError::EtagMismatch));
    f.transact(vec![first(set(&a, "new")), first(set(&b, "new"))]).await.unwrap();
    assert_eq!(f.text(&b).await.unwrap(), "new");
}
