//! The Execution protocol, called as vNext's Orchestration service calls it: the request is in
//! camelCase, and everything inside a binding in PascalCase, with its nulls.

use futures_util::future::join_all;
use http::Method;
use serde_json::{Value, json};

use crate::support::{
    pod::{Pod, Setup, http_task, send},
    source::{Source, reply},
    text::assert_mentions,
    vnext::expression,
};

pub fn body(task_type: &str, binding: Value) -> String {
    let envelope =
        json!({"taskType": task_type, "version": "1.0.0", "taskKey": "t", "binding": binding});
    let trace_context = json!({
        "instanceId": "8b1f0c52-3c0e-4b7e-9d0a-0f6d1c2e3a4b", "domain": "core", "workflowKey": "fx",
        "workflowVersion": "1.0.0", "requestHeaders": {"cookie": "c"}, "traceParent": null,
        "actSub": "teller-7",
    });
    json!({"envelope": envelope, "traceContext": trace_context}).to_string()
}

pub fn request(pod: &Pod, task_type: &str, binding: Value) -> reqwest::RequestBuilder {
    pod.request(Method::POST, &format!("/api/v1/execution/invoke/{task_type}/t"))
        .body(body(task_type, binding))
}

/// The reply's `result`, without its duration. The status is 200 whatever the task did.
pub async fn result_of(request: reqwest::RequestBuilder) -> Value {
    let mut reply = send(request).await;
    assert_eq!(reply.status, 200, "{}", reply.text);
    let mut result = reply.json["result"].take();
    let duration = result.as_object_mut().unwrap().remove("executionDurationMs").unwrap();
    assert!(duration.is_u64());
    let outer = json!({
        "success": result["isSuccess"], "errorMessage": result["errorMessage"],
        "executionDurationMs": duration, "result": null,
    });
    assert_eq!(reply.json, outer);
    result
}

pub fn cache_aside(key: &str, source_type: &str, source: Value) -> Value {
    let source =
        json!({"TaskType": source_type, "Version": "1.0.0", "TaskKey": "s", "Binding": source});
    json!({
        "Key": key, "StoreName": null, "TtlInSeconds": 60, "Consistency": null,
        "BypassOnCacheError": true, "ForceRefresh": false, "SourceTask": source,
    })
}

fn http(url: &str) -> Value {
    json!({
        "Url": url, "Method": "GET", "Headers": null, "Body": null, "ContentType": null,
        "TimeoutSeconds": 30, "ValidateSSL": true, "AcceptedStatusCodes": null,
    })
}

pub fn state_store(members: Value) -> Value {
    let nulls = [
        "StoreName",
        "Key",
        "Keys",
        "Query",
        "Value",
        "TtlInSeconds",
        "ETag",
        "Concurrency",
        "Consistency",
        "Metadata",
    ];
    let nulls = nulls.map(|name| (name.to_owned(), Value::Null));
    nulls.into_iter().chain(members.as_object().unwrap().clone()).collect()
}

async fn start() -> (Source, Pod) {
    (Source::start(), Setup::standalone().args(["--vnext-execution"]).start().await)
}

#[tokio::test]
async fn a_cacheaside_envelope_misses_then_hits_in_the_protocols_casing() {
    let (source, pod) = start().await;
    let body = r#"{"Z":1.10,"Id":9007199254740993}"#;
    source.respond_json(200, body);
    let mut binding = cache_aside("fx:eur", "http", http(&source.url("/eur")));
    for (outcome, is_hit) in [("miss", false), ("hit", true), ("refresh", false)] {
        binding["ForceRefresh"] = (outcome == "refresh").into();
        let result = result_of(request(&pod, "CacheAside", binding.clone())).await;
        let etag = result["metadata"]["eTag"].as_str().unwrap();
        let expected = json!({
            "isSuccess": true, "statusCode": 200, "data": body.parse::<Value>().unwrap(),
            "body": body, "errorMessage": null, "taskType": "cacheaside",
            "metadata": {
                "cacheHit": is_hit, "refreshed": !is_hit, "key": "custom:fx:eur", "eTag": etag,
                "storeName": "vnext-state", "outcome": outcome,
            },
        });
        assert_eq!((&result, result["data"].to_string().as_str()), (&expected, body));
    }
    assert_eq!(source.calls(), 2);
}

#[tokio::test]
async fn concurrent_envelopes_for_one_key_cost_one_source_call() {
    let (source, pod) = start().await;
    source.hold();
    let binding = cache_aside("k", "http", http(&source.url("/")));
    let calls = (0..32).map(|caller| {
        result_of(request(&pod, "cacheaside", binding.clone()).header("sub", caller))
    });
    let release = async {
        source.until_called(1).await;
        source.release();
    };
    let (results, ()) = tokio::join!(join_all(calls), release);
    assert!(results.iter().all(|result| result["data"]["call"] == 1), "{results:?}");
    assert_eq!(source.calls(), 1);
    let counted = r#"cache_aside_requests_total{task="vnext-execution""#;
    assert_eq!(pod.metric(counted).await, 32.0);
}

#[tokio::test]
async fn a_source_is_sent_as_its_binding_says_with_the_callers_trace_and_identity() {
    let (source, pod) = start().await;
    let trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let mut form = http(&source.url("/form?a=1"));
    form["Method"] = "POST".into();
    form["Body"] = "a=1&b={x}".into();
    form["Headers"] =
        r#"{"Content-Type":"application/x-www-form-urlencoded","x-path":"${PATH}"}"#.into();
    let call = request(&pod, "cacheaside", cache_aside("form", "http", form));
    result_of(call.header("traceparent", trace).header("sub", "ada").header("cookie", "c")).await;
    let sent = source.last();
    assert_eq!((sent.target.as_str(), &*sent.body), ("/form?a=1", b"a=1&b={x}".as_slice()));
    assert_eq!(sent.header("content-type"), Some("application/x-www-form-urlencoded"));
    assert_eq!(sent.header("x-path"), Some("${PATH}"), "a caller cannot read the environment");
    assert_eq!((sent.header("sub"), sent.header("act_sub")), (Some("ada"), Some("teller-7")));
    assert_eq!(sent.header("traceparent").map(|it| &it[..36]), Some(&trace[..36]));
    assert_eq!(sent.header("cookie"), None);

    let instance = json!({
        "Domain": "core", "Workflow": "orders", "Instance": "o-1", "Extensions": ["x"], "ETag": null,
        "UseDapr": false, "BaseUrl": source.url(""), "DaprAppId": null, "Headers": r#"{"Sub":"own"}"#,
    });
    let call = request(&pod, "cacheaside", cache_aside("instance", "getinstancedata", instance));
    let path = "/api/v1/core/workflows/orders/instances/o-1/data?extensions=x";
    assert_eq!(result_of(call.header("sub", "ada")).await["data"]["target"], path);
    assert_eq!(source.last().header("sub"), Some("own"));

    source.respond(|call| reply(200, "text/xml", call.body.clone()));
    let soap = json!({
        "Url": source.url("/"), "SoapAction": "Ping", "SoapVersion": "1.1", "Body": "<R><A>1</A></R>",
    });
    let result = result_of(request(&pod, "cacheaside", cache_aside("soap", "soap", soap))).await;
    assert_eq!(
        (&result["data"], source.last().header("soapaction")),
        (&json!({"A": "1"}), Some("\"Ping\""))
    );
}

#[tokio::test]
async fn every_failure_of_a_task_is_a_200_with_a_result() {
    let (source, pod) = start().await;
    source.respond_json(404, r#"{"title":"gone"}"#);
    let sound = || http(&source.url("/"));
    let failed = result_of(request(&pod, "cacheaside", cache_aside("k", "http", sound()))).await;
    assert_eq!((&failed["isSuccess"], &failed["statusCode"]), (&json!(false), &json!(404)));
    assert_eq!(
        (&failed["data"], &failed["body"]),
        (&json!({"title": "gone"}), &json!(r#"{"title":"gone"}"#))
    );

    let mut scripted = cache_aside("", "http", sound());
    scripted["Key"] = expression("\"k\"");
    for (task_type, binding, reason) in [
        ("cacheaside", cache_aside(" ", "http", sound()), "key is blank"),
        ("cacheaside", scripted, "Key: must be text"),
        ("cacheaside", cache_aside("k", "http", http("API_BASEURL/x")), "whole URL"),
        ("cacheaside", cache_aside("k", "http", http("http://127.0.0.1:0/")), "cannot be reached"),
        ("cacheaside", cache_aside("k", "daprpubsub", json!({"Topic": "t"})), "cannot be a source"),
        ("cacheaside", json!({"Key": "k"}), "SourceTask: is required"),
        ("statestore", state_store(json!({"Command": "drop", "Key": "k"})), "get or set or delete"),
        ("statestore", state_store(json!({"Command": "set", "Key": "k"})), "'value'"),
        ("statestore", state_store(json!({"Command": "set", "Key": "k", "Value": "{"})), "Value"),
        ("statestore", state_store(json!({"Command": "delete"})), "key is blank"),
        ("http", sound(), "--vnext-forward-to"),
    ] {
        let result = result_of(request(&pod, task_type, binding)).await;
        assert_mentions(result["errorMessage"].as_str().unwrap_or_default(), &[reason]);
        assert_eq!((&result["isSuccess"], &result["statusCode"]), (&json!(false), &Value::Null));
        assert_eq!(result["taskType"], task_type);
    }
    assert_eq!(source.calls(), 1);
    let no_envelope = request(&pod, "cacheaside", Value::Null).body("{}");
    assert_mentions(send(no_envelope).await.failure(400), &["envelope"]);
}

#[tokio::test]
async fn statestore_envelopes_work_on_the_records_of_the_loaded_tasks() {
    let source = Source::start();
    let task = http_task("loaded", &source.url("/"), json!({"key": "k"}));
    let pod = Setup::standalone().task(task).args(["--vnext-execution"]).start().await;
    let run = |members| result_of(request(&pod, "statestore", state_store(members)));
    let get = || run(json!({"Command": "get", "Key": "k", "Consistency": "Strong"}));

    let missed = get().await;
    let metadata = json!({"key": "custom:k", "eTag": "", "storeName": "vnext-state", "command": "get", "found": false});
    assert_eq!(
        (&missed["data"], &missed["body"], &missed["metadata"]),
        (&Value::Null, &Value::Null, &metadata)
    );

    let set =
        run(json!({"Command": "set", "Key": "k", "Value": r#"{"Name":"Ada"}"#, "Query": "\"\""}))
            .await;
    assert_eq!(
        (&set["data"], &set["metadata"]["saved"]),
        (&json!({"saved": true, "key": "custom:k"}), &json!(true))
    );
    assert_eq!(pod.get("loaded").await.data(), &json!({"Name": "Ada"}));

    let found = get().await;
    assert_eq!(
        (&found["data"], &found["body"]),
        (&json!({"Name": "Ada"}), &json!(r#"{"Name":"Ada"}"#))
    );
    for is_saved in [true, false] {
        let etag = &found["metadata"]["eTag"];
        let swap = run(json!({"Command": "set", "Key": "k", "Value": "\"\"", "ETag": etag})).await;
        assert_eq!((&swap["isSuccess"], &swap["data"]["saved"]), (&json!(true), &json!(is_saved)));
    }
    assert_eq!(get().await["data"], "");

    let deleted = run(json!({"Command": "delete", "Keys": ["k", "other"]})).await;
    assert_eq!(deleted["data"], json!({"deletedCount": 2}));
    assert_eq!((pod.get("loaded").await.outcome(), source.calls()), ("miss", 1));
}

#[tokio::test]
async fn the_protocol_is_off_unless_asked_for_and_needs_the_token() {
    let source = Source::start();
    let binding = cache_aside("k", "http", http(&source.url("/")));
    let off = Setup::standalone().start().await;
    let refused = send(request(&off, "cacheaside", binding.clone())).await;
    assert_mentions(refused.failure(404), &["--vnext-execution"]);

    let on =
        Setup::standalone().args(["--vnext-execution"]).env("APP_API_TOKEN", "t").start().await;
    send(request(&on, "cacheaside", binding)).await.failure(401);
    assert_eq!(source.calls(), 0);
}
