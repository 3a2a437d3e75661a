//! Makes one random call after another on one pod, and writes each down.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use dapr_cache_aside::api::state::proto as pb;
use fastrand::Rng;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tonic::Code;

use crate::{
    foreign::Foreign,
    plain::{PlainCall, Step},
    record::{Call, Event, Key, Kind, Read, Span, Time, Value, now},
    source::{SLOW_GROUPS, Source},
    support::{pod::STORE, sidecar::Topic, state::State, wait::DEADLINE},
    system::Urls,
    tasks::{name, spelled, stored},
};

const HOT_GROUPS: u32 = 2;
const WARM_GROUPS: u32 = 50;
const PLAIN_KEYS: u8 = 16;

/// Keeps an outage from filling the history with failures.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(50);

const TIME_TO_REACH_SOURCE: Duration = Duration::from_millis(100);

/// What all the clients share.
#[derive(Default)]
pub struct Progress {
    pub round: AtomicUsize,
    pub calls: AtomicUsize,
    pub failures: AtomicUsize,
}

#[derive(Default)]
pub struct Notes {
    pub cached: Vec<Call>,
    pub plain: Vec<PlainCall>,
}

pub struct Client {
    pub pod: u8,
    pub urls: Arc<Mutex<Urls>>,
    pub http: reqwest::Client,
    pub state: State,
    pub foreign: Option<Foreign>,
    /// Present if the store has tags.
    pub topic: Option<Topic>,
    pub source: Arc<Source>,
    pub kinds: &'static [Kind],
    pub cold_groups: u32,
    pub rng: Rng,
    pub progress: Arc<Progress>,
    pub notes: Notes,
    /// The value and etag that it last read under each plain key.
    pub etags: HashMap<u8, (Time, pb::Etag)>,
}

fn plain_key((round, number): (usize, u8)) -> String {
    format!("orders||plain:{round}:{number}")
}

impl Client {
    pub async fn run(mut self, stop: CancellationToken) -> Notes {
        while !stop.is_cancelled() {
            let succeeded = timeout(DEADLINE, self.call()).await.expect("a call never ended");
            self.progress.calls.fetch_add(1, Relaxed);
            if !succeeded {
                self.progress.failures.fetch_add(1, Relaxed);
                sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
        self.notes
    }

    /// Hot keys make races likely. Cold ones are written so seldom that an old copy would last.
    async fn call(&mut self) -> bool {
        if self.topic.is_some() && self.rng.u8(..200) == 0 {
            return self.overtake_a_load().await;
        }
        let groups = [HOT_GROUPS, HOT_GROUPS, WARM_GROUPS, self.cold_groups][self.rng.usize(..4)];
        let key = Key::new(self.rng.u32(..groups), *self.rng.choice(self.kinds).unwrap());
        match self.rng.u8(..100) {
            ..70 => self.read(key, Read::Eventual).await,
            70..78 => self.read(key, Read::Strong).await,
            78..80 => self.read(key, Read::Forced).await,
            80..83 => self.write(key).await,
            // A read straight after a write is the likeliest to meet a load from before it.
            83..86 => self.write(key).await && self.read(key, Read::Eventual).await,
            86.. => self.use_plain_state().await,
        }
    }

    /// Writes and reads while this pod loads a key whose tag only the reply will tell. Chance alone
    /// seldom puts all three on one pod.
    async fn overtake_a_load(&mut self) -> bool {
        let key = Key::new(self.rng.u32(SLOW_GROUPS), Kind::Listed);
        self.start_load(key);
        sleep(TIME_TO_REACH_SOURCE).await;
        self.write(key).await && self.read(key, Read::Eventual).await
    }

    async fn read(&mut self, key: Key, read: Read) -> bool {
        let (start, caller) = (now(), self.rng.u8(..key.kind().callers()));
        let (read, seen) = match (key.kind(), read, self.rng.bool()) {
            (Kind::Routed, ..) => (Read::Eventual, self.read_at_proxy(key, caller).await),
            (_, Read::Strong, _) | (.., false) => {
                (read, self.read_at_state_api(key, caller, read).await)
            }
            _ => (read, self.read_at_task_api(key, caller, read).await),
        };
        let (span, event) = (Span { start, end: now() }, Event::Read(read, seen));
        self.notes.cached.push(Call { key, caller, pod: Some(self.pod), span, event });
        seen.is_some()
    }

    async fn write(&mut self, key: Key) -> bool {
        let (value, kind, tag) = (Value::new(key), key.kind(), key.tag());
        let topic = self.topic.clone().filter(|_| Kind::WITH_TAG.contains(&kind));
        let may_go_around = self.foreign.is_some() && Kind::PLAIN.contains(&kind);
        let (mut keys, mut pod) = (vec![key], Some(self.pod));
        let is_confirmed = match (self.rng.u8(..7), topic) {
            (way @ ..3, Some(topic)) => {
                keys = Kind::WITH_TAG.map(|kind| Key::new(tag, kind)).into();
                match way {
                    0 => topic.publish(json!({"tag": tag}).to_string()).await,
                    1 => self.delete_at_task_api(&format!("stores/{STORE}/tags?tag={tag}")).await,
                    _ => self.state.delete(&format!("orders||cache-tag:{tag}")).await.is_ok(),
                }
            }
            (way @ ..2, None) if may_go_around => {
                pod = None;
                let text = (way == 0).then(|| json!(value).to_string());
                self.foreign.as_mut().unwrap().write(&stored(key), text).await
            }
            _ if kind == Kind::Routed => self.write_at_proxy(key).await,
            (3, _) if kind != Kind::Varied => self.set_at_task_api(value).await,
            (4, _) if kind != Kind::Varied => self.set_at_state_api(value).await,
            (5, _) => {
                self.delete_at_task_api(&format!("tasks/{}?key={}", name(key), spelled(key))).await
            }
            _ => self.state.delete(&stored(key)).await.is_ok(),
        };
        let (span, event) = (Span { start: value.born, end: now() }, Event::Write { is_confirmed });
        for key in keys {
            let calls =
                (0..key.kind().callers()).map(|caller| Call { key, caller, pod, span, event });
            self.notes.cached.extend(calls);
        }
        is_confirmed
    }

    async fn use_plain_state(&mut self) -> bool {
        let (start, number) = (now(), self.rng.u8(..PLAIN_KEYS));
        let key = (self.progress.round.load(Relaxed), number);
        let (text, new) = (plain_key(key), start.to_string());
        let (step, is_confirmed) = match (self.rng.u8(..10), self.etags.remove(&number)) {
            (..3, Some((old, etag))) => {
                let (value, etag) = (new.into(), Some(etag));
                let set = pb::SetRequest { key: text, value, etag, ..Default::default() };
                match self.state.client().set(self.state.request(set)).await {
                    Err(status) if status.code() == Code::FailedPrecondition => {
                        (Step::Conflict { old }, true)
                    }
                    result => (Step::Swap { old, new: start }, result.is_ok()),
                }
            }
            (3, _) => (Step::Put(Some(start)), self.state.set(&text, &new).await.is_ok()),
            (4, Some(_)) => (Step::Put(None), self.state.delete(&text).await.is_ok()),
            _ => {
                let Ok(reply) = self.state.get(&text).await else { return false };
                let held =
                    reply.etag.map(|etag| (serde_json::from_slice(&reply.data).unwrap(), etag));
                self.etags.extend(held.clone().map(|held| (number, held)));
                (Step::Get(held.map(|(value, _)| value)), true)
            }
        };
        let span = Span { start, end: now() };
        self.notes.plain.push(PlainCall { key, span, step, is_confirmed });
        is_confirmed
    }
}
