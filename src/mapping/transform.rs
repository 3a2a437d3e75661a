//! `sourceInput` and `sourceOutput`: mappings written as paths and expressions, with no C#.

use bytes::Bytes;
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

use super::{
    Context, MappingError, TaskResult,
    expression::{Expression, Scope, Slot, member, same_name},
    path::{Selector, Target},
};
use crate::json;

/// `{select, into, set}`.
#[derive(Debug, Default)]
struct Block {
    select: Option<Selector>,
    into: Option<Target>,
    set: Vec<Assignment>,
}

#[derive(Debug)]
struct Assignment {
    /// Names the entry in errors.
    label: String,
    target: Target,
    expression: Expression,
}

impl Block {
    fn parse(block: &Value, slot: Slot) -> Result<Self, MappingError> {
        let members = block
            .as_object()
            .ok_or_else(|| MappingError::new("must be an object with select, into or set"))?;
        let mut parsed = Self::default();
        let mut seen = Vec::new();
        for (name, value) in members {
            let lowercase = name.to_ascii_lowercase();
            if seen.contains(&lowercase) {
                return Err(MappingError::new(format_args!("`{name}` is given twice")));
            }
            let in_member = |error: MappingError| error.within(name);
            match lowercase.as_str() {
                "select" => parsed.select = path(value, Selector::parse).map_err(in_member)?,
                "into" => parsed.into = path(value, Target::parse).map_err(in_member)?,
                "set" => parsed.set = assignments(value, slot)?,
                _ => {
                    return Err(MappingError::new(format_args!(
                        "`{name}` is unknown; the members are select, into and set"
                    )));
                }
            }
            seen.push(lowercase);
        }
        Ok(parsed)
    }

    fn require_selection_from(&self, roots: &[&str]) -> Result<(), MappingError> {
        match self.select.as_ref().and_then(Selector::first_name) {
            Some(name) if !roots.iter().any(|root| same_name(root, name)) => {
                let roots = roots.join(", $.");
                Err(MappingError::new(format_args!("select: must start with one of $.{roots}")))
            }
            _ => Ok(()),
        }
    }

    /// What to write and where, in order. A null or missing value writes nothing.
    fn writes(&self, selected: Value, scope: &Scope) -> Result<Vec<Write<'_>>, MappingError> {
        let mut writes = Vec::new();
        if let Some(target) = &self.into {
            writes.push(Write { label: "into", target, value: selected });
        }
        for Assignment { label, target, expression } in &self.set {
            let value = expression.value(scope).map_err(|error| error.within(label))?;
            writes.push(Write { label, target, value });
        }
        writes.retain(|write| !write.value.is_null());
        Ok(writes)
    }
}

struct Write<'a> {
    label: &'a str,
    target: &'a Target,
    value: Value,
}

fn path<T>(
    value: &Value,
    parse: fn(&str) -> Result<T, MappingError>,
) -> Result<Option<T>, MappingError> {
    match value {
        Value::Null => Ok(None),
        Value::String(text) if text.trim().is_empty() => Ok(None),
        Value::String(text) => parse(text.trim()).map(Some),
        _ => Err(MappingError::new("must be a path such as \"$.body\"")),
    }
}

fn assignments(set: &Value, slot: Slot) -> Result<Vec<Assignment>, MappingError> {
    let assignment = |(path, code): (&String, &Value)| {
        let label = format!("set[{}]", json::quote(path));
        let in_entry = |error: MappingError| error.within(&label);
        let target = Target::parse(path.trim()).map_err(in_entry)?;
        let expression = match code {
            Value::String(code) => Expression::parse(code, slot),
            // A bare 3 or true can only mean the expression that is spelled the same way.
            Value::Number(_) | Value::Bool(_) => Expression::parse(&code.to_string(), slot),
            _ => Err(MappingError::new("must be an expression, written as a string")),
        };
        let expression = expression.map_err(in_entry)?;
        Ok(Assignment { label, target, expression })
    };
    match set {
        Value::Null => Ok(Vec::new()),
        Value::Object(entries) => entries.iter().map(assignment).collect(),
        _ => Err(MappingError::new("set: must be an object of paths and expressions")),
    }
}

/// `sourceInput`: edits the source's `config` before a load.
#[derive(Debug)]
pub struct InputTransform(Block);

impl InputTransform {
    pub fn parse(block: &Value) -> Result<Self, MappingError> {
        let block = Block::parse(block, Slot::Input)?;
        if block.select.is_some() != block.into.is_some() {
            return Err(MappingError::new("select and into must be given together"));
        }
        block.require_selection_from(&["data", "input", "instance", "task"])?;
        Ok(Self(block))
    }

    /// Every expression reads `task` as it was before the first edit.
    pub fn apply(&self, config: Value, context: &Context) -> Result<Value, MappingError> {
        self.edit(config, context).map_err(|error| error.within("sourceInput"))
    }

    fn edit(&self, config: Value, context: &Context) -> Result<Value, MappingError> {
        let selected = self.0.select.as_ref().map_or(Value::Null, |selector| {
            selector.read(&Value::from_iter([
                ("data", member(&context.instance, "data").cloned().unwrap_or_default()),
                ("input", context.body.clone()),
                ("instance", context.instance.clone()),
                ("task", config.clone()),
            ]))
        });
        let writes = self.0.writes(selected, &Scope { task: &config, ..Scope::new(context) })?;
        let mut config = match config {
            Value::Object(fields) => fields,
            _ => Map::new(),
        };
        for Write { label, target, mut value } in writes {
            // Field names and header names are the same in any letter case. A body's are not.
            let (field, depth) = target.field();
            let is_header = same_name(field, "headers");
            match (&mut value, depth) {
                (Value::Object(headers), 1) if is_header => headers.values_mut().for_each(as_text),
                (header, 2) if is_header => as_text(header),
                _ => {}
            }
            let loose = if is_header { 2 } else { 1 };
            target.write(&mut config, value, loose).map_err(|error| error.within(label))?;
        }
        Ok(Value::Object(config))
    }
}

fn as_text(header: &mut Value) {
    if !header.is_string() && !header.is_null() {
        *header = header.to_string().into();
    }
}

/// `sourceOutput`: builds the object to cache from the source's reply.
#[derive(Debug)]
pub struct OutputTransform(Block);

impl OutputTransform {
    pub fn parse(block: &Value) -> Result<Self, MappingError> {
        let mut block = Block::parse(block, Slot::Output)?;
        if block.into.is_some() && block.select.is_none() {
            block.select = Some(Selector::parse("$.body")?);
        }
        block.require_selection_from(&["body", "headers", "statusCode"])?;
        Ok(Self(block))
    }

    /// `config` is the source's, as the input left it. Returns JSON text.
    pub fn apply(
        &self,
        config: &Value,
        result: &TaskResult,
        context: &Context,
    ) -> Result<Bytes, MappingError> {
        self.build(config, result, context).map_err(|error| error.within("sourceOutput"))
    }

    fn build(
        &self,
        config: &Value,
        result: &TaskResult,
        context: &Context,
    ) -> Result<Bytes, MappingError> {
        let body = str::from_utf8(&result.data).ok().and_then(|text| json::parse(text).ok());
        let result = Value::from_iter([
            ("body", body.ok_or_else(|| MappingError::new("the reply cannot be read as JSON"))?),
            ("headers", json!(result.headers)),
            ("statusCode", json!(result.status_code)),
        ]);
        let selected = self.0.select.as_ref().map_or(Value::Null, |path| path.read(&result));
        let (mut output, selected) = match selected {
            selected if self.0.into.is_some() || selected.is_null() => (Map::new(), selected),
            Value::Object(members) => (members, Value::Null),
            _ => {
                return Err(MappingError::new(
                    "select: found something other than an object, so `into` must name its place",
                ));
            }
        };
        let scope = Scope { task: config, result: &result, ..Scope::new(context) };
        for Write { label, target, value } in self.0.writes(selected, &scope)? {
            target.write(&mut output, value, 0).map_err(|error| error.within(label))?;
        }
        // Stored as it is, an output that is too deep would be read back as a string.
        let text = Value::Object(output).to_string();
        json::parse::<IgnoredAny>(&text).map_err(MappingError::new)?;
        Ok(text.into())
    }
}
