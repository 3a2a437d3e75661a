//! An entry as Redis holds it, and what its fields mean to a reader.

use std::time::Duration;

use bytes::Bytes;
use redis::Value;
use tokio::time::Instant;

use super::{
    net::{alien, decode},
    origin,
    tags::Stamps,
};
use crate::store::{Entry, StoreError};

/// The version of a placeholder and of an absence.
const NO_VALUE: &str = "0";

/// The fields besides `data` that a reader needs, in the order of [`Fields`].
pub const FIELD_NAMES: [&str; 8] =
    ["version", "ca:for", "ca:fresh", "ca:status", "ca:form", "ca:validator", "ca:tags", "ca:load"];

type Text = Option<String>;
pub type Fields = (Text, Text, Text, Text, Text, Text, Text, Text);

/// What was read of one key.
pub struct Record {
    pub data: Data,
    /// `None` for a plain string.
    pub fields: Option<Fields>,
    /// What `PTTL` said.
    pub life: i64,
    /// Redis's clock, in Unix milliseconds.
    pub now: i64,
}

pub enum Data {
    Bytes(Bytes),
    /// The size of a value that was larger than the reader had room for.
    Withheld(usize),
}

/// Its tags have not been checked yet.
pub struct Found {
    /// Its data is empty if that was withheld.
    pub entry: Entry,
    pub withheld: Option<usize>,
    pub stamps: Stamps,
    pub expires: Option<Instant>,
    /// It was written at least this long before it was read, if we wrote it.
    age: Duration,
}

impl Record {
    /// Takes apart what describe.lua gave.
    pub fn parse(reply: Value) -> Result<Self, StoreError> {
        let (data, life, now, fields) = decode::<(Value, i64, i64, Option<Value>)>(reply)?;
        let data = match data {
            Value::Int(_) => Data::Withheld(decode(data)?),
            data => Data::Bytes(decode(data)?),
        };
        Ok(Self { data, fields: fields.map(decode).transpose()?, life, now })
    }

    /// The entry in a record that was asked for at `sent`. A placeholder has none. These are the
    /// rules of `open` in record.lua, which a read does not run.
    pub fn open(self, sent: Instant) -> Result<Option<Found>, StoreError> {
        let Self { data, fields, life, now } = self;
        let version = match &fields {
            None => String::new(),
            Some((Some(version), ..)) if is_number(version) => version.clone(),
            Some(_) => return Err(alien("hash")),
        };
        let notes = fields.filter(|(_, described, ..)| described.as_ref() == Some(&version));
        let (_, _, fresh, status, form, validator, tags, load) = notes.unwrap_or_default();
        let load = load.as_deref().filter(|_| status.is_some()).and_then(|load| {
            let (loaded_at, details) =
                load.strip_prefix(&version)?.strip_prefix(' ')?.split_once(' ')?;
            Some((loaded_at.parse::<i64>().ok()?, details))
        });
        if version == NO_VALUE && load.is_none() {
            return Ok(None);
        }

        let since = |millis: i64| now.saturating_sub(millis).max(0).unsigned_abs();
        let origin = status.map(|status| {
            let (age, details) = load.map(|(at, details)| (since(at), details.to_owned())).unzip();
            origin::parse((number(&status)?, form, validator, age, details), sent)
        });
        let life = (life >= 0).then_some(life);
        // This is negative in the stale window. If it stopped at zero, a caller that read the clock
        // earlier would take the entry for fresh.
        let fresh_for = fresh.map(|end| number::<i64>(&end)).transpose()?;
        let fresh_for = fresh_for.map(|end| end.saturating_sub(now));
        let after = |millis: i64| {
            let distance = Duration::from_millis(millis.unsigned_abs());
            if millis < 0 { sent.checked_sub(distance) } else { sent.checked_add(distance) }
        };
        let stamps = tags.as_deref().map(Stamps::parse).transpose()?.unwrap_or_default();
        let (data, withheld) = match data {
            Data::Bytes(data) => (data, None),
            Data::Withheld(size) => (Bytes::new(), Some(size)),
        };
        let entry = Entry {
            data: data.into(),
            etag: version.as_str().into(),
            // The key's expiry counts too, since anyone can set it.
            fresh_until: life.into_iter().chain(fresh_for).min().and_then(after),
            origin: origin.transpose()?,
            tags: stamps.tags(),
            ..Entry::default()
        };
        // Our versions are never less than the clock in microseconds.
        let written_by = load.map(|(at, _)| at).or(version.parse().ok().map(|it: i64| it / 1000));
        let age = Duration::from_millis(written_by.map_or(0, since).saturating_sub(1));
        Ok(Some(Found { entry, withheld, stamps, expires: life.and_then(after), age }))
    }
}

impl Found {
    /// Whether it is certain that the entry was already there at `instant`.
    pub fn is_older_than(&self, instant: Instant) -> bool {
        self.age > instant.elapsed()
    }
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn number<T: std::str::FromStr>(text: &str) -> Result<T, StoreError> {
    text.parse().map_err(|_| StoreError::Refused("the entry's ca: fields are damaged".to_owned()))
}
