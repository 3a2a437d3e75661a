use crate::{support::wait::until, system::System};

/// The name in a customer's profile and in two pages of orders. `id` is as it stands in a key in a URL.
async fn names_in_cache(system: &System, id: &str) -> Vec<String> {
    let mut names = Vec::new();
    for (entry, member) in [("profile", "name"), ("orders:1", "shipTo"), ("orders:2", "shipTo")] {
        let reply = system.shop.daprd.get("cache", &format!("custom:customer:{id}:{entry}")).await;
        assert_eq!(reply.status, 200, "{}", reply.text);
        names.push(reply.json[member].as_str().unwrap().to_owned());
    }
    names
}

#[tokio::test]
async fn an_event_invalidates_one_customers_profile_and_lists_in_another_app() {
    let Some(system) = System::start().await else { return };
    let (mut invalidator, _its_app) = system.start_invalidator().await;
    for _ in 0..2 {
        assert_eq!(names_in_cache(&system, "42").await, ["Ada Lovelace"; 3]);
        assert_eq!(names_in_cache(&system, "eu%253A7").await, ["Cahit Arf"; 3]);
        assert_eq!(system.source_calls(), 6);
    }

    system.rename("eu:7", "C. Arf").await;
    invalidator.until_logged("invalidated 'customer:eu:7'").await;

    // The shop is another pod, whose local copies follow within milliseconds.
    until("the shop has the new name", async || {
        names_in_cache(&system, "eu%253A7").await == ["C. Arf"; 3]
    })
    .await;
    assert_eq!(names_in_cache(&system, "42").await, ["Ada Lovelace"; 3]);
    assert_eq!(system.source_calls(), 9, "each of the three entries is loaded once more");
}
