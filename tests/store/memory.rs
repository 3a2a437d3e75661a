//! The embedded store: the contract, and its bound.

use std::time::Duration;

use dapr_cache_aside::store::{StoreError, Ttl, memory::MemoryStore};

use crate::fixture::*;

contract!(Fixture::new(MemoryStore::new(64 << 20)));
annotation_contract!(Fixture::new(MemoryStore::new(64 << 20)));

const LIMIT: u64 = 100_000;

fn small() -> Fixture {
    Fixture::new(MemoryStore::new(LIMIT))
}

fn page() -> String {
    "x".repeat(4000)
}

/// Writes pages until one is refused, and returns the keys of the others.
async fn write_until_full(f: &Fixture, name: &str, ttl: Ttl, tags: &[String]) -> Vec<String> {
    let mut written = Vec::new();
    loop {
        let key = f.key(&format!("{name}:{}", written.len()));
        match f.store.write(set_with(&key, page(), ttl, tags)).await {
            Ok(()) => written.push(key),
            Err(StoreError::Full(_)) => return written,
            Err(error) => panic!("{error}"),
        }
        assert!(f.store.resident_bytes() <= LIMIT);
    }
}

#[tokio::test]
async fn eviction_spares_explicit_writes_and_hot_entries() {
    let f = small();
    let (written, hot) = (f.key("written"), f.key("hot"));
    f.write(set(&written, &page())).await;
    f.load(claim(&hot), fill(&page())).await;
    for number in 0..500 {
        f.load(claim(&f.key(&number.to_string())), fill(&page())).await;
        assert!(f.store.resident_bytes() <= LIMIT);
        assert!(f.get(&hot).await.is_some());
    }
    assert!(f.get(&written).await.is_some() && f.get(&f.key("0")).await.is_none());
}

#[tokio::test]
async fn explicit_writes_push_out_loads_and_are_refused_when_they_alone_fill_it() {
    let f = small();
    let loaded = f.key("loaded");
    f.load(claim(&loaded), fill(&page())).await;
    let written = write_until_full(&f, "a", Ttl::Never, &[]).await;
    assert!(written.len() >= 20 && f.get(&loaded).await.is_none());

    let refused = f.permit(claim(&loaded)).await.fill(fill(&page())).await;
    assert!(matches!(refused, Err(StoreError::Full(_))));
    let grows = vec![delete(&written[0]), set(&f.key("big"), &page().repeat(3))];
    assert!(matches!(f.transact(grows).await, Err(StoreError::Full(_))));
    for key in &written {
        assert!(f.get(key).await.is_some());
    }

    f.write(set(&written[0], &page())).await;
    f.transact(vec![set(&f.key("b:0"), &page()), delete(&written[0])]).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn expiry_frees_room() {
    let (f, ttl) = (small(), Duration::from_secs(5));
    let expiring = write_until_full(&f, "a", Ttl::After(ttl), &[]).await;
    tokio::time::advance(ttl).await;
    assert_eq!(write_until_full(&f, "b", Ttl::Never, &[]).await.len(), expiring.len());
}

#[tokio::test]
async fn invalidating_a_tag_frees_room() {
    let f = small();
    let tags = f.tags(&["t"]);
    let voided = write_until_full(&f, "a", Ttl::Never, &tags).await;
    f.invalidate(&tags[0]).await;
    assert_eq!(write_until_full(&f, "b", Ttl::Never, &tags).await.len(), voided.len());
}

#[tokio::test]
async fn deleting_everything_leaves_nothing_counted() {
    let f = small();
    let written = write_until_full(&f, "a", Ttl::After(HOUR), &f.tags(&["t"])).await;
    assert_eq!(f.store.delete_matching("", &|_| true).await, Ok(written.len() as u64));
    assert_eq!(f.store.resident_bytes(), 0);
}
