//! Reads a task-door request: its query and its body.

use std::{borrow::Cow, time::Duration};

use http::HeaderMap;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use percent_encoding::percent_decode_str;
use serde_json::Value;
use tokio::time::timeout;

use crate::{
    cache::Mode,
    document::{self, Fields, Problem},
    json,
    key::placeholder::Named,
    limits,
    task::{Call, ErrorKind, Input, TaskError},
};

const BODY_TIME_LIMIT: Duration = Duration::from_secs(30);
const MOST_DRAINED_BYTES: usize = 8 * limits::REQUEST_BODY_BYTES;
const MOST_PARAMETERS: usize = 128;

#[rustfmt::skip]
const BODY_FIELDS: [&str; 8] =
    ["key", "value", "forceRefresh", "routeValues", "body", "instance", "workflow", "transition"];

/// Decodes part of a URL. Replacing malformed bytes would give different callers one key.
pub(super) fn decode(text: &str) -> Result<Cow<'_, str>, TaskError> {
    let malformed = |_| TaskError::bad_request("the URL is not percent-encoded UTF-8");
    percent_decode_str(text).decode_utf8().map_err(malformed)
}

/// The query's parameters, each of which is there once.
pub(super) struct Query<'a>(Vec<Named<'a>>);

impl<'a> Query<'a> {
    pub fn parse(query: Option<&'a str>) -> Result<Self, TaskError> {
        let query = query.unwrap_or_default();
        decode(query)?;
        let mut parameters = Vec::<Named<'_>>::new();
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            if parameters.len() == MOST_PARAMETERS {
                return Err(TaskError::bad_request("the query has too many parameters"));
            }
            if parameters.iter().any(|(earlier, _)| *earlier == name) {
                return Err(TaskError::bad_request(format_args!("'{name}' is given twice")));
            }
            parameters.push((name, value));
        }
        Ok(Self(parameters))
    }

    pub fn take(&mut self, name: &str) -> Option<Cow<'a, str>> {
        let position = self.0.iter().position(|(other, _)| other == name)?;
        Some(self.0.remove(position).1)
    }

    fn take_flag(&mut self, name: &str) -> Result<bool, TaskError> {
        match self.take(name) {
            None => Ok(false),
            Some(text) if text.eq_ignore_ascii_case("true") => Ok(true),
            Some(text) if text.eq_ignore_ascii_case("false") => Ok(false),
            Some(_) => Err(TaskError::bad_request(format_args!("{name} must be true or false"))),
        }
    }

    /// For a route that has taken all the parameters it knows.
    pub fn refuse_the_rest(&self) -> Result<(), TaskError> {
        match self.0.first() {
            Some((name, _)) => {
                Err(TaskError::bad_request(format_args!("this route takes no '{name}'")))
            }
            None => Ok(()),
        }
    }

    pub fn into_call(
        mut self,
        headers: &'a HeaderMap,
        body: Option<&Value>,
        may_write: bool,
    ) -> Result<Call<'a>, TaskError> {
        let (mut key, mut forces) = (self.take("key"), self.take_flag("forceRefresh")?);
        let mut input = None;
        if let Some(body) = body {
            let (body_key, body_forces, rest) = from_body(body).map_err(TaskError::bad_request)?;
            if key.is_some() && body_key.is_some() && key.as_deref() != body_key.as_deref() {
                return Err(TaskError::bad_request("'key' differs in the query and in the body"));
            }
            key = key.or(body_key.map(Cow::Owned));
            forces |= body_forces;
            input = Some(Box::new(rest));
        }
        let mode = Mode::from_flags(forces, self.take_flag("cacheOnly")?);
        let mode = mode.map_err(TaskError::bad_request)?;
        Ok(Call { headers, parameters: self.0, key, mode, may_write, input })
    }
}

fn from_body(body: &Value) -> Result<(Option<String>, bool, Input), Problem> {
    let body = Fields::of(body, "the request's body")?;
    if let Some(problem) = body.unknown(&BODY_FIELDS).into_iter().next() {
        return Err(problem);
    }
    let member = |name| body.get(name).map(|value| value.cloned().unwrap_or_default());
    let input = Input {
        value: body.get("value")?.cloned(),
        route_values: body.text_map("routeValues")?,
        body: member("body")?,
        instance: member("instance")?,
        workflow: member("workflow")?,
        transition: member("transition")?,
    };
    // A blank key is kept, so that it fails rather than falls back on another.
    let key = body
        .get("key")?
        .map(|key| document::scalar(key).ok_or_else(|| body.problem("key", "must be text")));
    Ok((key.transpose()?, body.flag("forceRefresh")?.unwrap_or(false), input))
}

/// `None` if the request has no body.
pub(super) async fn json_body(body: Incoming) -> Result<Option<Value>, TaskError> {
    let malformed = |why: String| TaskError::bad_request(format_args!("the request's body: {why}"));
    let text = document::decode_text(&read(body).await?).map_err(malformed)?;
    if text.trim().is_empty() {
        return Ok(None);
    }
    json::parse(&text).map(Some).map_err(|error| malformed(error.to_string()))
}

/// A body past the limit is still read to its end, though not kept: most clients listen for the
/// refusal only once they have sent it all.
async fn read(mut body: Incoming) -> Result<Vec<u8>, TaskError> {
    let (mut kept, mut size) = (Vec::new(), 0);
    let reading = async {
        while size <= MOST_DRAINED_BYTES
            && let Some(frame) = body.frame().await
        {
            let data = frame?.into_data().unwrap_or_default();
            size += data.len();
            if size <= limits::REQUEST_BODY_BYTES {
                kept.extend_from_slice(&data);
            }
        }
        Ok::<_, hyper::Error>(())
    };
    let is_whole = matches!(timeout(BODY_TIME_LIMIT, reading).await, Ok(Ok(())));
    if size > limits::REQUEST_BODY_BYTES {
        return Err(TaskError::new(ErrorKind::TooLarge, "the request's body is larger than 4 MiB"));
    }
    is_whole
        .then_some(kept)
        .ok_or_else(|| TaskError::bad_request("the request's body did not arrive whole"))
}
