//! `{name}` in a source request or a tag. Braces around anything but a name are plain text.

use std::{borrow::Cow, ops::Range};

/// A placeholder's name and its value, unescaped.
pub type Named<'a> = (Cow<'a, str>, Cow<'a, str>);

pub type Values<'a> = [Named<'a>];

pub fn value_of<'v>(values: &'v Values<'_>, name: &str) -> Option<&'v str> {
    values.iter().find(|(other, _)| other == name).map(|(_, value)| &**value)
}

pub fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| first.is_alphabetic() || first == '_')
        && text.chars().all(|character| character.is_alphanumeric() || "_-.".contains(character))
}

/// Each placeholder's place, braces included, and its name.
pub fn find(text: &str) -> impl Iterator<Item = (Range<usize>, &str)> {
    text.match_indices('{').filter_map(|(open, _)| {
        let rest = text.get(open + 1..)?;
        let (name, after) = rest.split_at(rest.find(['{', '}'])?);
        (after.starts_with('}') && is_name(name)).then(|| (open..open + name.len() + 2, name))
    })
}

/// Replaces the placeholders that have a value, in one pass, so a value is never read as a template.
/// `escape` is given the text so far, the name and the value.
pub fn fill<E>(
    template: &str,
    values: &Values<'_>,
    mut escape: impl FnMut(&str, &str, &str) -> Result<String, E>,
) -> Result<String, E> {
    let (mut filled, mut copied) = (String::new(), 0);
    for (place, name) in find(template) {
        if let Some(value) = value_of(values, name) {
            filled.push_str(template.get(copied..place.start).unwrap_or_default());
            let escaped = escape(&filled, name, value)?;
            filled.push_str(&escaped);
            copied = place.end;
        }
    }
    Ok(filled + template.get(copied..).unwrap_or_default())
}

/// For places where any text stays text.
pub fn fill_plain(template: &str, values: &Values<'_>) -> String {
    let Ok(filled) =
        fill(template, values, |_, _, value| Ok::<_, std::convert::Infallible>(value.to_owned()));
    filled
}
