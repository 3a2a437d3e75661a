//! When to stop serving.

use std::{io, time::Duration};

use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::sidecar::Sidecar;

const SIDECAR_POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    pub fn listen() -> io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }

    /// Returns whether it was SIGTERM.
    pub async fn next(&mut self) -> bool {
        tokio::select! {
            _ = self.terminate.recv() => true,
            _ = self.interrupt.recv() => false,
        }
    }

    /// Cancels `stopping` at the first signal, and returns when it is time to stop.
    ///
    /// Every container of a pod gets SIGTERM together, and the app may still be saving its state
    /// through daprd. So we outlast daprd, for as long as `grace` allows.
    pub async fn until_time_to_stop(
        &mut self,
        sidecar: Option<&Sidecar>,
        grace: Duration,
        stopping: &CancellationToken,
    ) {
        let is_terminated = self.next().await;
        stopping.cancel();
        let Some(sidecar) = sidecar.filter(|_| is_terminated) else { return };
        tracing::info!("stopping once the sidecar has");
        let sidecar_gone = async {
            while sidecar.is_listening().await {
                sleep(SIDECAR_POLL_INTERVAL).await;
            }
        };
        tokio::select! {
            _ = timeout(grace, sidecar_gone) => {}
            _ = self.next() => {}
        }
    }
}
