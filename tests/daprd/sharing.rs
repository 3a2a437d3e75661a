//! One Redis, behind both our store and Dapr's own `state.redis`.

use dapr::dapr::proto::runtime::v1::GetStateRequest;
use serde_json::json;

use crate::{
    KEY, customer,
    support::{
        daprd::{Daprd, Plan},
        pod::{Pod, STORE as OURS},
        redis::Redis,
        source::Source,
        wait::until,
    },
};

const THEIRS: &str = "built-in";

async fn start() -> Option<(Redis, Source, Pod, Daprd)> {
    let (plan, redis, source) = (Plan::new("orders")?, Redis::start(), Source::start());
    let pod = plan.pod().task(customer(&source)).start().await;
    let plan =
        plan.store(OURS, &redis.metadata()).component(THEIRS, "state.redis", &redis.metadata());
    let daprd = plan.beside(&pod).start().await;
    Some((redis, source, pod, daprd))
}

#[tokio::test]
async fn each_side_reads_the_others_values_etags_and_ttls() {
    let Some((redis, _source, _pod, daprd)) = start().await else { return };
    for (writer, reader) in [(THEIRS, OURS), (OURS, THEIRS)] {
        let save = async |store, value, etag: Option<&str>| {
            let ttl = json!({"ttlInSeconds": "600"});
            let items = json!([{"key": writer, "value": value, "etag": etag, "metadata": ttl}]);
            daprd.post(&format!("/v1.0/state/{store}"), items).await.status
        };
        assert_eq!(save(writer, 1, None).await, 204);
        let read = daprd.get(reader, writer).await;
        let etag = read.headers["etag"].to_str().unwrap();
        assert_eq!(read.json, 1);
        assert!(daprd.get(OURS, writer).await.headers.contains_key("metadata.ttlexpiretime"));
        assert_eq!(save(reader, 2, Some(etag)).await, 204);
        assert_eq!(save(writer, 3, Some(etag)).await, 409);
        assert_eq!(daprd.get(writer, writer).await.json, 2);
        assert!((500..=600).contains(&redis.query::<i64>(&["TTL", &format!("orders||{writer}")])));
    }
    redis.run(&["SET", "orders||legacy", "{\"old\": true}"]);
    assert_eq!(daprd.get(OURS, "legacy").await.text, daprd.get(THEIRS, "legacy").await.text);
}

#[tokio::test]
async fn a_key_that_we_are_loading_has_no_value_for_them_and_their_write_is_never_overwritten() {
    let Some((_redis, source, _pod, daprd)) = start().await else { return };
    for (call, they_set) in [(1, false), (2, true)] {
        source.hold();
        let loading = tokio::spawn(daprd.get(OURS, KEY));
        source.until_called(call).await;
        let get =
            GetStateRequest { store_name: THEIRS.into(), key: KEY.into(), ..Default::default() };
        assert!(daprd.grpc().get_state(get).await.unwrap().get_ref().data.is_empty());
        assert_eq!(daprd.get(THEIRS, KEY).await.text, "");
        let written = if they_set {
            daprd.save(THEIRS, KEY, json!(7)).await
        } else {
            daprd.delete(THEIRS, KEY).await
        };
        assert_eq!(written.status, 204);
        source.release();
        assert_eq!(loading.await.unwrap().json["call"], call);
        assert_eq!(daprd.get(THEIRS, KEY).await.text, if they_set { "7" } else { "" });
    }
    assert_eq!(daprd.get(OURS, KEY).await.json, 7);
    daprd.save(THEIRS, KEY, json!(8)).await;
    until("our local copy has gone", async || daprd.get(OURS, KEY).await.json == 8).await;
}
