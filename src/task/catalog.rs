//! The loaded tasks: by name for the task door, and by the keys that they claim for the state door.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use super::{ErrorKind, Fault, Task, TaskError, TaskType, keying};
use crate::{
    document::{Problem, nearest},
    key::{self, PatternIndex},
};

#[derive(Default)]
pub struct Catalog {
    /// Each key's tasks by domain, and the highest version first.
    by_key: HashMap<String, Vec<Arc<Task>>>,
    by_store: HashMap<Arc<str>, Claims>,
    /// Those that belong to no task, such as a file that is not JSON.
    file_faults: Vec<Fault>,
}

#[derive(Default)]
struct Claims {
    patterns: PatternIndex<Arc<Task>>,
    /// Tasks that tag the entry of a fixed key.
    tagged_keys: HashMap<String, Vec<Arc<Task>>>,
}

impl Catalog {
    pub(super) fn new(mut tasks: Vec<Task>, file_faults: Vec<Fault>) -> Self {
        tasks.sort_by(|a, b| {
            (&a.id.key, &a.id.domain, &b.id.version).cmp(&(&b.id.key, &b.id.domain, &a.id.version))
        });
        let claimants = claimants(&tasks);
        for (index, message) in overlaps(&tasks) {
            if let Some(task) = tasks.get_mut(index) {
                let problem = Problem::new("attributes.config.keyPattern", message);
                task.faults.push(Fault { file: task.file.clone(), problem });
                task.plan = None;
            }
        }
        let mut catalog = Self { file_faults, ..Self::default() };
        for (index, task) in tasks.into_iter().map(Arc::new).enumerate() {
            let claims = catalog.by_store.entry(task.store.clone()).or_default();
            let keying = task.plan.as_ref().map(|plan| &plan.keying);
            if let Some(pattern) = task.pattern.as_ref().filter(|_| claimants.contains(&index)) {
                claims.patterns.insert(pattern, task.clone());
            } else if let Some(key) =
                keying.filter(|it| !it.tags.is_empty()).and_then(|it| it.fixed.clone())
            {
                claims.tagged_keys.entry(key).or_default().push(task.clone());
            }
            catalog.by_key.entry(task.id.key.clone()).or_default().push(task);
        }
        catalog
    }

    /// In order of key, domain and falling version.
    pub fn tasks(&self) -> impl Iterator<Item = &Arc<Task>> {
        self.by_key.iter().collect::<BTreeMap<_, _>>().into_values().flatten()
    }

    /// Each once, though a faulty source can fail several tasks.
    pub fn faults(&self) -> Vec<&Fault> {
        let mut seen = HashSet::new();
        let all = self.file_faults.iter().chain(self.tasks().flat_map(|task| &task.faults));
        all.filter(|fault| seen.insert(fault.to_string())).collect()
    }

    pub fn stores(&self) -> HashSet<String> {
        self.by_store.keys().map(ToString::to_string).collect()
    }

    pub fn find(
        &self,
        key: &str,
        domain: Option<&str>,
        version: Option<&str>,
    ) -> Result<&Arc<Task>, TaskError> {
        let not_found = |message| TaskError::new(ErrorKind::NotFound, message);
        let Some(tasks) = self.by_key.get(key) else {
            let meant = nearest(key, self.by_key.keys().map(String::as_str));
            let hint = meant.map(|meant| format!("; did you mean '{meant}'?")).unwrap_or_default();
            return Err(not_found(format!("no cache task is named '{key}'{hint}")));
        };
        let domain_of =
            |task: Option<&Arc<Task>>| task.map(|task| task.id.domain.as_str()).map(str::to_owned);
        if domain.is_none()
            && tasks.len() > 1
            && domain_of(tasks.first()) != domain_of(tasks.last())
        {
            return Err(TaskError::bad_request(format_args!(
                "several domains have '{key}'; give 'domain'"
            )));
        }
        let is_meant = |task: &&Arc<Task>| {
            domain.is_none_or(|domain| domain == task.id.domain)
                && version.is_none_or(|version| task.id.version.is_selected_by(version))
        };
        tasks.iter().find(is_meant).ok_or_else(|| {
            let ids: Vec<_> = tasks.iter().map(|task| task.id.to_string()).collect();
            not_found(format!("no such domain or version; there is {}", ids.join(", ")))
        })
    }

    /// The task whose pattern matches `key`, which is without `custom:`.
    pub fn claimant(&self, store: &str, key: &str) -> Option<&Arc<Task>> {
        self.by_store.get(store)?.patterns.find(key)
    }

    /// The tags that an explicit write to `app_key` must carry for its tasks to use it.
    pub fn tags_of(&self, store: &str, app_key: &str) -> Vec<String> {
        let (Some(claims), Some(key)) =
            (self.by_store.get(store), app_key.strip_prefix(key::CUSTOM))
        else {
            return Vec::new();
        };
        let key = keying::without_variant(key).unwrap_or(key);
        let tasks =
            claims.tagged_keys.get(key).into_iter().flatten().chain(claims.patterns.find(key));
        let tags_from = |task: &Arc<Task>| {
            Some(task.plan.as_ref()?.keying.tags(&keying::values_in(task, key).ok()?))
        };
        let mut tags: Vec<_> = tasks.filter_map(tags_from).flatten().collect();
        tags.sort_unstable();
        tags.dedup();
        tags
    }
}

/// The positions of the tasks that claim their patterns. An older version claims its own only if no
/// newer one of that task could match the same keys, so its readers keep reading through.
fn claimants(sorted: &[Task]) -> HashSet<usize> {
    let mut claimants = HashSet::new();
    let indexed: Vec<_> = sorted.iter().enumerate().collect();
    let is_same_task = |(_, a): &(_, &Task), (_, b): &(_, &Task)| a.id.is_same_task(&b.id);
    for versions in indexed.chunk_by(is_same_task) {
        let mut claimed = PatternIndex::<&str>::default();
        for (index, task) in versions.iter().filter(|(_, it)| it.task_type == TaskType::CACHE_ASIDE)
        {
            if let Some(pattern) = &task.pattern
                && !claimed.overlapping(pattern).contains(&&&*task.store)
            {
                claimed.insert(pattern, &task.store);
                claimants.insert(*index);
            }
        }
    }
    claimants
}

/// A message for each task that could fill another task's entries, whichever version of it.
fn overlaps(tasks: &[Task]) -> Vec<(usize, String)> {
    let mut by_store = HashMap::<&str, PatternIndex<&Task>>::new();
    let patterned = || {
        let cache_asides =
            tasks.iter().enumerate().filter(|(_, it)| it.task_type == TaskType::CACHE_ASIDE);
        cache_asides.filter_map(|(index, task)| Some((index, task, task.pattern.as_ref()?)))
    };
    for (_, task, pattern) in patterned() {
        by_store.entry(&task.store).or_default().insert(pattern, task);
    }
    let overlap = |(index, task, pattern): (usize, &Task, _)| {
        let others = by_store.get(&*task.store)?.overlapping(pattern);
        let other = others.into_iter().find(|other| !other.id.is_same_task(&task.id))?;
        let message = format!(
            "{pattern} can match the same keys in '{}' as {} of task {}; give one a literal part of its own",
            task.store,
            other.pattern.as_ref()?,
            other.id
        );
        Some((index, message))
    };
    patterned().filter_map(overlap).collect()
}
