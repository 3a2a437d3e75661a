//! Any reply is refused, or gives a value that can be stored and read back.

#![no_main]

use dapr_cache_aside::{json, parsers::soap_data};

libfuzzer_sys::fuzz_target!(|xml: &str| {
    for reply in [xml, &format!("<Envelope><Body><r>{xml}</r></Body></Envelope>")] {
        if let Ok(Some(value)) = soap_data(reply) {
            assert_eq!(json::parse::<serde_json::Value>(&value.to_string()).unwrap(), value);
        }
    }
});
