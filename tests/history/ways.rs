//! One read or write of a cached key through each way in.

use dapr_cache_aside::api::state::proto::{self as pb, state_options::StateConsistency};
use http::Method;
use reqwest::RequestBuilder;
use serde::Deserialize;
use serde_json::json;

use crate::{
    client::Client,
    record::{Key, Kind, Outcome, Read, Seen, Value},
    support::state::metadata,
    tasks::{CALLER_HEADER, name, spelled, stored},
};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct TaskReply {
    data: serde_json::Value,
    status_code: Option<u16>,
    metadata: TaskMetadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct TaskMetadata {
    cache_hit: bool,
    refreshed: bool,
    outcome: Outcome,
}

/// Every read is `None` if it failed, and every write says whether it was confirmed.
impl Client {
    pub async fn read_at_state_api(&self, key: Key, caller: u8, read: Read) -> Option<Seen> {
        let consistency = match read {
            Read::Strong => StateConsistency::ConsistencyStrong.into(),
            _ => StateConsistency::ConsistencyEventual.into(),
        };
        let mut metadata = metadata(&[("forceRefresh", (read == Read::Forced).to_string())]);
        metadata.extend(
            (key.kind() == Kind::Varied).then(|| (CALLER_HEADER.into(), caller.to_string())),
        );
        let get = self.state.request(pb::GetRequest { key: stored(key), metadata, consistency });
        let reply = self.state.client().get(get).await.ok()?.into_inner();
        if reply.data.is_empty() {
            // This API says no more of an absence. As a hit that is not stored, it proves the least.
            let value = self.source.last_absence(key);
            return Some(Seen { value, outcome: Outcome::Hit, is_stored: false });
        }
        Some(Seen {
            value: serde_json::from_slice(&reply.data).unwrap(),
            outcome: Outcome::deserialize(json!(reply.metadata["outcome"])).unwrap(),
            is_stored: reply.etag.is_some(),
        })
    }

    pub async fn read_at_task_api(&self, key: Key, caller: u8, read: Read) -> Option<Seen> {
        let path = format!(
            "tasks/{}?key={}&forceRefresh={}",
            name(key),
            spelled(key),
            read == Read::Forced
        );
        let request = self.at_task_api(Method::GET, &path);
        let reply = send(request.header(CALLER_HEADER, caller.to_string())).await?;
        let (is_success, body) = (reply.status().is_success(), reply.bytes().await.ok()?);
        let reply = serde_json::from_slice::<TaskReply>(&body);
        let TaskReply { data, status_code, metadata } =
            if is_success { reply.unwrap() } else { reply.ok()? };
        let value = match status_code {
            _ if is_success => Value::deserialize(data).unwrap(),
            Some(404) => self.source.last_absence(key),
            _ => return None,
        };
        Some(Seen {
            value,
            outcome: metadata.outcome,
            is_stored: metadata.cache_hit || metadata.refreshed,
        })
    }

    /// Starts a read that nobody waits for or judges.
    pub fn start_load(&self, key: Key) {
        let path = format!("tasks/{}?key={}", name(key), spelled(key));
        tokio::spawn(send(self.at_task_api(Method::GET, &path)));
    }

    pub async fn read_at_proxy(&self, key: Key, caller: u8) -> Option<Seen> {
        let request = self.at_proxy(Method::GET, key).header(CALLER_HEADER, caller.to_string());
        let reply = send(request).await?.error_for_status().ok()?;
        let status = reply.headers()["cache-status"].to_str().unwrap().to_owned();
        let outcomes = [
            ("hit", Outcome::Hit),
            ("collapsed", Outcome::Joined),
            ("bypass", Outcome::Bypass),
            ("uncached", Outcome::Uncached),
            ("miss", Outcome::Miss),
        ];
        let (_, outcome) = outcomes.into_iter().find(|(word, _)| status.contains(word)).unwrap();
        let value = serde_json::from_slice(&reply.bytes().await.ok()?).unwrap();
        Some(Seen { value, outcome, is_stored: status.contains("ttl=") })
    }

    pub async fn write_at_proxy(&self, key: Key) -> bool {
        let reply = send(self.at_proxy(Method::PUT, key)).await;
        reply.is_some_and(|it| it.headers()["cache-status"] == "cache-aside; fwd=method")
    }

    pub async fn set_at_state_api(&self, value: Value) -> bool {
        let (key, metadata) = (stored(value.key), metadata(&[("ttlInSeconds", "60")]));
        let set = pb::SetRequest {
            key,
            value: json!(value).to_string().into(),
            metadata,
            ..Default::default()
        };
        self.state.client().set(self.state.request(set)).await.is_ok()
    }

    pub async fn set_at_task_api(&self, value: Value) -> bool {
        let body = json!({"key": spelled(value.key), "value": value}).to_string();
        succeeds(self.at_task_api(Method::POST, "tasks/set").body(body)).await
    }

    pub async fn delete_at_task_api(&self, path: &str) -> bool {
        succeeds(self.at_task_api(Method::DELETE, path).header(CALLER_HEADER, "0")).await
    }

    fn at_task_api(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}/v1/{path}", self.urls.lock().task_api))
    }

    fn at_proxy(&self, method: Method, key: Key) -> RequestBuilder {
        let url = format!("{}/v1.0/invoke/source/method/{}", self.urls.lock().proxy, key.0);
        self.http.request(method, url)
    }
}

async fn send(request: RequestBuilder) -> Option<reqwest::Response> {
    let reply = request.send().await.ok()?;
    assert!(matches!(reply.status().as_u16(), 200 | 502 | 503), "{:?}", reply.text().await);
    Some(reply)
}

async fn succeeds(request: RequestBuilder) -> bool {
    send(request).await.is_some_and(|reply| reply.status().is_success())
}
