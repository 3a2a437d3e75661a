//! Checks the tags of an entry that has been read. It needs no write, and mostly no further trip.
//!
//! The records of the tags that the caller expects are read at the same time as the entry, so on a
//! cluster either read may be the first. A stamp that matches is good whichever it was: the record
//! was read after the call began, so it shows every invalidation that had returned by then. A stamp
//! that differs may be one that was made between the two reads, and then the record is read again.

use futures_util::future::{OptionFuture, join_all, try_join_all};
use tokio::time::Instant;

use super::{
    Shared,
    found::Found,
    net::Mode,
    proof::Proof,
    request::Request,
    tags::{Keep, record_key},
};
use crate::store::{Get, StoreError};

/// The records of the tags that an entry was expected to carry.
pub struct EarlyRecords<'a> {
    asked: Instant,
    /// A record that could not be read is left out, since the entry may not need it.
    records: Vec<(&'a str, TagRecord)>,
}

#[derive(Clone)]
struct TagRecord {
    stamp: Option<String>,
    /// What `PTTL` said, if it was asked. A fill gives its tags the life of an entry that expires.
    life: Option<i64>,
    proof: Option<Proof>,
}

impl EarlyRecords<'_> {
    pub fn none() -> Self {
        Self { asked: Instant::now(), records: Vec::new() }
    }
}

impl Shared {
    pub(super) async fn look_early<'a>(&self, get: Get<'a>, mode: Mode) -> EarlyRecords<'a> {
        let (asked, with_life) = (Instant::now(), Keep::outliving(get.lifetime).is_longest());
        let records = get.tags.iter().map(|tag| async move {
            let record = self.tag_record(tag, mode, with_life).await;
            record.ok().map(|record| (tag.as_str(), record))
        });
        EarlyRecords { asked, records: join_all(records).await.into_iter().flatten().collect() }
    }

    /// `None` if a tag has been invalidated. Otherwise each tag's proof, where Redis tracks it.
    pub(super) async fn verify(
        &self,
        found: &Found,
        early: &EarlyRecords<'_>,
        mode: Mode,
    ) -> Result<Option<Vec<Option<Proof>>>, StoreError> {
        let keep = Keep::after_read(found.expires);
        let checks = found.stamps.pairs().map(|(tag, stamp)| async move {
            let is_current = |record: &TagRecord| record.stamp.as_deref() == Some(stamp);
            let record = match early.records.iter().find(|(expected, _)| *expected == tag) {
                Some((_, record)) if is_current(record) || found.is_older_than(early.asked) => {
                    record.clone()
                }
                _ => Box::pin(self.tag_record(tag, mode, true)).await?,
            };
            if !is_current(&record) {
                return Ok::<_, StoreError>(None);
            }
            // Redis may be refusing writes. The entry is good now, and a later read tries again.
            if record.life.map_or(keep.is_longest(), |life| keep.outlasts(life))
                && let Err(error) = Box::pin(self.keep_record(tag, None, keep)).await
            {
                tracing::debug!(%error, "cannot prolong a tag's record");
            }
            Ok(Some(record.proof))
        });
        Ok(try_join_all(checks).await?.into_iter().collect())
    }

    async fn tag_record(
        &self,
        tag: &str,
        mode: Mode,
        with_life: bool,
    ) -> Result<TagRecord, StoreError> {
        let key = record_key(tag);
        let stamp = Request::read("GET", &key);
        let life = async || self.router.run(&Request::read("PTTL", &key), Mode::Plain).await;
        let life = OptionFuture::from(with_life.then(|| Box::pin(life())));
        let (stamp, life) = tokio::join!(biased; self.router.run(&stamp, mode), life);
        let (stamp, life) = (stamp?, life.transpose()?.map(|reply| reply.value));
        Ok(TagRecord { stamp: stamp.value, life, proof: stamp.proof })
    }
}
