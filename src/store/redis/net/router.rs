//! Sends a call to its key's primary. It follows Cluster's redirections, and sits out a restart.

use std::{sync::Arc, time::Duration};

use futures_util::future::try_join_all;
use redis::{FromRedisValue, ServerError, Value};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::{
    cluster,
    dial::Dialer,
    failure,
    link::{Link, Lost, Mode},
    node::Node,
    routes::{Routes, Target},
    sentinel,
};
use crate::store::{
    StoreError,
    redis::{
        OWN_KEYS,
        local_copy::LocalCopy,
        proof::Proof,
        request::{Request, Retry},
        settings::{RedisSettings, Topology},
    },
};

/// How long a call waits and tries again. It ends before the cache's own deadline, so that the
/// caller learns the cause.
const RETRY_FOR: Duration = Duration::from_secs(4);

/// The pause between attempts grows by this step, up to the longest.
const PAUSE_STEP: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// A stale route and a migration on top of it. More means that two nodes disagree for now.
const ATTEMPTS_WITHOUT_PAUSE: u32 = 3;

pub struct Router {
    routes: Arc<Routes>,
    pub is_cluster: bool,
    _discovery: Option<AbortOnDropHandle<()>>,
}

pub struct Response<T> {
    pub value: T,
    /// No later than when Redis ran the call, so a time counted from here never ends late.
    pub sent: Instant,
    pub link: Arc<Link>,
    /// Present if Redis will announce the key's next change.
    pub proof: Option<Proof>,
    /// Whether Redis may have run the call before, in a try whose reply was lost.
    pub is_repeated: bool,
}

/// A call that Redis has not run, or that may be run twice.
struct Setback {
    cause: StoreError,
    /// The node that Redis named, and whether that was with `ASK`.
    redirection: Option<(Arc<Node>, bool)>,
}

impl Router {
    pub fn start(settings: &RedisSettings, local: Arc<LocalCopy>) -> Self {
        let accepts_replica = matches!(settings.topology, Topology::Node(_));
        let routes = Arc::new(Routes::new(Dialer::new(settings), local, accepts_replica));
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
        call: &Request<'_>,
        mode: Mode,
    ) -> Result<Response<T>, StoreError> {
        self.exchange(call, mode).await?.decode(call)
    }

    /// The same, for a caller that looks at Redis's error itself.
    pub async fn exchange(
        &self,
        call: &Request<'_>,
        mode: Mode,
    ) -> Result<Response<Value>, StoreError> {
        let watch = (mode == Mode::Tracked).then(|| self.routes.local.watch(call.key()));
        let began = Instant::now();
        let give_up = began + RETRY_FOR;
        let (mut redirection, mut attempts) = (None::<(Arc<Node>, bool)>, 0);
        let mut repeated = None::<Box<Request<'_>>>;
        loop {
            let link = match &redirection {
                Some((node, _)) => self.routes.link(Target::Node(node), give_up).await?,
                None => {
                    let deadline = if call.retry == Retry::WhileUp { began } else { give_up };
                    self.routes.link(Target::OwnerOf(call.key()), deadline).await?
                }
            };
            admit(call, &link)?;
            let sent = Instant::now();
            let is_asked = redirection.is_some_and(|(_, is_asked)| is_asked);
            let setback = match link.call(repeated.as_deref().unwrap_or(call), mode, is_asked).await
            {
                Err(Lost::Unsent) => link.lost().into(),
                Err(Lost::Unanswered(error)) if call.retry == Retry::Always => {
                    repeated = Some(Box::new(call.repeated()));
                    error.into()
                }
                Err(Lost::Unanswered(error)) => return Err(error),
                Ok(answer) => match self.setback(call, &link, &answer.value)? {
                    Some(setback) => setback,
                    None => {
                        let watch = watch.filter(|_| answer.is_tracked);
                        let proof = watch.map(|watch| Proof { watch, lease: link.lease.clone() });
                        let (value, is_repeated) = (answer.value, repeated.is_some());
                        return Ok(Response { value, sent, link, proof, is_repeated });
                    }
                },
            };
            if Instant::now() >= give_up {
                return Err(setback.cause);
            }
            redirection = setback.redirection;
            attempts += 1;
            if attempts >= ATTEMPTS_WITHOUT_PAUSE {
                sleep((PAUSE_STEP * attempts).min(LONGEST_PAUSE)).await;
            }
        }
    }

    /// The link that a call on `key` would take, waited for as a call would wait.
    pub async fn link_for(&self, key: &str) -> Result<Arc<Link>, StoreError> {
        self.routes.link(Target::OwnerOf(key), Instant::now() + RETRY_FOR).await
    }

    /// Fails if any of them stays down.
    pub async fn primaries(&self) -> Result<Vec<Arc<Link>>, StoreError> {
        let give_up = Instant::now() + RETRY_FOR;
        self.routes.link(Target::OwnerOf(""), give_up).await?;
        let table = self.routes.table()?;
        let links = table.primaries.iter().map(|it| self.routes.link(Target::Node(it), give_up));
        try_join_all(links).await
    }

    /// Fails while Redis is turning away a store that has never connected.
    pub async fn check_readiness(&self) -> Result<(), StoreError> {
        self.routes.dialer.readiness.check().await
    }

    /// `None` for a reply that is the call's result, even if it is an error.
    fn setback(
        &self,
        call: &Request<'_>,
        link: &Link,
        reply: &Value,
    ) -> Result<Option<Setback>, StoreError> {
        let Value::ServerError(error) = reply else { return Ok(None) };
        let moving = |redirection| Setback {
            cause: link.failure("is still moving the key's slot"),
            redirection,
        };
        Ok(Some(match failure::code(error) {
            "MOVED" | "ASK" if !self.is_cluster => {
                return Err(link.failure("is part of a cluster; set redisType to cluster"));
            }
            "MOVED" => {
                self.routes.outdated.notify_one();
                moving(Some((self.redirection(link, error)?, false)))
            }
            "ASK" => moving(Some((self.redirection(link, error)?, true))),
            "TRYAGAIN" => moving(None),
            "LOADING" | "CLUSTERDOWN" | "MASTERDOWN" => failure::refusal(call.name(), error).into(),
            "READONLY" if link.rights.is_replica => {
                link.primary_wanted.notify_one();
                let cure = "to write, name its primary in redisHost";
                let problem = format!("Redis at {} is a replica; {cure}", link.address);
                return Err(StoreError::Refused(problem));
            }
            "READONLY" => {
                // Connecting again also resolves the name again, which may lead to its successor.
                link.closed.cancel();
                link.failure("has become a replica").into()
            }
            _ => return Ok(None),
        }))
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

/// Fails if the call must not be sent on this link.
fn admit(call: &Request<'_>, link: &Link) -> Result<(), StoreError> {
    if call.session.is_some_and(|session| session.is_cancelled()) {
        return Err(link.failure("was reconnected during the load"));
    }
    if call.is_script() && link.rights.is_read_only {
        let problem = "Redis denies this user HSET, so the store can only be read";
        return Err(StoreError::Refused(problem.to_owned()));
    }
    Ok(())
}

impl Response<Value> {
    pub fn is_error(&self, code: &str) -> bool {
        matches!(&self.value, Value::ServerError(error) if failure::code(error) == code)
    }

    pub fn decode<T: FromRedisValue>(self, call: &Request<'_>) -> Result<Response<T>, StoreError> {
        if self.is_error("NOPERM") && call.key().starts_with(OWN_KEYS) {
            let problem = format!("tags are off, since Redis's ACL denies this user {OWN_KEYS}*");
            return Err(StoreError::Refused(problem));
        }
        let Self { value, sent, link, proof, is_repeated } = self;
        match value {
            Value::ServerError(error) => Err(failure::refusal(call.name(), &error)),
            value => {
                Ok(Response { value: failure::decode(value)?, sent, link, proof, is_repeated })
            }
        }
    }
}

impl From<StoreError> for Setback {
    fn from(cause: StoreError) -> Self {
        Self { cause, redirection: None }
    }
}
