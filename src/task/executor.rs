//! Runs tasks for both doors.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use arc_swap::ArcSwapOption;
use http::HeaderMap;
use serde_json::Value;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::{
    Action, Address, Call, Catalog, Command, Done, ErrorKind, Fault, Plan, Reply, Task, TaskError,
    TaskType,
    cache_aside::{CacheAside, Lookup},
    keying::{self, Subject},
    state::{self, Record, StateCommand},
};
use crate::{
    cache::{Answer, Failure, Mode, Policy},
    document::{Fields, Problems},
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
        let mut address = Address { store: task.store.clone(), key: None };
        let result = async {
            let (plan, subject) = subject(task, call, &mut address).await?;
            match &plan.action {
                Action::CacheAside(action) => {
                    self.read(task, plan, action, call, &subject, &address).await
                }
                Action::State(command) => {
                    Box::pin(self.command(command, call, &subject, &address)).await
                }
            }
        }
        .await;
        Reply { address, result }
    }

    /// Deletes the entry that the same call would read.
    pub async fn delete(&self, task: &Task, call: &Call<'_>) -> Reply {
        let mut address = Address { store: task.store.clone(), key: None };
        let result = async {
            let (plan, subject) = subject(task, call, &mut address).await?;
            let delete = StateCommand::deleting(match &plan.action {
                Action::CacheAside(action) => action.policy.consistency,
                Action::State(command) => command.consistency(),
            });
            self.command(&delete, call, &Subject { mapped_config: None, ..subject }, &address).await
        }
        .await;
        Reply { address, result }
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
        Ok(self.locator.locate(store).await?.cache.invalidate_tag(tag).await?)
    }

    async fn read(
        &self,
        task: &Task,
        plan: &Plan,
        action: &CacheAside,
        call: &Call<'_>,
        subject: &Subject,
        address: &Address,
    ) -> Result<Done, TaskError> {
        if call.input.as_ref().is_some_and(|input| input.value.is_some()) {
            return Err(TaskError::bad_request(
                "a Cache-Aside task takes no 'value'; use a State Store set",
            ));
        }
        let (key, app_key) = (subject.required_key()?, address.key.as_deref().unwrap_or_default());
        let mut policy = action.policy;
        if let Some(config) = &subject.mapped_config {
            let ttl = Fields::of(config, "").and_then(|it| state::seconds(&it, "ttlInSeconds"));
            policy = policy.with_ttl(ttl.map_err(|it| TaskError::new(ErrorKind::Faulty, it))?);
        }
        let location = if policy.bypass && call.mode != Mode::CacheOnly {
            self.locator.locate_or_fail_over(&subject.store).await
        } else {
            self.locator.locate(&subject.store).await.map_err(Failure::Read)?
        };
        let (cache, stored_key) = (&location.cache, &location.stored_key(app_key));
        let lookup = Lookup { task, keying: &plan.keying, call, policy, cache, key, stored_key };
        let answer = action.read(lookup, &self.client).await?;
        let data = action.shape(task, call, [key, app_key, &subject.store], &answer).await?;
        Ok(Done::Read { answer, data })
    }

    async fn command(
        &self,
        command: &StateCommand,
        call: &Call<'_>,
        subject: &Subject,
        address: &Address,
    ) -> Result<Done, TaskError> {
        let mapped = subject.mapped_config.as_ref().map(mapped_command).transpose()?;
        let command = mapped.as_ref().unwrap_or(command);
        if !call.may_write && command.command != Some(Command::Get) {
            return Err(TaskError::new(
                ErrorKind::WrongMethod,
                "this task writes, so it needs POST",
            ));
        }
        // A mapping has seen the request's value, and has the last word.
        let value =
            call.input.as_ref().and_then(|it| it.value.as_ref()).filter(|_| mapped.is_none());
        let app_key = subject.required_key().map(|_| address.key.as_deref().unwrap_or_default());
        let (store, catalog) = (&*subject.store, self.catalog().await?);
        let location = self.locator.locate(store).await?;
        command.run(call, value, Record { store, location: &location, app_key }, &catalog).await
    }

    /// The state door's read of a key that `task` claims. `key` is without `custom:`.
    pub async fn read_through(
        &self,
        task: &Task,
        instance: &Instance,
        [key, stored_key]: [&str; 2],
        (mode, consistency): (Mode, Consistency),
    ) -> Result<Answer, TaskError> {
        static NO_HEADERS: LazyLock<HeaderMap> = LazyLock::new(HeaderMap::new);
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
        let policy = match consistency {
            Consistency::Strong => Policy { consistency, ..action.policy },
            Consistency::Eventual => action.policy,
        };
        let (call, cache) = (&Call::bare(&NO_HEADERS, mode), &instance.cache);
        let lookup = Lookup { task, keying, call, policy, cache, key, stored_key };
        action.read(lookup, &self.client).await
    }
}

/// Resolves the call's store and key, and notes them in `address`.
async fn subject<'t>(
    task: &'t Task,
    call: &Call<'_>,
    address: &mut Address,
) -> Result<(&'t Plan, Subject), TaskError> {
    let plan = task.plan()?;
    let subject = plan.keying.subject(task, call).await?;
    address.store = subject.store.clone();
    if let Ok(key) = subject.required_key() {
        keying::values_in(task, key)?;
        address.key = Some(plan.keying.app_key(key, call.headers)?);
    }
    Ok((plan, subject))
}

fn mapped_command(config: &Value) -> Result<StateCommand, TaskError> {
    let mut problems = Problems::default();
    let command =
        problems.note(Fields::of(config, "")).map(|it| StateCommand::parse(&it, &mut problems));
    match (command, problems.0.first()) {
        (Some(command), None) => Ok(command),
        (_, problem) => {
            let problem = problem.map(ToString::to_string).unwrap_or_default();
            Err(TaskError::new(
                ErrorKind::Faulty,
                format_args!("after the task's mapping, {problem}"),
            ))
        }
    }
}
