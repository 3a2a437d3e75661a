//! The C#-like expressions that vNext runs with Dynamic Expresso, evaluated without .NET.
//!
//! Every name is resolved when the text is parsed, so a misspelling is a fault at load.

mod evaluate;
mod functions;
mod lexer;
mod number;
mod operand;
mod parser;
mod syntax;

use std::{fmt::Display, ops::Range, time::SystemTime};

use serde_json::Value;

pub use self::operand::{member, same_name};
use self::{evaluate::Evaluator, syntax::Node};
use super::{Context, MappingError};

/// vNext's own limit.
const MAX_CHARACTERS: usize = 8000;

/// Where an expression is used, which decides what it may read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Slot {
    Key,
    Input,
    Output,
}

/// What the variables stand for during one evaluation.
pub struct Scope<'a> {
    pub context: &'a Context,
    pub task: &'a Value,
    pub result: &'a Value,
    pub now: SystemTime,
}

impl<'a> Scope<'a> {
    pub fn new(context: &'a Context) -> Self {
        Self { context, task: &Value::Null, result: &Value::Null, now: SystemTime::now() }
    }
}

/// Byte offsets into the expression's text.
type Span = Range<usize>;

enum Fault {
    At {
        offset: usize,
        problem: String,
    },
    /// This part of the expression has no value, and one is needed.
    Missing(Span),
}

impl Fault {
    fn at(offset: usize, problem: impl Display) -> Self {
        Self::At { offset, problem: problem.to_string() }
    }
}

#[derive(Debug)]
pub struct Expression {
    code: String,
    slot: Slot,
    root: Node,
}

impl Expression {
    pub fn parse(code: &str, slot: Slot) -> Result<Self, MappingError> {
        let code = code.trim_start_matches('\u{feff}');
        if code.chars().count() > MAX_CHARACTERS {
            return Err(MappingError::new(format_args!(
                "an expression may have at most {MAX_CHARACTERS} characters"
            )));
        }
        match parser::parse(code, slot) {
            Ok(root) => Ok(Self { code: code.to_owned(), slot, root }),
            Err(Fault::At { offset, problem }) => Err(MappingError::at(code, offset, problem)),
            Err(Fault::Missing(span)) => Err(MappingError::at(code, span.start, "has no value")),
        }
    }

    /// The result as text, which must be there.
    pub fn text(&self, scope: &Scope) -> Result<String, MappingError> {
        let result = Evaluator { scope, slot: self.slot }.evaluate(&self.root);
        let text = result.and_then(|operand| operand.text().map(String::from));
        text.map_err(|fault| self.explain(fault))
    }

    /// The result as JSON: `null` where a value that it needs is missing.
    pub fn value(&self, scope: &Scope) -> Result<Value, MappingError> {
        match (Evaluator { scope, slot: self.slot }).evaluate(&self.root) {
            Ok(operand) => Ok(operand.into_json()),
            Err(Fault::Missing(_)) => Ok(Value::Null),
            Err(fault) => Err(self.explain(fault)),
        }
    }

    /// For the caller's eyes. It quotes no more than the missing name, since a literal elsewhere in
    /// the expression may be a credential.
    fn explain(&self, fault: Fault) -> MappingError {
        match fault {
            Fault::At { offset, problem } => {
                let character = self.code.get(..offset).unwrap_or_default().chars().count() + 1;
                MappingError::new(format_args!("{problem}, at character {character}"))
            }
            Fault::Missing(span) => MappingError::new(format_args!(
                "`{}` has no value; send one, or give a default with ??",
                self.code.get(span).unwrap_or_default()
            )),
        }
    }
}
