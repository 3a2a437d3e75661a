//! Looks into messages and pages.

#[track_caller]
pub fn assert_mentions(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    assert!(parts.iter().all(|part| text.contains(part)), "expected {parts:?} in: {text}");
}

/// The code blocks of a Markdown page that are in `language`.
pub fn code_blocks(page: &str, language: &str) -> Vec<String> {
    let block = |rest: &str| rest.split_once("```").unwrap().0.to_owned();
    page.split(&format!("```{language}\n")).skip(1).map(block).collect()
}
