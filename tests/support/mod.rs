//! What several test binaries share. Each uses only a part of it.

#![allow(dead_code)]

pub mod proxy;
pub mod redis;
