//! Any `config` gives a sound task or a fault, and any value fills a source or is refused.

#![no_main]

use dapr_cache_aside::{
    mapping::ScriptHost,
    parsers::{Fields, Kind, Loader, Source, TaskType},
};
use serde_json::json;

libfuzzer_sys::fuzz_target!(|input: &str| {
    let mut lines = input.split('\n');
    let [pattern, address, body, value] = std::array::from_fn(|_| lines.next().unwrap_or_default());
    let request = json!({
        "url": format!("http://host/{address}"), "appId": "app", "methodName": address,
        "method": "POST", "httpVerb": "POST", "headers": {"h": body}, "rawBody": body, "body": body,
    });
    for kind in [Kind::Http, Kind::Soap, Kind::DaprService] {
        if let Ok(source) = Source::literal(kind, &Fields::of(&request, "").unwrap()) {
            source.filled(&[("id".into(), value.into())]).ok();
        }
    }

    let source =
        json!({"type": "Http", "config": {"url": address, "method": "POST", "body": body}});
    let config = json!({"keyPattern": pattern, "cacheTags": [value], "sourceTask": source});
    let loader = Loader::new(Vec::new(), ScriptHost::new(), Default::default());
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let task = runtime.block_on(loader.requested("t", TaskType::CACHE_ASIDE, config, None));
    assert_eq!(task.summary().is_some(), task.faults.is_empty());
});
