//! The state door: the pluggable component `state.cache-aside`, on a Unix socket.

mod batched;
mod codec;
mod convert;
mod door;
mod service;
mod socket;
mod status;

use std::sync::Arc;

use futures_util::{TryStreamExt, future::Either};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tonic::{body::Body, service::Routes, transport::Server};
use tower::{ServiceExt, service_fn};

pub use self::socket::{Socket, SocketError};
use self::{
    batched::batched,
    door::StateDoor,
    proto::{
        queriable_state_store_server::QueriableStateStoreServer,
        state_store_server::StateStoreServer,
        transactional_state_store_server::TransactionalStateStoreServer,
        transactional_store_multi_max_size_server::TransactionalStoreMultiMaxSizeServer,
    },
};
use crate::{limits, task::Executor};

pub mod proto {
    tonic::include_proto!("dapr.proto.components.v1");
}

const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/state.descriptors"));

/// The request metadata in which daprd names the Component that a call is for.
pub const INSTANCE_HEADER: &str = "x-component-instance";

/// A bulk call of many small values takes more room here than in the request that daprd accepted.
const LARGEST_REQUEST: usize = 4 * limits::REQUEST_BODY_BYTES;

/// daprd sends a Component's calls over one connection. With a low bound, reads that wait for a slow
/// source would hold up plain state.
const MOST_CALLS_PER_CONNECTION: u32 = 65_536;

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error(transparent)]
    Reflection(#[from] tonic_reflection::server::Error),
    #[error(transparent)]
    Transport(#[from] tonic::transport::Error),
}

/// Serves until `stop`, then finishes the calls in hand.
pub async fn serve(
    socket: &Socket,
    executor: Arc<Executor>,
    stop: CancellationToken,
) -> Result<(), ServeError> {
    let door = Arc::new(StateDoor { executor });
    // daprd finds components by reflection, and knows only this version of it.
    let reflection = tonic_reflection::server::Builder::configure()
        .register_encoded_file_descriptor_set(DESCRIPTORS)
        .build_v1alpha()?;
    let transactions = TransactionalStateStoreServer::from_arc(door.clone());
    let state = StateStoreServer::from_arc(door.clone()).max_decoding_message_size(LARGEST_REQUEST);
    let the_rest = Routes::new(reflection)
        .add_service(transactions.max_decoding_message_size(LARGEST_REQUEST))
        .add_service(TransactionalStoreMultiMaxSizeServer::from_arc(door.clone()))
        .add_service(QueriableStateStoreServer::from_arc(door))
        .prepare();
    // Tonic's router takes about 5% of a hit's time, so gets and sets go around it.
    let services = service_fn(move |request: http::Request<Body>| {
        if request.uri().path().starts_with("/dapr.proto.components.v1.StateStore/") {
            Either::Left(state.clone().oneshot(request))
        } else {
            Either::Right(the_rest.clone().oneshot(request))
        }
    });
    let carriers = TaskTracker::new();
    let connections = socket.connections().map_ok(|stream| batched(stream, &carriers));
    Server::builder()
        .max_concurrent_streams(MOST_CALLS_PER_CONNECTION)
        // By default, a burst of calls that their callers cancel would cost daprd its connection.
        .http2_max_pending_accept_reset_streams(Some(MOST_CALLS_PER_CONNECTION as usize))
        .serve_with_incoming_shutdown(services, connections, stop.cancelled())
        .await?;
    carriers.close();
    carriers.wait().await;
    Ok(())
}
