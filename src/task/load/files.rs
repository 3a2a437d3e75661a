//! Finds the files under a `--tasks` path, and the vNext project that each belongs to.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde_json::Value;
use walkdir::WalkDir;

use crate::{
    document::{self, Fields, Problem},
    json,
    task::{Fault, version::Version},
};

pub const PROJECT_FILE: &str = "vnext.config.json";

/// The first vNext runtime that caches mapped values.
const CACHES_MAPPED_SINCE: &str = "0.0.99";

pub struct Project {
    pub root: PathBuf,
    components: PathBuf,
    tasks: PathBuf,
    pub caches_mapped: bool,
}

impl Project {
    fn read(root: &Path) -> Result<Self, Problem> {
        let text =
            document::read_text(&root.join(PROJECT_FILE)).map_err(|it| Problem::new("", it))?;
        let config: Value = json::parse(&text).map_err(|it| Problem::new("", it))?;
        let config = Fields::of(&config, "")?;
        let runtime = config.parsed("runtimeVersion", "a version such as 0.0.99", |text| {
            Version::parse(text.trim_start_matches(['v', '^', '~']))
        })?;
        let paths = config.object("paths")?;
        let path =
            |name| paths.as_ref().map(|paths| paths.text(name)).transpose().map(Option::flatten);
        let components = root.join(path("componentsRoot")?.unwrap_or_default());
        Ok(Self {
            root: root.to_owned(),
            tasks: components.join(path("tasks")?.as_deref().unwrap_or("Tasks")),
            components,
            caches_mapped: runtime >= Version::parse(CACHES_MAPPED_SINCE),
        })
    }

    pub fn keeps_tasks_at(&self, file: &Path) -> bool {
        std::path::absolute(file).is_ok_and(|file| file.starts_with(&self.tasks))
    }
}

/// The projects by their folders, each read once.
#[derive(Default)]
pub struct Projects(HashMap<PathBuf, Option<Result<Arc<Project>, Fault>>>);

impl Projects {
    /// The nearest project at or above `path`, so that a task means the same however it is reached.
    pub fn around(&mut self, path: &Path) -> Option<Result<Arc<Project>, Fault>> {
        std::path::absolute(path).ok()?.ancestors().find_map(|folder| {
            let read = || {
                let file = Some(folder.join(PROJECT_FILE)).filter(|file| file.is_file())?;
                Some(Project::read(folder).map(Arc::new).map_err(|problem| Fault { file, problem }))
            };
            self.0.entry(folder.to_owned()).or_insert_with(read).clone()
        })
    }
}

/// The JSON files under `path`, or `path` itself if it is a file. Links are followed, and hidden
/// names skipped, which reads a ConfigMap's files once each.
pub fn json_files(path: &Path, projects: &mut Projects) -> Vec<Result<PathBuf, Fault>> {
    // The rest of a project holds copies of its components, such as a build's output.
    let project =
        projects.around(path).and_then(Result::ok).filter(|_| path.join(PROJECT_FILE).is_file());
    let components = project.as_ref().and_then(|it| it.components.strip_prefix(&it.root).ok());
    let root =
        components.map(|it| path.join(it)).filter(|it| it.is_dir()).unwrap_or(path.to_owned());

    let is_json = |path: &Path| path.extension().is_some_and(|it| it.eq_ignore_ascii_case("json"));
    let walk =
        WalkDir::new(&root).follow_links(true).sort_by(|a, b| a.file_name().cmp(b.file_name()));
    let visible =
        walk.into_iter().filter_entry(|entry| entry.depth() == 0 || !is_skipped(entry.path()));
    let found = visible.filter_map(|entry| match entry {
        Ok(entry) => {
            let is_wanted = entry.path().is_file() && (entry.depth() == 0 || is_json(entry.path()));
            is_wanted.then(|| Ok(entry.path().to_owned()))
        }
        // A link back up the tree, or a dead link to something else, hides no task.
        Err(error) if error.loop_ancestor().is_some() => None,
        Err(error) => {
            let file = error.path().unwrap_or(&root).to_owned();
            let may_hide_tasks =
                file == root || (!is_skipped(&file) && (is_json(&file) || file.is_dir()));
            let cause = error.io_error().map(ToString::to_string).unwrap_or_default();
            let problem = Problem::new("", format_args!("cannot be read: {cause}"));
            may_hide_tasks.then_some(Err(Fault { file, problem }))
        }
    });
    found.collect()
}

fn is_skipped(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    name.as_encoded_bytes().starts_with(b".") || name == "node_modules"
}
