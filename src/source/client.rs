//! Sends source requests, directly or through the sidecar.

use std::{
    collections::HashMap,
    error::Error,
    str::FromStr,
    sync::{Arc, OnceLock},
    time::Duration,
};

use bytes::Bytes;
use reqwest::redirect::{Attempt, Policy};
use tokio::{task::spawn_blocking, time::timeout};
use url::Url;

use super::{
    Reply, Request,
    lane::Lanes,
    reply::{self, Received},
    request::{self, Destination},
};
use crate::{
    budget::{NoRoom, Share},
    cache::{LoadFailure, LoadFailureKind},
    document::Problem,
    json, limits,
    sidecar::{Sidecar, TOKEN_HEADER},
};

const MOST_REDIRECTS: usize = 10;

/// Under the 5 s after which common servers close an idle connection, so that none is reused just
/// as it closes.
const IDLE_CONNECTION_LIFETIME: Duration = Duration::from_secs(4);

/// Where a vNext service runs.
#[derive(Debug, Clone)]
pub enum Target {
    App(String),
    Url(Url),
}

impl FromStr for Target {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match Url::parse(text) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(Self::Url(url)),
            _ if request::is_dapr_name(text) => Ok(Self::App(text.to_owned())),
            _ => Err("must be a Dapr app id, or a URL that starts with http:// or https://"),
        }
    }
}

impl Target {
    pub(super) fn destination(&self, path: &str) -> Result<Destination, Problem> {
        match self {
            Self::App(_) if is_changed_by_daprd(path) => {
                Err(Problem::new("", "a key cannot hold / \\ ? # or % in a Dapr method path"))
            }
            Self::App(app_id) => request::invoke(app_id, path),
            Self::Url(base) => under(base, path).map(Destination::Url),
        }
    }
}

/// daprd decodes a path and does not encode it again, so these escapes would turn into syntax.
fn is_changed_by_daprd(path_and_query: &str) -> bool {
    let path = path_and_query.split('?').next().unwrap_or_default().to_ascii_uppercase();
    ["%2F", "%5C", "%3F", "%23", "%25"].iter().any(|escape| path.contains(escape))
}

fn under(base: &Url, path: &str) -> Result<Url, Problem> {
    let url = Url::parse(&format!("{}{path}", base.as_str().trim_end_matches('/')));
    url.map_err(|error| Problem::new("", format_args!("the address is not a URL: {error}")))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Transport {
    Sidecar,
    Plain,
    Tls,
    UnverifiedTls,
}

pub struct Client {
    sidecar: Option<Arc<Sidecar>>,
    domains: HashMap<String, Target>,
    lanes: Lanes,
    /// By transport. Built at first use, so that only a task with TLS pays for root certificates.
    pools: [OnceLock<Result<reqwest::Client, String>>; 4],
}

impl Client {
    pub fn new(sidecar: Option<Arc<Sidecar>>, domains: HashMap<String, Target>) -> Self {
        Self { sidecar, domains, lanes: Lanes::default(), pools: Default::default() }
    }

    /// Sends the request in the lane of `source`. Time in that queue counts against its timeout.
    pub async fn send(&self, source: &str, request: Request) -> Result<Reply, LoadFailure> {
        let limit = request.timeout;
        let lane = self.lanes.of(source);
        let exchange = async {
            let overloaded = "too many loads are waiting for this source";
            let overloaded = || LoadFailure::new(LoadFailureKind::Overloaded, overloaded);
            let _turn = lane.enter().await.ok_or_else(overloaded)?;
            let mut share = lane.replies.share();
            let received = self.exchange(&request, &mut share).await?;
            let is_small = received.body.len() <= json::LARGEST_INLINE;
            let interpret = move || reply::interpret(&request, &received, share);
            if is_small { interpret() } else { spawn_blocking(interpret).await.map_err(faulty)? }
        };
        timeout(limit, exchange).await.unwrap_or_else(|_| {
            let message = format_args!("the source did not answer within {} s", limit.as_secs());
            Err(LoadFailure::new(LoadFailureKind::TimedOut, message))
        })
    }

    async fn exchange(
        &self,
        request: &Request,
        share: &mut Share,
    ) -> Result<Received, LoadFailure> {
        let (url, transport) = self.resolve(&request.destination, request.validates_tls)?;
        let via_sidecar = transport == Transport::Sidecar;
        let mut headers = request.headers.clone();
        let token = self.sidecar.as_ref().and_then(|sidecar| sidecar.token());
        if let Some(token) = token.filter(|_| via_sidecar) {
            headers.insert(TOKEN_HEADER, token.clone());
        }
        let mut outgoing = self.pool(transport)?.request(request.method.clone(), url);
        if let Some(body) = &request.body {
            outgoing = outgoing.body(body.clone());
        }
        let sent = outgoing.headers(headers).send().await;
        let mut response = sent.map_err(|error| down("the source cannot be reached", error))?;
        let (status, headers) = (response.status(), std::mem::take(response.headers_mut()));
        let answered = |failure| LoadFailure { status: Some(status.as_u16()), ..failure };
        let body = receive(response, share).await.map_err(answered)?;
        Ok(Received { status, headers, body, via_sidecar })
    }

    fn resolve(&self, to: &Destination, validates: bool) -> Result<(Url, Transport), LoadFailure> {
        match to {
            Destination::Url(url) if url.scheme() == "http" => Ok((url.clone(), Transport::Plain)),
            Destination::Url(url) if validates => Ok((url.clone(), Transport::Tls)),
            Destination::Url(url) => Ok((url.clone(), Transport::UnverifiedTls)),
            Destination::Sidecar(path) => {
                let missing = || {
                    faulty("this source is reached through Dapr, and --standalone has no sidecar")
                };
                let sidecar = self.sidecar.as_ref().ok_or_else(missing)?;
                Ok((under(sidecar.http_endpoint(), path).map_err(faulty)?, Transport::Sidecar))
            }
            Destination::Domain { name, path } => {
                let missing =
                    || faulty(format_args!("give --vnext-domain {name}=APP_ID or {name}=URL"));
                let target = self.domains.get(name).ok_or_else(missing)?;
                let refused = |problem| LoadFailure::new(LoadFailureKind::Refused, problem);
                self.resolve(&target.destination(path).map_err(refused)?, validates)
            }
        }
    }

    fn pool(&self, transport: Transport) -> Result<&reqwest::Client, LoadFailure> {
        let [sidecar, plain, tls, unverified_tls] = &self.pools;
        let pool = match transport {
            Transport::Sidecar => sidecar,
            Transport::Plain => plain,
            Transport::Tls => tls,
            Transport::UnverifiedTls => unverified_tls,
        };
        pool.get_or_init(|| self.build_pool(transport).map_err(causes)).as_ref().map_err(faulty)
    }

    fn build_pool(&self, transport: Transport) -> reqwest::Result<reqwest::Client> {
        let builder = reqwest::Client::builder()
            .user_agent(concat!("dapr-cache-aside/", env!("CARGO_PKG_VERSION")))
            .pool_idle_timeout(IDLE_CONNECTION_LIFETIME)
            .referer(false)
            .redirect(Policy::custom(within_one_origin));
        let sidecar_has_tls = self.sidecar.iter().any(|it| it.http_endpoint().scheme() == "https");
        // Following an app's redirect on the sidecar's origin would let it call the sidecar's API.
        let to_sidecar =
            |builder: reqwest::ClientBuilder| builder.no_proxy().redirect(Policy::none());
        match transport {
            Transport::Sidecar if sidecar_has_tls => to_sidecar(builder),
            Transport::Sidecar => to_sidecar(builder).tls_certs_only([]),
            Transport::Plain => builder.tls_certs_only([]),
            Transport::Tls => builder,
            Transport::UnverifiedTls => builder.tls_danger_accept_invalid_certs(true),
        }
        .build()
    }
}

/// A reply that is not JSON is kept as a JSON string, so it is counted at the size of one.
async fn receive(mut response: reqwest::Response, share: &mut Share) -> Result<Bytes, LoadFailure> {
    let cut = |error| down("the source's reply was cut short", error);
    let no_room = |NoRoom| {
        LoadFailure::new(LoadFailureKind::Overloaded, "too many large replies are arriving at once")
    };
    // Room for more than has arrived costs nothing until it is written to.
    let announced = response.content_length().and_then(|it| usize::try_from(it).ok());
    let mut body = Vec::with_capacity(announced.unwrap_or(0).min(limits::VALUE_BYTES / 4));
    let mut quoted_size = 0;
    while let Some(chunk) = response.chunk().await.map_err(cut)? {
        let size = json::quoted_size(&chunk);
        quoted_size += size;
        if body.len() + chunk.len() > limits::SOURCE_REPLY_BYTES
            || quoted_size > 2 * limits::SOURCE_REPLY_BYTES
        {
            let message = "the source's reply is larger than 32 MiB";
            return Err(LoadFailure::new(reply::failure_kind(response.status()), message));
        }
        share.grow(size).await.map_err(no_room)?;
        body.extend_from_slice(&chunk);
    }
    Ok(body.into())
}

/// Another origin must get neither the task's secrets nor the chance to answer for it.
fn within_one_origin(attempt: Attempt<'_>) -> reqwest::redirect::Action {
    let is_same = attempt.previous().iter().all(|url| url.origin() == attempt.url().origin());
    if is_same && attempt.previous().len() <= MOST_REDIRECTS {
        attempt.follow()
    } else {
        attempt.stop()
    }
}

fn faulty(message: impl ToString) -> LoadFailure {
    LoadFailure::new(LoadFailureKind::Faulty, message)
}

fn down(what: &str, error: reqwest::Error) -> LoadFailure {
    LoadFailure::new(LoadFailureKind::Down, format_args!("{what}: {}", causes(error)))
}

/// Without the URL, which holds the key's values and maybe a secret.
fn causes(error: reqwest::Error) -> String {
    let error = error.without_url();
    let chain = std::iter::successors(Some(&error as &dyn Error), |error| (*error).source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
