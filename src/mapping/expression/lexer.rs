//! Splits an expression into tokens.

use std::str::Chars;

use super::{Fault, Span};

/// Longer symbols come first, so that `??` is not read as two `?`.
const SYMBOLS: [&str; 25] = [
    "??", "?.", "?[", "==", "!=", "<=", ">=", "&&", "||", "?", ":", ".", ",", "(", ")", "[", "]",
    "+", "-", "*", "/", "%", "<", ">", "!",
];

#[derive(Clone, PartialEq)]
pub enum Token<'a> {
    Name(&'a str),
    Number(&'a str),
    Text(String),
    Symbol(&'static str),
    End,
}

pub fn tokens(code: &str) -> Result<Vec<(Token<'_>, Span)>, Fault> {
    let offset = |rest: &str| code.len() - rest.len();
    let mut tokens = Vec::new();
    let mut rest = code.trim_start();
    while !rest.is_empty() {
        let (token, after) = next(rest).map_err(|problem| Fault::at(offset(rest), problem))?;
        tokens.push((token, offset(rest)..offset(after)));
        rest = after.trim_start();
    }
    Ok(tokens)
}

fn next(text: &str) -> Result<(Token<'_>, &str), &'static str> {
    let up_to = |rest: &str| text.get(..text.len() - rest.len()).unwrap_or_default();
    let mut chars = text.chars();
    match chars.next() {
        Some(quote @ ('"' | '\'')) => Ok((Token::Text(quoted(&mut chars, quote)?), chars.as_str())),
        Some('0'..='9') => {
            let rest = after_number(text);
            Ok((Token::Number(up_to(rest)), rest))
        }
        Some(first) if first.is_alphabetic() || first == '_' => {
            let rest = text.trim_start_matches(|c: char| c.is_alphanumeric() || c == '_');
            Ok((Token::Name(up_to(rest)), rest))
        }
        first => SYMBOLS
            .iter()
            .find_map(|symbol| Some((Token::Symbol(symbol), text.strip_prefix(symbol)?)))
            .ok_or(match first {
                Some('$') => "there is no $\"…\" or $.path in an expression; join text with +",
                Some('=') => "an expression cannot assign; compare with ==",
                Some('“' | '”' | '‘' | '’') => "text needs straight quotes (\")",
                _ => "this character has no meaning in an expression",
            }),
    }
}

fn after_number(text: &str) -> &str {
    /// What follows the digits at the start, if there are any.
    fn digits(text: &str) -> Option<&str> {
        Some(text.trim_start_matches(|c: char| c.is_ascii_digit()))
            .filter(|rest| rest.len() < text.len())
    }
    let rest = digits(text).unwrap_or(text);
    let rest = rest.strip_prefix('.').and_then(digits).unwrap_or(rest);
    let exponent = rest.strip_prefix(['e', 'E']);
    exponent.and_then(|rest| digits(rest.strip_prefix(['+', '-']).unwrap_or(rest))).unwrap_or(rest)
}

fn quoted(chars: &mut Chars, quote: char) -> Result<String, &'static str> {
    let mut text = String::new();
    loop {
        text.push(match chars.next().ok_or("this text has no closing quote")? {
            c if c == quote => return Ok(text),
            '\\' => escaped(chars).ok_or("this text has an unknown \\ escape")?,
            c => c,
        });
    }
}

fn escaped(chars: &mut Chars) -> Option<char> {
    match chars.next()? {
        c @ ('"' | '\'' | '\\') => Some(c),
        'n' => Some('\n'),
        'r' => Some('\r'),
        't' => Some('\t'),
        'u' => (0..4)
            .try_fold(0, |code, _| Some(code * 16 + chars.next()?.to_digit(16)?))
            .and_then(char::from_u32),
        _ => None,
    }
}
