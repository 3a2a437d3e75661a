use std::fmt::Display;

/// A script or an expression that cannot be loaded, or that failed a call.
///
/// A call's error goes back to the caller, so it may quote what the author wrote but never a value.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct MappingError(String);

impl MappingError {
    pub(super) fn new(message: impl Display) -> Self {
        Self(message.to_string())
    }

    /// Points at byte `offset` of `text`, and quotes what follows it.
    pub(super) fn at(text: &str, offset: usize, problem: impl Display) -> Self {
        let (before, after) = text.split_at_checked(offset).unwrap_or((text, ""));
        let character = before.chars().count() + 1;
        let excerpt: String = after.chars().take_while(|c| !c.is_control()).take(24).collect();
        match excerpt.as_str() {
            "" => Self(format!("{problem}, at character {character} (the end)")),
            _ => Self(format!("{problem}, at character {character} (`{excerpt}`)")),
        }
    }

    pub(super) fn within(self, place: impl Display) -> Self {
        Self(format!("{place}: {self}"))
    }
}
