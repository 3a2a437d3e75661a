//! `--vnext-forward-to`.

use serde_json::{Value, json};

use crate::{
    execution::{body, request, result_of, state_store},
    support::{
        pod::{Setup, send},
        source::Source,
        text::assert_mentions,
    },
};

fn forwarding_to(target: &str) -> Setup {
    Setup::standalone().args(["--vnext-execution", "--vnext-forward-to", target])
}

#[tokio::test]
async fn other_types_go_on_with_the_engines_headers_and_come_back_unchanged() {
    let execution = Source::start();
    let pod = forwarding_to(&execution.url("")).env("APP_API_TOKEN", "ours").start().await;
    let call =
        |task_type, binding| request(&pod, task_type, binding).header("dapr-api-token", "ours");
    let binding: Value = r#"{"Script":"ş","Input":{"Rate":1.10}}"#.parse().unwrap();
    let engines = [
        ("x-workflow", "core,fx,1.0.0"),
        ("x-workflow-instance-id", "i"),
        ("x-root-instance-id", "r"),
        ("x-correlation-id", "c"),
        ("x-request-id", "q"),
        ("sub", "ada"),
        ("act_sub", "teller-7"),
        ("baggage", "a=1"),
    ];
    for (status, answer) in [(200, r#"{"success":false,"result":{"data":1.10}}"#), (500, "{}")] {
        execution.respond_json(status, answer);
        let sent =
            engines.iter().fold(call("python", binding.clone()), |it, (n, v)| it.header(*n, *v));
        let reply = send(sent).await;
        assert_eq!((reply.status, reply.text.as_str()), (status, answer));

        let received = execution.last();
        assert_eq!(received.target, "/api/v1/execution/invoke/python/t");
        assert_eq!(received.body, body("python", binding.clone()));
        assert_eq!(
            engines.map(|(name, _)| (name, received.header(name).unwrap_or_default())),
            engines
        );
        assert_eq!(received.header("dapr-api-token"), None);
    }
    let ours =
        result_of(call("statestore", state_store(json!({"Command": "get", "Key": "k"})))).await;
    assert_eq!((&ours["isSuccess"], execution.calls()), (&json!(true), 2));
}

#[tokio::test]
async fn an_execution_service_that_is_down_fails_the_task() {
    let pod = forwarding_to("http://127.0.0.1:0").start().await;
    let result = result_of(request(&pod, "http", json!({"Url": ""}))).await;
    assert_eq!(result["isSuccess"], false);
    assert_mentions(result["errorMessage"].as_str().unwrap(), &["cannot be reached"]);
}
