//! The State Store task's `keys`, `etag`, `concurrency` and `query`.

use serde_json::{Value, json};

use crate::{
    stored,
    support::{
        pod::{Setup, write_file},
        text::assert_mentions,
        vnext::definition,
        wait::until,
    },
    with_state_tasks,
};

#[tokio::test]
async fn a_task_with_an_editors_blanks_sets_what_the_request_gives() {
    let blanks = json!({
        "command": "Set", "storeName": "", "key": "", "keys": [], "query": "", "value": "",
        "ttlInSeconds": 300, "etag": "", "concurrency": "", "consistency": "", "metadata": {},
    });
    let pod =
        with_state_tasks(Setup::standalone()).task(definition("blanks", 17, blanks)).start().await;
    let saved = pod.post("blanks", json!({"key": "a", "value": [1]})).await;
    let metadata =
        json!({"Key": "custom:a", "StoreName": "vnext-state", "Command": "set", "Saved": true});
    let expected = json!({
        "Data": {"Saved": true, "Key": "custom:a"}, "StatusCode": 200, "IsSuccess": true,
        "ErrorMessage": null, "Metadata": metadata, "TaskType": "StateStore",
    });
    assert_eq!(saved.json, expected);
    assert_eq!(stored(&pod, "a").await, json!([1]));
}

#[tokio::test]
async fn keys_win_over_key_and_are_counted_whether_or_not_they_exist() {
    let several = json!({"command": "delete", "key": "c", "keys": ["a", " ", "b", "absent"]});
    let by_query = json!({"command": "delete", "key": "c", "query": {"filter": {}}});
    let pod = with_state_tasks(Setup::standalone())
        .task(definition("several", 17, several))
        .task(definition("by-query", 17, by_query))
        .start()
        .await;
    for key in ["a", "b", "c"] {
        pod.post("set", json!({"key": key, "value": 1})).await.data();
    }
    assert_eq!(pod.post("several", json!({})).await.data(), &json!({"DeletedCount": 3}));
    assert_mentions(pod.post("by-query", json!({})).await.failure(500), &["backingStore"]);
    for (key, left) in [("a", Value::Null), ("b", Value::Null), ("c", json!(1))] {
        assert_eq!(stored(&pod, key).await, left);
    }
}

#[tokio::test]
async fn a_conditional_set_that_loses_is_a_success_that_saved_nothing() {
    let first = json!({"command": "set", "key": "k", "concurrency": "firstwrite"});
    let pod =
        with_state_tasks(Setup::standalone()).task(definition("first", 17, first)).start().await;
    let saves = async |task, value: u8| {
        pod.post(task, json!({"value": value})).await.data()["Saved"].as_bool().unwrap()
    };
    assert_eq!((saves("first", 1).await, saves("first", 2).await), (true, false));

    let etag = &pod.post("get", json!({"key": "k"})).await.json["Metadata"]["ETag"];
    let swap = definition("swap", 17, json!({"command": "set", "key": "k", "etag": etag}));
    write_file(&pod.path("tasks/swap.json"), swap.to_string());
    until("the task is loaded", async || pod.get("swap").await.status == 405).await;
    assert_eq!((saves("swap", 3).await, saves("swap", 4).await), (true, false));
    assert_eq!(stored(&pod, "k").await, 3);
}
