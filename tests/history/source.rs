//! The source of every key. To the proxy, it is the sidecar's HTTP API too.

use std::{collections::HashMap, ops::Range, sync::Arc, time::Duration};

use dapr_cache_aside::api::listener::{self, Body, Handler, JSON, Response};
use http::{HeaderValue, Method, Request, StatusCode, header::CACHE_CONTROL};
use hyper::body::Incoming;
use parking_lot::Mutex;
use serde_json::json;
use tokio::{net::TcpListener, time::sleep};
use tokio_util::sync::CancellationToken;

use crate::{
    record::{Key, Kind, Nature, Value, now},
    support::sidecar::APP_ID,
    tasks::CALLER_HEADER,
};

const SLOW_MS: u64 = 100;

/// The keys of these groups always take long to load.
pub const SLOW_GROUPS: Range<u32> = 480..500;
const SLOW_GROUP_LOAD: Duration = Duration::from_millis(400);

pub struct Source {
    pub port: u16,
    slowest_ms: u64,
    /// By the key's number, the 404 whose call arrived last.
    absences: Mutex<HashMap<u32, Value>>,
}

impl Source {
    pub async fn start(slowest_ms: u64) -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let source = Arc::new(Self { port, slowest_ms, absences: Mutex::default() });
        tokio::spawn(listener::serve(listener, source.clone(), CancellationToken::new()));
        source
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn last_absence(&self, key: Key) -> Value {
        *self.absences.lock().get(&key.0).expect("the source has never said that it lacks this key")
    }

    fn value(&self, number: &str, request: &Request<Incoming>) -> Value {
        let key = Key(number.parse().unwrap());
        let caller = request.headers().get(CALLER_HEADER).map_or(0, |it| it.as_bytes()[0] - b'0');
        let nature = match (key.kind(), fastrand::u8(..100)) {
            (Kind::Vanishing, ..40) => Nature::Absence,
            (Kind::Vanishing, ..42) => Nature::NoStore,
            _ => Nature::Value,
        };
        // Under the lock, so that absences are noted in the order of their births.
        let mut absences = self.absences.lock();
        let is_rolled = request.uri().query() == Some("rolled=true");
        let value = Value { caller, is_rolled, nature, loaded: Some(now()), ..Value::new(key) };
        absences.extend((nature == Nature::Absence).then_some((key.0, value)));
        value
    }
}

impl Handler for Source {
    async fn handle(&self, request: Request<Incoming>) -> Response {
        let respond =
            |status, body: serde_json::Value| Body::from(body.to_string()).respond(status, JSON);
        let last_segment = request.uri().path().rsplit('/').next().unwrap();
        let mut values = match last_segment {
            "metadata" => return respond(StatusCode::OK, json!({"id": APP_ID})),
            _ if request.method() == Method::PUT => return respond(StatusCode::OK, json!({})),
            "batch" => {
                let query = request.uri().query().unwrap().as_bytes();
                let (_, ids) = form_urlencoded::parse(query).next().unwrap();
                // Some are left out, and have to be loaded alone.
                let listed = ids.split(',').filter(|_| fastrand::u8(..20) > 0);
                listed.map(|number| self.value(number, &request)).collect()
            }
            number => vec![self.value(number, &request)],
        };
        // Now and then a load is slow enough for a write and a later read to fit inside it.
        let slowest_ms = if fastrand::u8(..50) == 0 { SLOW_MS } else { self.slowest_ms };
        sleep(Duration::from_millis(fastrand::u64(..slowest_ms))).await;
        if values.iter().any(|value| SLOW_GROUPS.contains(&value.tag)) {
            sleep(SLOW_GROUP_LOAD).await;
        }
        values.iter_mut().for_each(|value| value.loaded = Some(now()));
        match (fastrand::u8(..100), last_segment, values.first().map(|value| value.nature)) {
            // If one of these were ever served as a value, the client would fail to parse it.
            (0, ..) => respond(StatusCode::SERVICE_UNAVAILABLE, json!("a failure")),
            (_, "batch", _) => respond(StatusCode::OK, json!(values)),
            (.., Some(Nature::Absence)) => respond(StatusCode::NOT_FOUND, json!("an absence")),
            (.., nature) => {
                let mut response = respond(StatusCode::OK, json!(values[0]));
                if nature == Some(Nature::NoStore) {
                    response
                        .headers_mut()
                        .insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
                }
                response
            }
        }
    }
}
