//! Reads an invocation through the cache.

use std::sync::{Arc, OnceLock};

use futures_util::future::ready;
use http::{HeaderMap, StatusCode, header::CACHE_CONTROL};
use tokio::time::Instant;

use super::{
    Answered, Invocation, Matched, Refusal, Route, Routes,
    exchange::Exchange,
    request_directives::{is_too_old, mode},
    respond::Responder,
    variants::ALL,
};
use crate::{
    cache::{Answer, Failure, Load, LoadFailureKind, Loading, Mode, Prepare, Quota, Read},
    instance::Location,
    limits,
    source::Directives,
    store::CallerInputs,
    telemetry::{Outcome, Span},
};

/// One caller's read.
struct Reading<'a> {
    routes: &'a Routes,
    matched: &'a Matched<'a>,
    call: &'a Invocation<'a>,
    span: &'a Span,
    /// Is made on a miss.
    exchange: OnceLock<Arc<Exchange>>,
}

impl Routes {
    pub async fn read(
        &self,
        matched: &Matched<'_>,
        call: &Invocation<'_>,
    ) -> Result<Answered, Refusal> {
        let (route, started) = (matched.route, Instant::now());
        let mut span = Span::read(&route.name, &call.head.headers);
        let reading =
            Reading { routes: self, matched, call, span: &span, exchange: OnceLock::new() };
        let result = reading.answer().await;
        drop(reading);
        match &result {
            Ok(Answered { answer, .. }) if !is_failure(answer) => {
                route.metrics.answered(answer.outcome, started.elapsed());
                span.answered(answer.outcome);
            }
            _ => {
                route.metrics.failed();
                span.failed(LoadFailureKind::Down);
            }
        }
        result
    }
}

/// The callee's own failure is passed on with no entry, and as a miss.
fn is_failure(answer: &Answer) -> bool {
    answer.entry.is_none() && answer.outcome == Outcome::Miss
}

impl Reading<'_> {
    fn route(&self) -> &Arc<Route> {
        self.matched.route
    }

    fn headers(&self) -> &HeaderMap {
        &self.call.head.headers
    }

    async fn answer(&self) -> Result<Answered, Refusal> {
        let asked = Directives::of(self.headers().get_all(CACHE_CONTROL));
        let (route, call) = (self.route(), self.call);
        let responder = Responder { route, call, forwarder: &self.routes.forwarder };
        let Some((location, own_app)) = self.routes.place(route, call.target).await? else {
            return responder.send_alone(Outcome::Bypass).await;
        };
        let key = call.plain_key(&route.name, &own_app, location.prefix());
        if asked.no_store || key.len() > limits::KEY_BYTES {
            return responder.send_alone(Outcome::Uncached).await;
        }
        let (quota, mode) = (Quota::default(), mode(asked, self.headers()));
        let mut read = self.read_own_variant(&location, &key, mode, &quota).await;
        if let Ok(answer) = &read
            && mode == Mode::ReadThrough
            && is_too_old(answer, asked)
        {
            read =
                Box::pin(self.read_own_variant(&location, &key, Mode::ForceRefresh, &quota)).await;
        }
        match read {
            Ok(answer) if matches!(answer.outcome, Outcome::Hit | Outcome::Stale) => {
                responder.of_entry(answer, quota).await
            }
            Ok(Answer { entry: None, .. }) if asked.only_if_cached => {
                Err(Refusal::new(StatusCode::GATEWAY_TIMEOUT, "the reply is not cached"))
            }
            read => Box::pin(responder.of_miss(self.exchange.get(), read, quota)).await,
        }
    }

    async fn read_own_variant(
        &self,
        location: &Location,
        plain_key: &str,
        mode: Mode,
        quota: &Quota,
    ) -> Result<Answer, Failure> {
        let variants = &self.route().variants;
        let first_caller = match variants.hint(plain_key).filter(|it| !self.has_inputs(it)) {
            Some(first_caller) => first_caller,
            None => match self.read(location, plain_key, mode, quota).await {
                Err(Failure::OtherCaller(inputs)) => {
                    let first_caller = Arc::<CallerInputs>::from(inputs);
                    variants.remember(plain_key, first_caller.clone());
                    first_caller
                }
                read => return read,
            },
        };
        let key =
            format!("{plain_key}\n{:032x}", variants.digest(&first_caller.names, self.headers()));
        let read = Box::pin(self.read(location, &key, mode, quota)).await;
        let inputs =
            read.as_ref().map(|it| it.entry.as_ref().and_then(|entry| entry.origin.as_ref()));
        match inputs {
            Ok(Some(origin)) if origin.head.is_some() => {
                // The callee now names other headers, so the plain key has to be asked again.
                if origin.caller.as_ref().is_none_or(|it| it.names != first_caller.names) {
                    variants.forget(plain_key);
                } else if self.exchange.get().is_some() && first_caller.names.starts_with(ALL) {
                    self.note_split();
                }
            }
            Err(Failure::OtherCaller(_)) => variants.forget(plain_key),
            _ => {}
        }
        read
    }

    fn note_split(&self) {
        let Route { name, variants, metrics, .. } = &**self.route();
        let culprits = variants.splits.note_miss(
            variants.significant(self.headers()),
            self.headers(),
            metrics.hits(),
        );
        for header in culprits {
            let cure = "if it makes no difference to the reply, list it in sameReplyFor";
            tracing::warn!(
                route = name,
                header,
                cure,
                "a header splits the entries so that they are seldom hit"
            );
        }
    }

    fn has_inputs(&self, loaded: &CallerInputs) -> bool {
        self.route().variants.digest(&loaded.names, self.headers()) == loaded.digest
    }

    async fn read(
        &self,
        location: &Location,
        key: &str,
        mode: Mode,
        quota: &Quota,
    ) -> Result<Answer, Failure> {
        let mut tags = self.route().tags.for_key(&self.matched.values);
        tags.push(self.call.target.tag());
        let read = Read {
            key,
            policy: &self.route().policy,
            tags: &tags,
            mode,
            has_same_inputs: &|loaded| self.has_inputs(loaded),
            portion: &quota.portion(),
        };
        location.cache.read(read, || self.prepare(key)).await
    }

    fn prepare(&self, key: &str) -> Prepare {
        let route = self.route();
        let exchange = self.exchange.get_or_init(|| {
            let values = self.matched.values.iter();
            Arc::new(Exchange {
                route: route.clone(),
                forwarder: self.routes.forwarder.clone(),
                limits: self.routes.client.limits_of(&route.name, route.most_loads),
                protocol: self.call.protocol,
                method: self.call.method.clone(),
                request: self.call.request(),
                values: values
                    .map(|(name, it)| (name.to_string().into(), it.to_string().into()))
                    .collect(),
                trace: self.span.context(self.headers()),
                own_reply: Default::default(),
            })
        });
        let mut fingerprint = crate::digest::Digest::default();
        fingerprint.add(key);
        fingerprint.add(route.variants.digest(ALL, self.headers()).to_le_bytes());
        let (admission, exchange) = (exchange.limits.admission.clone(), exchange.clone());
        let run = Arc::new(move |sending| -> Loading {
            let exchange = exchange.clone();
            Box::pin(async move { exchange.run(sending).await })
        });
        let (fingerprint, timeout, metrics) =
            (fingerprint.finish(), route.timeout, route.metrics.clone());
        Box::pin(ready(Ok(Load {
            fingerprint,
            admission,
            timeout,
            metrics,
            compared: super::stored::past_gzip_head,
            run,
        })))
    }
}
