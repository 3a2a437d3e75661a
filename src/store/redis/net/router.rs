//! Sends a call to its key's primary, and follows Cluster's redirections.

use std::{sync::Arc, time::Duration};

use futures_util::future::try_join_all;
use redis::{FromRedisValue, ServerError, Value};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::{
    cluster,
    dial::Dialer,
    failure,
    link::{Link, Mode},
    node::Node,
    routes::Routes,
    sentinel,
};
use crate::store::{
    StoreError,
    redis::{
        local_copy::{LocalCopy, Proof},
        script::Call,
        settings::{RedisSettings, Topology},
    },
};

/// How long a call may be sent on or put off while its slot is moving.
const PATIENCE: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(10);

/// A stale route and a migration on top of it. More means that two nodes disagree for now.
const HOPS_WITHOUT_PAUSE: usize = 2;

pub struct Router {
    routes: Arc<Routes>,
    pub is_cluster: bool,
    _discovery: Option<AbortOnDropHandle<()>>,
}

pub struct Reply<T> {
    pub value: T,
    /// No later than when Redis ran the call, so a time counted from here never ends late.
    pub sent: Instant,
    pub link: Arc<Link>,
    /// Present if Redis will announce the key's next change.
    pub proof: Option<Proof>,
}

impl Router {
    pub fn start(settings: &RedisSettings, local: Arc<LocalCopy>) -> Self {
        let routes = Arc::new(Routes::new(Dialer::new(settings), local));
        let discovery = match settings.topology.clone() {
            Topology::Node(address) => {
                routes.adopt_single(address);
                None
            }
            Topology::Sentinel(sentinels) => {
                Some(tokio::spawn(sentinel::follow(routes.clone(), sentinels)))
            }
            Topology::Cluster { seeds } => {
                Some(tokio::spawn(cluster::follow(routes.clone(), seeds)))
            }
        };
        let is_cluster = matches!(settings.topology, Topology::Cluster { .. });
        Self { routes, is_cluster, _discovery: discovery.map(AbortOnDropHandle::new) }
    }

    pub async fn run<T: FromRedisValue>(
        &self,
        call: &Call<'_>,
        mode: Mode,
    ) -> Result<Reply<T>, StoreError> {
        let watch = (mode == Mode::Tracked).then(|| self.routes.local.watch(call.key()));
        let give_up = Instant::now() + PATIENCE;
        let (mut node, mut is_redirected) = (self.owner(call.key()).await?, false);
        let mut hops = 0;
        loop {
            let link = node.link().await?;
            let sent = Instant::now();
            let answer = link.call(call, mode, is_redirected).await?;
            let Value::ServerError(error) = answer.value else {
                let watch = watch.filter(|_| answer.is_tracked);
                let proof = watch.map(|watch| Proof { watch, lease: link.lease.clone() });
                return Ok(Reply { value: failure::decode(answer.value)?, sent, link, proof });
            };
            (node, is_redirected) = match failure::code(&error) {
                "MOVED" | "ASK" if !self.is_cluster => {
                    return Err(link.failure("is part of a cluster; set redisType to cluster"));
                }
                "MOVED" | "ASK" | "TRYAGAIN" if Instant::now() > give_up => {
                    return Err(link.failure("is still moving the key's slot"));
                }
                "MOVED" => {
                    self.routes.outdated.notify_one();
                    (self.redirection(&link, &error)?, false)
                }
                "ASK" => (self.redirection(&link, &error)?, true),
                "TRYAGAIN" => (self.owner(call.key()).await?, false),
                "READONLY" => {
                    // Connecting again also resolves the name again, which may lead to its successor.
                    link.closed.cancel();
                    return Err(link.failure("has become a replica"));
                }
                _ => return Err(failure::refusal("EVALSHA", &error)),
            };
            hops += 1;
            if hops > HOPS_WITHOUT_PAUSE {
                sleep(PAUSE).await;
            }
        }
    }

    /// Fails if any of them is down.
    pub async fn primaries(&self) -> Result<Vec<Arc<Link>>, StoreError> {
        let table = self.routes.table().await?;
        try_join_all(table.primaries.iter().map(|node| node.link())).await
    }

    async fn owner(&self, key: &str) -> Result<Arc<Node>, StoreError> {
        let none = || StoreError::Unavailable("Redis has no primary".to_owned());
        self.routes.table().await?.owner(key).cloned().ok_or_else(none)
    }

    /// The error's text is a slot, a space, and `host:port`.
    fn redirection(&self, from: &Link, error: &ServerError) -> Result<Arc<Node>, StoreError> {
        let target = error.details().and_then(|details| {
            let (host, port) = details.split_once(' ')?.1.rsplit_once(':')?;
            Some(from.address.peer(host, port.parse().ok()?))
        });
        Ok(self.routes.node(&target.ok_or_else(|| from.failure("redirected a call to nowhere"))?))
    }
}
