//! Waits for a primary's replicas, as a `Strong` write must.
//!
//! `WAIT` covers the writes of its own connection, and blocks that connection. So `Strong` writes
//! have one to themselves, and all that are waiting at a time share one `WAIT`.

use std::time::Duration;

use redis::{Cmd, Value, aio::MultiplexedConnection, cmd};
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};

use super::failure;
use crate::store::StoreError;

/// Dapr's own limit.
const WAIT_MILLIS: u64 = 1000;
const WAITING_WRITES: usize = 4096;

/// An idle connection is pinged this often, so that a write is not the one to find it dead.
const IDLE: Duration = Duration::from_secs(1);
const SILENCE: Duration = Duration::from_secs(4);

type Outcome = Result<(), StoreError>;

pub struct Replicas {
    pub connection: MultiplexedConnection,
    waiting: mpsc::Sender<oneshot::Sender<Outcome>>,
}

/// The half that sends the `WAIT`s. No caller does, since a cancelled one would leave its own
/// behind to block the next.
pub struct Confirmations {
    connection: MultiplexedConnection,
    waiting: mpsc::Receiver<oneshot::Sender<Outcome>>,
}

impl Replicas {
    pub fn new(connection: MultiplexedConnection) -> (Self, Confirmations) {
        let (sender, receiver) = mpsc::channel(WAITING_WRITES);
        let confirmations = Confirmations { connection: connection.clone(), waiting: receiver };
        (Self { connection, waiting: sender }, confirmations)
    }

    /// `None` if the session ended first.
    pub async fn confirm(&self) -> Option<Outcome> {
        let (sender, outcome) = oneshot::channel();
        self.waiting.send(sender).await.ok()?;
        outcome.await.ok()
    }
}

impl Confirmations {
    /// Returns only when the connection has failed, and says how.
    pub async fn serve(mut self) -> StoreError {
        loop {
            if let Err(error) = self.serve_one_round().await {
                return error;
            }
        }
    }

    async fn serve_one_round(&mut self) -> Result<(), StoreError> {
        let mut writes = Vec::new();
        let _ = timeout(IDLE, self.waiting.recv_many(&mut writes, WAITING_WRITES)).await;
        if writes.is_empty() {
            return self.send(&cmd("PING")).await.map(drop);
        }
        let outcome = self.shortfall().await?.map_or(Ok(()), |shortfall| {
            Err(StoreError::Unavailable(format!("the primary has the write, but {shortfall}")))
        });
        for write in writes {
            let _ = write.send(outcome.clone());
        }
        Ok(())
    }

    /// Why the writes so far cannot be called replicated, if they cannot.
    async fn shortfall(&mut self) -> Result<Option<String>, StoreError> {
        let info = self.send(cmd("INFO").arg("replication")).await?;
        let Some(online) =
            failure::decode::<String>(info).ok().as_deref().and_then(online_replicas)
        else {
            return Ok(Some("Redis refused INFO, so its replicas are unknown".to_owned()));
        };
        if online == 0 {
            return Ok(None);
        }
        Ok(match self.send(cmd("WAIT").arg(online).arg(WAIT_MILLIS)).await? {
            Value::Int(count) if usize::try_from(count).is_ok_and(|count| count >= online) => None,
            Value::Int(count) => Some(format!("{count} of {online} replicas acknowledged it")),
            _ => Some("Redis refused WAIT".to_owned()),
        })
    }

    async fn send(&mut self, command: &Cmd) -> Result<Value, StoreError> {
        let silent = |_| StoreError::Unavailable("Redis has stopped answering".to_owned());
        let reply = timeout(SILENCE, self.connection.send_packed_command(command)).await;
        reply.map_err(silent)?.map_err(|error| failure::broken(&error))
    }
}

/// A replica that is still receiving its first copy cannot acknowledge anything.
fn online_replicas(info: &str) -> Option<usize> {
    let connected = info.lines().find_map(|line| line.strip_prefix("connected_slaves:"))?;
    let is_syncing = |line: &&str| line.contains(",state=") && !line.contains(",state=online");
    Some(connected.parse::<usize>().ok()?.saturating_sub(info.lines().filter(is_syncing).count()))
}
