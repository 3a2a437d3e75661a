//! A Cache-Aside task's source, with the mappings that run around it on a miss.

use std::{fmt, sync::Arc};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{
    HeaderMap, HeaderValue, StatusCode,
    header::{ETAG, IF_NONE_MATCH},
};
use serde_json::{Map, Value};
use tokio::time::Instant;

use super::{TaskId, TaskType, call::header_texts};
use crate::{
    cache::{Load, LoadFailure, LoadFailureKind, Loaded},
    key::placeholder::Named,
    mapping::{Context, InputTransform, OutputTransform, Script, TaskResult},
    source::{Client, FillError, Reply, Request, Source, Target},
    telemetry::{Span, TaskMetrics},
};

const LONGEST_ETAG: usize = 512;

pub(super) struct Origin {
    pub id: TaskId,
    pub task_type: TaskType,
    pub source: Source,
    /// Where its vNext domain runs, if the definition itself says.
    pub domain_target: Option<Target>,
    pub input: Option<Step<InputTransform>>,
    pub output: Option<Step<OutputTransform>>,
    pub metrics: TaskMetrics,
}

pub(super) enum Step<Transform> {
    Script(Script),
    Native(Transform),
}

/// What one call contributes to a load.
pub(super) struct Errand {
    pub values: Vec<Named<'static>>,
    pub context: Context,
    /// The caller's `varyByHeaders`.
    pub identity: HeaderMap,
    /// Differs for every caller, and so is no part of what makes two requests the same.
    pub trace: HeaderMap,
}

impl Origin {
    pub fn is_mapped(&self) -> bool {
        self.input.is_some() || self.output.is_some()
    }

    pub async fn prepare(
        self: Arc<Self>,
        client: Arc<Client>,
        errand: Errand,
    ) -> Result<Load, LoadFailure> {
        let Errand { values, context, identity, trace } = errand;
        let config = self.source.filled(&values).map_err(|error| match error {
            FillError::Refused { .. } => LoadFailure::new(LoadFailureKind::Refused, error),
            FillError::Faulty(_) => self.faulty(error),
        })?;
        let config = match &self.input {
            None => Ok(config),
            Some(Step::Native(transform)) => transform.apply(config, &context),
            Some(Step::Script(script)) => {
                script.input(self.id.for_script(self.task_type, config), &context).await
            }
        };
        let config = config.map_err(|error| self.faulty(error))?;
        let mut request =
            Request::build(self.source.kind, &config).map_err(|it| self.faulty(it))?;
        if let Some(target) = &self.domain_target {
            request.address_domain(target).map_err(|problem| self.faulty(problem))?;
        }
        request.set_headers(identity);
        let fingerprint = request.fingerprint();

        let run = move |validator| -> BoxFuture<'static, _> {
            Box::pin(async move {
                let validators = Validators { fingerprint, are_used: self.revalidates(&request) };
                let is_conditional = validators.apply(validator, &mut request);
                let reply = self.send(&client, request, &trace).await?;
                if is_conditional && reply.status == StatusCode::NOT_MODIFIED {
                    return Ok(Loaded::Unchanged);
                }
                let (status, validator) = (reply.status.as_u16(), validators.of(&reply));
                Ok(match self.value_of(reply, &config, &context).await? {
                    Some(data) => Loaded::Value { data, status, validator },
                    None => Loaded::Empty { status },
                })
            })
        };
        Ok(Load { fingerprint, run: Box::new(run) })
    }

    /// A mapped value can change while the source's reply does not.
    fn revalidates(&self, request: &Request) -> bool {
        request.can_revalidate() && self.output.is_none()
    }

    async fn send(
        &self,
        client: &Client,
        mut request: Request,
        trace: &HeaderMap,
    ) -> Result<Reply, LoadFailure> {
        let started = Instant::now();
        let mut span = Span::load(&self.id.key, trace);
        request.set_headers(span.context(trace));
        let reply = client.send(&self.id.to_string(), request).await;
        if let Some(status) =
            reply.as_ref().map_or_else(|it| it.status, |it| Some(it.status.as_u16()))
        {
            span.replied(status);
        }
        if let Err(failure) = &reply {
            span.failed(failure.kind);
            tracing::warn!(source = %self.id, error = %failure, "a load failed");
        }
        let was_never_sent =
            |it: &LoadFailure| it.kind == LoadFailureKind::Overloaded && it.status.is_none();
        if !reply.as_ref().is_err_and(was_never_sent) {
            self.metrics.called_source(reply.is_ok(), started.elapsed());
        }
        reply
    }

    async fn value_of(
        &self,
        reply: Reply,
        config: &Value,
        context: &Context,
    ) -> Result<Option<Bytes>, LoadFailure> {
        let Some(output) = &self.output else { return Ok(reply.data) };
        let had_body = reply.data.is_some();
        let result = TaskResult {
            task_key: self.id.key.clone(),
            task_type: self.task_type.name(),
            data: reply.data.unwrap_or(Bytes::from_static(b"null")),
            status_code: reply.status.as_u16(),
            headers: header_texts(&reply.headers),
            metadata: Map::new().into(),
        };
        let mapped = match output {
            Step::Native(transform) => transform.apply(config, &result, context),
            Step::Script(script) => script.output(&result, context).await,
        };
        let mapped = mapped.map_err(|error| self.faulty(error))?;
        // A mapping can make a value out of an empty reply. If it does not, there is still none.
        Ok((had_body || mapped != "null").then_some(mapped))
    }

    fn faulty(&self, cause: impl fmt::Display) -> LoadFailure {
        LoadFailure::new(LoadFailureKind::Faulty, format_args!("source {}: {cause}", self.id.key))
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({} {})", self.id.key, self.task_type.name(), self.source.address)
    }
}

/// An ETag means something only for the request that it answered, so it is stored with that
/// request's fingerprint. After a task is pointed elsewhere, the old one is not sent.
struct Validators {
    fingerprint: u64,
    are_used: bool,
}

impl Validators {
    fn of(&self, reply: &Reply) -> Option<String> {
        let etag = reply.headers.get(ETAG)?.to_str().ok()?;
        let is_usable = self.are_used && reply.status.is_success() && etag.len() <= LONGEST_ETAG;
        is_usable.then(|| format!("{:016x} {etag}", self.fingerprint))
    }

    /// Returns whether the request is now conditional.
    fn apply(&self, validator: Option<String>, request: &mut Request) -> bool {
        let etag = validator.filter(|_| self.are_used).and_then(|validator| {
            HeaderValue::from_str(validator.strip_prefix(&format!("{:016x} ", self.fingerprint))?)
                .ok()
        });
        let Some(etag) = etag else { return false };
        request.set_headers(HeaderMap::from_iter([(IF_NONE_MATCH, etag)]));
        true
    }
}
