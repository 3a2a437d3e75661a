//! A Cache-Aside task as either format describes it, and the rules that hold for both.
//!
//! A rule gives its complaint as text. Each format knows the place in its own file to put it.

use std::{sync::Arc, time::Duration};

use http::{
    HeaderName,
    header::{AUTHORIZATION, COOKIE},
};
use serde_json::Value;

use crate::{
    cache::Policy,
    digest::Digest,
    key::{
        self, Pattern, Spelling,
        placeholder::{self, Values},
    },
    mapping::{Condition, Ignored, Inputs, Script, ScriptHost},
    sidecar::TOKEN_HEADER,
    source::{APP_ID_HEADER, CacheControl, Environment, SAMPLE_VALUES, Source},
    store::{Form, Recipe, Ttl},
    task::{
        Action, Batch, Batcher, CacheAside, Fetcher, Judge, Keying, OutputMapping, Plan,
        RESERVED_PARAMETERS, Requests, Tags, TaskId, check_key,
    },
    telemetry::{Metrics, TaskMetrics},
};

const DEFAULT_STORE: &str = "vnext-state";

/// What a load may take on top of its source's timeout, for its mappings.
pub const MAPPING_ALLOWANCE: Duration = Duration::from_secs(10);

/// What every task is compiled with.
pub struct Surroundings {
    pub scripts: ScriptHost,
    pub metrics: Arc<Metrics>,
    pub environment: Environment,
    pub default_store: String,
}

/// What is stored, and for how long.
#[derive(Default)]
pub struct Caching {
    /// Its TTL, form, recipe and the like are filled in from the rest.
    pub policy: Policy,
    pub ttl: Ttl,
    pub takes_ttl_from_source: bool,
    pub needs_sure_fence: bool,
    pub always_refreshes: bool,
    pub same_reply_for: Vec<String>,
    pub ignores_cache_control: bool,
    pub cache_if: Option<Condition>,
}

/// Where the values come from.
pub struct Fetching {
    pub id: TaskId,
    pub description: String,
    pub requests: Requests,
    pub timeout: Duration,
    pub most_loads: Option<usize>,
    pub batch: Option<Batch>,
    /// What the source and the mappings add to the recipe. `None` if the task has no recipe.
    pub recipe: Option<Digest>,
    pub mapped: Mapped,
}

/// What only a task with mappings has.
#[derive(Default)]
pub struct Mapped {
    pub source_type: &'static str,
    pub output: Option<OutputMapping>,
    pub on_read: Option<Script>,
    /// What the mappings whose output is stored may read.
    pub may_read: Inputs,
}

impl Surroundings {
    pub fn new(scripts: ScriptHost, metrics: Arc<Metrics>) -> Self {
        let named = std::env::var("DAPR_STATE_STORE_NAME").ok().filter(|it| !it.trim().is_empty());
        let default_store = named.as_deref().map_or(DEFAULT_STORE, str::trim).to_owned();
        Self { scripts, metrics, environment: Environment::default(), default_store }
    }
}

impl Caching {
    /// Whether the options that work around expiry can work.
    pub fn has_expiry(&self) -> bool {
        self.ttl.duration().is_some() || self.takes_ttl_from_source
    }

    pub fn leaves_time_to_live(&self) -> bool {
        Policy { ttl: self.ttl.duration(), ..self.policy }.leaves_time_to_live()
    }

    /// Completes `digest`, which has the source. It adds the rules for which replies are stored, since
    /// an entry from before they were set may be one that they would have kept out.
    pub fn recipe(&self, mut digest: Digest, id: &TaskId, tags: &Tags) -> Recipe {
        let mut same_reply_for = Vec::from_iter(self.same_reply_for.iter().map(|it| it.trim()));
        same_reply_for.sort_unstable();
        digest.add(id.version.canonical());
        digest.add(same_reply_for.join("\n"));
        digest.add(self.cache_if.as_ref().map_or("", |condition| &condition.code));
        digest.add([self.takes_ttl_from_source, self.ignores_cache_control].map(u8::from));
        tags.of_reply.iter().for_each(|tag| digest.add(tag.to_string()));
        Recipe { digest: digest.finish(), rank: id.version.rank() }
    }

    /// The complaint about the placeholder `name`, which cannot reach the source, unless it need not.
    pub fn about_unused(&self, name: &str) -> Option<String> {
        let is_listed = self.same_reply_for.iter().any(|it| it.trim() == name || it.trim() == "*");
        (!is_listed).then(|| {
            format!(
                "the key varies with {{{name}}} but the source request does not, so those keys get \
                 the same reply; use it in the source, or list it in sameReplyFor"
            )
        })
    }
}

/// `names` are the placeholders of the task's pattern.
pub fn plan(
    keying: Keying,
    names: &[&str],
    caching: Caching,
    fetching: Fetching,
    metrics: TaskMetrics,
) -> Plan {
    let Fetching { id, description, requests, timeout, most_loads, batch, recipe, mapped } =
        fetching;
    let recipe = recipe.map(|mut recipe| {
        // The order of a pattern's placeholders decides which value goes where in the request.
        recipe.add(names.join(":"));
        caching.recipe(recipe, &id, &keying.tags)
    });
    let ignored = ignored(&keying, names, &caching.same_reply_for);
    let is_fixed = keying.vary_by.is_empty()
        && mapped.output.is_none()
        && matches!(&requests, Requests::Fixed(source) if !source.has_secrets());
    let policy = Policy {
        ttl: caching.ttl.duration(),
        form: if mapped.output.is_some() { Form::Mapped } else { Form::Raw },
        recipe,
        reads_caller: !mapped.may_read.without(&ignored).is_empty(),
        fixed_request: is_fixed.then(|| fastrand::u64(..)),
        has_reply_tags: !keying.tags.of_reply.is_empty(),
        is_batched: batch.is_some(),
        load_limit: timeout + MAPPING_ALLOWANCE,
        ..caching.policy
    };
    let judge = Judge {
        source: (id.key.clone(), mapped.source_type),
        output: mapped.output,
        ignored,
        cache_control: CacheControl {
            is_ignored: caching.ignores_cache_control,
            key_holds_credentials: keying
                .vary_by
                .iter()
                .any(|it| it == AUTHORIZATION || it == COOKIE),
        },
        takes_ttl_from_source: caching.takes_ttl_from_source,
        cache_if: caching.cache_if,
        tags: keying.tags.clone(),
    };
    let batcher = batch.map(Batcher::new);
    let action = CacheAside {
        policy,
        ttl: caching.ttl,
        needs_sure_fence: caching.needs_sure_fence,
        always_refreshes: caching.always_refreshes,
        fetcher: Arc::new(Fetcher {
            id,
            description,
            requests,
            most_loads,
            batcher,
            judge,
            metrics,
        }),
        on_read: mapped.on_read,
    };
    Plan { keying, action: Action::CacheAside(action) }
}

/// The caller's inputs that cannot tell two callers of one key apart.
fn ignored(keying: &Keying, names: &[&str], same_reply_for: &[String]) -> Ignored {
    let headers = keying.vary_by.iter().map(|name| format!("headers.{name}"));
    let values = names.iter().flat_map(|name| [format!("route.{name}"), format!("query.{name}")]);
    Ignored::new(headers.chain(values).chain(same_reply_for.iter().map(|it| it.trim().to_owned())))
}

pub fn pattern(text: &str) -> Result<Pattern, String> {
    check_key(text).map_err(|error| error.message)?;
    let pattern = Pattern::parse(text)?;
    if let Some(name) = pattern.names().find(|name| RESERVED_PARAMETERS.contains(name)) {
        return Err(format!("'{name}' is a reserved query parameter; rename the placeholder"));
    }
    Ok(pattern)
}

/// The pattern is kept all the same, so that the keys it was meant for fail and do not read as misses.
pub fn refuse_namespace(pattern: &Pattern) -> Result<(), &'static str> {
    if pattern.literal_prefix().starts_with(key::CUSTOM) {
        return Err("begins with custom:, which is put before every key anyway; remove it");
    }
    Ok(())
}

/// Sorted, so that two tasks which list the same headers share their entries.
pub fn vary_by(texts: &[String]) -> Result<Vec<HeaderName>, String> {
    let parse = |text: &String| {
        let name = text.trim().parse::<HeaderName>().ok();
        let name = name.filter(|name| name != TOKEN_HEADER && name != APP_ID_HEADER);
        name.ok_or_else(|| format!("cannot vary by {text:?}"))
    };
    let mut names: Vec<_> = texts.iter().map(parse).collect::<Result<_, _>>()?;
    names.sort_by(|a, b| a.as_str().cmp(b.as_str()));
    names.dedup();
    Ok(names)
}

pub fn tags(texts: &[String], names: &[&str]) -> Result<Tags, String> {
    let spellings = texts.iter().map(|tag| spelling(tag, names)).collect::<Result<Vec<_>, _>>()?;
    let (of_reply, of_key): (Vec<_>, Vec<_>) =
        spellings.into_iter().partition(Spelling::reads_json);
    Ok(Tags { of_key: of_key.iter().map(Spelling::to_string).collect(), of_reply: of_reply.into() })
}

/// A tag or a key, in which `{name}` must be one of `names`.
pub fn spelling(text: &str, names: &[&str]) -> Result<Spelling, String> {
    let text = text.trim();
    let spelling = Spelling::parse(text).map_err(|why| format!("'{text}': {why}"))?;
    for part in spelling.texts() {
        check_key(part).map_err(|error| format!("'{text}': {error}"))?;
        if let Some((_, name)) = placeholder::find(part).find(|(_, name)| !names.contains(name)) {
            return Err(format!(
                "'{text}': {{{name}}} is not in the key pattern; to read it from JSON, write {{$.{name}}}"
            ));
        }
    }
    Ok(spelling)
}

/// The share of hits that `audit` names, in millionths.
pub fn audited_share(text: &str) -> Option<u32> {
    let share = text.trim().parse::<f64>().ok().filter(|share| (0.0..=1.0).contains(share))?;
    Some((share * 1e6).ceil() as u32)
}

/// The placeholders among `names` whose value makes no difference to what `fill` gives.
pub fn unused<'n, T: PartialEq>(
    names: &[&'n str],
    fill: impl Fn(&Values<'_>) -> T,
) -> Vec<&'n str> {
    let [usual, other] = SAMPLE_VALUES;
    let changing = |changed: Option<&str>| {
        let value = |name| if Some(name) == changed { other } else { usual };
        fill(&Vec::from_iter(names.iter().map(|name| ((*name).into(), value(*name).into()))))
    };
    let unchanged = changing(None);
    names.iter().copied().filter(|name| changing(Some(name)) == unchanged).collect()
}

/// The same for a source's request.
pub fn unused_by<'n>(source: &Source, names: &[&'n str]) -> Vec<&'n str> {
    unused(names, |values| source.request(values).map(|request| request.fingerprint()).ok())
}

/// A placeholder or a variable that would reach the source as it is written.
pub struct Unfilled {
    pub complaint: String,
    /// In a GraphQL query, `{name}` selects a field.
    pub could_be_graphql: bool,
}

/// What nothing fills in the texts of `value`, which is a source's headers or else its data.
pub fn unfilled(value: &Value, names: &[&str], is_headers: bool) -> Vec<Unfilled> {
    let within = |value| unfilled(value, names, is_headers);
    let text = match value {
        Value::String(text) => text,
        Value::Array(items) => return items.iter().flat_map(within).collect(),
        Value::Object(members) => return members.values().flat_map(within).collect(),
        Value::Null | Value::Bool(_) | Value::Number(_) => return Vec::new(),
    };
    let unknown = placeholder::find(text).filter(|(_, name)| !names.contains(name));
    let described = unknown.filter_map(|(place, name)| {
        let is_variable = text.get(..place.start).is_some_and(|before| before.ends_with('$'));
        let (sign, cure) = match is_variable {
            true if is_headers => return None,
            true => ("$", "variables are read only in addresses and headers"),
            false => ("", "add it to the task's key pattern"),
        };
        let complaint = format!("{sign}{{{name}}} would be sent as it is; {cure}");
        Some(Unfilled { complaint, could_be_graphql: !is_variable && !is_headers })
    });
    described.collect()
}
