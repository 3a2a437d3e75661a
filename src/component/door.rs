//! What the state door makes of a key: a task's entry, a tag, one of our probes, or plain state.

use std::sync::Arc;

use tonic::{Request, Status};

use super::{
    INSTANCE_HEADER, convert,
    proto::{GetRequest, GetResponse},
    status,
};
use crate::{
    cache::{Answer, Mode},
    instance::Instance,
    key, limits,
    store::{Change, Entry, Metadata, StoreError, Write, sidecar::Route},
    task::{Executor, StateRead, TaskError},
    telemetry::Outcome,
};

pub(super) struct StateDoor {
    pub executor: Arc<Executor>,
}

pub(super) fn instance_name<T>(request: &Request<T>) -> &str {
    request.metadata().get(INSTANCE_HEADER).and_then(|name| name.to_str().ok()).unwrap_or_default()
}

/// A source's own "there is no such thing" is the one failure that reads as a miss.
fn means_absent(status: u16) -> bool {
    matches!(status, 404 | 410)
}

fn respond(entry: Option<&Arc<Entry>>, outcome: Option<Outcome>) -> GetResponse {
    convert::get_response(entry.filter(|entry| !means_absent(entry.status())), outcome)
}

/// A call that one of our instances made to its backing store must not arrive at another.
pub(super) fn refuse_loop(metadata: &Metadata) -> Result<(), Status> {
    if Route::Backing.marks(metadata) {
        let message = "backingStore must name a store of another type than state.cache-aside";
        return Err(Status::failed_precondition(message));
    }
    Ok(())
}

impl StateDoor {
    /// An instance that we have no Init for is unavailable. A miss would be a wrong answer.
    pub fn instance<T>(&self, request: &Request<T>) -> Result<Arc<Instance>, Status> {
        let name = instance_name(request);
        self.executor.locator.instance(name).ok_or_else(|| {
            Status::unavailable(format!(
                "store '{name}' has had no Init, and none is remembered; restart daprd, and keep \
                 --state-dir across restarts"
            ))
        })
    }

    pub async fn read(
        &self,
        instance: &Arc<Instance>,
        get: &GetRequest,
    ) -> Result<GetResponse, Status> {
        convert::check_key(&get.key)?;
        refuse_loop(&get.metadata)?;
        let app_key = key::app_key(&get.key).unwrap_or_default();
        match app_key.strip_prefix(key::CUSTOM) {
            Some(key) => self.read_custom(instance, key, get).await,
            None if self.executor.locator.intercept(instance, &get.key, app_key) => {
                Ok(respond(None, None))
            }
            None => Ok(respond(read_plain(instance, get).await?.as_ref(), None)),
        }
    }

    async fn read_custom(
        &self,
        instance: &Instance,
        key: &str,
        get: &GetRequest,
    ) -> Result<GetResponse, Status> {
        let mode = convert::mode(&get.metadata)?;
        let loaded = self.executor.loaded();
        // Before the tasks have loaded, or where none can run, what is stored is the whole answer.
        let looks_first = loaded.is_none() || instance.settings.is_encrypted;
        if mode == Mode::CacheOnly || (mode == Mode::ReadThrough && looks_first) {
            let entry = read_plain(instance, get).await?;
            if entry.is_some() || mode == Mode::CacheOnly {
                let outcome = if entry.is_some() { Outcome::Hit } else { Outcome::Miss };
                return Ok(respond(entry.as_ref(), Some(outcome)));
            }
        }
        let catalog = match loaded {
            Some(catalog) => catalog,
            None => self.executor.catalog().await.map_err(status::of_task)?,
        };
        let Some(task) = catalog.claimant(&instance.name, key) else {
            return Ok(respond(read_plain(instance, get).await?.as_ref(), None));
        };
        let consistency = convert::consistency(get.consistency());
        let trace = &convert::trace_context(&get.metadata);
        let read = StateRead { key, stored_key: &get.key, mode, consistency, trace };
        answer(self.executor.read_through(task, instance, read).await)
    }

    /// Separates the deletes that invalidate tags from the writes, and gives each prefill the tags
    /// of the task that claims its key.
    async fn sort_out(
        &self,
        instance: &Instance,
        requested: Vec<Write>,
    ) -> Result<(Vec<Write>, Vec<String>), Status> {
        let (mut writes, mut invalidated) = (Vec::new(), Vec::new());
        for mut write in requested {
            refuse_loop(&write.metadata)?;
            let app_key = key::app_key(&write.key).unwrap_or_default();
            match (&mut write.change, app_key.strip_prefix(key::TAG)) {
                (Change::Delete, Some(tag)) => {
                    invalidated.push(tag.to_owned());
                    continue;
                }
                (Change::Set { tags, .. }, _) if app_key.starts_with(key::CUSTOM) => {
                    let catalog = self.executor.catalog().await.map_err(status::of_task)?;
                    *tags = catalog.tags_of(&instance.name, app_key);
                }
                _ => {}
            }
            writes.push(write);
        }
        Ok((writes, invalidated))
    }

    /// Makes each write on its own.
    pub async fn write(&self, instance: &Instance, writes: Vec<Write>) -> Result<(), Status> {
        let (writes, tags) = self.sort_out(instance, writes).await?;
        let _fence = instance.fence_outside_loads(&writes).await.map_err(not_written)?;
        let failures = instance.cache.write_each(writes).await;
        let is_down = failures.iter().any(|(_, error)| matches!(error, StoreError::Unavailable(_)));
        if !is_down {
            invalidate(instance, &tags).await?;
        }
        status::of_batch(&failures)
    }

    /// Tags are no part of the atomic step, since a store may keep them elsewhere. They go first, so
    /// that a failure to invalidate leaves the state as it was, and again last, so that no load
    /// which saw the state from before survives.
    pub async fn write_atomically(
        &self,
        instance: &Instance,
        writes: Vec<Write>,
        metadata: Metadata,
    ) -> Result<(), Status> {
        let (writes, tags) = self.sort_out(instance, writes).await?;
        let _fence = instance.fence_outside_loads(&writes).await.map_err(not_written)?;
        invalidate(instance, &tags).await?;
        if !writes.is_empty() {
            let result = instance.cache.transact(writes, metadata).await;
            result.map_err(|error| status::of_store(&error, "the transaction failed"))?;
            invalidate(instance, &tags).await?;
        }
        Ok(())
    }
}

fn not_written(error: StoreError) -> Status {
    status::of_store(&error, "nothing was written")
}

async fn read_plain(instance: &Instance, get: &GetRequest) -> Result<Option<Arc<Entry>>, Status> {
    let consistency = convert::consistency(get.consistency());
    let entry = instance.cache.get(&get.key, consistency, &get.metadata).await;
    entry.map_err(|error| status::of_store(&error, "cannot read"))
}

async fn invalidate(instance: &Instance, tags: &[String]) -> Result<(), Status> {
    for tag in tags {
        let result = instance.cache.invalidate_tag(tag).await;
        result.map_err(|it| {
            status::of_store(&it, &format!("cannot invalidate {}", status::quoted(tag)))
        })?;
    }
    Ok(())
}

fn answer(result: Result<Answer, TaskError>) -> Result<GetResponse, Status> {
    match result {
        Ok(Answer { entry: Some(entry), .. }) if entry.data.bytes().len() > limits::VALUE_BYTES => {
            let error = StoreError::TooLarge(entry.data.bytes().len());
            Err(status::of_store(&error, "the source's reply is too large for the state API"))
        }
        Ok(answer) => Ok(respond(answer.entry.as_ref(), Some(answer.outcome))),
        Err(error) if error.source_status.is_some_and(means_absent) => {
            Ok(respond(None, Some(Outcome::Miss)))
        }
        Err(error) => Err(status::of_task(error)),
    }
}
