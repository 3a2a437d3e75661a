//! A source, as every format of task file compiles to it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use http::{HeaderMap, HeaderName, HeaderValue, Method, header::CONTENT_TYPE};
use serde_json::Value;

use super::{
    address::Address,
    media::MediaType,
    position::Position,
    request::{DEFAULT_TIMEOUT, Request},
    secret::Secret,
    status::StatusPattern,
    target::encode,
    template::{Blanks, Template, Unsendable},
};
use crate::{digest::Digest, key::placeholder::Values};

pub const LONGEST_TIMEOUT: Duration = Duration::from_secs(3600);

const MOST_HEADERS: usize = 1024;

/// Headers that belong to the call or the connection, whatever a task file says.
const NOT_THE_TASKS: [&str; 5] =
    ["traceparent", "tracestate", "baggage", "content-length", "transfer-encoding"];

/// It can hold secrets, so it has no `Debug`.
pub struct Source {
    pub address: Address,
    pub method: Method,
    /// A member whose value comes out empty is left out.
    pub query: Vec<(String, Template)>,
    /// In a batch, the members that are sent once for each value of a placeholder, and its name.
    pub repeated_query: Vec<(String, Template, String)>,
    /// By their names in lower case.
    headers: BTreeMap<String, (HeaderName, Header)>,
    body: Option<Template>,
    /// Whether the reply is a SOAP envelope.
    pub is_soap: bool,
    pub validates_tls: bool,
    pub timeout: Duration,
    pub accepted_statuses: Arc<[StatusPattern]>,
}

enum Header {
    Text(Template),
    Secret(Arc<Secret>),
}

/// A member of a binding's metadata.
pub enum BindingParameter<'a> {
    Text(&'a str),
    /// It is sent as the text of a JSON array, which is how a SQL binding takes its parameters.
    List(&'a Value),
}

impl BindingParameter<'_> {
    pub fn compile(&self, name: &str, names: &[&str]) -> Result<Template, String> {
        let position = Position::of_binding_metadata(name);
        match self {
            Self::Text(text) => {
                if position == Position::DaprPath {
                    Blanks { names, environment: None }.refuse_unknown(text)?;
                }
                Template::parse(text, position, names)
            }
            Self::List(items) => json_of(items, names),
        }
    }
}

impl Source {
    /// A GET, with the default of everything else.
    pub fn new(address: Address) -> Self {
        Self {
            address,
            method: Method::GET,
            query: Vec::new(),
            repeated_query: Vec::new(),
            headers: BTreeMap::new(),
            body: None,
            is_soap: false,
            validates_tls: true,
            timeout: DEFAULT_TIMEOUT,
            accepted_statuses: Arc::default(),
        }
    }

    /// `name` is a [name](Address::name), and `metadata` is of [`BindingParameter`]s.
    pub fn binding(
        name: String,
        operation: Template,
        mut metadata: BTreeMap<String, Template>,
        data: &Value,
        names: &[&str],
    ) -> Result<Self, String> {
        // Otherwise an HTTP binding reports its target's 404 as a failure of its own. Other bindings
        // pass over metadata that they do not know.
        metadata.entry("errorIfNot2XX".to_owned()).or_insert_with(|| Template::literal("false"));
        let call = Template::object([
            ("operation", operation.quoted()),
            ("metadata", Template::object(metadata.into_iter().map(|(k, it)| (k, it.quoted())))),
            ("data", json_of(data, names)?),
        ]);
        let mut source = Self { method: Method::POST, ..Self::new(Address::Binding(name)) };
        source.set_body(call).map(|()| source)
    }

    /// It takes the place of any header of that name.
    pub fn set_header(&mut self, name: &str, text: &str, blanks: Blanks<'_>) -> Result<(), String> {
        let template = Template::expanded(text, Position::of_header(name.trim()), blanks)?;
        if HeaderValue::from_bytes(template.sample(blanks.names).as_bytes()).is_err() {
            return Err("holds a control character".to_owned());
        }
        self.insert_header(name, Header::Text(template))
    }

    pub fn set_secret_header(&mut self, name: &str, secret: Secret) -> Result<(), String> {
        self.insert_header(name, Header::Secret(secret.into()))
    }

    fn insert_header(&mut self, name: &str, header: Header) -> Result<(), String> {
        let name: HeaderName = name.trim().parse().map_err(|_| "is not a header name")?;
        if self.headers.len() == MOST_HEADERS {
            return Err("is one header too many".to_owned());
        }
        if !NOT_THE_TASKS.contains(&name.as_str()) {
            self.headers.insert(name.to_string(), (name, header));
        }
        Ok(())
    }

    /// Set the headers first, because the content type decides how a body is written and escaped.
    /// A string goes as the text that it is, unless the content type is JSON.
    pub fn set_data(&mut self, data: &Value, names: &[&str]) -> Result<(), String> {
        match data {
            Value::String(text) if !Self::sends_json(&self.content_type()) => {
                self.set_text(text, names)
            }
            _ => self.set_body(json_of(data, names)?),
        }
    }

    /// The same for a batch. In JSON, a string that is only `{listed}` becomes an array of its values.
    pub fn set_batch_data(
        &mut self,
        data: &Value,
        names: &[&str],
        listed: &str,
    ) -> Result<(), String> {
        if !Self::sends_json(&self.content_type()) {
            return self.set_data(data, names);
        }
        let part = |text: &str| match text == format!("{{{listed}}}") {
            true => Ok(Template::list(listed)),
            false => Template::parse(text, Position::Plain, names).map(Template::quoted),
        };
        self.set_body(Template::json_of_parts(data, &part)?)
    }

    /// The same for a body that is text under any content type.
    pub fn set_text(&mut self, text: &str, names: &[&str]) -> Result<(), String> {
        self.set_body(Template::parse(text, Position::of_body(&self.content_type(), text), names)?)
    }

    pub fn sends_json(content_type: &str) -> bool {
        MediaType(content_type).is_json()
    }

    fn set_body(&mut self, body: Template) -> Result<(), String> {
        self.body = Some(body);
        if self.headers.contains_key(CONTENT_TYPE.as_str()) {
            return Ok(());
        }
        self.set_header(CONTENT_TYPE.as_str(), &self.content_type(), Blanks::default())
    }

    fn content_type(&self) -> String {
        match self.headers.get(CONTENT_TYPE.as_str()) {
            Some((_, Header::Text(template))) => template.sample(&[]),
            _ => "application/json".to_owned(),
        }
    }

    pub fn has_secrets(&self) -> bool {
        self.headers.values().any(|(_, header)| matches!(header, Header::Secret(_)))
    }

    /// The request for one key. [`Client::complete`](super::Client::complete) adds its secrets.
    pub fn request(&self, values: &Values<'_>) -> Result<Request, Unsendable> {
        let mut query = Vec::new();
        for (name, template) in &self.query {
            let value = template.fill(values)?;
            query.extend((!value.is_empty()).then(|| [encode(name), encode(&value)].join("=")));
        }
        for (name, template, listed) in &self.repeated_query {
            let (each, others): (Vec<_>, Vec<_>) =
                values.iter().cloned().partition(|(it, _)| it == listed);
            for one in each {
                let value = template.fill(&[&[one], &others[..]].concat())?;
                query.push([encode(name), encode(&value)].join("="));
            }
        }
        let (mut headers, mut secrets) = (HeaderMap::new(), Vec::new());
        for (name, header) in self.headers.values() {
            match header {
                Header::Secret(secret) => secrets.push((name.clone(), secret.clone())),
                Header::Text(template) => {
                    let value = HeaderValue::try_from(template.fill(values)?.into_bytes());
                    headers.insert(name, value.map_err(|it| Unsendable::Faulty(it.to_string()))?);
                }
            }
        }
        Ok(Request {
            method: self.method.clone(),
            destination: self.address.destination(values, &query.join("&"))?,
            headers,
            secrets,
            body: self.body.as_ref().map(|body| body.fill(values)).transpose()?.map(Into::into),
            is_soap: self.is_soap,
            validates_tls: self.validates_tls,
            timeout: self.timeout,
            accepted_statuses: self.accepted_statuses.clone(),
        })
    }

    /// Adds all that decides what the source answers. A secret that is rotated changes nothing, and
    /// nor do the timeout and TLS, which only decide whether a call succeeds.
    pub fn add_to(&self, recipe: &mut Digest) {
        recipe.add(format!("{} {} {}", self.method, self.is_soap, self.address));
        recipe.add(format!(
            "{:?}",
            Vec::from_iter(self.query.iter().map(|(k, it)| (k, it.written())))
        ));
        for (name, template, _) in &self.repeated_query {
            recipe.add(format!("{name}={}", template.written()));
        }
        recipe.add(self.body.as_ref().map_or("", Template::written));
        recipe.add(self.accepted_statuses.iter().flat_map(|it| it.0).collect::<Vec<_>>());
        for (name, (_, header)) in &self.headers {
            match header {
                Header::Text(template) => recipe.add(format!("{name}: {}", template.written())),
                Header::Secret(secret) => recipe.add(format!("{name} from {secret}")),
            }
        }
    }
}

fn json_of(data: &Value, names: &[&str]) -> Result<Template, String> {
    Template::json(data, &|text| Template::parse(text, Position::Plain, names))
}
