//! Any text is refused or evaluated, as a key or in a transform, and never panics.

#![no_main]

use dapr_cache_aside::mapping::{Context, InputTransform, KeyExpression};
use serde_json::json;

libfuzzer_sys::fuzz_target!(|code: &str| {
    let data = json!({"a": "İı\u{1F600}", "n": i64::MIN, "x": 0.1, "list": [1, null, {}]});
    let context = Context { instance: json!({"data": data}), body: data, ..Context::default() };
    if let Ok(key) = KeyExpression::parse(code) {
        key.evaluate(&context).ok();
    }
    for block in [json!({"set": {"$.a": code}}), json!({"select": code, "into": code})] {
        if let Ok(transform) = InputTransform::parse(&block) {
            transform.apply(json!({"url": "u"}), &context).ok();
        }
    }
});
