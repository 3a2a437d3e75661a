//! User-written logic around a task: C# scripts and native expressions.

mod context;

pub use context::{Context, TaskResult};
