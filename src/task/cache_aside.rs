//! A Cache-Aside task (type 18): it hands the cache a policy and a loader.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, HeaderName};
use serde_json::json;
use tokio::time::Instant;

use super::{
    Call, ErrorKind, Task, TaskError, TaskType,
    keying::{self, Keying},
    origin::{Errand, Origin},
    state,
    subject::Subject,
};
use crate::{
    cache::{Answer, Cache, Mode, Policy, Prepare, Read},
    document::Fields,
    key::placeholder::Values,
    mapping::{Context, Script, TaskResult},
    source::Client,
    store::Form,
    telemetry::Span,
};

pub(super) struct CacheAside {
    pub policy: Policy,
    pub always_refreshes: bool,
    pub origin: Arc<Origin>,
    /// Shapes the raw value on every read at the task door.
    pub on_read: Option<Script>,
}

/// One read of one entry, from either door.
pub(super) struct Lookup<'a> {
    pub task: &'a Task,
    pub keying: &'a Keying,
    pub call: &'a Call<'a>,
    pub policy: Policy,
    pub cache: &'a Arc<Cache>,
    /// The task's key, and the same as the store holds it.
    pub key: &'a str,
    pub stored_key: &'a str,
}

impl CacheAside {
    pub async fn read(
        &self,
        lookup: Lookup<'_>,
        client: &Arc<Client>,
    ) -> Result<Answer, TaskError> {
        let started = Instant::now();
        let mut span = Span::read(&lookup.task.id.key, lookup.call.headers);
        let result = self.read_unmeasured(&lookup, client, &span).await;
        match &result {
            Ok(answer) => {
                self.origin.metrics.answered(answer.outcome, started.elapsed());
                span.answered(answer.outcome);
                let (task, outcome) = (&lookup.task.id.key, answer.outcome.as_str());
                tracing::debug!(task, key = lookup.key, outcome, "read");
            }
            Err(error) => {
                self.origin.metrics.failed();
                span.failed(error.kind);
            }
        }
        result
    }

    async fn read_unmeasured(
        &self,
        lookup: &Lookup<'_>,
        client: &Arc<Client>,
        span: &Span,
    ) -> Result<Answer, TaskError> {
        let Lookup { task, keying, call, policy, cache, key, stored_key } = lookup;
        let values = keying::values_in(task, key)?;
        let tags = keying.tags(&values);
        if !cache.keeps_annotations() {
            refuse_annotations(policy, &tags, &task.store)?;
        }
        let mode = match call.mode {
            Mode::ReadThrough if self.always_refreshes => Mode::ForceRefresh,
            mode => mode,
        };
        let prepare = || -> Prepare {
            let errand = self.errand(lookup, &values, span);
            Box::pin(self.origin.clone().prepare(client.clone(), errand))
        };
        Ok(cache.read(Read { key: stored_key, policy, tags: &tags, mode }, prepare).await?)
    }

    fn errand(
        &self,
        Lookup { task, keying, call, .. }: &Lookup<'_>,
        values: &Values<'_>,
        span: &Span,
    ) -> Errand {
        let copied = |names: &[HeaderName]| -> HeaderMap {
            let all_of = |name: &HeaderName| {
                let name = name.clone();
                call.headers.get_all(&name).into_iter().map(move |it| (name.clone(), it.clone()))
            };
            names.iter().flat_map(all_of).collect()
        };
        let owned =
            values.iter().map(|(name, it)| (name.to_string().into(), it.to_string().into()));
        let context = if self.origin.is_mapped() {
            call.context(&task.id.domain, values)
        } else {
            Context::default()
        };
        Errand {
            values: owned.collect(),
            context,
            identity: copied(&keying.vary_by),
            trace: span.context(call.headers),
        }
    }

    /// The task's policy, with the TTL that its mapping may have set.
    pub fn policy_for(&self, subject: &Subject<'_>) -> Result<Policy, TaskError> {
        let Some(config) = &subject.mapped_config else { return Ok(self.policy) };
        let ttl = Fields::of(config, "").and_then(|it| state::seconds(&it, "ttlInSeconds"));
        Ok(self.policy.with_ttl(ttl.map_err(TaskError::after_mapping)?))
    }

    /// The answer's value as the task door returns it.
    pub async fn shape(
        &self,
        subject: &Subject<'_>,
        answer: &Answer,
    ) -> Result<Option<Bytes>, TaskError> {
        let Some(entry) = &answer.entry else { return Ok(None) };
        let data = entry.json();
        let Some(script) = &self.on_read else { return Ok(Some(data)) };
        let (task, key) = (subject.task, subject.key()?);
        let result = TaskResult {
            task_key: task.id.key.clone(),
            task_type: TaskType::CACHE_ASIDE.name(),
            data,
            status_code: answer.status,
            headers: Default::default(),
            metadata: json!({
                "CacheHit": answer.is_cache_hit(),
                "Refreshed": answer.is_refreshed(),
                "Key": key.as_str(),
                "ETag": entry.etag.as_str(),
                "StoreName": &*subject.store,
                "Outcome": answer.outcome.as_str(),
            }),
        };
        let values = keying::values_in(task, key.task_key())?;
        let context = subject.call.context(&task.id.domain, &values);
        Ok(Some(Box::pin(script.output(&result, &context)).await?))
    }

    pub fn describe(&self) -> String {
        let what = match (self.policy.form, &self.on_read) {
            (Form::Mapped, _) => "the mapped value",
            (Form::Raw, Some(_)) => "the raw value (mapped on each read)",
            (Form::Raw, None) => "the raw value",
        };
        match self.policy.ttl {
            Some(ttl) => format!("caches {what} for {} s", ttl.as_secs()),
            None => format!("caches {what} with no expiry"),
        }
    }
}

/// Failing is the only safe answer: an entry cached without its tags could never be invalidated.
fn refuse_annotations(policy: &Policy, tags: &[String], store: &str) -> Result<(), TaskError> {
    let asked = [
        ("staleIfErrorInSeconds", !policy.stale_for.is_zero()),
        ("refreshAheadInSeconds", !policy.refresh_ahead.is_zero()),
        ("cacheTags", !tags.is_empty()),
    ];
    match asked.into_iter().find(|(_, is_asked)| *is_asked) {
        None => Ok(()),
        Some((field, _)) => Err(TaskError::new(
            ErrorKind::Faulty,
            format_args!(
                "{field} needs a state.cache-aside store with inMemory or redisHost, and without \
                 encryption; '{store}' keeps only bare values"
            ),
        )),
    }
}
