//! The files in examples/, run as they are on real sidecars with Dapr's official SDKs.
//!
//! `python3` must have tests/requirements.txt installed, and examples/javascript its packages.

#[path = "../support/mod.rs"]
pub mod support;

mod examples;
mod invalidation;
mod manual;
mod read_through;
mod system;
