//! A store behind the sidecar. It holds bare values, so the contract for annotations is left out.

use std::sync::Arc;

use dapr_cache_aside::{
    sidecar,
    store::sidecar::{Route, SidecarStore},
};

use crate::{fixture::Fixture, support::sidecar::Sidecar};

contract!(open());

fn open() -> Fixture {
    let stand_in = Sidecar::start();
    stand_in.add_store("sql");
    let url = |port| format!("http://127.0.0.1:{port}").parse().unwrap();
    let client = sidecar::Sidecar::new(url(stand_in.http.port()), url(stand_in.grpc_port()), None);
    // The test's runtime keeps it for as long as the test runs.
    tokio::spawn(async move {
        let _serving = stand_in;
        std::future::pending::<()>().await;
    });
    Fixture::new(SidecarStore::new(client.unwrap(), Arc::default(), "sql", Route::Backing))
}
