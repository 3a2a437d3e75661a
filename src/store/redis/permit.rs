//! A listed claim: renewed while its load runs, then filled or released.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use tokio::{runtime::Handle, time::sleep};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    Shared,
    invalidations::Mark,
    net::{Link, Mode},
    origin, script,
    tags::{Keep, Stamps},
};
use crate::store::{Claim, ClaimId, Consistency, Entry, Fill, Permit, StoreError};

/// How long a claim holds others off without being renewed.
pub const TERM: Duration = Duration::from_secs(2);
const RENEWAL: Duration = Duration::from_millis(500);

/// An old value that expires takes the claims with it. A renewal this long before that moves them
/// to a placeholder.
const BEFORE_EXPIRY: Duration = Duration::from_millis(200);

/// The lifetime of a placeholder whose entry would have none. A set by Dapr's store that names no TTL
/// inherits it, and losing that value is worse than keeping a dead pod's few bytes, so it is long.
const LONGEST_ABANDONED: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// What the scripts know a claim by.
#[derive(Clone)]
pub struct Ticket {
    key: String,
    pub id: String,
    /// The lifetime of the entry to come, because a set by Dapr's own store that names no TTL
    /// inherits it.
    pub placeholder_lifetime: Duration,
    consistency: Consistency,
}

/// Releases a claim when it is dropped.
pub struct Listing {
    store: Arc<Shared>,
    ticket: Ticket,
    is_armed: bool,
}

pub struct RedisPermit {
    listing: Listing,
    stamps: Stamps,
    /// Present if the fill may bring more tags.
    mark: Option<Mark>,
    /// The end of the session that listed the claim. The next may be with a promoted replica, which
    /// has the claim but not the write that voided it.
    session_ended: CancellationToken,
    _renewals: AbortOnDropHandle<Option<()>>,
}

impl Ticket {
    pub fn new(claim: &Claim<'_>) -> Self {
        let placeholder_lifetime = claim.lifetime.unwrap_or(LONGEST_ABANDONED).max(TERM);
        let (key, id) = (claim.key.to_owned(), id_text(claim.id));
        Self { key, id, placeholder_lifetime, consistency: claim.consistency }
    }
}

impl Listing {
    pub fn new(store: Arc<Shared>, ticket: Ticket) -> Self {
        Self { store, ticket, is_armed: true }
    }

    /// For a claim that is known not to be listed.
    pub fn disarm(mut self) {
        self.is_armed = false;
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        // Without a runtime, or if the release fails, the claim lapses.
        if self.is_armed
            && let Ok(runtime) = Handle::try_current()
        {
            let (store, ticket) = (self.store.clone(), self.ticket.clone());
            runtime.spawn(async move { store.release(&ticket).await });
        }
    }
}

impl RedisPermit {
    /// `key_life` is the milliseconds until the key expires, if it does.
    pub fn new(
        listing: Listing,
        stamps: Stamps,
        mark: Option<Mark>,
        link: &Link,
        key_life: Option<u64>,
    ) -> Self {
        let renewals = listing.store.clone().keep_renewing(listing.ticket.clone(), key_life);
        let renewals = tokio::spawn(link.closed.clone().run_until_cancelled_owned(renewals));
        let session_ended = link.closed.clone();
        Self { listing, stamps, mark, session_ended, _renewals: AbortOnDropHandle::new(renewals) }
    }
}

#[async_trait]
impl Permit for RedisPermit {
    async fn fill(self: Box<Self>, fill: Fill) -> Result<Option<Arc<Entry>>, StoreError> {
        let Listing { store, ticket, .. } = &self.listing;
        let lifetime = fill.ttl.map(|ttl| ttl.saturating_add(fill.stale_for));
        let keep = Keep::outliving(lifetime);
        let more = store.stamp_untouched(&fill.more_tags, self.mark.as_ref(), keep);
        let (are_current, more) = tokio::try_join!(store.prolong(&self.stamps, keep), more)?;
        let Some(more) = more.filter(|_| are_current && !self.session_ended.is_cancelled()) else {
            store.release(ticket).await?;
            self.listing.disarm();
            return Ok(None);
        };
        let stamps = self.stamps.and(&more);
        let tags = if origin::needs_format_2(&fill.origin) {
            stamps.to_format_2_json()
        } else {
            stamps.to_json()
        };
        let call = script::FILL
            .on([ticket.key.as_str()])
            .text(&ticket.id)
            .bytes(fill.data.clone())
            .optional(fill.ttl.map(|ttl| ttl.as_millis()))
            .millis(lifetime)
            .text(fill.origin.status)
            .text(origin::form_text(fill.origin.form))
            .optional(fill.origin.validator.as_ref())
            .optional(tags)
            .text(origin::details_text(&fill.origin))
            .flag(fill.origin.content.is_absence())
            .during(&self.session_ended);
        let reply = {
            let _changing = store.local.changing([ticket.key.as_str()]);
            store.router.run::<Option<String>>(&call, Mode::for_write(fill.consistency)).await?
        };
        self.listing.disarm();

        let Some(etag) = reply.value else { return Ok(None) };
        if fill.consistency == Consistency::Strong {
            reply.link.replicated().await?;
        }
        Ok(Some(Arc::new(Entry {
            data: fill.data.into(),
            etag: etag.as_str().into(),
            fresh_until: fill.ttl.and_then(|ttl| reply.sent.checked_add(ttl)),
            origin: Some(fill.origin),
            tags: stamps.tags(),
            ..Entry::default()
        })))
    }

    /// Unlike a fill, this is safe on whatever server has the claim: at worst it costs a load.
    async fn clear(self: Box<Self>) -> Result<(), StoreError> {
        let Listing { store, ticket, .. } = &self.listing;
        let call = script::CLEAR.on([ticket.key.as_str()]).text(&ticket.id);
        let call = call.millis(ticket.placeholder_lifetime);
        let reply = {
            let _changing = store.local.changing([ticket.key.as_str()]);
            store.router.run::<()>(&call, Mode::for_write(ticket.consistency)).await?
        };
        if ticket.consistency == Consistency::Strong {
            reply.link.replicated().await?;
        }
        self.listing.disarm();
        Ok(())
    }
}

impl Shared {
    /// Ends when the claim is no longer listed.
    async fn keep_renewing(self: Arc<Self>, ticket: Ticket, mut key_life: Option<u64>) {
        let call = script::RENEW.on([ticket.key.as_str()]).text(&ticket.id);
        let call = call.millis(TERM).millis(ticket.placeholder_lifetime);
        loop {
            let until_expiry = key_life.take().map_or(Duration::MAX, Duration::from_millis);
            sleep(until_expiry.saturating_sub(BEFORE_EXPIRY).min(RENEWAL)).await;
            match self.router.run(&call, Mode::Plain).await.map(|reply| reply.value) {
                Ok((true, life)) => key_life = life,
                Ok((false, _)) => return,
                Err(error) => tracing::debug!(key = ticket.key, %error, "cannot renew a claim"),
            }
        }
    }

    async fn release(&self, ticket: &Ticket) -> Result<(), StoreError> {
        let call = script::RELEASE.on([ticket.key.as_str()]).text(&ticket.id);
        let _changing = self.local.changing([ticket.key.as_str()]);
        self.router.run::<()>(&call, Mode::Plain).await.map(drop)
    }
}

/// 32 hexadecimal digits, the group first.
pub fn id_text(id: ClaimId) -> String {
    format!("{}{:016x}", group_text(id), id.serial)
}

pub fn group_text(id: ClaimId) -> String {
    format!("{:016x}", id.group)
}

/// What follows the stamps in a claim's line.
pub fn recipe_text(claim: &Claim<'_>) -> String {
    claim.need.recipe.map(|it| format!("{:016x}", it.digest)).unwrap_or_default()
}

pub fn parse_id(text: &str) -> Result<ClaimId, StoreError> {
    let number = |digits| u64::from_str_radix(digits, 16).ok();
    let id = text.split_at_checked(16).and_then(|(group, serial)| {
        Some(ClaimId { group: number(group)?, serial: number(serial)? })
    });
    id.ok_or_else(|| StoreError::Refused("the entry's ca:claims field is damaged".to_owned()))
}
