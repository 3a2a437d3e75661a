//! Real pods on a real Redis, under faults. Every call is recorded, and the history is then checked
//! against the promises. `docs/guarantees.md` has the commands for the long runs.

#[path = "../support/mod.rs"]
pub mod support;

mod client;
mod faults;
mod plain;
mod promises;
mod record;
mod run;
mod system;
mod usage;

use std::time::Duration;

use crate::{faults::Fault, run::Plan};

/// It picks the calls and the faults. How they interleave is up to the machine.
fn seed() -> u64 {
    std::env::var("SEED").map_or(1, |seed| seed.parse().expect("SEED must be a number"))
}

fn short_run() -> Plan {
    Plan {
        seed: seed(),
        faults: &Fault::ALL,
        least_faults: 2 * Fault::ALL.len(),
        least_calls: 20_000,
        least_time: Duration::ZERO,
        cold_keys: 2000,
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_promises_hold_through_every_kind_of_fault() {
    short_run().run().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a long run, for a release build"]
async fn ten_million_calls_and_five_hundred_faults() {
    Plan { least_faults: 500, least_calls: 10_000_000, ..short_run() }.run().await;
}

/// Without the faults that would hide a leak by emptying a pod or Redis.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "a long run, for a release build"]
async fn in_a_soak_of_twenty_minutes_usage_levels_off() {
    let faults = &[Fault::Pause, Fault::Delay, Fault::Reset, Fault::Silence];
    let least_time = Duration::from_secs(20 * 60);
    let samples = Plan { faults, least_time, cold_keys: u32::MAX, ..short_run() }.run().await;
    usage::assert_level(&samples);
}
