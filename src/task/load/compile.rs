//! Turns one definition's `config` into a task that can run, or into its faults.

use std::{sync::Arc, time::Duration};

use http::HeaderName;

use super::{
    Loader, Stamp,
    definition::{CONFIG, Definition},
    library::Library,
};
use crate::{
    cache::Policy,
    document::{Fields, Problem, Problems},
    key::{Pattern, placeholder},
    mapping::{InputTransform, MappingError, OutputTransform, Script},
    sidecar::TOKEN_HEADER,
    store::Form,
    task::{
        Action, Fault, Plan, RESERVED_PARAMETERS, Task, TaskType,
        cache_aside::CacheAside,
        keying::{self, Keying},
        origin::{Origin, Step},
        state::{self, StateCommand},
    },
};

#[rustfmt::skip]
const CACHE_ASIDE_FIELDS: [&str; 19] = [
    "key", "keyPattern", "keyExpression", "storeName", "ttlInSeconds", "consistency", "sourceTask",
    "sourceMapping", "sourceInput", "sourceOutput", "bypassOnCacheError", "forceRefresh",
    "varyByHeaders", "mapping", "cacheMapped", "staleIfErrorInSeconds", "refreshAheadInSeconds",
    "ttlJitterInSeconds", "cacheTags",
];

#[rustfmt::skip]
const STATE_STORE_FIELDS: [&str; 15] = [
    "command", "storeName", "key", "keyPattern", "keyExpression", "keys", "query", "value",
    "ttlInSeconds", "etag", "concurrency", "consistency", "metadata", "varyByHeaders", "mapping",
];

/// Left out of the `config` that a mapping is sent with every call.
const SCRIPT_FIELDS: [&str; 5] =
    ["mapping", "keyExpression", "sourceMapping", "sourceInput", "sourceOutput"];

/// What a load may take on top of its source's timeout, for its mappings.
const MAPPING_ALLOWANCE: Duration = Duration::from_secs(10);

/// The name that tasks from requests are counted under.
const REQUESTED: &str = "vnext-execution";

pub struct Compiler<'a> {
    pub(super) loader: &'a Loader,
    pub(super) library: &'a Library,
    pub(super) definition: &'a Definition,
    /// In the definition's own file.
    pub(super) problems: Problems,
    /// In any file.
    pub(super) faults: Vec<Fault>,
    pub(super) warnings: Vec<String>,
    pub(super) script_files: Vec<Stamp>,
}

struct Mappings {
    input: Option<Step<InputTransform>>,
    output: Option<Step<OutputTransform>>,
    on_read: Option<Script>,
}

impl<'a> Compiler<'a> {
    pub fn new(loader: &'a Loader, library: &'a Library, definition: &'a Definition) -> Self {
        let (problems, warnings, script_files) = Default::default();
        let faults = definition.faults.clone();
        Self { loader, library, definition, problems, faults, warnings, script_files }
    }

    /// Also returns the script files that it looked for.
    pub async fn compile(mut self) -> (Task, Vec<Stamp>) {
        let definition = self.definition;
        let task_type = definition.served_type().unwrap_or(TaskType::CACHE_ASIDE);
        let (mut store, mut pattern, mut plan) = (None, None, None);
        let misplaced = |name: &&String| {
            let mut known = CACHE_ASIDE_FIELDS.iter().chain(&STATE_STORE_FIELDS);
            known.any(|known| known.eq_ignore_ascii_case(name))
        };
        self.problems.0.extend(definition.beside_config.iter().filter(misplaced).map(|name| {
            Problem::new(format!("attributes.{name}"), "would be ignored here; move it into config")
        }));
        if let Some(config) = self.problems.note(Fields::of(&definition.config, CONFIG)) {
            store = self.problems.or_default(config.text("storeName"));
            pattern = self.problems.or_default(key_pattern(&config));
            plan = if task_type == TaskType::CACHE_ASIDE {
                self.cache_aside(&config, pattern.as_ref()).await
            } else {
                Some(self.state_store(&config).await)
            };
        }
        self.faults.extend(self.problems.0.into_iter().map(|problem| definition.fault(problem)));
        let task = Task {
            id: definition.id.clone(),
            task_type,
            file: definition.file.clone(),
            store: store.as_deref().unwrap_or(&self.loader.default_store).into(),
            pattern,
            plan: plan.filter(|_| self.faults.is_empty()),
            faults: self.faults,
            warnings: self.warnings,
        };
        (task, self.script_files)
    }

    async fn state_store(&mut self, config: &Fields<'_>) -> Plan {
        self.warnings.extend(config.unknown(&STATE_STORE_FIELDS).iter().map(Problem::to_string));
        let keying = self.keying(config, &STATE_STORE_FIELDS).await;
        let command = StateCommand::parse(config, &mut self.problems);
        if keying.mapping.is_none() && config.filled("command") == Ok(None) {
            self.problems.0.push(config.problem("command", "is required: get, set or delete"));
        }
        Plan { keying, action: Action::State(command) }
    }

    async fn cache_aside(
        &mut self,
        config: &Fields<'_>,
        pattern: Option<&Pattern>,
    ) -> Option<Plan> {
        self.problems.0.extend(config.unknown(&CACHE_ASIDE_FIELDS));
        let mut keying = self.keying(config, &CACHE_ASIDE_FIELDS).await;
        let always_refreshes =
            self.problems.or_default(config.flag("forceRefresh")).unwrap_or(false);
        let mut policy = self.policy(config);
        let mappings = self.mappings(config).await;
        let source = self.source(config);
        // Without the pattern that it was meant to have, every placeholder would be a fault too.
        if pattern.is_none() && config.filled("keyPattern") != Ok(None) {
            return None;
        }
        keying.tags = self.problems.or_default(tags(config, pattern));
        let source = source?;

        // A mapping that does not compile would have finished the request, so that is no fault too.
        let has_input = mappings.as_ref().is_none_or(|mappings| mappings.input.is_some());
        if !has_input && source.source.drops_body() {
            self.warnings.push("the source's body is not sent with GET; give it a method".into());
        }
        match source.try_out(pattern, has_input) {
            Ok(unused) if !has_input => self.warn_of_shared_replies(&keying, pattern, &unused),
            Ok(_) => {}
            Err(fault) => self.faults.push(fault),
        }
        let Mappings { input, output, on_read } = mappings?;
        keying.reads_anything |= input.is_some() || output.is_some() || on_read.is_some();
        policy.form = if output.is_some() { Form::Mapped } else { Form::Raw };
        policy.load_limit = source.source.timeout + MAPPING_ALLOWANCE;

        let requested = self.definition.requested.as_ref();
        let origin = Arc::new(Origin {
            id: source.id,
            task_type: source.task_type,
            source: source.source,
            domain_target: requested.and_then(|it| it.domain_target.clone()),
            input,
            output,
            metrics: self
                .loader
                .metrics
                .task(requested.map_or(&self.definition.id.key, |_| REQUESTED)),
        });
        let task = CacheAside { policy, always_refreshes, origin, on_read };
        Some(Plan { keying, action: Action::CacheAside(task) })
    }

    fn policy(&mut self, config: &Fields<'_>) -> Policy {
        let ttl = state::seconds(config, "ttlInSeconds");
        let mut margin = |name| {
            let margin = self.problems.or_default(state::seconds(config, name));
            if margin.is_some() && ttl == Ok(None) {
                self.problems.0.push(config.problem(name, "needs a ttlInSeconds"));
            }
            margin.unwrap_or_default()
        };
        let policy = Policy {
            stale_for: margin("staleIfErrorInSeconds"),
            refresh_ahead: margin("refreshAheadInSeconds"),
            ttl_jitter: margin("ttlJitterInSeconds"),
            ttl: self.problems.or_default(ttl),
            consistency: self.problems.or_default(state::consistency(config)),
            bypass: self.problems.or_default(config.flag("bypassOnCacheError")).unwrap_or(true),
            ..Policy::default()
        };
        if !policy.leaves_time_to_live() {
            let message = "must be more than refreshAheadInSeconds and ttlJitterInSeconds together";
            self.problems.0.push(config.problem("ttlInSeconds", message));
        }
        policy
    }

    async fn keying(&mut self, config: &Fields<'_>, known: &[&str]) -> Keying {
        let (fixed, scripted) = if has_object_key(config) {
            let scripted = self.computed_key(config, "key").await;
            (None, self.problems.or_default(scripted))
        } else {
            (self.problems.or_default(fixed_key(config)), None)
        };
        if fixed.as_deref().is_some_and(|key| placeholder::find(key).next().is_some()) {
            self.warnings
                .push("key is used verbatim, braces and all; did you mean keyPattern?".into());
        }
        let expression = self.computed_key(config, "keyExpression").await;
        let expression = self.problems.or_default(expression);
        if scripted.is_some() && expression.is_some() {
            self.problems.0.push(config.problem("keyExpression", "key is a script too; keep one"));
        }
        let mapping = self.mapping(config, "mapping").await;
        let mapping = self.problems.or_default(mapping);
        if mapping.as_ref().is_some_and(|script| !script.has_input_handler()) {
            self.problems
                .0
                .push(config.problem("mapping", "has no InputHandler, the only one that runs"));
        }
        let mut shown = config.canonical(known).unwrap_or_default();
        shown.retain(|name, _| !SCRIPT_FIELDS.contains(&name.as_str()));
        let computed = expression.or(scripted);
        Keying {
            reads_anything: mapping.is_some() || computed.is_some(),
            fixed,
            mapping: mapping.map(|script| (script, shown.into())),
            computed,
            vary_by: self.problems.or_default(vary_by(config)),
            tags: Vec::new(),
        }
    }

    /// Sorts the mappings into those that run around the source, and one that runs on each read.
    async fn mappings(&mut self, config: &Fields<'_>) -> Option<Mappings> {
        let input = self.problems.note(transform(config, "sourceInput", InputTransform::parse));
        let output = self.problems.note(transform(config, "sourceOutput", OutputTransform::parse));
        let caches_mapped = self.problems.note(config.flag("cacheMapped"));
        let script = self.mapping(config, "sourceMapping").await;
        let script = self.problems.note(script);
        let (input, output, caches_mapped) = (input?, output?, caches_mapped?);
        let is_implied = has_object_key(config)
            || self.definition.project.as_ref().is_some_and(|project| project.caches_mapped);
        let refuse = |name, why: &str| Err(config.problem(name, why));
        self.problems.note(match script? {
            None if caches_mapped == Some(false) && output.is_some() => {
                refuse("cacheMapped", "cannot be false with sourceOutput, whose result is cached")
            }
            None => Ok(Mappings { input, output, on_read: None }),
            Some(_) if input.is_some() || output.is_some() => {
                refuse("sourceMapping", "cannot be used with sourceInput or sourceOutput")
            }
            Some(script) if caches_mapped.unwrap_or(is_implied) => {
                let input = script.has_input_handler().then(|| Step::Script(script.clone()));
                let output = script.has_output_handler().then(|| Step::Script(script));
                Ok(Mappings { input, output, on_read: None })
            }
            Some(script) if script.has_output_handler() => {
                Ok(Mappings { input: None, output: None, on_read: Some(script) })
            }
            Some(_) => refuse(
                "sourceMapping",
                "has only an InputHandler, which runs only with cacheMapped",
            ),
        })
    }

    /// The commonest mistake in vNext: every customer's key is filled with the same reply.
    fn warn_of_shared_replies(
        &mut self,
        keying: &Keying,
        pattern: Option<&Pattern>,
        unused: &[&str],
    ) {
        self.warnings.extend(unused.iter().map(|name| {
            format!("the key varies with {{{name}}} but the source request does not, so those keys get the same reply")
        }));
        let is_fixed =
            keying.fixed.is_some() && keying.mapping.is_none() && keying.computed.is_none();
        if pattern.is_none() && !is_fixed {
            let warning = "the key varies but the source request cannot, so every key gets the same reply; \
                           add a keyPattern and use its placeholders in the source";
            self.warnings.push(warning.to_owned());
        }
    }
}

fn transform<T>(
    config: &Fields<'_>,
    name: &str,
    parse: fn(&serde_json::Value) -> Result<T, MappingError>,
) -> Result<Option<Step<T>>, Problem> {
    let parsed = config.filled(name)?.map(parse).transpose();
    Ok(parsed.map_err(|error| config.problem(name, error))?.map(Step::Native))
}

fn has_object_key(config: &Fields<'_>) -> bool {
    config.filled("key").is_ok_and(|key| key.is_some_and(|key| key.is_object()))
}

fn fixed_key(config: &Fields<'_>) -> Result<Option<String>, Problem> {
    let Some(key) = config.verbatim("key")? else { return Ok(None) };
    if config.filled("keyPattern")?.is_some() {
        return Err(config.problem("key", "cannot be used with keyPattern; keep one"));
    }
    keying::check(&key).map_err(|error| config.problem("key", error))?;
    Ok(Some(key))
}

fn key_pattern(config: &Fields<'_>) -> Result<Option<Pattern>, Problem> {
    let Some(text) = config.text("keyPattern")? else { return Ok(None) };
    let problem = |message: String| config.problem("keyPattern", message);
    keying::check(&text).map_err(|error| problem(error.to_string()))?;
    let pattern = Pattern::parse(&text).map_err(problem)?;
    if let Some(name) = pattern.names().find(|name| RESERVED_PARAMETERS.contains(name)) {
        return Err(problem(format!(
            "'{name}' is a reserved query parameter; rename the placeholder"
        )));
    }
    Ok(Some(pattern))
}

/// Sorted, so that two tasks which list the same headers share their entries.
fn vary_by(config: &Fields<'_>) -> Result<Vec<HeaderName>, Problem> {
    let parse = |text: String| {
        let name = text.trim().parse::<HeaderName>().ok().filter(|name| name != TOKEN_HEADER);
        name.ok_or_else(|| config.problem("varyByHeaders", format_args!("cannot vary by {text:?}")))
    };
    let mut names: Vec<_> =
        config.texts("varyByHeaders")?.into_iter().map(parse).collect::<Result<_, _>>()?;
    names.sort_by(|a, b| a.as_str().cmp(b.as_str()));
    names.dedup();
    Ok(names)
}

fn tags(config: &Fields<'_>, pattern: Option<&Pattern>) -> Result<Vec<String>, Problem> {
    let tags: Vec<_> = config.texts("cacheTags")?.iter().map(|tag| tag.trim().to_owned()).collect();
    let is_filled =
        |name: &str| pattern.is_some_and(|pattern| pattern.names().any(|known| known == name));
    for tag in &tags {
        let problem = |what: String| config.problem("cacheTags", format_args!("'{tag}': {what}"));
        keying::check(tag).map_err(|error| problem(error.to_string()))?;
        if let Some((_, name)) = placeholder::find(tag).find(|(_, name)| !is_filled(name)) {
            return Err(problem(format!("{{{name}}} is not in keyPattern")));
        }
    }
    Ok(tags)
}
