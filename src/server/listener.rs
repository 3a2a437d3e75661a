//! Serves HTTP/1.1 on a socket, with a bound on connections and on how long each may stall.

use std::{
    convert::Infallible,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use hyper::{Request, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::{Instant, interval_at, sleep},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::Response;

const MOST_CONNECTIONS: usize = 16_384;

/// A connection is closed when it has spent a whole period of this length on anything but a call:
/// idling, sending a request's head, or not reading its reply. It is longer than the time for which
/// common clients keep an idle connection, so they close first.
const STALL_PERIOD: Duration = Duration::from_secs(100);

/// Bounds a request's head. A key of 8 KiB can take three times that in a URL.
const CONNECTION_BUFFER_BYTES: usize = 128 * 1024;

/// Accepting fails when the process is out of file descriptors, and would fail again at once.
const PAUSE_AFTER_ACCEPT_ERROR: Duration = Duration::from_millis(50);

pub trait Handler: Send + Sync + 'static {
    fn handle(&self, request: Request<Incoming>) -> impl Future<Output = Response> + Send;
}

/// Serves until `stop`, then finishes the calls in hand.
pub async fn serve(listener: TcpListener, handler: Arc<impl Handler>, stop: CancellationToken) {
    let connections = TaskTracker::new();
    let places = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        match (accepted, places.clone().try_acquire_owned()) {
            (Ok((stream, _)), Ok(place)) => {
                let serving = serve_connection(stream, handler.clone(), stop.child_token());
                connections.spawn(async move {
                    serving.await;
                    drop(place);
                });
            }
            (Ok(_), Err(_)) => tracing::warn!("refused a connection: {MOST_CONNECTIONS} are open"),
            (Err(error), _) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(PAUSE_AFTER_ACCEPT_ERROR).await;
            }
        }
    }
    drop(listener);
    connections.close();
    connections.wait().await;
}

async fn serve_connection(stream: TcpStream, handler: Arc<impl Handler>, stop: CancellationToken) {
    stream.set_nodelay(true).ok();
    // Counts each call's start and end, so it is odd during one. Watching this costs a hit less
    // than the timer that hyper would set and clear for each request.
    let steps = AtomicU64::new(0);
    let service = service_fn(|request| async {
        steps.fetch_add(1, Ordering::Relaxed);
        let response = handler.handle(request).await;
        steps.fetch_add(1, Ordering::Relaxed);
        Ok::<_, Infallible>(response)
    });
    let stalled = async {
        let mut periods = interval_at(Instant::now() + STALL_PERIOD, STALL_PERIOD);
        let mut before = 0;
        loop {
            periods.tick().await;
            let now = steps.load(Ordering::Relaxed);
            if now == std::mem::replace(&mut before, now) && now.is_multiple_of(2) {
                return;
            }
        }
    };
    let connection = http1::Builder::new()
        .header_read_timeout(None)
        .max_buf_size(CONNECTION_BUFFER_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    let (mut connection, mut stalled) = (pin!(connection), pin!(stalled));
    tokio::select! {
        biased;
        _ = &mut connection => return,
        () = &mut stalled => return,
        () = stop.cancelled() => connection.as_mut().graceful_shutdown(),
    }
    tokio::select! {
        _ = connection => {}
        () = stalled => {}
    }
}
