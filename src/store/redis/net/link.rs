//! One session with one primary, from its handshake until it breaks.

use std::{
    convert::Infallible,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use redis::{
    Cmd, FromRedisValue, PushInfo, PushKind, RedisResult, Value, aio::MultiplexedConnection, cmd,
};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{
    dial::Dialer,
    failure,
    replicas::{Confirmations, Replicas},
    window::Window,
};
use crate::store::{
    Consistency, StoreError,
    redis::{
        address::Address,
        local_copy::{Lease, LocalCopy},
        script::Call,
    },
};

const HEARTBEAT: Duration = Duration::from_millis(250);

/// Counted from when a ping was sent: every notice up to then arrives ahead of its reply.
const LEASE: Duration = Duration::from_millis(900);

/// A link that answers nothing for this long is given up.
const SILENCE: Duration = Duration::from_millis(2500);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Plain,
    /// Asks Redis for a notice when the key next changes.
    Tracked,
    /// A write that [`Link::replicated`] will be asked about.
    Replicated,
}

impl Mode {
    pub fn for_write(consistency: Consistency) -> Self {
        match consistency {
            Consistency::Eventual => Self::Plain,
            Consistency::Strong => Self::Replicated,
        }
    }
}

pub struct Link {
    pub address: Address,
    pub can_track: bool,
    pub lease: Arc<Lease>,
    /// Cancelling it ends the session, and fails the calls that are on their way.
    pub closed: CancellationToken,
    /// All callers share it, so concurrent calls are pipelined.
    main: MultiplexedConnection,
    replicas: Replicas,
    /// One for each connection, since a `WAIT` holds up the calls on its own.
    main_window: Window,
    replicas_window: Window,
    replies: AtomicU64,
}

/// A reply, which may be an error of Redis's.
pub struct Answer {
    pub value: Value,
    pub is_tracked: bool,
}

impl Link {
    pub async fn open(
        dialer: &Dialer,
        address: &Address,
        local: &Arc<LocalCopy>,
    ) -> Result<(Self, Confirmations), StoreError> {
        let closed = CancellationToken::new();
        let on_notice = {
            let (local, closed) = (local.clone(), closed.clone());
            move |notice| {
                heed(&notice, &local, &closed);
                Ok::<(), Infallible>(())
            }
        };
        let (main, second) =
            tokio::try_join!(dialer.dial_for_notices(address, on_notice), dialer.dial(address))?;
        let (main, can_track) = match main {
            Some(main) => {
                let can_track = start_tracking(dialer, &main).await?;
                (main, can_track)
            }
            None => (dialer.dial(address).await?, false),
        };
        let (replicas, confirmations) = Replicas::new(second);
        let lease = Arc::new(Lease::new());
        // Nothing has been read yet, so no notice can have been missed.
        lease.extend_to(Instant::now() + LEASE);
        let link = Self {
            address: address.clone(),
            can_track,
            lease,
            closed,
            main,
            replicas,
            main_window: Window::new(),
            replicas_window: Window::new(),
            replies: 0.into(),
        };
        Ok((link, confirmations))
    }

    /// Keeps the lease up for as long as Redis answers, and returns why it stopped.
    pub async fn keep_alive(&self) -> StoreError {
        let command = cmd("PING");
        loop {
            let sent = Instant::now();
            let mut ping = pin!(self.send(&command, Mode::Plain, false));
            // A ping may be stuck behind large replies, which are a sign of life too.
            loop {
                let replies = self.replies.load(Ordering::Relaxed);
                match timeout(SILENCE, &mut ping).await {
                    Ok(Ok(_)) => break,
                    Ok(Err(error)) => return error,
                    Err(_) if self.replies.load(Ordering::Relaxed) != replies => {}
                    Err(_) => return self.failure("has stopped answering"),
                }
            }
            self.lease.extend_to(sent + LEASE);
            sleep(HEARTBEAT).await;
        }
    }

    /// `is_redirected` follows an `ASK`, to a node that is still importing the key's slot.
    pub async fn call(
        &self,
        call: &Call<'_>,
        mode: Mode,
        is_redirected: bool,
    ) -> Result<Answer, StoreError> {
        let window = match mode {
            Mode::Plain | Mode::Tracked => &self.main_window,
            Mode::Replicated => &self.replicas_window,
        };
        let _room = window.room_for(call.size()).await;
        let answer = self.send(&call.by_digest(), mode, is_redirected).await?;
        match &answer.value {
            Value::ServerError(error) if error.code() == "NOSCRIPT" => {
                self.send(&call.in_full(), mode, is_redirected).await
            }
            _ => Ok(answer),
        }
    }

    /// Runs a command that is about this server, not about a key.
    pub async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, StoreError> {
        let answer = self.send(command, Mode::Plain, false).await?;
        failure::decode(failure::accept(command, answer.value)?)
    }

    /// Waits until the replicas have every [`Mode::Replicated`] write that has been answered.
    pub async fn replicated(&self) -> Result<(), StoreError> {
        self.replicas.confirm().await.unwrap_or_else(|| Err(self.lost()))
    }

    pub async fn send(
        &self,
        command: &Cmd,
        mode: Mode,
        is_redirected: bool,
    ) -> Result<Answer, StoreError> {
        let connection = match mode {
            Mode::Plain | Mode::Tracked => &self.main,
            Mode::Replicated => &self.replicas.connection,
        };
        // Each of the two holds for the next command only, so they cannot be combined.
        let wants_tracking = mode == Mode::Tracked && self.can_track && !is_redirected;
        let preamble = match (is_redirected, wants_tracking) {
            (true, _) => Some(cmd("ASKING")),
            (_, true) => Some(track_next()),
            _ => None,
        };
        let exchange = exchange(connection.clone(), preamble, command);
        match self.closed.run_until_cancelled(exchange).await {
            Some(Ok((is_accepted, value))) => {
                self.replies.fetch_add(1, Ordering::Relaxed);
                Ok(Answer { value, is_tracked: wants_tracking && is_accepted })
            }
            Some(Err(error)) => {
                self.closed.cancel();
                Err(failure::broken(&error))
            }
            None => Err(self.lost()),
        }
    }

    pub fn lost(&self) -> StoreError {
        self.failure("is no longer connected")
    }

    pub fn failure(&self, what: &str) -> StoreError {
        StoreError::Unavailable(format!("Redis at {} {what}", self.address))
    }
}

/// Returns whether Redis accepted the preamble, and its reply to the command.
async fn exchange(
    mut connection: MultiplexedConnection,
    preamble: Option<Cmd>,
    command: &Cmd,
) -> RedisResult<(bool, Value)> {
    let Some(preamble) = preamble else {
        return Ok((false, connection.send_packed_command(command).await?));
    };
    let mut both = redis::pipe();
    both.add_command(preamble).add_command(command.clone());
    let mut replies = connection.send_packed_commands(&both, 0, 2).await?;
    let reply = replies.pop().unwrap_or_default();
    Ok((replies == [Value::Okay], reply))
}

fn track_next() -> Cmd {
    cmd("CLIENT").arg("CACHING").arg("YES").take()
}

/// Tracking is by request, so that keys which are never copied take no room in Redis's table.
async fn start_tracking(
    dialer: &Dialer,
    connection: &MultiplexedConnection,
) -> Result<bool, StoreError> {
    let start = cmd("CLIENT").arg("TRACKING").arg("ON").arg("OPTIN").take();
    let request = track_next();
    let replies = exchange(connection.clone(), Some(start), &request);
    let late = |_| StoreError::Unavailable("Redis did not answer CLIENT in time".to_owned());
    let replies = timeout(dialer.timeout, replies).await.map_err(late)?;
    Ok(replies.map_err(|error| failure::broken(&error))? == (true, Value::Okay))
}

/// Runs on the connection's own task, so a notice has had its effect before any later reply is seen.
fn heed(notice: &PushInfo, local: &LocalCopy, closed: &CancellationToken) {
    match (&notice.kind, notice.data.first()) {
        (PushKind::Invalidate, Some(Value::Array(keys))) => {
            for key in keys {
                if let Value::BulkString(key) = key {
                    local.forget(&String::from_utf8_lossy(key));
                }
            }
        }
        // A flush has a null in place of the keys.
        (PushKind::Invalidate, _) => local.forget_all(),
        (PushKind::Disconnection, _) => closed.cancel(),
        _ => {}
    }
}
