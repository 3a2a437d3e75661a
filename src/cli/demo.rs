//! `demo`: the real server in front of a slow sample service, with every figure measured.

use std::{
    io::{self, IsTerminal, Write},
    net::{Ipv4Addr, SocketAddr},
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures_util::future::try_join_all;
use http::{HeaderValue, Method, Request, StatusCode};
use hyper::body::Incoming;
use rlimit::Resource;
use serde_json::json;
use tokio::{
    net::TcpListener,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use super::{
    Error,
    args::{DaprArgs, ServeArgs, StandaloneArgs, secret},
    serve::{Addresses, Server},
    shutdown::Signals,
};
use crate::{
    api::listener::{self, Body, Handler, JSON, Response},
    sidecar::TOKEN_HEADER,
};

const TASK: &str = r#"kind: CacheAside
store: cache
tasks:
  customer:
    key: "customer:{id}"
    source: {url: "http://SERVICE/customers/{id}"}
    ttl: 5m
routes:
  products: {appId: catalogue, path: "products/{id}", ttl: 5m}
"#;

const SERVICE_LATENCY: Duration = Duration::from_millis(300);
const LARGEST_STAMPEDE: u64 = 1000;
const CALL_LIMIT: Duration = Duration::from_secs(30);

pub async fn run() -> Result<(), Error> {
    let service = Arc::new(SlowService::default());
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let task_file = tempfile::NamedTempFile::with_suffix(".yaml")?;
    let address = listener.local_addr()?;
    let task = TASK.replace("SERVICE", &address.to_string());
    std::fs::write(&task_file, &task)?;
    tokio::spawn(listener::serve(listener, service.clone(), CancellationToken::new()));

    let mut signals = Signals::listen()?;
    let server = Server::bind(arguments(task_file.path(), address)?, None)?;
    let Addresses { tasks, admin, proxy } = server.addresses()?;
    let client =
        reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(CALL_LIMIT).build()?;
    let customer = format!("http://{tasks}/v1/tasks/customer?id=");
    let product =
        format!("http://{}/v1.0/invoke/catalogue/method/products/", proxy.ok_or("no proxy")?);
    let tour = Tour { client, service, customer, product };
    let showing = async {
        tour.show(&task, admin).await?;
        if io::stdout().is_terminal() {
            say("\nStill serving. Press Ctrl-C to stop.")?;
            std::future::pending::<()>().await;
        }
        Ok(())
    };
    tokio::select! {
        result = server.run(&mut signals) => result,
        result = showing => result,
    }
}

/// Not parsed, so that no variable meant for `serve` can point the demo at a real store.
fn arguments(task_file: &Path, service: SocketAddr) -> Result<ServeArgs, Error> {
    let (any_port, mut dapr) = ((Ipv4Addr::LOCALHOST, 0).into(), DaprArgs::default());
    dapr.sidecar.dapr_http_endpoint = Some(format!("http://{service}").parse()?);
    Ok(ServeArgs {
        tasks: vec![task_file.to_owned()],
        listen: any_port,
        proxy_listen: Some(any_port),
        admin_listen: any_port,
        shutdown_grace: Duration::ZERO,
        dapr,
        alone: StandaloneArgs { standalone: true, ..Default::default() },
        vnext: Default::default(),
    })
}

fn say(line: impl std::fmt::Display) -> io::Result<()> {
    writeln!(io::stdout(), "{line}")
}

/// It also stands in for the sidecar, so that the demo needs no Dapr.
#[derive(Default)]
struct SlowService {
    calls: AtomicU64,
}

impl Handler for SlowService {
    async fn handle(&self, request: Request<Incoming>) -> Response {
        if request.uri() == "/v1.0/metadata" {
            return Body::from(json!({"id": "shop"}).to_string()).respond(StatusCode::OK, JSON);
        }
        let call = self.calls.fetch_add(1, Ordering::SeqCst) + 1;
        sleep(SERVICE_LATENCY).await;
        let id = request.uri().path().rsplit('/').next();
        Body::from(json!({"id": id, "sourceCall": call}).to_string()).respond(StatusCode::OK, JSON)
    }
}

struct Tour {
    client: reqwest::Client,
    service: Arc<SlowService>,
    /// Each is a URL that lacks only the id.
    customer: String,
    product: String,
}

impl Tour {
    async fn show(&self, task: &str, admin: SocketAddr) -> Result<(), Error> {
        say(format_args!(
            "A sample service takes {SERVICE_LATENCY:?} to answer. This file caches it:\n\n{task}"
        ))?;
        self.until_ready(admin).await?;
        say(format_args!("{:<36}{:>10}{:>14}   outcome", "", "time", "source calls"))?;
        let (customer, product) =
            (|id| format!("{}{id}", self.customer), format!("{}3", self.product));
        self.step("Invoke product 3 through the proxy", Method::GET, &product, 1).await?;
        self.step("Invoke it again", Method::GET, &product, 1).await?;
        self.step("Change it", Method::PUT, &product, 1).await?;
        self.step("Invoke it again", Method::GET, &product, 1).await?;
        self.step("Read customer 42 from the task", Method::GET, &customer(42), 1).await?;
        self.step("Read it again", Method::GET, &customer(42), 1).await?;
        // Both ends of each reader's connection are in this process, and a container may allow it few.
        let readers = LARGEST_STAMPEDE.min(Resource::NOFILE.get_soft()? / 3).try_into()?;
        self.step(
            &format!("{readers} readers of customer 7 at once"),
            Method::GET,
            &customer(7),
            readers,
        )
        .await?;
        self.step("Invalidate customer 42", Method::DELETE, &customer(42), 1).await?;
        self.step("Read customer 42", Method::GET, &customer(42), 1).await?;
        let url = customer(1);
        Ok(say(format_args!(
            "\nTry it:\n  curl -i '{product}'\n  curl -i '{url}'\n  curl -X DELETE '{url}'\n  \
             curl http://{admin}/metrics"
        ))?)
    }

    /// Until the file has been read, the proxy would pass every call on.
    async fn until_ready(&self, admin: SocketAddr) -> Result<(), Error> {
        let (url, started) = (format!("http://{admin}/readyz"), Instant::now());
        while let Err(error) = self.client.get(&url).send().await?.error_for_status() {
            if started.elapsed() > CALL_LIMIT {
                return Err(error.into());
            }
            sleep(Duration::from_millis(5)).await;
        }
        Ok(())
    }

    async fn step(
        &self,
        title: &str,
        method: Method,
        url: &str,
        callers: usize,
    ) -> Result<(), Error> {
        let calls = || self.service.calls.load(Ordering::SeqCst);
        let (calls_before, started) = (calls(), Instant::now());
        let mut outcomes =
            try_join_all((0..callers).map(|_| self.call(method.clone(), url))).await?;
        let milliseconds = started.elapsed().as_secs_f64() * 1000.0;
        outcomes.sort_unstable();
        let tally = outcomes.chunk_by(PartialEq::eq).filter_map(|same| match same {
            [only] if callers == 1 => Some((*only).to_owned()),
            _ => Some(format!("{} {}", same.len(), same.first()?)),
        });
        let tally = tally.collect::<Vec<_>>().join(", ");
        Ok(say(format_args!(
            "{title:<36}{milliseconds:>7.2} ms{:>14}   {tally}",
            calls() - calls_before
        ))?)
    }

    /// Returns the outcome that the server reported.
    async fn call(&self, method: Method, url: &str) -> Result<&'static str, Error> {
        let token = secret("DAPR_API_TOKEN").unwrap_or_default();
        let request = self.client.request(method, url).header(TOKEN_HEADER, token);
        let response = request.send().await?.error_for_status()?;
        let status = response.headers().get("cache-status").map(HeaderValue::to_str).transpose()?;
        let words = [
            ("; hit", "hit"),
            ("collapsed", "joined"),
            ("fwd=miss", "miss"),
            ("fwd=bypass", "bypass"),
        ];
        let said = words.into_iter().find(|(part, _)| status.is_some_and(|it| it.contains(part)));
        response.bytes().await?;
        Ok(said.map_or("invalidated", |(_, outcome)| outcome))
    }
}
