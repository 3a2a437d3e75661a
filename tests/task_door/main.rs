//! The task door, through the real binary.

#[path = "../support/mod.rs"]
pub mod support;

mod reads;
