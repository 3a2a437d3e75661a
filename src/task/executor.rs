//! Runs tasks for both doors.

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwapOption;
use http::HeaderMap;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::{
    Action, Call, Catalog, Command, Done, ErrorKind, Fault, Plan, Reply, Task, TaskError, TaskType,
    cache_aside::{CacheAside, Lookup},
    keying,
    state::StateCommand,
    subject::Subject,
};
use crate::{
    cache::{Answer, Failure, Mode, Policy},
    instance::{Instance, Locator},
    key,
    source::Client,
    store::Consistency,
};

/// The first load may have to build the script host.
const FIRST_LOAD_LIMIT: Duration = Duration::from_secs(60);

pub struct Executor {
    pub locator: Arc<Locator>,
    pub client: Arc<Client>,
    catalog: ArcSwapOption<Catalog>,
    has_loaded: CancellationToken,
    /// The faults of a reload that was not adopted.
    rejected: parking_lot::Mutex<Vec<Fault>>,
}

/// The state door's read of a key that a task claims.
pub struct StateRead<'a> {
    /// Without daprd's prefix or `custom:`.
    pub key: &'a str,
    pub stored_key: &'a str,
    pub mode: Mode,
    pub consistency: Consistency,
    /// The trace headers, which are the only ones that this door has.
    pub trace: &'a HeaderMap,
}

impl Executor {
    pub fn new(locator: Arc<Locator>, client: Client) -> Self {
        let (catalog, has_loaded, rejected) = Default::default();
        Self { locator, client: Arc::new(client), catalog, has_loaded, rejected }
    }

    /// Adopts `catalog`, unless it has faults and the one in use has none. Returns whether it did.
    pub fn offer(&self, catalog: Catalog) -> bool {
        let faults: Vec<_> = catalog.faults().into_iter().cloned().collect();
        let is_adopted = faults.is_empty() || !self.is_ready();
        *self.rejected.lock() = if is_adopted { Vec::new() } else { faults };
        if is_adopted {
            self.catalog.store(Some(Arc::new(catalog)));
            self.has_loaded.cancel();
        }
        is_adopted
    }

    /// Whether a load has had no fault.
    pub fn is_ready(&self) -> bool {
        self.loaded().is_some_and(|catalog| catalog.faults().is_empty())
    }

    pub fn rejected_faults(&self) -> Vec<Fault> {
        self.rejected.lock().clone()
    }

    pub fn loaded(&self) -> Option<Arc<Catalog>> {
        self.catalog.load_full()
    }

    /// Waits for the first load.
    pub async fn catalog(&self) -> Result<Arc<Catalog>, TaskError> {
        if let Some(catalog) = self.loaded() {
            return Ok(catalog);
        }
        let loaded = Box::pin(timeout(FIRST_LOAD_LIMIT, self.has_loaded.cancelled())).await;
        let still_loading =
            || TaskError::new(ErrorKind::Unavailable, "the tasks are still loading");
        loaded.ok().and_then(|()| self.loaded()).ok_or_else(still_loading)
    }

    /// Why an SDK's read of this task's keys will not read through, if that is known.
    pub fn why_no_read_through(&self, task: &Task) -> Option<String> {
        task.pattern.as_ref().filter(|_| task.task_type == TaskType::CACHE_ASIDE)?;
        self.locator.known(&task.store).filter(|location| !location.reads_through)?;
        let is_encrypted =
            self.locator.instance(&task.store).is_some_and(|it| it.settings.is_encrypted);
        let cause = if is_encrypted {
            "is encrypted"
        } else {
            "is not a state.cache-aside store of this process"
        };
        Some(format!("'{}' {cause}, so the state API will not read through", task.store))
    }

    /// Runs a task of either type.
    pub async fn run(&self, task: &Task, call: &Call<'_>) -> Reply {
        let subject = match Subject::of(task, call).await {
            Ok(subject) => subject,
            Err(error) => return Reply::refused(task, error),
        };
        let result = match &subject.plan.action {
            Action::CacheAside(action) => self.read(action, &subject).await,
            Action::State(command) => Box::pin(self.mapped_command(command, &subject)).await,
        };
        subject.reply(result)
    }

    /// Deletes the entry that the same call would read.
    pub async fn delete(&self, task: &Task, call: &Call<'_>) -> Reply {
        let subject = match Subject::of(task, call).await {
            Ok(subject) => subject,
            Err(error) => return Reply::refused(task, error),
        };
        let delete = StateCommand::deleting(match &subject.plan.action {
            Action::CacheAside(action) => action.policy.consistency,
            Action::State(command) => command.consistency(),
        });
        let result = self.command(&delete, &subject).await;
        subject.reply(result)
    }

    /// Deletes every entry of the task's key or pattern, and every caller's variant of them.
    pub async fn delete_entries(&self, task: &Task) -> Result<Done, TaskError> {
        let keying = &task.plan()?.keying;
        let fixed = keying.fixed.as_deref().filter(|_| keying.computed.is_none());
        let Some(start) = task.pattern.as_ref().map(|pattern| pattern.literal_prefix()).or(fixed)
        else {
            return Err(TaskError::bad_request(
                "only a fixed key or a keyPattern tells which entries are a task's",
            ));
        };
        let location = self.locator.locate(&task.store).await?;
        let namespace = location.stored_key(key::CUSTOM);
        let is_tasks = |key: &str| task.pattern.as_ref().map_or(key == start, |it| it.matches(key));
        let matches = |stored_key: &str| {
            let key =
                stored_key.strip_prefix(&namespace).filter(|key| !key.contains(key::SEPARATOR));
            key.is_some_and(|key| {
                is_tasks(key) || keying::without_variant(key).is_some_and(is_tasks)
            })
        };
        let count =
            location.cache.delete_matching(&format!("{namespace}{start}"), &matches).await?;
        Ok(Done::Deleted { count })
    }

    pub async fn invalidate_tag(&self, store: &str, tag: &str) -> Result<(), TaskError> {
        // A misspelt name must not look invalidated.
        let is_new = self.locator.makes_up_stores() && self.locator.known(store).is_none();
        if is_new && !self.catalog().await?.stores().contains(store) {
            return Err(TaskError::new(ErrorKind::NotFound, "no task uses a store of that name"));
        }
        Ok(self.locator.locate(store).await?.cache.invalidate_tag(tag).await?)
    }

    async fn read(&self, action: &CacheAside, subject: &Subject<'_>) -> Result<Done, TaskError> {
        let Subject { task, plan, call, ref store, .. } = *subject;
        if call.value().is_some() {
            return Err(TaskError::bad_request(
                "a Cache-Aside task takes no 'value'; use a State Store set",
            ));
        }
        let (app_key, policy) = (subject.key()?, action.policy_for(subject)?);
        let location = if policy.bypass && call.mode != Mode::CacheOnly {
            self.locator.locate_or_fail_over(store).await
        } else {
            self.locator.locate(store).await.map_err(Failure::Read)?
        };
        let (key, stored_key) = (app_key.task_key(), &location.stored_key(app_key.as_str()));
        let (keying, cache) = (&plan.keying, &location.cache);
        let lookup = Lookup { task, keying, call, policy, cache, key, stored_key };
        let answer = action.read(lookup, &self.client).await?;
        let data = action.shape(subject, &answer).await?;
        Ok(Done::Read { answer, data })
    }

    /// Runs the task's command, or the one that its mapping made of it.
    async fn mapped_command(
        &self,
        own: &StateCommand,
        subject: &Subject<'_>,
    ) -> Result<Done, TaskError> {
        let mapped = subject.mapped_config.as_ref().map(StateCommand::mapped).transpose()?;
        self.command(mapped.as_ref().unwrap_or(own), subject).await
    }

    async fn command(
        &self,
        command: &StateCommand,
        subject: &Subject<'_>,
    ) -> Result<Done, TaskError> {
        if !subject.call.may_write && command.command != Some(Command::Get) {
            let message = "this task writes, so it needs POST";
            return Err(TaskError::new(ErrorKind::WrongMethod, message));
        }
        let catalog = self.catalog().await?;
        let location = self.locator.locate(&subject.store).await?;
        command.run(subject, &location, &catalog).await
    }

    /// Reads through for the state door, under the policy of the task that claims the key.
    pub async fn read_through(
        &self,
        task: &Task,
        instance: &Instance,
        read: StateRead<'_>,
    ) -> Result<Answer, TaskError> {
        let refuse = |why| {
            let message = format_args!("task {} cannot read through: {why}", task.id.key);
            Err(TaskError::new(ErrorKind::Faulty, message))
        };
        let Plan { keying, action: Action::CacheAside(action) } = task.plan()? else {
            return refuse("it has no source");
        };
        if !keying.vary_by.is_empty() {
            return refuse("it needs the caller's headers, which only the task door has");
        }
        if instance.settings.is_encrypted {
            return refuse("daprd cannot decrypt what it did not encrypt; use the task door");
        }
        let StateRead { key, stored_key, mode, consistency, trace } = read;
        let policy = match consistency {
            Consistency::Strong => Policy { consistency, ..action.policy },
            Consistency::Eventual => action.policy,
        };
        let (call, cache) = (&Call::bare(trace, mode), &instance.cache);
        let lookup = Lookup { task, keying, call, policy, cache, key, stored_key };
        action.read(lookup, &self.client).await
    }
}
