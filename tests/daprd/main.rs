//! The state door beside a real daprd. Without one on PATH, each test says that it is skipped.

#[path = "../support/mod.rs"]
pub mod support;

mod read_through;
