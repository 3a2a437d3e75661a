//! Gets one key's record from Redis: with a script, or with plain commands for a user who may only
//! read. Redis checks a script's keys as if it wrote them, so such a user cannot run any.

use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use redis::Value;

use super::{
    Shared,
    found::{Data, FIELD_NAMES, Found, Record},
    net::{Link, Mode, decode},
    proof::Proof,
    request::{Request, Retry},
    script,
    vacancy::Bid,
};
use crate::store::StoreError;

#[derive(Clone, Copy)]
pub struct Fetch<'a> {
    pub key: &'a str,
    pub mode: Mode,
    /// A larger value is withheld.
    pub max_bytes: usize,
    /// The size that the value had a moment ago, which decides the connection that it takes.
    pub expected_bytes: usize,
}

/// The entry, and the proof of a tracked read.
type Fetched = Result<Option<(Found, Option<Proof>)>, StoreError>;

impl<'a> Fetch<'a> {
    /// For a value that was withheld at this size.
    pub fn large(key: &'a str, size: usize, max_bytes: usize) -> Self {
        Self { key, mode: Mode::Plain, max_bytes, expected_bytes: size }
    }
}

impl Shared {
    pub(super) async fn fetch(&self, fetch: Fetch<'_>, bid: Option<Bid<'_>>) -> Fetched {
        let link = self.router.link_for(fetch.key).await?;
        if !link.rights.is_read_only {
            let call = script::READ.on([fetch.key]).text(fetch.max_bytes);
            let mut call = call.expecting(fetch.expected_bytes).retry(Retry::Always);
            let mut sent_bid = None;
            if let Some(bid) = bid {
                let listing;
                (call, listing) = bid.add_to(call);
                sent_bid = Some((bid, listing));
            }
            let mut reply = self.router.exchange(&call, fetch.mode).await?;
            if let Some((bid, listing)) = sent_bid {
                bid.settle(listing, &mut reply);
            }
            if !reply.is_error("NOPERM") {
                let reply = reply.decode::<Option<Value>>(&call)?;
                let Some(record) = reply.value else { return Ok(None) };
                let found = Record::parse(record)?.open(reply.sent)?;
                return Ok(found.map(|found| (found, reply.proof)));
            }
        }
        Box::pin(self.fetch_with_commands(fetch, &link)).await
    }

    /// The first command is the tracked one, so a change between any two of them voids the copy.
    async fn fetch_with_commands(&self, fetch: Fetch<'_>, link: &Link) -> Fetched {
        let Fetch { key, mode, max_bytes, .. } = fetch;
        let of_hash = Request::read("HSTRLEN", key).text("data");
        let size = self.router.exchange(&of_hash, mode).await?;
        let is_string = size.is_error("WRONGTYPE");
        let size = match is_string {
            true => self.router.run::<usize>(&Request::read("STRLEN", key), mode).await?,
            false => size.decode(&of_hash)?,
        };
        let withheld = (size.value > max_bytes).then_some(size.value);
        let contents = self.contents(key, is_string, size.value, withheld);
        let life = Request::read("PTTL", key);
        let (contents, life, now) =
            tokio::join!(contents, self.router.run::<i64>(&life, Mode::Plain), clock(link));
        // To PTTL, -2 is a key that has gone.
        let (Some((data, fields)), life @ -1..) = (contents?, life?.value) else { return Ok(None) };
        let record = Record { data, fields: fields.map(decode).transpose()?, life, now };
        Ok(record.open(size.sent)?.map(|found| (found, size.proof)))
    }

    /// The data, and a hash's other fields, as of one instant.
    async fn contents(
        &self,
        key: &str,
        is_string: bool,
        size: usize,
        withheld: Option<usize>,
    ) -> Result<Option<(Data, Option<Value>)>, StoreError> {
        let fields = || FIELD_NAMES.iter().fold(Request::read("HMGET", key), Request::text);
        Ok(match (is_string, withheld) {
            (true, Some(size)) => Some((Data::Withheld(size), None)),
            (true, None) => {
                let call = Request::read("GET", key).expecting(size);
                let data = self.router.run::<Option<Bytes>>(&call, Mode::Plain).await?.value;
                data.map(|data| (Data::Bytes(data), None))
            }
            (false, Some(size)) => {
                let fields = self.router.run(&fields(), Mode::Plain).await?.value;
                Some((Data::Withheld(size), Some(fields)))
            }
            (false, None) => {
                let call = fields().text("data").expecting(size);
                let mut fields = self.router.run::<Vec<Value>>(&call, Mode::Plain).await?.value;
                let data = decode::<Option<Bytes>>(fields.pop().unwrap_or_default())?;
                data.map(|data| (Data::Bytes(data), Some(Value::Array(fields))))
            }
        })
    }
}

/// Redis's clock in Unix milliseconds, or this pod's for a user who may not read that. The key's own
/// expiry bounds what a wrong clock can do.
async fn clock(link: &Link) -> i64 {
    let millis = match link.query::<(u64, u64)>(&redis::cmd("TIME")).await {
        Ok((seconds, micros)) => u128::from(seconds) * 1000 + u128::from(micros / 1000),
        Err(_) => SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis(),
    };
    i64::try_from(millis).unwrap_or(i64::MAX)
}
