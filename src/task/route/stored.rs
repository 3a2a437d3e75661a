//! A reply's status, headers and trailers, as they are kept beside its body.
//!
//! The status is a line of its own. The headers and then the trailers follow as `name:value` lines,
//! each list ended by an empty line.

use std::sync::Arc;

use bytes::{BufMut, Bytes};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};

use crate::{body::Whole, header, store::Entry};

/// Leaves out the trace headers, which belong to the call that got the reply.
pub fn encode_head(reply: &Response<Whole>) -> Vec<u8> {
    let mut head = format!("{}\n", reply.status().as_str()).into_bytes();
    for fields in [Some(reply.headers()), reply.body().trailers.as_ref()] {
        for (name, value) in fields.into_iter().flatten() {
            if !header::is_for_tracing(name.as_str()) && !header::is_baggage(name.as_str()) {
                [name.as_ref(), b":".as_slice(), value.as_bytes(), b"\n"]
                    .iter()
                    .for_each(|it| head.put_slice(it));
            }
        }
        head.push(b'\n');
    }
    head
}

/// `None` for the result of a reply that only its own caller may have.
pub(super) fn reply_of(entry: &Arc<Entry>) -> Option<Response<Whole>> {
    let mut reply = decode(&entry.head())?;
    reply.body_mut().data = entry.bytes();
    Some(reply)
}

/// Whatever follows the head in `stored` is the body.
pub fn decode(stored: &Bytes) -> Option<Response<Whole>> {
    let mut rest = &stored[..];
    let mut next_line = || {
        let (line, after) = rest.split_at(memchr::memchr(b'\n', rest)?);
        rest = after.get(1..)?;
        Some(line)
    };
    let status = StatusCode::from_bytes(next_line()?).ok()?;
    let mut fields = |mut fields: HeaderMap| {
        while let line @ [_, ..] = next_line()? {
            let (name, value) = line.split_at(line.iter().position(|byte| *byte == b':')?);
            let value = HeaderValue::from_maybe_shared(stored.slice_ref(value.get(1..)?));
            fields.try_append(HeaderName::from_bytes(name).ok()?, value.ok()?).ok()?;
        }
        Some(fields)
    };
    let (headers, trailers) = (fields(HeaderMap::with_capacity(8))?, fields(HeaderMap::new())?);
    let trailers = Some(trailers).filter(|trailers| !trailers.is_empty());
    let mut reply = Response::new(Whole { data: stored.slice_ref(rest), trailers });
    (*reply.status_mut(), *reply.headers_mut()) = (status, headers);
    Some(reply)
}

/// A body is kept compressed, and the head of gzip data has the time at which it was made.
pub(super) fn past_gzip_head(body: &[u8]) -> &[u8] {
    body.strip_prefix(&[0x1f, 0x8b]).and_then(|rest| rest.get(8..)).unwrap_or(body)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn the_time_of_compression_is_no_difference() {
        let gzip = |time, text: &str| {
            let builder = flate2::GzBuilder::new().mtime(time);
            let mut encoder = builder.write(Vec::new(), Default::default());
            encoder.write_all(text.as_bytes()).unwrap();
            past_gzip_head(&encoder.finish().unwrap()).to_vec()
        };
        assert!(gzip(1, "a") == gzip(2, "a") && gzip(1, "a") != gzip(1, "b"));
    }

    #[test]
    fn a_reply_reads_back_without_its_trace() {
        let trailers = Some(HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]));
        let reply =
            || Response::builder().status(203).header("a", "1: é".as_bytes()).header("a", "");
        let body = Whole { data: "\n\nbody".into(), trailers };
        let traced = reply().header("traceparent", "00").body(body.clone()).unwrap();
        let read = decode(&[encode_head(&traced), body.data.to_vec()].concat().into()).unwrap();
        assert_eq!((read.status().as_u16(), read.headers()), (203, reply().headers_ref().unwrap()));
        assert_eq!((&read.body().data, &read.body().trailers), (&body.data, &body.trailers));
    }
}
