//! Decides whether what a source sent is a value.

use std::borrow::Cow;

use bytes::Bytes;
use encoding_rs::{Encoding, UTF_8};
use http::{
    HeaderMap, HeaderName, StatusCode,
    header::{CONTENT_ENCODING, CONTENT_TYPE, IF_NONE_MATCH},
};
use serde::{Deserialize, de::IgnoredAny};

use super::{Kind, Request, request::is_json, soap};
use crate::{
    budget::Share,
    cache::{LoadFailure, LoadFailureKind},
    json::{self, JsonError},
};

const BINDING_CONTENT_TYPE: HeaderName = HeaderName::from_static("metadata.content-type");

pub(super) struct Received {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub via_sidecar: bool,
}

/// A success, or the 304 that answers a conditional request.
pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// One JSON document, or `None` for an empty body.
    pub data: Option<Bytes>,
}

/// Why a body is not a value.
pub struct NoValue {
    pub reason: String,
    pub detail: Option<Bytes>,
    /// SOAP sends even "no such customer" as a 500, which is an answer and no outage.
    pub blames_caller: bool,
}

impl<T: Into<String>> From<T> for NoValue {
    fn from(reason: T) -> Self {
        Self { reason: reason.into(), detail: None, blames_caller: false }
    }
}

/// Whatever is kept of the reply keeps its `share`.
pub(super) fn interpret(
    request: &Request,
    received: &Received,
    share: Share,
) -> Result<Reply, LoadFailure> {
    if let Some(failure) = sidecars_own_failure(received) {
        return Err(failure);
    }
    let status = status_of(request, received);
    let (data, reason, blames_caller) = match data(request, received) {
        Ok(data) => (data, None, false),
        Err(NoValue { reason, detail, blames_caller }) => (detail, Some(reason), blames_caller),
    };
    let data = data.map(|data| share.hold_bytes(data));
    let is_confirmation =
        status == StatusCode::NOT_MODIFIED && request.headers.contains_key(IF_NONE_MATCH);
    let message = match reason {
        None if request.accepts(status) || is_confirmation => {
            return Ok(Reply { status, headers: received.headers.clone(), data });
        }
        None => format!("the source answered {status}"),
        Some(reason) => format!("the source answered {status}, and its reply {reason}"),
    };
    let kind = if blames_caller { LoadFailureKind::Answered } else { failure_kind(status) };
    Err(LoadFailure { kind, message, status: Some(status.as_u16()), data })
}

/// What it means when a reply with this status is not a value.
pub(super) fn failure_kind(status: StatusCode) -> LoadFailureKind {
    let is_outage = status.is_server_error() || matches!(status.as_u16(), 408 | 429);
    if is_outage { LoadFailureKind::Down } else { LoadFailureKind::Answered }
}

/// An HTTP binding can pass its target's error on inside a 200.
fn status_of(request: &Request, received: &Received) -> StatusCode {
    let inner = received.headers.get("metadata.statuscode");
    let inner = inner.filter(|_| request.kind == Kind::DaprBinding);
    inner.and_then(|it| StatusCode::from_bytes(it.as_bytes()).ok()).unwrap_or(received.status)
}

/// daprd answers for an app that it cannot call. That is not the source's answer, so it is never an
/// accepted status, and its 404 is never a miss. Its text is left out: it can repeat the URL.
fn sidecars_own_failure(received: &Received) -> Option<LoadFailure> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct DaprError {
        error_code: String,
    }
    if !received.via_sidecar || received.status.is_success() {
        return None;
    }
    let code = serde_json::from_slice(&received.body).map(|it: DaprError| it.error_code);
    let (kind, message) = match (received.status, code.as_deref()) {
        (StatusCode::UNAUTHORIZED, _) if received.body.starts_with(b"invalid api token") => {
            (LoadFailureKind::Answered, "the sidecar refused our DAPR_API_TOKEN")
        }
        (StatusCode::FORBIDDEN, Ok("ERR_DIRECT_INVOKE")) => {
            (LoadFailureKind::Answered, "a Dapr access policy denies the call (ERR_DIRECT_INVOKE)")
        }
        (_, Ok("ERR_DIRECT_INVOKE")) => {
            (LoadFailureKind::Down, "the sidecar cannot reach the source (ERR_DIRECT_INVOKE)")
        }
        (_, Ok("ERR_INVOKE_OUTPUT_BINDING")) => {
            (LoadFailureKind::Down, "the binding failed (ERR_INVOKE_OUTPUT_BINDING)")
        }
        _ => return None,
    };
    Some(LoadFailure::new(kind, message))
}

fn data(request: &Request, received: &Received) -> Result<Option<Bytes>, NoValue> {
    let header = |name| received.headers.get(name).and_then(|value| value.to_str().ok());
    if received.body.is_empty() {
        return Ok(None);
    }
    // The client removes this header when it has undone the encoding.
    if header(CONTENT_ENCODING).is_some_and(|it| !it.eq_ignore_ascii_case("identity")) {
        return Err("has a Content-Encoding that cannot be undone".into());
    }
    // daprd calls every binding's reply JSON. What its target called it is in the metadata.
    let is_binding = request.kind == Kind::DaprBinding;
    let content_type = header(if is_binding { BINDING_CONTENT_TYPE } else { CONTENT_TYPE });
    let content_type = content_type.unwrap_or_default();
    let text = decode(&received.body, content_type)?;
    let trimmed = text.trim_matches([' ', '\t', '\r', '\n']);
    if trimmed.is_empty() {
        return Ok(None);
    }
    if request.kind == Kind::Soap {
        return Ok(soap::data(trimmed)?.map(|data| data.to_string().into()));
    }
    // daprd passes on a body that ends early as if it were whole, and then only its syntax tells.
    let may_be_cut = received.via_sidecar && trimmed.starts_with(['{', '[']);
    match json::parse::<IgnoredAny>(trimmed) {
        Ok(_) if matches!(text, Cow::Borrowed(_)) => {
            Ok(Some(received.body.slice_ref(trimmed.as_bytes())))
        }
        Ok(_) => Ok(Some(Bytes::copy_from_slice(trimmed.as_bytes()))),
        Err(JsonError::Syntax(error)) if error.is_eof() && may_be_cut => Err("is cut short".into()),
        Err(JsonError::Syntax(_)) if !is_json(content_type) => Ok(Some(json::quote(&text).into())),
        Err(error) => Err(format!("is not valid JSON: {error}").into()),
    }
}

/// By a byte-order mark, else the header's charset, else an XML declaration's, else as UTF-8.
fn decode<'a>(body: &'a [u8], content_type: &str) -> Result<Cow<'a, str>, NoValue> {
    let parameters = content_type.split(';').filter_map(|parameter| parameter.split_once('='));
    let charset = parameters
        .filter(|(name, _)| name.trim().eq_ignore_ascii_case("charset"))
        .map(|(_, value)| value.trim_matches([' ', '"', '\'']))
        .find(|label| !label.is_empty());
    let encoding = match charset.or_else(|| declared_in_xml(body)) {
        Some(label) => Encoding::for_label(label.as_bytes()).ok_or("is in an unknown charset")?,
        None => UTF_8,
    };
    match encoding.decode(body) {
        (text, _, false) => Ok(text),
        (_, encoding, true) => Err(format!("is not valid {} text", encoding.name()).into()),
    }
}

fn declared_in_xml(body: &[u8]) -> Option<&str> {
    let declaration = body.strip_prefix(b"<?xml")?.split(|byte| *byte == b'>').next()?;
    let (_, rest) = str::from_utf8(declaration).ok()?.split_once("encoding")?;
    // A declaration that could be read byte by byte is not in UTF-16, whatever it says.
    rest.split(['"', '\'']).nth(1).filter(|label| !label.eq_ignore_ascii_case("utf-16"))
}
