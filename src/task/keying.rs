//! Works out which entry a call is about.

use std::{borrow::Cow, sync::Arc};

use http::{HeaderMap, HeaderName};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{Call, Task, TaskError};
use crate::{
    key::{
        self, KeyError, Pattern,
        placeholder::{self, Named, Values},
    },
    limits,
    mapping::{KeyExpression, Script},
};

/// Stands between a key and the hash of the caller's `varyByHeaders`.
const VARIANT: &str = ":vary:";

#[derive(Default)]
pub(super) struct Keying {
    pub fixed: Option<String>,
    /// The task's `mapping`, with the `config` that its `InputHandler` is shown.
    pub mapping: Option<(Script, Value)>,
    pub computed: Option<ComputedKey>,
    pub vary_by: Vec<HeaderName>,
    /// Templates over the pattern's values.
    pub tags: Vec<String>,
    /// Whether a script or expression of the task can read any parameter that it likes.
    pub reads_anything: bool,
}

pub(super) enum ComputedKey {
    Expression(KeyExpression),
    Script(Script),
}

/// What a call is about, once the task's mapping has had its say.
pub(super) struct Subject {
    pub store: Arc<str>,
    /// The task's key, without `custom:` or a variant.
    pub key: Option<String>,
    /// The `config` as the mapping left it.
    pub mapped_config: Option<Value>,
}

impl Keying {
    /// The key is the last that is present of: the task's own, the request's, the mapping's and the
    /// computed one.
    pub async fn subject(&self, task: &Task, call: &Call<'_>) -> Result<Subject, TaskError> {
        self.check_requested_key(task, call)?;
        let given = self.given_values(task, call)?;
        let mut key = self.own_or_requested_key(task, call, &given);
        let mut subject = Subject { store: task.store.clone(), key: None, mapped_config: None };
        if self.mapping.is_some() || self.computed.is_some() {
            // A pattern's missing value is no error if a script goes on to give the whole key.
            let so_far = key.clone().ok().flatten();
            let scripted = Box::pin(self.script(task, call, &given, so_far, &mut subject)).await?;
            key = scripted.map_or(key, |scripted| Ok(Some(scripted)));
        }
        subject.key = key?;
        Ok(subject)
    }

    /// The values that the call offers the pattern. One that nothing can read is refused: ignoring
    /// `sort=desc` would answer with the wrong page.
    fn given_values<'a>(
        &self,
        task: &Task,
        call: &'a Call<'_>,
    ) -> Result<Cow<'a, Values<'a>>, TaskError> {
        let mut given = Cow::Borrowed(call.parameters.as_slice());
        for (name, value) in call.input.iter().flat_map(|input| &input.route_values) {
            match placeholder::value_of(&call.parameters, name) {
                None => given.to_mut().push((name.into(), value.into())),
                Some(same) if same == value => {}
                Some(_) => {
                    let message = format_args!("'{name}' differs in the query and in routeValues");
                    return Err(TaskError::bad_request(message));
                }
            }
        }
        let names = || task.pattern.iter().flat_map(Pattern::names);
        let is_unread = |name: &str| !self.reads_anything && names().all(|known| known != name);
        if let Some((name, _)) = given.iter().find(|(name, _)| is_unread(name)) {
            let known = names().collect::<Vec<_>>().join(", ");
            let known = if known.is_empty() { "none" } else { &known };
            let message =
                format_args!("this task cannot read '{name}'; its parameters are: {known}");
            return Err(TaskError::bad_request(message));
        }
        Ok(given)
    }

    fn own_or_requested_key(
        &self,
        task: &Task,
        call: &Call<'_>,
        given: &Values<'_>,
    ) -> Result<Option<String>, TaskError> {
        match (&call.key, &task.pattern) {
            (Some(key), _) => Ok(Some(key.to_string())),
            (None, None) => Ok(self.fixed.clone()),
            (None, Some(pattern)) => {
                let mut key = String::with_capacity(64);
                pattern.write_key(given, &mut key)?;
                Ok(Some(key))
            }
        }
    }

    /// Whether a request may name the key. Otherwise any caller could fill any entry from this
    /// task's source.
    fn check_requested_key(&self, task: &Task, call: &Call<'_>) -> Result<(), TaskError> {
        let has_own_key = self.fixed.is_some() || self.computed.is_some();
        if call.key.is_some() && task.pattern.is_none() && has_own_key {
            return Err(TaskError::bad_request("this task has its own key, so it takes no 'key'"));
        }
        Ok(())
    }

    async fn script(
        &self,
        task: &Task,
        call: &Call<'_>,
        given: &Values<'_>,
        mut key: Option<String>,
        subject: &mut Subject,
    ) -> Result<Option<String>, TaskError> {
        let from_key =
            task.pattern.as_ref().zip(key.as_ref()).and_then(|(p, key)| p.values(key).ok());
        let names = || task.pattern.iter().flat_map(Pattern::names);
        let offered = given.iter().filter(|(name, _)| names().any(|known| known == name)).cloned();
        let context = call.context(&task.id.domain, &from_key.unwrap_or_else(|| offered.collect()));
        if let Some((script, config)) = &self.mapping {
            let mut config = config.clone();
            if let Some(members) = config.as_object_mut() {
                members.insert("key".to_owned(), key.take().into());
                let value = call.input.as_ref().and_then(|input| input.value.clone());
                members.extend(value.map(|value| ("value".to_owned(), value)));
            }
            let config = script.input(task.id.for_script(task.task_type, config), &context).await?;
            let text = |name| config.get(name).and_then(Value::as_str);
            key = text("key").map(str::to_owned);
            if let Some(store) = text("storeName").map(str::trim).filter(|it| !it.is_empty()) {
                subject.store = store.into();
            }
            subject.mapped_config = Some(config);
        }
        let computed = match &self.computed {
            // What an expression lacks is something that the caller left out.
            Some(ComputedKey::Expression(expression)) => {
                Some(expression.evaluate(&context).map_err(TaskError::bad_request)?)
            }
            Some(ComputedKey::Script(script)) => script.key(&context).await?,
            None => None,
        };
        Ok(computed.filter(|computed| !computed.trim().is_empty()).or(key))
    }

    /// The app key of the caller's own variant of `key`.
    pub fn app_key(&self, key: &str, headers: &HeaderMap) -> Result<String, TaskError> {
        let mut app_key = app_key(key)?;
        if self.vary_by.is_empty() {
            return Ok(app_key);
        }
        let mut digest = Sha256::new();
        for name in &self.vary_by {
            if headers.get(name).is_none_or(|value| value.is_empty()) {
                return Err(TaskError::bad_request(format_args!("the {name} header is required")));
            }
            // A header's value cannot hold a line break, so no two callers hash the same text.
            for value in headers.get_all(name) {
                digest.update([name.as_ref(), b":".as_slice(), value.as_bytes(), b"\n"].concat());
            }
        }
        app_key.extend([VARIANT, &hex::encode(digest.finalize())]);
        Ok(app_key)
    }

    /// Sorted, and each once.
    pub fn tags(&self, values: &Values<'_>) -> Vec<String> {
        let mut tags: Vec<_> =
            self.tags.iter().map(|it| placeholder::fill_plain(it, values)).collect();
        tags.sort_unstable();
        tags.dedup();
        tags
    }

    pub fn describe(&self, pattern: Option<&Pattern>) -> String {
        let key = match (pattern, &self.computed, &self.fixed, &self.mapping) {
            (Some(pattern), ..) => pattern.to_string(),
            (_, Some(_), ..) => "(computed)".to_owned(),
            (_, _, Some(fixed), _) => fixed.clone(),
            (.., Some(_)) => "(from its mapping)".to_owned(),
            _ => "(from the request)".to_owned(),
        };
        let names: Vec<_> = self.vary_by.iter().map(HeaderName::as_str).collect();
        if names.is_empty() { key } else { format!("{key} per {}", names.join(" and ")) }
    }
}

impl Subject {
    pub fn required_key(&self) -> Result<&str, TaskError> {
        let missing =
            || TaskError::bad_request("the cache key is blank: give the task or the request a key");
        self.key.as_deref().filter(|key| !key.trim().is_empty()).ok_or_else(missing)
    }
}

/// The values in `key`, which must match the task's pattern if it has one.
pub(super) fn values_in<'a>(task: &'a Task, key: &'a str) -> Result<Vec<Named<'a>>, KeyError> {
    task.pattern.as_ref().map_or(Ok(Vec::new()), |pattern| pattern.values(key))
}

/// A task's key as an SDK would ask for it.
pub(super) fn app_key(key: &str) -> Result<String, TaskError> {
    if key.len() > limits::KEY_BYTES {
        return Err(TaskError::bad_request("the key is longer than 8 KiB"));
    }
    if key.contains(key::SEPARATOR) {
        return Err(TaskError::bad_request("a key cannot contain ||, which Dapr reserves"));
    }
    Ok([key::CUSTOM, key].concat())
}

/// `key` without the hash of a caller's headers, if it ends in one.
pub(super) fn without_variant(key: &str) -> Option<&str> {
    let (key, hash) = key.rsplit_once(VARIANT)?;
    (hash.len() == 64 && hash.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(key)
}
