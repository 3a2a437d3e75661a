//! The values of any key that a pattern accepts build that very key again.

#![no_main]

use dapr_cache_aside::key::{Pattern, PatternIndex};

libfuzzer_sys::fuzz_target!(|input: &str| {
    let Some((pattern, key)) = input.split_once('\n') else { return };
    let Ok(pattern) = Pattern::parse(pattern) else { return };
    let mut index = PatternIndex::default();
    index.insert(&pattern, ());
    assert_eq!(index.find(key).is_some(), pattern.matches(key));
    if let Ok(values) = pattern.values(key) {
        let mut built = String::new();
        assert_eq!((pattern.write_key(&values, &mut built), &*built), (Ok(()), key));
        assert!(key.starts_with(pattern.literal_prefix()));
    }
});
