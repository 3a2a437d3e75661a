use serde_json::json;

use crate::support::{
    daprd::Plan,
    pod::{STORE, Setup, task},
    source::Source,
};

#[tokio::test]
async fn a_miss_invokes_another_dapr_app_and_a_hit_does_not() {
    let Some(plan) = Plan::new("orders") else { return };
    let app = Source::start();
    let _customers = plan.peer("customers").app_port(app.port()).start().await;
    app.respond_json(200, json!({"name": "Ada"}));
    let source = json!({"appId": "customers", "methodName": "c/{id}", "httpVerb": "GET"});
    let config = json!({"keyPattern": "c:{id}", "sourceTask": {"type": "3", "config": source}});
    let pod: Setup = plan.pod().task(task("customer", "CacheAside", config));
    let pod = pod.start().await;
    let daprd = plan.store(STORE, &[("inMemory", "true")]).beside(&pod).start().await;

    for outcome in ["miss", "hit"] {
        let reply = daprd.get(STORE, "custom:c:42").await;
        assert_eq!((reply.status, &reply.json), (200, &json!({"name": "Ada"})));
        assert_eq!(reply.headers["metadata.outcome"], outcome);
    }
    assert_eq!(app.received().iter().filter(|call| call.target == "/c/42").count(), 1);
}
