//! Metrics, logs and traces.

use http::Method;
use opentelemetry_proto::tonic::{
    collector::trace::v1::{
        ExportTraceServiceRequest, ExportTraceServiceResponse,
        trace_service_server::{TraceService, TraceServiceServer},
    },
    trace::v1::{Span, TracesData},
};
use prost::Message;
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tonic::{
    Request, Response, Status,
    transport::{Server, server::TcpIncoming},
};

use crate::support::{
    pod::{Setup, http_task, send},
    source::{Source, reply},
    text::assert_mentions,
};

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const CALLER: &str = "b7ad6b7169203331";

fn setup(source: &Source) -> Setup {
    let url = source.url("/{id}?token=${SOURCE_TOKEN}");
    let task = http_task("customer", &url, json!({"keyPattern": "c:{id}"}));
    Setup::standalone().task(task).env("SOURCE_TOKEN", "a-secret")
}

#[tokio::test]
async fn the_counters_tell_each_outcome_and_each_source_call() {
    let source = Source::start();
    let pod = setup(&source).start().await;
    for call in ["id=1", "id=1", "id=1", "id=1&forceRefresh=true"] {
        pod.get(&format!("customer?{call}")).await.data();
    }
    source.respond_json(500, "{}");
    pod.get("customer?id=2").await.failure(502);
    for (series, count) in [
        (r#"requests_total{task="customer",outcome="hit"}"#, 2.0),
        (r#"requests_total{task="customer",outcome="miss"}"#, 1.0),
        (r#"requests_total{task="customer",outcome="refresh"}"#, 1.0),
        (r#"requests_total{task="customer",outcome="error"}"#, 1.0),
        (r#"source_calls_total{task="customer",result="ok"}"#, 2.0),
        (r#"source_calls_total{task="customer",result="error"}"#, 1.0),
        ("hit_duration_seconds_count", 2.0),
        ("source_duration_seconds_count", 3.0),
    ] {
        assert_eq!(pod.metric(&format!("cache_aside_{series}")).await, count, "{series}");
    }
    let (page, manual) = (pod.admin("/metrics").await.text, crate::text("docs/telemetry.md"));
    for family in page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert_mentions(&manual, &[family]);
    }
}

#[tokio::test]
async fn keys_are_logged_at_debug_only_values_and_secrets_never_and_repeats_are_counted() {
    for (level, shows_keys) in [("info", false), ("trace", true)] {
        let source = Source::start();
        let mut pod = setup(&source).env("RUST_LOG", level).start().await;
        source.respond_json(200, "\"a-value\"");
        pod.get("customer?id=a-key").await.data();
        source.respond_json(500, "\"a-value\"");
        for _ in 0..40 {
            pod.get("customer?id=a-key&forceRefresh=true").await.failure(502);
        }
        let metrics = pod.admin("/metrics").await.text;
        pod.signal("INT");
        pod.exit_status().await;
        pod.until_logged("held back a repeated line").await;

        let log = pod.log();
        assert!(log.lines().all(|line| serde_json::from_str::<Value>(line).is_ok()));
        assert!(log.matches(r#""message":"a load failed""#).count() < 20);
        let shown = |text: &str| ["a-key", "a-value", "a-secret"].map(|it| text.contains(it));
        assert_eq!((shown(&log), shown(&metrics)), ([shows_keys, false, false], [false; 3]));
    }
}

#[tokio::test]
async fn a_callers_trace_continues_through_our_spans_into_the_source() {
    let (source, collector) = (Source::start(), Source::start());
    collector.respond(|_| reply(200, "application/x-protobuf", ""));
    let mut pod =
        setup(&source).env("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url("")).start().await;
    let request = pod.request(Method::GET, "/v1/tasks/customer?id=a-key");
    send(request.header("traceparent", format!("00-{TRACE}-{CALLER}-01"))).await.data();
    pod.signal("INT");
    pod.exit_status().await;

    let exports = collector.received().into_iter().map(|it| TracesData::decode(it.body).unwrap());
    let scopes = exports.flat_map(|it| it.resource_spans).flat_map(|it| it.scope_spans);
    let spans: Vec<Span> = scopes.flat_map(|it| it.spans).collect();
    let named = |name| spans.iter().find(|span| span.name == name).expect(name);
    let (read, load) = (named("read customer"), named("load customer"));
    assert_eq!([hex::encode(&read.trace_id), hex::encode(&read.parent_span_id)], [TRACE, CALLER]);
    assert_eq!(load.parent_span_id, read.span_id);
    let continued = format!("00-{TRACE}-{}-01", hex::encode(&load.span_id));
    assert_eq!(source.last().header("traceparent"), Some(&*continued));
    assert!(!format!("{spans:?}").contains("a-key"));
}

struct Collector(UnboundedSender<ExportTraceServiceRequest>);

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        self.0.send(request.into_inner()).unwrap();
        Ok(Response::new(Default::default()))
    }
}

#[tokio::test]
async fn spans_go_over_grpc_and_under_the_service_name_that_the_variables_ask_for() {
    let (source, (sender, mut exports)) = (Source::start(), unbounded_channel());
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let endpoint = format!("http://{}", incoming.local_addr().unwrap());
    let collector = TraceServiceServer::new(Collector(sender));
    tokio::spawn(Server::builder().serve_with_incoming(collector, incoming));
    let setup = setup(&source)
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint)
        .env("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
        .env("OTEL_SERVICE_NAME", "shop-cache");
    let mut pod = setup.start().await;
    pod.get("customer?id=1").await.data();
    pod.signal("INT");
    pod.exit_status().await;
    assert_mentions(format!("{:?}", exports.try_recv()), &["shop-cache", "load customer"]);
}
