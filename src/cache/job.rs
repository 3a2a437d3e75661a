//! A read that needs the source. It owns its parts, since its load outlives a caller who disconnects.

use std::sync::Arc;

use tokio::time::Instant;

use super::{
    Admitted, Cache, Finding, Load, LoadFailure, LoadFailureKind, Loaded, Policy, Read, Sending,
    Storage,
};
use crate::{
    store::{Claim, ClaimId, Entry, Need, Origin, Recipe, WaitFor},
    telemetry::Outcome,
};

/// Why the source is called.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Miss,
    ForceRefresh,
    /// The look failed. The store may still grant a claim, which makes a fill safe.
    AfterFailedLook,
    /// The entry is another caller's. This one's reply is neither stored nor shared.
    OwnReply,
    /// The entry is another recipe's. The reply is not stored, but callers still share it.
    SharedReply,
    RefreshAhead,
    /// The source is thought to be down, and readers are getting the stale value meanwhile.
    Probe,
    /// A hit is loaded again, to see whether it was out of date.
    Audit,
}

impl Purpose {
    fn is_background(self) -> bool {
        matches!(self, Self::RefreshAhead | Self::Probe | Self::Audit)
    }
}

#[derive(Clone)]
pub(super) struct Job {
    pub key: String,
    pub policy: Policy,
    pub tags: Vec<String>,
    pub purpose: Purpose,
    /// The entry that the load would replace.
    pub previous: Option<Arc<Entry>>,
    pub load: Load,
}

/// A load's result as an entry, which is not stored yet.
pub(super) struct Draft {
    pub entry: Arc<Entry>,
    pub storage: Storage,
    /// Those that its claim does not have.
    pub more_tags: Vec<String>,
    /// With the result's own TTL.
    pub policy: Policy,
}

impl Job {
    pub fn new(read: Read<'_>, purpose: Purpose, previous: Option<Arc<Entry>>, load: Load) -> Self {
        let (key, tags) = (read.key.to_owned(), read.tags.to_vec());
        Self { key, policy: *read.policy, tags, purpose, previous, load }
    }

    pub fn need(&self) -> Need<'_> {
        self.policy.need(&self.tags)
    }

    /// What to report if this job runs the source, and nothing goes wrong.
    pub fn outcome(&self) -> Outcome {
        match self.purpose {
            Purpose::Miss => Outcome::Miss,
            Purpose::ForceRefresh | Purpose::RefreshAhead | Purpose::Probe | Purpose::Audit => {
                Outcome::Refresh
            }
            Purpose::AfterFailedLook => Outcome::Bypass,
            Purpose::OwnReply | Purpose::SharedReply => Outcome::Uncached,
        }
    }

    pub fn first_wait_for(&self) -> WaitFor {
        match self.purpose {
            Purpose::ForceRefresh => WaitFor::Nothing,
            // Another pod's load would leave nothing in the store to wait for.
            Purpose::SharedReply => WaitFor::OwnGroup,
            _ => WaitFor::AnyLoad,
        }
    }

    pub fn claim(&self, id: ClaimId, wait_for: WaitFor) -> Claim<'_> {
        let replaces = self.previous.as_ref().map(|entry| entry.etag.as_str());
        Claim { wait_for, replaces, ..self.policy.claim(&self.key, &self.tags, id) }
    }

    /// The previous entry, if it may stand in for a source that is down.
    pub fn stand_in(&self) -> Option<&Arc<Entry>> {
        self.previous.as_ref().filter(|entry| {
            let window = self.policy.windows_of(entry).if_error;
            self.need().expiry_of(entry).is_none_or(|expires| Instant::now() < expires + window)
        })
    }

    /// The origin of the entry that the source may be asked to confirm. A load of format 1 may have
    /// had another recipe, which a confirmation would pass off as this one.
    fn confirmable(&self) -> Option<(&Entry, &Origin)> {
        let previous = self.previous.as_deref()?;
        let origin = previous.origin.as_ref().filter(|origin| origin.loaded_at.is_some())?;
        let digest = |recipe: Option<Recipe>| recipe.map(|recipe| recipe.digest);
        (digest(origin.recipe) == digest(self.policy.recipe)).then_some((previous, origin))
    }

    fn draft(&self, loaded: Loaded, keeps_origins: bool) -> Result<Draft, LoadFailure> {
        let Loaded {
            finding,
            storage,
            status,
            ttl,
            tags,
            validator,
            head,
            windows,
            caller,
            needs_origin,
        } = loaded;
        let (form, recipe, loaded_at) =
            (self.policy.form, self.policy.recipe, Some(Instant::now()));
        let (data, origin) = match (finding, self.confirmable()) {
            (Finding::New(content, data), _) => {
                let windows = windows.map(Box::new);
                let origin = Origin {
                    status,
                    content,
                    form,
                    validator,
                    head,
                    windows,
                    recipe,
                    loaded_at,
                    caller,
                };
                (data.into(), origin)
            }
            (Finding::Unchanged, Some((previous, origin))) => {
                let head = head.or_else(|| origin.head.clone());
                (previous.data.clone(), Origin { head, recipe, loaded_at, ..origin.clone() })
            }
            (Finding::Unchanged, None) => {
                let message = "the source confirmed a value that was never sent to it";
                return Err(LoadFailure::new(LoadFailureKind::Answered, message));
            }
        };
        let more_tags = Vec::from_iter(tags.into_iter().filter(|tag| !self.tags.contains(tag)));
        // A result that has expired already is worth keeping only for a window that it asks for.
        let has_own_window = windows.is_some_and(|windows| !windows.longest().is_zero());
        let is_storable = (more_tags.is_empty() || self.policy.has_reply_tags)
            && (has_own_window || ttl.is_none_or(|ttl| !ttl.is_zero()))
            && (keeps_origins || !needs_origin || origin.content.is_absence());
        let storage = match storage {
            _ if self.outcome() == Outcome::Uncached => Storage::KeepEntry,
            Storage::Store if !is_storable => Storage::RemoveEntry,
            storage => storage,
        };
        let shortened = |own: Option<_>| own.into_iter().chain(ttl).min();
        let absence_ttl = self.policy.absence_ttl.filter(|_| keeps_origins);
        let policy = Policy {
            absence_ttl: absence_ttl.and_then(|own| shortened(Some(own))),
            ..self.policy.with_ttl(shortened(self.policy.ttl))
        };
        let entry = Arc::new(Entry { data, origin: Some(origin), ..Entry::default() });
        Ok(Draft { entry, storage, more_tags, policy })
    }
}

impl Cache {
    pub(super) async fn call_source(
        &self,
        job: &Job,
        admitted: Admitted,
    ) -> Result<Draft, LoadFailure> {
        // The source may have asked for a pause while this load was in the queue.
        self.recent.check_pause(job)?;
        let previous = job.confirmable().and(job.previous.clone());
        let started = Instant::now();
        let is_background = job.purpose.is_background();
        let sending = Sending { previous, waited: admitted.waited, is_background };
        let loaded = (job.load.run)(sending).await;
        admitted.finish(job.load.fingerprint, started.elapsed(), loaded.as_ref().err());
        let loaded = loaded.inspect_err(|failure| self.recent.note_failure(job, failure))?;
        let draft = job.draft(loaded, self.capabilities.annotations)?;
        if job.outcome() != Outcome::Uncached {
            self.recent.note_storage(job, draft.storage);
        }
        Ok(draft)
    }
}
