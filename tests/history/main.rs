//! Real pods on a real Redis or PostgreSQL, under faults. Every call is recorded, and the history
//! is then checked against the promises. `docs/guarantees.md` has the commands for the long runs.

#[path = "../support/mod.rs"]
pub mod support;

mod client;
mod faults;
mod foreign;
mod plain;
mod promises;
mod record;
mod run;
mod source;
mod system;
mod tasks;
mod usage;
mod verdict;
mod ways;

use std::time::Duration;

use crate::{faults::Fault, record::Key, run::Plan, support::sql::Kind, system::System};

fn number_in(variable: &str) -> Option<usize> {
    std::env::var(variable).ok().map(|text| text.parse().expect(variable))
}

fn short_run() -> Plan {
    Plan {
        // It picks the calls and the faults. How they interleave is up to the machine.
        seed: number_in("SEED").unwrap_or(1) as u64,
        faults: &Fault::ON_REDIS,
        least_faults: 2 * Fault::ON_REDIS.len(),
        least_calls: 20_000,
        least_time: Duration::ZERO,
        cold_groups: 500,
        clients_per_pod: 12,
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_promises_hold_through_every_kind_of_fault() {
    short_run().run(System::on_redis().await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_promises_hold_on_a_cluster() {
    let (faults, least_faults) = (&Fault::ON_CLUSTER, 2 * Fault::ON_CLUSTER.len());
    Plan { faults, least_faults, ..short_run() }.run(System::on_cluster().await).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a long run, for a release build"]
async fn a_hundred_and_fifty_faults_on_a_cluster() {
    let plan = Plan { faults: &Fault::ON_CLUSTER, least_faults: 150, ..short_run() };
    plan.run(System::on_cluster().await).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a long run, for a release build"]
async fn a_long_run_on_redis() {
    let least_faults = number_in("FAULTS").unwrap_or(2000);
    let least_calls = number_in("CALLS").unwrap_or(30_000_000);
    let plan = Plan { least_faults, least_calls, clients_per_pod: 64, ..short_run() };
    plan.run(System::on_redis().await).await;
}

/// Without the faults that would hide a leak by emptying a pod or Redis.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "a long run, for a release build"]
async fn in_a_soak_of_twenty_minutes_usage_levels_off() {
    let faults = &[Fault::Pause, Fault::Delay, Fault::Reset, Fault::Silence];
    let least_time = Duration::from_secs(20 * 60);
    let samples = Plan { faults, least_time, cold_groups: Key::MOST_GROUPS, ..short_run() }
        .run(System::on_redis().await)
        .await;
    usage::assert_level(&samples);
}

async fn run_on_postgresql(kind: Kind, least_faults: usize) {
    let Some(system) = System::on_postgres(kind).await else { return };
    let faults = &Fault::ON_POSTGRES;
    Plan { faults, least_faults, least_calls: 4000, ..short_run() }.run(system).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_promises_hold_on_postgresql_v1() {
    run_on_postgresql(Kind::PostgresV1, Fault::ON_POSTGRES.len()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_promises_hold_on_postgresql_v2() {
    run_on_postgresql(Kind::PostgresV2, Fault::ON_POSTGRES.len()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a long run"]
async fn a_hundred_faults_on_each_version_of_postgresql() {
    run_on_postgresql(Kind::PostgresV1, 100).await;
    run_on_postgresql(Kind::PostgresV2, 100).await;
}
