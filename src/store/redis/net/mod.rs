//! Gets a call to the primary that owns its key, at most once.
//!
//! The `redis` crate's own Cluster and reconnecting clients are not used, for two reasons. They
//! send a command again when its connection breaks, which can apply a write twice or turn it into
//! a false etag conflict. And they hide which connection answered, which both key tracking and
//! `WAIT` depend on. Here a call is repeated only if it changes nothing, or if it is certain
//! that Redis did not run it.

mod cluster;
mod connection;
mod dial;
mod failure;
mod link;
mod node;
mod readiness;
mod replicas;
mod rights;
mod router;
mod routes;
mod sentinel;
mod traffic;
mod window;

pub use self::{
    cluster::Ownership,
    failure::{alien, decode},
    link::{Link, Mode},
    replicas::Replication,
    router::{Response, Router},
    window::SMALL_BYTES,
};
