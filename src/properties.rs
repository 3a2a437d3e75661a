//! A Component's `spec.metadata`, read as Dapr reads it: names in any letter case, and a blank
//! value the same as none.

use std::{cell::RefCell, collections::BTreeMap, fmt::Display, time::Duration};

/// A setting that cannot be used. The message never repeats the value, which may be a secret.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{name}: {problem}")]
pub struct SettingError {
    pub name: String,
    pub problem: String,
}

impl SettingError {
    pub fn new(name: &str, problem: impl Display) -> Self {
        Self { name: name.to_owned(), problem: problem.to_string() }
    }
}

/// Notes which settings are read, so that only those are remembered on disk.
pub struct Properties {
    by_lowercase_name: BTreeMap<String, String>,
    used: RefCell<BTreeMap<String, String>>,
}

impl Properties {
    pub fn new(pairs: impl IntoIterator<Item = (String, String)>) -> Result<Self, SettingError> {
        let mut by_lowercase_name = BTreeMap::new();
        for (name, value) in pairs.into_iter().filter(|(_, value)| !value.trim().is_empty()) {
            let earlier = by_lowercase_name.insert(name.to_ascii_lowercase(), value.clone());
            if earlier.is_some_and(|earlier| earlier != value) {
                return Err(SettingError::new(&name, "is given twice, with different values"));
            }
        }
        Ok(Self { by_lowercase_name, used: RefCell::default() })
    }

    /// Whether the setting is present. Its value is not counted as used.
    pub fn has(&self, name: &str) -> bool {
        self.by_lowercase_name.contains_key(&name.to_ascii_lowercase())
    }

    /// The value exactly as given, for passwords and keys.
    pub fn verbatim(&self, name: &str) -> Option<&str> {
        let value = self.by_lowercase_name.get(&name.to_ascii_lowercase())?;
        self.used.borrow_mut().insert(name.to_owned(), value.clone());
        Some(value)
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.verbatim(name).map(str::trim)
    }

    /// `expected` completes the sentence "must be …".
    pub fn parsed<T>(
        &self,
        name: &str,
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, SettingError> {
        let malformed = || SettingError::new(name, format_args!("must be {expected}"));
        self.text(name).map(|text| parse(text).ok_or_else(malformed)).transpose()
    }

    /// False when absent.
    pub fn flag(&self, name: &str) -> Result<bool, SettingError> {
        Ok(self.parsed(name, "true or false", parse_flag)?.unwrap_or(false))
    }

    /// A duration such as `1m30s`, or a bare number of milliseconds.
    pub fn duration(&self, name: &str) -> Result<Option<Duration>, SettingError> {
        self.parsed(name, "a duration such as 250ms or 2s", |text| {
            let milliseconds = text.parse().ok().map(Duration::from_millis);
            milliseconds.or_else(|| humantime::parse_duration(text).ok())
        })
    }

    /// The settings read so far.
    pub fn into_used(self) -> BTreeMap<String, String> {
        self.used.into_inner()
    }
}

/// The spellings of true and false that Dapr's components accept.
pub fn parse_flag(text: &str) -> Option<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "t" | "yes" | "y" | "on" | "1" => Some(true),
        "false" | "f" | "no" | "n" | "off" | "0" => Some(false),
        _ => None,
    }
}
