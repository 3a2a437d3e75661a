//! GetInstanceData sources.

use serde_json::json;

use crate::{
    support::{pod::Setup, source::Source, text::assert_mentions},
    with_source,
};

const GUID: &str = "8b1f0c52-3c0e-4b7e-9d0a-0f6d1c2e3a4b";

#[tokio::test]
async fn an_instance_is_read_by_key_or_id_from_where_its_domain_runs() {
    let engine = Source::start();
    let mut setup =
        Setup::standalone().args(["--vnext-domain", &format!("core={}", engine.url("/base/"))]);
    for (name, mut config) in [
        ("by-key", json!({"key": "{id}", "instanceId": "", "extensions": ["a b", "c"]})),
        ("by-id", json!({"key": "unused", "instanceId": "{id}", "headers": {"x-tenant": "1"}})),
        ("elsewhere", json!({"domain": "loans", "key": "{id}"})),
    ] {
        config["flow"] = "orders".into();
        config.as_object_mut().unwrap().entry("domain").or_insert("core".into());
        setup = with_source(setup, name, 13, config);
    }
    let pod = setup.start().await;
    let whole = json!({"data": {"total": 5}, "eTag": "1", "extensions": {}});
    engine.respond_json(200, &whole);
    let instances = "/base/api/v1/core/workflows/orders/instances";

    for outcome in ["miss", "hit"] {
        let reply = pod.get("by-key?id=a%2F%C5%9F").await;
        assert_eq!((reply.data(), reply.outcome()), (&whole, outcome));
    }
    let query = "extensions=a%20b&extensions=c";
    assert_eq!(engine.last().target, format!("{instances}/a%2F%C5%9F/data?{query}"));

    pod.get(&format!("by-id?id={GUID}")).await.data();
    assert_eq!(engine.last().target, format!("{instances}/{GUID}/data"));
    assert_eq!(engine.last().header("x-tenant"), Some("1"));

    assert_mentions(pod.get("by-id?id=42").await.failure(400), &["GUID"]);
    assert_mentions(pod.get("elsewhere?id=1").await.failure(500), &["--vnext-domain loans="]);
    assert_eq!(engine.calls(), 2);
}
