//! Finds the pattern that a key matches, in a time that does not grow with the number of patterns.

use std::collections::HashMap;

use super::pattern::{Pattern, Segment};

/// A trie with a level per segment.
pub struct PatternIndex<T> {
    literal: HashMap<String, Self>,
    open: Vec<(Segment, Self)>,
    here: Vec<T>,
}

impl<T> Default for PatternIndex<T> {
    fn default() -> Self {
        Self { literal: HashMap::new(), open: Vec::new(), here: Vec::new() }
    }
}

impl<T> PatternIndex<T> {
    pub fn insert(&mut self, pattern: &Pattern, item: T) {
        self.insert_at(&pattern.segments, item);
    }

    fn insert_at(&mut self, segments: &[Segment], item: T) {
        match segments {
            [] => self.here.push(item),
            [Segment::Literal(text), rest @ ..] => {
                self.literal.entry(text.clone()).or_default().insert_at(rest, item);
            }
            [segment, rest @ ..] => {
                match self.open.iter_mut().find(|(known, _)| known == segment) {
                    Some((_, next)) => next.insert_at(rest, item),
                    None => {
                        let mut next = Self::default();
                        next.insert_at(rest, item);
                        self.open.push((segment.clone(), next));
                    }
                }
            }
        }
    }

    pub fn find(&self, key: &str) -> Option<&T> {
        self.find_parts(key.split(':'))
    }

    fn find_parts(&self, mut parts: std::str::Split<'_, char>) -> Option<&T> {
        let Some(part) = parts.next() else { return self.here.first() };
        let open = self.open.iter().filter(|(segment, _)| segment.accepts(part));
        let mut candidates = self.literal.get(part).into_iter().chain(open.map(|(_, next)| next));
        candidates.find_map(|next| next.find_parts(parts.clone()))
    }

    /// The items whose pattern can match a key that `pattern` matches.
    pub fn overlapping(&self, pattern: &Pattern) -> Vec<&T> {
        let mut level = vec![self];
        for segment in &pattern.segments {
            level = level.into_iter().flat_map(|node| node.children_overlapping(segment)).collect();
        }
        level.into_iter().flat_map(|node| &node.here).collect()
    }

    fn children_overlapping(&self, segment: &Segment) -> Vec<&Self> {
        let mut children: Vec<_> = match segment {
            Segment::Literal(text) => self.literal.get(text).into_iter().collect(),
            Segment::Open(_) => {
                let accepted = self.literal.iter().filter(|(text, _)| segment.accepts(text));
                accepted.map(|(_, next)| next).collect()
            }
        };
        let open = self.open.iter().filter(|(other, _)| other.overlaps(segment));
        children.extend(open.map(|(_, next)| next));
        children
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn index_of(patterns: &[&'static str]) -> PatternIndex<&'static str> {
        let mut index = PatternIndex::default();
        patterns.iter().for_each(|text| index.insert(&Pattern::parse(text).unwrap(), *text));
        index
    }

    #[test]
    fn a_dead_end_on_a_literal_does_not_hide_a_placeholder() {
        let index = index_of(&["a:b:{x}", "a:{y}"]);
        assert_eq!(index.find("a:b"), Some(&"a:{y}"));
        assert_eq!(index.find("a:b:c"), Some(&"a:b:{x}"));
        assert_eq!(index.find("a"), None);
    }

    #[test]
    fn patterns_overlap_only_if_one_key_can_match_both() {
        let overlap = |a, b| !index_of(&[a]).overlapping(&Pattern::parse(b).unwrap()).is_empty();
        for (a, b, expected) in [
            ("a:{x}:b", "a:c:{y}", true),
            ("a:v{x}", "a:{y}.json", true),
            ("a:", "a:{x=}", true),
            ("a:", "a:{x}", false),
            ("a:u{x}", "a:v{x}", false),
            ("a:{x}", "a:{x}:b", false),
        ] {
            assert_eq!((overlap(a, b), overlap(b, a)), (expected, expected), "{a} and {b}");
        }
    }
}
