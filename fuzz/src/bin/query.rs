//! A query is refused, or read without replacing any of its bytes.

#![no_main]

use dapr_cache_aside::parsers::Query;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let text = format!("id={text}");
    if let Ok(mut query) = Query::parse(Some(&text)) {
        let spells_it = text.contains('\u{fffd}') || text.to_lowercase().contains("%bd");
        assert!(spells_it || !query.take("id").unwrap().contains('\u{fffd}'));
    }
});
