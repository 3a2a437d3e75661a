//! Tags across pods.
//!
//! A tag is a key of its own that holds a random *stamp*. What carries the tag notes that stamp, and
//! counts only while the record still holds it. Invalidating deletes the record. A missing record
//! matches nothing, so one that is evicted or has expired can only cost a load.

use std::{
    collections::{HashMap, HashSet},
    fmt,
    time::Duration,
};

use futures_util::future::try_join_all;
use tokio::time::Instant;

use super::{
    OWN_KEYS, Shared,
    net::Mode,
    request::{Request, Retry},
    script,
};
use crate::store::StoreError;

/// Covers the time from a call on a tag's record to the write of the entry that needs it.
const MARGIN: Duration = Duration::from_secs(5);

/// Nothing says when the last entry without an expiry has gone, so its tags are kept for this long
/// after it was last read, and not for ever.
const KEPT_UNREAD: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// A tag and a stamp that no record ever holds. A pod of format 1 takes an entry that carries them
/// for invalidated, and later pods pass over them.
const FORMAT_2_ONLY: (&str, &str) = ("||format||", "2");

/// Each tag with its stamp.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Stamps(Vec<(String, String)>);

impl Stamps {
    /// Reads `ca:tags`.
    pub fn parse(json: &str) -> Result<Self, StoreError> {
        let damaged = |_| StoreError::Refused("the entry's ca:tags field is damaged".to_owned());
        let mut pairs: Vec<(String, String)> = serde_json::from_str(json).map_err(damaged)?;
        pairs.retain(|(tag, stamp)| (tag.as_str(), stamp.as_str()) != FORMAT_2_ONLY);
        Ok(Self(pairs))
    }

    /// Writes `ca:tags`.
    pub fn to_json(&self) -> Option<String> {
        (!self.0.is_empty()).then(|| serde_json::json!(self.0).to_string())
    }

    /// The same, for an entry that pods of format 1 must not use.
    pub fn to_format_2_json(&self) -> Option<String> {
        let (tag, stamp) = FORMAT_2_ONLY;
        Self([&self.0[..], &[(tag.to_owned(), stamp.to_owned())]].concat()).to_json()
    }

    /// Equal for two loads exactly if they carry the same tags and no invalidation lies between them.
    pub fn fingerprint(&self) -> String {
        self.0.iter().map(|(_, stamp)| stamp.as_str()).collect()
    }

    pub fn and(&self, more: &Self) -> Self {
        Self([&self.0[..], &more.0].concat())
    }

    pub fn tags(&self) -> Vec<String> {
        self.0.iter().map(|(tag, _)| tag.clone()).collect()
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(tag, stamp)| (tag.as_str(), stamp.as_str()))
    }
}

/// The stamps that some tags' records held when they were read.
pub struct Current<'a>(HashMap<&'a str, String>);

impl Current<'_> {
    pub fn includes(&self, stamps: &Stamps) -> bool {
        stamps.pairs().all(|(tag, stamp)| self.0.get(tag).is_some_and(|current| current == stamp))
    }

    pub fn of(&self, tags: &[String]) -> Stamps {
        let stamped = |tag: &String| Some((tag.clone(), self.0.get(tag.as_str())?.clone()));
        Stamps(tags.iter().filter_map(stamped).collect())
    }
}

/// How long a tag's record has to live from now.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Keep(Duration);

impl Keep {
    /// For something with this lifetime, where `None` is no expiry.
    pub fn outliving(lifetime: Option<Duration>) -> Self {
        Self(lifetime.map_or(KEPT_UNREAD, |lifetime| lifetime.saturating_add(MARGIN)))
    }

    /// For an entry that has just been read. Its write has seen to this already, unless the entry
    /// has no expiry or has kept an earlier one.
    pub fn after_read(expires: Option<Instant>) -> Self {
        let left = expires.map(|end| end.saturating_duration_since(Instant::now()));
        Self(left.map_or(KEPT_UNREAD, |left| left.min(KEPT_UNREAD)))
    }

    /// Whether this is as long as a record is ever kept for a reader, so that every read may be due
    /// to prolong it.
    pub fn is_longest(self) -> bool {
        self.0 >= KEPT_UNREAD
    }

    /// Whether a record with this many milliseconds to live would go too soon.
    pub fn outlasts(self, life: i64) -> bool {
        u64::try_from(life).map_or(true, |life| Duration::from_millis(life) < self.0)
    }
}

/// In milliseconds, as the scripts take it.
impl fmt::Display for Keep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0.as_millis())
    }
}

impl Shared {
    /// The tags' current stamps, at one call for each distinct tag. A tag that has none gets one.
    pub(super) async fn stamp<'a>(
        &self,
        tags: Vec<(&'a str, Keep)>,
    ) -> Result<Current<'a>, StoreError> {
        let mut longest = HashMap::new();
        for (tag, keep) in tags {
            longest
                .entry(tag)
                .and_modify(|known: &mut Keep| *known = keep.max(*known))
                .or_insert(keep);
        }
        let mut calls = Vec::new();
        for (tag, keep) in longest {
            calls.push(async move {
                let proposal = format!("{:016x}", fastrand::u64(..));
                let stamp = self.keep_record(tag, Some(&proposal), keep).await?;
                Ok::<_, StoreError>((tag, stamp.unwrap_or(proposal)))
            });
        }
        Ok(Current(try_join_all(calls).await?.into_iter().collect()))
    }

    /// Reads the records of all these stamps' tags, each once.
    pub(super) async fn current<'a>(
        &self,
        stamps: &'a [Stamps],
    ) -> Result<Current<'a>, StoreError> {
        let tags: HashSet<_> = stamps.iter().flat_map(Stamps::pairs).map(|(tag, _)| tag).collect();
        let mut reads = Vec::new();
        for tag in tags {
            reads.push(async move {
                let key = record_key(tag);
                let call = Request::read("GET", &key);
                let reply = self.router.run::<Option<String>>(&call, Mode::Plain).await?;
                Ok::<_, StoreError>(reply.value.map(|stamp| (tag, stamp)))
            });
        }
        Ok(Current(try_join_all(reads).await?.into_iter().flatten().collect()))
    }

    /// Makes the tags' records last, and returns whether they still hold these stamps.
    pub(super) async fn prolong(&self, stamps: &Stamps, keep: Keep) -> Result<bool, StoreError> {
        let checks = stamps.0.iter().map(|(tag, stamp)| async move {
            Ok::<_, StoreError>(self.keep_record(tag, None, keep).await?.as_ref() == Some(stamp))
        });
        Ok(try_join_all(checks).await?.into_iter().all(|is_current| is_current))
    }

    pub(super) async fn invalidate(&self, tag: &str) -> Result<(), StoreError> {
        // The entries that carry the tag go even if the log's node is down.
        let logged = self.log_invalidation(tag).await;
        self.remove(&record_key(tag)).await.and(logged)
    }

    /// Makes the tag's record last, and returns its stamp. Without a record, it takes `proposal`.
    pub(super) async fn keep_record(
        &self,
        tag: &str,
        proposal: Option<&str>,
        keep: Keep,
    ) -> Result<Option<String>, StoreError> {
        let key = record_key(tag);
        let call = script::TAG.on([key.as_str()]).optional(proposal).text(keep);
        // A proposal that was sent twice could bring back a stamp that has been invalidated since.
        let retry = if proposal.is_some() { Retry::UntilSent } else { Retry::Always };
        Ok(self.router.run(&call.retry(retry), Mode::Plain).await?.value)
    }
}

pub fn record_key(tag: &str) -> String {
    format!("{OWN_KEYS}tag||{tag}")
}
