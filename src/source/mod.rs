//! The services behind the cache.
//!
//! Every type of source takes the same steps. Its `config` has its placeholders filled
//! (`template`), may be edited by a mapping, and becomes one [`Request`]. One [`Client`] sends that,
//! and `reply` decides whether what came back is a value.

mod client;
mod lane;
mod reply;
mod request;
pub(crate) mod soap;
mod template;

use std::{env, time::Duration};

use serde_json::Value;

pub use self::{
    client::{Client, Target},
    reply::Reply,
    request::Request,
    template::FillError,
};
use crate::{
    document::{Fields, Problem},
    key::placeholder::{self, Values},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    DaprHttpEndpoint,
    DaprBinding,
    DaprService,
    Http,
    GetInstanceData,
    Soap,
}

impl Kind {
    /// The fields of `config` that this kind reads, as vNext spells them.
    #[rustfmt::skip]
    fn fields(self) -> &'static [&'static str] {
        match self {
            Self::DaprHttpEndpoint => &[
                "endpointName", "path", "method", "headers", "body", "timeoutSeconds",
                "acceptedStatusCodes",
            ],
            Self::DaprBinding => &["bindingName", "operation", "metadata", "data", "timeoutSeconds"],
            Self::DaprService => &[
                "appId", "methodName", "httpVerb", "queryString", "headers", "body", "rawBody",
                "contentType", "timeoutSeconds", "acceptedStatusCodes",
            ],
            Self::Http => &[
                "url", "method", "headers", "body", "rawBody", "contentType", "timeoutSeconds",
                "validateSsl", "acceptedStatusCodes",
            ],
            Self::GetInstanceData => &[
                "domain", "flow", "key", "instanceId", "extensions", "headers", "timeoutSeconds",
                "validateSsl", "acceptedStatusCodes",
            ],
            Self::Soap => &[
                "url", "soapAction", "soapVersion", "body", "headers", "timeoutSeconds",
                "validateSsl", "acceptedStatusCodes",
            ],
        }
    }

    /// The fields that say where the request goes.
    fn address_fields(self) -> &'static [&'static str] {
        match self {
            Self::DaprHttpEndpoint => &["endpointName", "path"],
            Self::DaprBinding => &["bindingName", "operation"],
            Self::DaprService => &["appId", "methodName", "queryString"],
            Self::Http | Self::Soap => &["url"],
            Self::GetInstanceData => &["domain", "flow"],
        }
    }

    /// Problems for the members of `config` that this kind does not read.
    pub fn unknown_fields(self, config: &Fields<'_>) -> Vec<Problem> {
        config.unknown(self.fields())
    }
}

/// A source task's definition. It can hold secrets, so it has no `Debug`.
pub struct Source {
    pub kind: Kind,
    config: Value,
    /// Where it leads, as written, so without what came from the environment.
    pub address: String,
    pub timeout: Duration,
}

impl Source {
    /// For a definition that came from a caller, who must not be able to read the environment.
    pub fn literal(kind: Kind, config: &Fields<'_>) -> Result<Self, Problem> {
        let parts = kind.address_fields().iter().map(|name| config.text(name));
        let parts: Vec<_> = parts.filter_map(Result::transpose).collect::<Result<_, _>>()?;
        Ok(Self {
            kind,
            config: config.canonical(kind.fields())?.into(),
            address: parts.join(" "),
            timeout: request::timeout(config)?,
        })
    }

    /// For a definition from a task file: `${NAME}` in its address and headers is expanded.
    pub fn load(kind: Kind, config: &Fields<'_>) -> Result<Self, Problem> {
        let mut source = Self::literal(kind, config)?;
        for name in kind.address_fields().iter().chain(&["headers"]) {
            let texts: Vec<_> = match source.config.get_mut(name) {
                Some(Value::Object(headers)) => headers.values_mut().collect(),
                other => other.into_iter().collect(),
            };
            for text in texts {
                if let Value::String(text) = text {
                    *text = expand_environment(text).map_err(|why| config.problem(name, why))?;
                }
            }
        }
        Ok(source)
    }

    pub fn drops_body(&self) -> bool {
        Fields::of(&self.config, "").is_ok_and(|config| request::drops_body(self.kind, &config))
    }

    /// The `config` for one key, each value escaped for where it lands.
    pub fn filled(&self, values: &Values<'_>) -> Result<Value, FillError> {
        template::fill(self.kind, &self.config, values)
    }
}

fn expand_environment(text: &str) -> Result<String, String> {
    let (mut expanded, mut copied) = (String::new(), 0);
    for (place, name) in placeholder::find(text) {
        if let Some(before) = text.get(copied..place.start).and_then(|it| it.strip_suffix('$')) {
            let value =
                env::var(name).map_err(|_| format!("${{{name}}} is not in the environment"))?;
            // A secret made with `echo` ends in a line break, which is never part of it.
            expanded.extend([before, value.trim_end_matches(['\r', '\n'])]);
            copied = place.end;
        }
    }
    Ok(expanded + text.get(copied..).unwrap_or_default())
}
