//! OpenTelemetry traces: a span for each read, and under it one for the call to the source.
//!
//! The context travels in headers, as it does with tracing off, so a load keeps it when it outlives
//! its caller. No span holds a key, a value or an error's text.

use std::{env, fmt, sync::OnceLock, time::Duration};

use http::{HeaderMap, HeaderName};
use opentelemetry::{
    Context, Key, KeyValue,
    propagation::TextMapPropagator,
    trace::{Span as _, SpanKind, Status, TraceContextExt, Tracer, TracerProvider},
};
use opentelemetry_http::{HeaderExtractor, HeaderInjector};
use opentelemetry_otlp::{ExporterBuildError, WithTonicConfig};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    propagation::TraceContextPropagator,
    trace::{self as sdk, SdkTracer, SdkTracerProvider, SpanData, SpanExporter},
};
use tokio::runtime::Handle;
use tonic::transport::ClientTlsConfig;

use super::Outcome;

/// The headers of W3C Trace Context.
pub const TRACE_CONTEXT: [HeaderName; 2] =
    [HeaderName::from_static("traceparent"), HeaderName::from_static("tracestate")];

const NAME: &str = env!("CARGO_PKG_NAME");

/// How long a collector that is down may hold up the exit.
const FLUSH_LIMIT: Duration = Duration::from_secs(3);

static TRACER: OnceLock<SdkTracer> = OnceLock::new();

/// Dropping it sends the last spans, and blocks meanwhile.
pub struct Traces(SdkTracerProvider);

impl Traces {
    /// Starts exporting if the `OTEL_*` variables ask for it. A fault in them costs only the traces.
    pub fn start(runtime: &Handle) -> Option<Self> {
        if !is_asked_for() {
            return None;
        }
        let _inside = runtime.enter();
        let otlp = otlp().inspect_err(|error| tracing::error!(%error, "traces are off")).ok()?;
        let provider = SdkTracerProvider::builder()
            .with_batch_exporter(OnRuntime { otlp, runtime: runtime.clone() })
            .with_resource(resource())
            .build();
        TRACER.set(provider.tracer(NAME)).ok()?;
        Some(Self(provider))
    }
}

impl Drop for Traces {
    fn drop(&mut self) {
        self.0.shutdown_with_timeout(FLUSH_LIMIT).ok();
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().map(|value| value.trim().to_lowercase()).filter(|value| !value.is_empty())
}

fn otlp_setting(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
        .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

fn is_asked_for() -> bool {
    let wants_otlp = match variable("OTEL_TRACES_EXPORTER") {
        Some(exporters) => exporters.split(',').any(|exporter| exporter.trim() == "otlp"),
        None => otlp_setting("ENDPOINT").is_some(),
    };
    wants_otlp && variable("OTEL_SDK_DISABLED").is_none_or(|disabled| disabled != "true")
}

/// The library reads the rest of the variables.
fn otlp() -> Result<opentelemetry_otlp::SpanExporter, ExporterBuildError> {
    let builder = opentelemetry_otlp::SpanExporter::builder();
    if otlp_setting("PROTOCOL").is_some_and(|protocol| protocol == "grpc") {
        // Left to itself, it would trust no certificate.
        builder.with_tonic().with_tls_config(ClientTlsConfig::new().with_native_roots()).build()
    } else {
        builder.build()
    }
}

fn resource() -> Resource {
    let version = KeyValue::new("service.version", env!("CARGO_PKG_VERSION"));
    let given = Resource::builder().build().get(&Key::from_static_str("service.name"));
    let name = given.filter(|name| !name.as_str().starts_with("unknown_service"));
    Resource::builder()
        .with_service_name(name.unwrap_or(NAME.into()))
        .with_attribute(version)
        .build()
}

/// The SDK exports from a thread of its own, and the OTLP clients need Tokio.
#[derive(Debug)]
struct OnRuntime {
    otlp: opentelemetry_otlp::SpanExporter,
    runtime: Handle,
}

impl SpanExporter for OnRuntime {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let sent = self.runtime.block_on(self.otlp.export(batch));
        sent.inspect_err(|error| tracing::warn!(%error, "cannot export traces"))
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.otlp.set_resource(resource);
    }
}

/// Ends when dropped. With tracing off it is a null pointer, and each method is one branch.
pub struct Span(Option<Box<sdk::Span>>);

impl Span {
    /// A read of `task`, under the span that the caller's headers name.
    #[inline]
    pub fn read(task: &str, caller: &HeaderMap) -> Self {
        Self(TRACER.get().map(|tracer| start(tracer, SpanKind::Server, "read", task, caller)))
    }

    /// A call to the source task `source`, under the span that `read` names.
    pub fn load(source: &str, read: &HeaderMap) -> Self {
        Self(TRACER.get().map(|tracer| start(tracer, SpanKind::Client, "load", source, read)))
    }

    /// The trace headers for a call made under this span. With tracing off they are the parent's
    /// own, so that its trace still continues.
    pub fn context(&self, parent: &HeaderMap) -> HeaderMap {
        let mut headers = HeaderMap::new();
        match &self.0 {
            Some(span) => {
                let context = Context::new().with_remote_span_context(span.span_context().clone());
                let mut injector = HeaderInjector(&mut headers);
                TraceContextPropagator::new().inject_context(&context, &mut injector);
                // The propagator writes it even when there is nothing in it.
                if headers.get("tracestate").is_some_and(|state| state.is_empty()) {
                    headers.remove("tracestate");
                }
            }
            None => {
                for name in TRACE_CONTEXT {
                    for value in parent.get_all(&name) {
                        headers.append(&name, value.clone());
                    }
                }
            }
        }
        headers
    }

    #[inline]
    pub fn answered(&mut self, outcome: Outcome) {
        if let Some(span) = &mut self.0 {
            span.set_attribute(KeyValue::new("cache_aside.outcome", outcome.as_str()));
        }
    }

    pub fn replied(&mut self, status: u16) {
        if let Some(span) = &mut self.0 {
            span.set_attribute(KeyValue::new("http.response.status_code", i64::from(status)));
        }
    }

    pub fn failed(&mut self, kind: impl fmt::Debug) {
        if let Some(span) = &mut self.0 {
            span.set_attribute(KeyValue::new("error.type", format!("{kind:?}")));
            span.set_status(Status::error(""));
        }
    }
}

fn start(
    tracer: &SdkTracer,
    kind: SpanKind,
    verb: &str,
    task: &str,
    parent: &HeaderMap,
) -> Box<sdk::Span> {
    let parent = TraceContextPropagator::new().extract(&HeaderExtractor(parent));
    let span = tracer
        .span_builder(format!("{verb} {task}"))
        .with_kind(kind)
        .with_attributes([KeyValue::new("cache_aside.task", task.to_owned())]);
    Box::new(span.start_with_context(tracer, &parent))
}
