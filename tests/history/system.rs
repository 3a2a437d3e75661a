//! Three pods, each with a sidecar and a link of its own to one Redis, and their source.

use std::{sync::Arc, time::Duration};

use dapr_cache_aside::server::{self, Body, Handler, Response};
use futures_util::future::join_all;
use http::{Request, StatusCode};
use hyper::body::Incoming;
use parking_lot::Mutex;
use serde_json::json;
use tokio::{net::TcpListener, time::sleep};
use tokio_util::sync::CancellationToken;

use crate::{
    record::{Key, SECOND, STALE, TTL, Value, now},
    support::{
        pod::{Pod, STORE, http_task, task},
        proxy::Proxy,
        redis::Redis,
        sidecar::Sidecar,
        state::State,
        wait::until,
    },
};

pub struct System {
    pub members: Vec<Member>,
    pub redis: Redis,
    /// Leads to the primary for the writers that go around the pods.
    pub foreign_link: Proxy,
}

pub struct Member {
    pub pod: Pod,
    pub link: Proxy,
    pub state: State,
    /// The task door's address, which a restart changes.
    pub door: Arc<Mutex<String>>,
    _sidecar: Sidecar,
}

impl System {
    pub async fn start() -> Self {
        let (redis, listener) = (Redis::start(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let url = format!("http://{}/{{id}}", listener.local_addr().unwrap());
        tokio::spawn(server::serve(listener, Arc::new(Source), CancellationToken::new()));
        let members = join_all((0..3).map(|_| Member::start(&redis, &url))).await;
        Self { members, foreign_link: Proxy::to(redis.port()), redis }
    }

    pub fn links(&self) -> impl Iterator<Item = &Proxy> {
        self.members.iter().map(|member| &member.link).chain([&self.foreign_link])
    }
}

impl Member {
    async fn start(redis: &Redis, url: &str) -> Self {
        let (sidecar, link) = (Sidecar::start(), Proxy::to(redis.port()));
        let tagged = json!({
            "keyPattern": "tagged:{tag}:{id}", "ttlInSeconds": TTL / SECOND,
            "cacheTags": ["{tag}"], "bypassOnCacheError": false,
            "staleIfErrorInSeconds": STALE / SECOND, "refreshAheadInSeconds": 1,
        });
        let bare = json!({"keyPattern": "bare:{id}", "ttlInSeconds": TTL / SECOND});
        let pod = sidecar
            .pod()
            .task(http_task("tagged", url, tagged))
            .task(http_task("bare", url, bare))
            .task(task("set", "StateStore", json!({"command": "set", "ttlInSeconds": 60})));
        let pod = pod.start().await;
        let settings = [("redisHost", &*link.host()), ("memoryLimit", "8Mi")];
        let state = sidecar.attach(&pod, STORE, &settings).await;
        let door = Arc::new(Mutex::new(pod.address().to_owned()));
        let member = Self { pod, link, state, door, _sidecar: sidecar };
        member.until_well().await;
        member
    }

    pub async fn until_well(&self) {
        let reaches_redis = async || self.pod.delete("bare?id=none").await.status == 200;
        until("the pod reaches Redis", reaches_redis).await;
    }
}

struct Source;

impl Handler for Source {
    async fn handle(&self, request: Request<Incoming>) -> Response {
        let (key, born) = (Key(request.uri().path()[1..].parse().unwrap()), now());
        sleep(Duration::from_millis(fastrand::u64(..8))).await;
        // If one of these were ever served as a value, the client would fail to parse it.
        let (status, body) = match fastrand::u8(..100) {
            0 => (StatusCode::SERVICE_UNAVAILABLE, json!("a failure")),
            _ => (StatusCode::OK, json!(Value { key, born, loaded: Some(now()) })),
        };
        Body::from(body.to_string()).respond(status, "application/json")
    }
}
