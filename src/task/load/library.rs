//! Every definition in the task files, and the references between them.

use std::{
    collections::{BTreeMap, HashSet},
    fmt::Display,
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::{
    Stamp,
    definition::{Definition, Role, mentions_source},
    files::{self, Projects},
};
use crate::{
    document::{self, Fields, Problem, nearest},
    json,
    task::{Fault, TaskType},
};

#[derive(Default)]
pub struct Library {
    by_key: BTreeMap<String, Vec<Definition>>,
    /// Those that belong to no task.
    pub faults: Vec<Fault>,
    /// Files that cannot be read, and are harmless unless a reference needs them.
    unreadable: Vec<Fault>,
    /// The project files that were looked for.
    pub consulted: Vec<Stamp>,
}

impl Library {
    pub fn read(paths: &[PathBuf]) -> Self {
        let (mut library, mut projects) = (Self::default(), Projects::default());
        let (mut seen, mut task_files) = (HashSet::new(), HashSet::new());
        for path in paths {
            let faults_before = library.faults.len();
            let mut holds_a_task = false;
            for file in files::json_files(path, &mut projects) {
                let Ok(file) = file.map_err(|fault| library.faults.push(fault)) else { continue };
                // Two paths, or a link, can lead to one file.
                let real = file.canonicalize().unwrap_or_else(|_| file.clone());
                if seen.insert(real.clone())
                    && library.add_file(&file, file == *path, &mut projects)
                {
                    task_files.insert(real.clone());
                }
                holds_a_task |= task_files.contains(&real);
            }
            if !holds_a_task && library.faults.len() == faults_before {
                let message = "holds no task; a task is a .json file with a key and attributes";
                library
                    .faults
                    .push(Fault { file: path.clone(), problem: Problem::new("", message) });
            }
        }
        Self { consulted: projects.consulted, ..library }
    }

    pub fn unread(cause: impl Display) -> Self {
        let fault = Fault { file: "--tasks".into(), problem: Problem::new("", cause) };
        Self { faults: vec![fault], ..Self::default() }
    }

    /// Returns whether the file holds a task.
    fn add_file(&mut self, file: &Path, was_named: bool, projects: &mut Projects) -> bool {
        let fault =
            |message: String| Fault { file: file.to_owned(), problem: Problem::new("", message) };
        let project = projects.around(file);
        let text = document::read_text(file);
        let parsed = text.clone().and_then(|text| {
            json::parse::<Value>(&text).map_err(|error| format!("is not valid JSON: {error}"))
        });
        let text = text.unwrap_or_default();
        let documents = match parsed {
            Ok(Value::Array(documents)) => documents,
            Ok(document) => vec![document],
            Err(message) => {
                let is_elsewhere = matches!(&project, Some(Ok(it)) if !it.keeps_tasks_at(file));
                let is_harmless = !was_named
                    && !mentions_source(&text)
                    && (is_elsewhere || declares_another_type(&text));
                if is_harmless { &mut self.unreadable } else { &mut self.faults }
                    .push(fault(message));
                return false;
            }
        };
        let repeated = json::refuse_repeated_names(&text).err().map(|it| fault(it.to_string()));
        let mut holds_a_task = false;
        for mut definition in
            documents.iter().filter_map(|it| Definition::parse(it, file.to_owned()))
        {
            definition.faults.extend(repeated.clone());
            definition.faults.extend(project.clone().and_then(Result::err));
            definition.project = project.clone().and_then(Result::ok);
            if definition.is_broken_cache_task() {
                self.faults.extend(definition.faults.iter().cloned());
            }
            holds_a_task |= definition.role != Role::Mapping;
            self.add(definition);
        }
        holds_a_task
    }

    fn add(&mut self, definition: Definition) {
        let namesakes = self.by_key.entry(definition.id.key.clone()).or_default();
        let is_mapping = |definition: &Definition| definition.role == Role::Mapping;
        let twin = namesakes.iter_mut().find(|other| {
            let is_named = !other.id.key.is_empty();
            is_named && other.id == definition.id && is_mapping(other) == is_mapping(&definition)
        });
        match twin {
            None => namesakes.push(definition),
            Some(twin) if twin.role == definition.role && twin.config == definition.config => {}
            Some(twin) => {
                let (id, other) = (&twin.id, definition.file.display());
                let message = format!(
                    "{id} is defined differently in {other}; remove one, or change its version"
                );
                let fault = twin.fault(Problem::new("key", message));
                if definition.served_type().is_some() && twin.served_type().is_none() {
                    *twin = definition;
                }
                twin.faults.push(fault);
            }
        }
    }

    pub fn served(&self) -> impl Iterator<Item = &Definition> {
        self.by_key.values().flatten().filter(|definition| definition.served_type().is_some())
    }

    /// Follows `{key, domain, version}` to a task or to a shared script. Without a domain it looks
    /// in the referrer's first.
    pub fn resolve(
        &self,
        reference: &Fields<'_>,
        from: &Definition,
        wants_mapping: bool,
    ) -> Result<&Definition, Problem> {
        let (key, domain) = (reference.required("key")?, reference.text("domain")?);
        let selector = reference.text("version")?.unwrap_or_default();
        let is_wanted = |it: &&Definition| (it.role == Role::Mapping) == wants_mapping;
        let namesakes: Vec<_> =
            self.by_key.get(&key).into_iter().flatten().filter(is_wanted).collect();
        let highest_in = |domain: &str| {
            let selected = namesakes
                .iter()
                .filter(|it| it.id.domain == domain && it.id.version.is_selected_by(&selector));
            selected.max_by_key(|it| &it.id.version).copied()
        };
        let only_domain = namesakes.first().map(|it| &it.id.domain);
        let only_domain =
            only_domain.filter(|only| namesakes.iter().all(|it| it.id.domain == **only));
        let found = highest_in(domain.as_ref().unwrap_or(&from.id.domain))
            .or_else(|| highest_in(""))
            .or_else(|| highest_in(only_domain.filter(|_| domain.is_none())?));
        found.ok_or_else(|| reference.problem("key", self.explain_dangling(&key, &namesakes)))
    }

    fn explain_dangling(&self, key: &str, namesakes: &[&Definition]) -> String {
        let ids: Vec<_> = namesakes.iter().map(|it| it.id.to_string()).collect();
        if !ids.is_empty() {
            return format!(
                "'{key}' is not there in that domain and version; there is {}",
                ids.join(", ")
            );
        }
        let others = self.by_key.keys().map(String::as_str).filter(|other| *other != key);
        let hint = match (self.unreadable.first(), nearest(key, others)) {
            (Some(fault), _) => format!("it may be in {fault}"),
            (None, Some(meant)) => format!("did you mean '{meant}'?"),
            (None, None) => "add its file to --tasks".to_owned(),
        };
        format!("nothing is named '{key}'; {hint}")
    }
}

/// Whether text that is not valid JSON still shows itself to be a task of a type we do not serve.
fn declares_another_type(text: &str) -> bool {
    let declared = text.split_once("\"type\"").and_then(|(_, rest)| {
        let rest = rest.trim_start_matches([':', '"', ' ', '\t', '\r', '\n']);
        let (name, _) = rest.split_once(|character: char| !character.is_ascii_alphanumeric())?;
        TaskType::parse(name)
    });
    declared.is_some_and(|task_type| !task_type.is_served())
}
