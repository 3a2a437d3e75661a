use serde_json::json;

use crate::support::{
    pod::{Setup, http_task},
    source::Source,
};

#[tokio::test]
async fn a_miss_runs_the_source_and_a_hit_does_not() {
    let source = Source::start();
    let task = http_task("customer", &source.url("/c/{id}"), json!({"keyPattern": "c:{id}"}));
    let pod = Setup::standalone().task(task).start().await;
    for outcome in ["miss", "hit"] {
        let reply = pod.get("customer?id=42").await;
        assert_eq!(reply.outcome(), outcome);
        assert_eq!(reply.data(), &json!({"call": 1, "target": "/c/42"}));
    }
    assert_eq!(source.calls(), 1);
}
