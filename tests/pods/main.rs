//! Several real pods on one Redis. `tests/store/redis` has the same promises one layer down.

#[path = "../support/mod.rs"]
pub mod support;

mod costs;
mod loads;
mod outages;
mod resilience;

use futures_util::future::join_all;
use serde_json::Value;

use crate::support::{
    pod::{PATIENT, Pod, STORE, Setup, customer_task},
    redis::{ComponentMetadata, metadata},
    source::Source,
};

const CUSTOMER: &str = "customer?id=42";

/// A pod with the task `customer`, which has `more` in its config.
fn setup(settings: &ComponentMetadata, source: &Source, more: Value) -> Setup {
    Setup::standalone().store(STORE, settings).task(customer_task(&source.url("/{id}"), more))
}

async fn pods<const N: usize>(
    settings: ComponentMetadata,
    source: &Source,
    more: Value,
) -> [Pod; N] {
    let settings = [settings, metadata(&[PATIENT])].concat();
    let started = join_all((0..N).map(|_| setup(&settings, source, more.clone()).start())).await;
    join_all(started.iter().map(|pod| pod.until_store_is_found("customer"))).await;
    started.try_into().ok().unwrap()
}
