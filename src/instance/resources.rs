//! Component YAML, read directly when there is no sidecar to send Init.

use std::{env, fs, path::Path};

use serde_json::Value;

use super::{Settings, settings::namespaced};
use crate::document::{self, Fields, Problem};

const COMPONENT_TYPE: &str = "state.cache-aside";

/// The `state.cache-aside` Components in `folder` that `app_id` may use. The error names its file.
pub fn read_components(folder: &Path, app_id: &str) -> Result<Vec<(String, Settings)>, String> {
    let unreadable = |error| format!("{}: {error}", folder.display());
    let mut components: Vec<(String, Settings)> = Vec::new();
    for file in fs::read_dir(folder).map_err(unreadable)? {
        let path = file.map_err(unreadable)?.path();
        let is_yaml = |it: &_| ["yaml", "yml"].iter().any(|yaml| yaml.eq_ignore_ascii_case(it));
        if !path.extension().and_then(|extension| extension.to_str()).is_some_and(is_yaml) {
            continue;
        }
        let in_file = |problem: String| format!("{}: {problem}", path.display());
        for resource in documents(&path).map_err(in_file)? {
            let component = component(&resource, app_id).map_err(|p| in_file(p.to_string()))?;
            let Some((name, settings)) = component else { continue };
            if components.iter().any(|(other, _)| *other == name) {
                return Err(in_file(format!("a second Component is named '{name}'")));
            }
            components.push((name, settings));
        }
    }
    if components.is_empty() {
        let folder = folder.display();
        return Err(format!("{folder}: no Component of type {COMPONENT_TYPE} for app '{app_id}'"));
    }
    Ok(components)
}

fn documents(path: &Path) -> Result<Vec<Value>, String> {
    // Without the excerpt of the file, which could show a password.
    serde_saphyr::from_multiple(&document::read_text(path)?)
        .map_err(|error| error.without_snippet().to_string())
}

fn component(resource: &Value, app_id: &str) -> Result<Option<(String, Settings)>, Problem> {
    let is = |text: Option<String>, word| text.is_some_and(|text| text.eq_ignore_ascii_case(word));
    let Ok(resource) = Fields::of(resource, "") else { return Ok(None) };
    if !is(resource.text("kind")?, "Component") {
        return Ok(None);
    }
    let Some(spec) = resource.object("spec")? else { return Ok(None) };
    let scopes = resource.texts("scopes")?;
    let is_in_scope = scopes.is_empty() || scopes.iter().any(|scope| scope == app_id);
    if !is(spec.text("type")?, COMPONENT_TYPE) || !is_in_scope {
        return Ok(None);
    }
    let metadata = resource.object("metadata")?;
    let name =
        metadata.ok_or_else(|| Problem::new("metadata.name", "is required"))?.required("name")?;
    let items = spec.objects("metadata")?;
    let pairs: Vec<_> = items.iter().map(|item| setting(item, app_id)).collect::<Result<_, _>>()?;
    let settings = Settings::parse(pairs).map_err(|error| Problem::new(name.clone(), error))?;
    Ok(Some((name, settings)))
}

fn setting(item: &Fields<'_>, app_id: &str) -> Result<(String, String), Problem> {
    if item.filled("secretKeyRef")?.is_some() {
        return Err(item.problem("secretKeyRef", "needs a sidecar's secret store; use envRef"));
    }
    let value = match item.text("envRef")? {
        Some(variable) => env::var(&variable)
            .map_err(|_| item.problem("envRef", format_args!("{variable} is not set")))?,
        None => item.verbatim("value")?.unwrap_or_default(),
    };
    let value = value.replace("{appID}", app_id).replace("{namespace}", &namespaced(app_id));
    Ok((item.required("name")?, value))
}
