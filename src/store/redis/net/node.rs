//! Keeps a link to one server up.

use std::{sync::Arc, time::Duration};

use redis::Value;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    dial::Dialer,
    failure,
    link::{Link, Mode},
    replicas::Confirmations,
};
use crate::store::{
    StoreError,
    redis::{OWN_KEYS, address::Address, local_copy::LocalCopy, script},
};

/// The least time from one attempt to connect to the next.
const REDIAL: Duration = Duration::from_millis(250);

/// Refusals that say nothing about what this user may do. A server that cannot take a write just
/// now can still be read from.
const PASSING_REFUSALS: [&str; 6] =
    ["MOVED", "ASK", "TRYAGAIN", "CLUSTERDOWN", "MISCONF", "NOREPLICAS"];

pub struct Node {
    pub address: Address,
    /// `None` during an attempt whose outcome callers should wait for.
    state: watch::Receiver<Option<Result<Arc<Link>, StoreError>>>,
    _keeper: AbortOnDropHandle<()>,
}

struct Keeper {
    address: Address,
    scratch_key: String,
    dialer: Dialer,
    local: Arc<LocalCopy>,
    state: watch::Sender<Option<Result<Arc<Link>, StoreError>>>,
}

/// Tracking dies with its connection, so the copies go with the session, however that ends.
struct Session<'a> {
    link: Arc<Link>,
    local: &'a LocalCopy,
}

impl Node {
    /// `scratch_key` should lie in one of the server's slots.
    pub fn start(
        address: Address,
        scratch_key: String,
        dialer: Dialer,
        local: Arc<LocalCopy>,
    ) -> Self {
        let (sender, state) = watch::channel(None);
        let keeper = Keeper { address: address.clone(), scratch_key, dialer, local, state: sender };
        Self { address, state, _keeper: AbortOnDropHandle::new(tokio::spawn(keeper.run())) }
    }

    /// Waits for a first attempt to connect, and fails at once while the server is known to be down.
    pub async fn link(&self) -> Result<Arc<Link>, StoreError> {
        let mut state = self.state.clone();
        let settled = state.wait_for(|state| match state {
            Some(Ok(link)) => !link.closed.is_cancelled(),
            Some(Err(_)) => true,
            None => false,
        });
        let settled = settled.await.ok().and_then(|state| state.clone());
        settled.unwrap_or_else(|| Err(StoreError::Unavailable("it is shutting down".to_owned())))
    }

    pub fn link_if_up(&self) -> Option<Arc<Link>> {
        self.state.borrow().clone()?.ok()
    }
}

impl Keeper {
    async fn run(self) {
        loop {
            let began = Instant::now();
            match self.connect().await {
                Ok((link, confirmations)) => self.serve(Arc::new(link), confirmations).await,
                Err(error) => self.report_down(error),
            }
            sleep_until(began + REDIAL).await;
        }
    }

    async fn connect(&self) -> Result<(Link, Confirmations), StoreError> {
        let (link, confirmations) = Link::open(&self.dialer, &self.address, &self.local).await?;
        let checked = timeout(self.dialer.timeout, check(&link, &self.scratch_key)).await;
        checked.map_err(|_| link.failure("did not answer in time"))??;
        Ok((link, confirmations))
    }

    async fn serve(&self, link: Arc<Link>, confirmations: Confirmations) {
        tracing::info!(address = %self.address, "connected to Redis");
        if !link.can_track {
            tracing::warn!(address = %self.address, "Redis refuses key tracking: no local copy");
        }
        let session = Session { link: link.clone(), local: &self.local };
        self.state.send_replace(Some(Ok(link.clone())));
        let error = tokio::select! {
            () = link.closed.cancelled() => link.lost(),
            error = link.keep_alive() => error,
            error = confirmations.serve() => error,
        };
        // A reset is often just one connection's fate, so the next attempt is worth waiting for.
        let was_reset = link.closed.is_cancelled();
        drop(session);
        if was_reset {
            tracing::info!(address = %self.address, "the connection to Redis was closed");
            self.state.send_replace(None);
        } else {
            self.report_down(error);
        }
    }

    fn report_down(&self, error: StoreError) {
        let before = self.state.send_replace(Some(Err(error.clone())));
        if !matches!(before, Some(Err(before)) if before == error) {
            tracing::warn!(%error, "Redis cannot be used");
        }
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.link.closed.cancel();
        self.link.lease.revoke();
        self.local.forget_all();
    }
}

/// Finds a command that an ACL denies before a real script stops halfway at it. A replica fails too.
async fn check(link: &Link, scratch_key: &str) -> Result<(), StoreError> {
    let call = script::CHECK.on([scratch_key]);
    for command in [call.in_full(), call.by_digest()] {
        let refusal = match link.send(&command, Mode::Plain, false).await?.value {
            Value::ServerError(error) => {
                let reason = format!("{} {}", error.code(), error.details().unwrap_or_default());
                Some((failure::name(&command), reason))
            }
            value => failure::decode::<Option<(String, String)>>(value)?,
        };
        let Some((name, reason)) = refusal else { continue };
        if !reason.split([' ', '-']).any(|word| PASSING_REFUSALS.contains(&word)) {
            return Err(link.failure(&format!("refuses {name} on the keys {OWN_KEYS}*: {reason}")));
        }
    }
    Ok(())
}
