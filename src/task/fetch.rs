//! How a Cache-Aside task asks its source on a miss. `judge` has what becomes of the reply.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use http::HeaderMap;
use serde_json::Value;
use tokio::time::Instant;

use super::{
    TaskId,
    batch::{Batcher, Gathering},
    caller::Caller,
    judge::{Judge, Objection},
    validators::Validators,
};
use crate::{
    cache::{Load, LoadFailure, LoadFailureKind, Loaded, Loading, Sending},
    key::placeholder::Values,
    mapping::{Context, Inputs},
    source::{Client, Limits, Reply, Request, Source, Unsendable},
    store::Entry,
    telemetry::{Span, TaskMetrics},
};

pub struct Fetcher {
    /// The source's.
    pub id: TaskId,
    /// Where the source is, as it was written.
    pub description: String,
    pub requests: Requests,
    /// The task's own bound on its running loads, if it has one.
    pub most_loads: Option<usize>,
    pub batcher: Option<Arc<Batcher>>,
    pub judge: Judge,
    pub metrics: TaskMetrics,
}

pub enum Requests {
    /// The key's values alone decide each request.
    Fixed(Box<Source>),
    Mapped(Box<dyn RequestMapping>),
}

/// A source whose definition is shown to a mapping on each miss, and may be edited by it.
#[async_trait]
pub trait RequestMapping: Send + Sync {
    /// Also returns the definition as the mapping left it. `read` gets what it read of the caller.
    async fn request(
        &self,
        values: &Values<'_>,
        context: &Context,
        read: &mut Inputs,
    ) -> Result<(Request, Value), Unsendable>;
}

/// A request, with all that it takes to make a result of its reply.
pub(super) struct Prepared {
    fetcher: Arc<Fetcher>,
    caller: Caller,
    /// What a [`RequestMapping`] has returned beside the request.
    definition: Value,
    pub request: Request,
    /// What that mapping has read of the caller.
    read: Inputs,
}

/// What a source's calls go through.
#[derive(Clone)]
struct Line {
    client: Arc<Client>,
    limits: Limits,
}

impl Fetcher {
    pub(super) fn is_mapped(&self) -> bool {
        matches!(self.requests, Requests::Mapped(_)) || self.judge.output.is_some()
    }

    /// Sends nothing, so the request still lacks its secrets.
    pub(super) async fn prepare(self: Arc<Self>, caller: Caller) -> Result<Prepared, LoadFailure> {
        let (Caller { values, context, .. }, mut read) = (&caller, Inputs::default());
        let made = match &self.requests {
            Requests::Fixed(source) => source.request(values).map(|it| (it, Value::Null)),
            Requests::Mapped(mapping) => mapping.request(values, context, &mut read).await,
        };
        let (mut request, definition) = made.map_err(|error| match error {
            Unsendable::Refused(why) => LoadFailure::new(LoadFailureKind::Refused, why),
            Unsendable::Faulty(why) => self.faulty(why),
        })?;
        request.set_headers(caller.identity.clone());
        Ok(Prepared { fetcher: self, caller, definition, request, read })
    }

    /// Calls the source. `trace` is the context that the call continues.
    async fn call(
        &self,
        line: &Line,
        mut request: Request,
        trace: &HeaderMap,
        sending: &Sending,
    ) -> Result<Reply, LoadFailure> {
        // The cache has admitted the key of a batched task. Its call still needs a place.
        let admission = &line.limits.admission;
        let admitted = match (&self.batcher, sending.is_background) {
            (None, _) => None,
            (Some(_), true) => {
                Some(admission.try_enter_in_background().ok_or_else(LoadFailure::overloaded)?)
            }
            (Some(_), false) => {
                Some(admission.enter(request.timeout.saturating_sub(sending.waited)).await?)
            }
        };
        let waited = sending.waited + admitted.as_ref().map_or(Duration::ZERO, |it| it.waited);
        let (started, mut span) = (Instant::now(), Span::load(&self.id.key, trace));
        request.set_headers(span.context(trace));
        let reply = line.client.send(&line.limits, request, waited).await;
        admitted.into_iter().for_each(|it| it.finish(0, started.elapsed(), reply.as_ref().err()));
        self.metrics.called_source(reply.is_ok(), started.elapsed());
        let status = reply.as_ref().map_or_else(|it| it.status, |it| Some(it.status.as_u16()));
        status.into_iter().for_each(|status| span.replied(status));
        reply.inspect_err(|failure| {
            span.failed(failure.kind);
            tracing::warn!(source = %self.id, error = %failure, "a load failed");
        })
    }

    async fn run_batch(self: Arc<Self>, gathering: Gathering, line: Line, trace: HeaderMap) {
        let Some(batch) = gathering.close().await else { return };
        let (mut request, is_background) = (batch.request.clone(), batch.is_background());
        let reply = async {
            line.client.complete(&mut request).await?;
            let sending = Sending { previous: None, waited: Duration::ZERO, is_background };
            self.call(&line, request, &trace, &sending).await
        };
        let reply = reply.await;
        if let Err(why) = batch.share_out(reply).await {
            tracing::warn!(source = %self.id, why, "the reply to a batch is of no use, so its keys are loaded alone");
        }
    }

    fn faulty(&self, cause: impl std::fmt::Display) -> LoadFailure {
        tracing::warn!(source = %self.id, error = %cause, "a load failed");
        LoadFailure::new(LoadFailureKind::Faulty, format_args!("source {}: {cause}", self.id.key))
    }
}

impl Prepared {
    pub async fn into_load(mut self, client: Arc<Client>) -> Result<Load, LoadFailure> {
        let limits = self.complete(&client).await?;
        let (fingerprint, timeout) = (self.request.fingerprint(), self.request.timeout);
        let admission =
            self.fetcher.batcher.as_ref().map_or(&limits.admission, |it| &it.keys).clone();
        let metrics = self.fetcher.metrics.clone();
        let parts = Arc::new((self, Line { client, limits }));
        let run = move |sending| -> Loading {
            let parts = parts.clone();
            Box::pin(async move { parts.0.run(&parts.1, fingerprint, sending).await })
        };
        Ok(Load {
            fingerprint,
            admission,
            timeout,
            metrics,
            compared: |data| data,
            run: Arc::new(run),
        })
    }

    /// Makes the request ready to be sent, and returns the limits to send it under.
    pub async fn complete(&mut self, client: &Client) -> Result<Limits, LoadFailure> {
        let Fetcher { id, most_loads, .. } = &*self.fetcher;
        let completed = client.complete(&mut self.request).await;
        completed.inspect_err(|error| tracing::warn!(source = %id, %error, "a load failed"))?;
        Ok(client.limits_of(&id.to_string(), *most_loads))
    }

    async fn run(
        &self,
        line: &Line,
        fingerprint: u64,
        mut sending: Sending,
    ) -> Result<Loaded, LoadFailure> {
        let Fetcher { id, judge, .. } = &*self.fetcher;
        // A mapped value can change while the source's reply does not.
        let are_used = self.request.can_revalidate() && judge.output.is_none();
        let (validators, started) = (Validators { fingerprint, are_used }, Instant::now());
        let reply = match self.in_batch(line, sending.is_background).await {
            Some(reply) => reply?,
            None => {
                let mut request = self.request.clone();
                validators.apply(sending.previous.as_deref(), &mut request);
                sending.waited += started.elapsed();
                self.fetcher.call(line, request, &self.caller.trace, &sending).await?
            }
        };
        let previous = sending.previous.as_deref();
        let (loaded, objection) = self.result_of(&reply, previous).await?;
        if let Some(objection) = objection.filter(Objection::may_be_a_mistake) {
            tracing::warn!(source = %id, why = %objection, "a reply is not stored");
        }
        Ok(Loaded { validator: validators.of(&reply), ..loaded })
    }

    /// `None` if the key has to be loaded alone.
    async fn in_batch(
        &self,
        line: &Line,
        is_background: bool,
    ) -> Option<Result<Reply, LoadFailure>> {
        let (share, gathering) =
            self.fetcher.batcher.as_ref()?.join(&self.caller, is_background)?;
        if let Some(gathering) = gathering {
            tokio::spawn(self.fetcher.clone().run_batch(
                gathering,
                line.clone(),
                self.caller.trace.clone(),
            ));
        }
        share.await.ok()
    }

    /// Also returns why the result is not to be stored, if it is not.
    pub async fn result_of(
        &self,
        reply: &Reply,
        previous: Option<&Entry>,
    ) -> Result<(Loaded, Option<Objection>), LoadFailure> {
        let Self { fetcher, caller, definition, read, .. } = self;
        let judging = fetcher.judge.result_of(reply, previous, definition, caller, read.clone());
        judging.await.map_err(|error| fetcher.faulty(error))
    }
}
