//! The routes, the response and the listeners.

use http::Method;
use serde_json::json;

use crate::{
    CUSTOMER, start,
    support::{
        pod::{self, Setup, customer_task, http_task, send, task},
        program::outcome_of,
        source::Source,
        text::assert_mentions,
    },
};

#[tokio::test]
async fn a_miss_and_a_hit_answer_in_the_standard_response_with_a_cache_status() {
    let (source, pod) = start(json!({"ttlInSeconds": 300})).await;
    source.respond_json(201, r#"{"name":"Ada"}"#);
    let (miss, hit) = (pod.get(CUSTOMER).await, pod.get(CUSTOMER).await);
    let etag = &miss.json["Metadata"]["ETag"];
    assert_ne!(etag, "");
    for (reply, is_hit, outcome, status) in
        [(&miss, false, "miss", "fwd=miss; stored"), (&hit, true, "hit", "hit")]
    {
        let expected = json!({
            "Data": {"name": "Ada"}, "StatusCode": 201, "IsSuccess": true, "ErrorMessage": null,
            "Metadata": {"CacheHit": is_hit, "Refreshed": !is_hit, "Key": "custom:c:42",
                "ETag": etag, "StoreName": "vnext-state", "Outcome": outcome},
            "TaskType": "CacheAside",
        });
        assert_eq!(reply.text, expected.to_string());
        let header = reply.headers["cache-status"].to_str().unwrap();
        let ttl = header.strip_prefix(&format!("cache-aside; {status}; ttl=")).expect(header);
        assert!((200..300).contains(&ttl.parse().unwrap()));
    }
    assert_eq!(source.calls(), 1);
}

#[tokio::test]
async fn a_call_can_look_without_loading_force_a_load_or_delete_its_entry() {
    let (source, pod) = start(json!({})).await;
    assert!(pod.get("customer?id=42&cacheOnly=true").await.data().is_null());
    assert_eq!(pod.get(CUSTOMER).await.data()["call"], 1);
    assert_eq!(pod.post(CUSTOMER, json!({"forceRefresh": true})).await.outcome(), "refresh");
    assert_eq!(pod.get("customer?id=42&cacheOnly=true").await.data()["call"], 2);
    pod.delete(CUSTOMER).await.data();
    assert_eq!((pod.get(CUSTOMER).await.outcome(), source.calls()), ("miss", 3));
}

#[tokio::test]
async fn a_bad_request_names_its_cause_and_runs_no_source() {
    let (source, pod) = start(json!({})).await;
    for (call, status, cause) in [
        ("custmer?id=1", 404, "did you mean 'customer'"),
        ("customer?id=1&version=9", 404, "version"),
        ("customer", 400, "'id'"),
        ("customer?id=", 400, "'id'"),
        ("customer?id=1&sort=desc", 400, "'sort'"),
        ("customer?id=1&id=2", 400, "twice"),
        ("customer?id=%FF", 400, "UTF-8"),
        ("customer?id=a||b", 400, "||"),
        ("customer?id=1&cacheOnly=1", 400, "true or false"),
        ("customer?id=1&cacheOnly=true&forceRefresh=true", 400, "both"),
        ("customer?key=other:1", 400, "does not match"),
    ] {
        assert_mentions(pod.get(call).await.failure(status), &[cause]);
    }
    for (body, cause) in [
        ("{", "body"),
        ("[]", "object"),
        (r#"{"forceRefesh": true}"#, "forceRefresh"),
        (r#"{"key": "c:1", "key": "c:2"}"#, "twice"),
        (r#"{"routeValues": {"id": "7"}}"#, "differs"),
        (r#"{"value": 1}"#, "State Store"),
    ] {
        let reply = send(pod.request(Method::POST, "/v1/tasks/customer?id=1").body(body)).await;
        assert_mentions(reply.failure(400), &[cause]);
    }
    send(pod.request(Method::PUT, "/v1/tasks/customer")).await.failure(405);
    send(pod.request(Method::DELETE, "/v1/stores/misspelt/tags?tag=a")).await.failure(404);
    send(pod.request(Method::GET, "/elsewhere")).await.failure(404);
    assert_eq!(source.calls(), 0);
}

#[tokio::test]
async fn a_task_that_writes_does_not_run_under_get() {
    let set = task("prefill", "StateStore", json!({"command": "set", "key": "k", "value": 1}));
    let get = task("peek", "StateStore", json!({"command": "get", "key": "k"}));
    let pod = Setup::standalone().task(set).task(get).start().await;
    pod.get("prefill").await.failure(405);
    assert!(pod.get("peek").await.data().is_null());
    pod.post("prefill", json!({})).await.data();
    assert_eq!(pod.get("peek").await.data(), 1);
}

#[tokio::test]
async fn the_highest_version_runs_unless_another_is_named_and_all_are_listed() {
    let source = Source::start();
    let versioned = |setup: Setup, version| {
        let mut task = http_task("rates", &source.url("/"), json!({"key": version}));
        task["version"] = json!(version);
        setup.task(task)
    };
    let versions = ["1.9.0", "1.10.0", "2.0.0-beta.1", "2.0.0"];
    let pod = versions.into_iter().fold(Setup::standalone(), versioned).start().await;
    for (query, runs) in [("", "2.0.0"), ("?version=1", "1.10.0"), ("?version=1.9.0", "1.9.0")] {
        let reply = pod.get(&format!("rates{query}")).await;
        assert_eq!(reply.json["Metadata"]["Key"], format!("custom:{runs}"));
    }
    let listing = send(pod.request(Method::GET, "/v1/tasks")).await.json;
    let listed = listing["tasks"].as_array().unwrap().iter().map(|task| &task["version"]);
    assert!(listed.eq(versions.iter().rev()), "{listing}");
}

#[tokio::test]
async fn the_token_guards_the_task_api_and_reaches_no_source() {
    let source = Source::start();
    let pod = Setup::standalone().task(customer_task(&source.url("/{id}"), json!({})));
    let pod = pod.env("APP_API_TOKEN", "s3cret\n").start().await;
    let with = |token| {
        send(pod.request(Method::GET, "/v1/tasks/customer?id=1").header("dapr-api-token", token))
    };
    pod.get(CUSTOMER).await.failure(401);
    with("s3cre").await.failure(401);
    with("s3cret").await.data();
    assert_eq!((source.calls(), source.last().header("dapr-api-token")), (1, None));
    assert_eq!(pod.admin("/readyz").await.status, 200);
}

#[test]
fn without_a_token_it_listens_on_loopback_only() {
    // An address for documentation, which no machine has.
    let args = ["serve", "--standalone", "--listen", "192.0.2.1:0"];
    let (message, status) = outcome_of(pod::command().args(args));
    assert_eq!(status, 1);
    assert_mentions(&message, &["APP_API_TOKEN"]);
}

#[test]
fn the_demo_shows_a_stampede_that_costs_one_call() {
    let (shown, status) = outcome_of(pod::command().arg("demo"));
    let steps = shown.lines().filter_map(|line| line.split_once(" ms")).map(|(_, rest)| rest);
    let calls = Vec::from_iter(steps.map(|rest| rest.split_whitespace().next().unwrap()));
    assert_eq!((status, calls), (0, vec!["1", "0", "1", "1", "1", "0", "1", "0", "1"]), "{shown}");
    assert_mentions(&shown, &["curl"]);
}

#[test]
fn the_demo_runs_where_few_files_may_be_open() {
    let limited = ["-c", r#"ulimit -n 256 && exec "$0" demo"#, pod::BINARY];
    let (shown, status) = outcome_of(pod::command_of("sh").args(limited));
    assert_eq!(status, 0, "{shown}");
    assert_mentions(&shown, &["85 readers"]);
}
