//! Opens bare connections, which neither reconnect nor repeat a command.

use std::time::Duration;

use redis::{
    AsyncConnectionConfig, Client, Cmd, ConnectionAddr, FromRedisValue, IntoConnectionInfo,
    ProtocolVersion, RedisConnectionInfo, RedisError, RedisResult,
    aio::{AsyncPushSender, MultiplexedConnection},
    io::tcp::TcpSettings,
};

use super::failure;
use crate::store::{
    StoreError,
    redis::{
        address::Address,
        settings::{Login, RedisSettings, Tls, cryptography},
    },
};

/// Commands that may wait to be written to one connection. Further callers wait for room.
const QUEUED_COMMANDS: usize = 1024;

#[derive(Clone)]
pub struct Dialer {
    login: Login,
    tls: Option<Tls>,
    pub timeout: Duration,
}

impl Dialer {
    pub fn new(settings: &RedisSettings) -> Self {
        if settings.tls.is_some() {
            // An error only means that a provider is there already.
            let _ = cryptography().install_default();
        }
        let (login, tls) = (settings.login.clone(), settings.tls.clone());
        Self { login, tls, timeout: settings.dial_timeout }
    }

    pub fn with_login(&self, login: Login) -> Self {
        Self { login, ..self.clone() }
    }

    pub async fn dial(&self, address: &Address) -> Result<MultiplexedConnection, StoreError> {
        let connected = self.connect(address, ProtocolVersion::RESP2, self.config()).await;
        connected.map_err(|error| unreachable(address, &error))
    }

    /// A connection that can receive notices, or `None` if the server will not speak RESP3.
    pub async fn dial_for_notices(
        &self,
        address: &Address,
        on_notice: impl AsyncPushSender,
    ) -> Result<Option<MultiplexedConnection>, StoreError> {
        let config = self.config().set_push_sender(on_notice);
        match self.connect(address, ProtocolVersion::RESP3, config).await {
            Ok(connection) => Ok(Some(connection)),
            Err(error) if lacks_resp3(&error) => Ok(None),
            Err(error) => Err(unreachable(address, &error)),
        }
    }

    /// Asks something on a connection that has no heartbeat to notice its silence.
    pub async fn ask<T: FromRedisValue>(
        &self,
        connection: &mut MultiplexedConnection,
        command: &Cmd,
    ) -> Result<T, StoreError> {
        let reply = tokio::time::timeout(self.timeout, connection.send_packed_command(command));
        let late = |_| format!("Redis did not answer {} in time", failure::name(command));
        let reply = reply.await.map_err(late).map_err(StoreError::Unavailable)?;
        failure::decode(failure::accept(command, reply.map_err(|e| failure::broken(&e))?)?)
    }

    fn config(&self) -> AsyncConnectionConfig {
        AsyncConnectionConfig::new()
            .set_connection_timeout(Some(self.timeout))
            .set_response_timeout(None)
            .set_pipeline_buffer_size(QUEUED_COMMANDS)
    }

    async fn connect(
        &self,
        address: &Address,
        protocol: ProtocolVersion,
        config: AsyncConnectionConfig,
    ) -> RedisResult<MultiplexedConnection> {
        let mut login = RedisConnectionInfo::default()
            .set_protocol(protocol)
            .set_db(self.login.database.into())
            .set_skip_set_lib_name();
        if let Some(username) = &self.login.username {
            login = login.set_username(username);
        }
        if let Some(password) = &self.login.password {
            login = login.set_password(password);
        }
        // Without lingering, a write that we gave up on is not sent when the network comes back.
        let tcp = TcpSettings::default().set_nodelay(true).set_linger_time(Duration::ZERO);
        let Address { host, port } = address.clone();
        let place = match &self.tls {
            None => ConnectionAddr::Tcp(host, port),
            Some(Tls { skips_verification: insecure, .. }) => {
                ConnectionAddr::TcpTls { host, port, insecure: *insecure, tls_params: None }
            }
        };
        let info = place.into_connection_info()?.set_redis_settings(login).set_tcp_settings(tcp);
        let client = match &self.tls {
            None => Client::open(info)?,
            Some(tls) => Client::build_with_tls(info, tls.certificates.clone())?,
        };
        client.get_multiplexed_async_connection_with_config(&config).await
    }
}

/// Valkey answers an unknown `HELLO` with `NOAUTH`. A server with no room for another client says
/// `ERR` too, and must not cost the session its tracking.
fn lacks_resp3(error: &RedisError) -> bool {
    let is_full = error.detail().is_some_and(|details| details.contains("number of clients"));
    error.kind() == redis::ErrorKind::RESP3NotSupported
        || (matches!(error.code(), Some("ERR" | "NOPROTO" | "NOAUTH")) && !is_full)
}

fn unreachable(address: &Address, error: &RedisError) -> StoreError {
    let reason = failure::describe(error);
    StoreError::Unavailable(format!("cannot connect to Redis at {address}: {reason}"))
}
