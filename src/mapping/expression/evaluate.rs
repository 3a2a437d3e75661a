//! Walks a tree.
//!
//! Absence comes in two strengths, as in C#. `data.id` with no `id` is [`Operand::Missing`], a null
//! that can be compared. `data.customer.id` with no `customer` is [`Fault::Missing`], which ends the
//! evaluation. `??` supplies a default for either.

use std::{borrow::Cow, cmp::Ordering};

use serde_json::{Map, Value};

use super::{
    Fault, Scope, Slot, Span,
    functions::{self, append},
    operand::{Operand, member},
    syntax::{Arithmetic, Kind, Node, Operator, Variable},
};

pub struct Evaluator<'a> {
    pub scope: &'a Scope<'a>,
    pub slot: Slot,
}

impl<'a> Evaluator<'a> {
    pub fn evaluate(&self, node: &'a Node) -> Result<Operand<'a>, Fault> {
        match &node.kind {
            Kind::Literal(value) => Ok(Operand::found(Some(Cow::Borrowed(value)), &node.span)),
            Kind::Variable(variable) => Ok(self.variable(*variable, &node.span)),
            Kind::Member { of, name, guarded } => match self.evaluate(of)? {
                Operand::Missing(_) if !guarded => Err(Fault::Missing(node.span.clone())),
                parent => {
                    let name = self.evaluate(name)?;
                    Ok(Operand::found(name.json().and_then(|name| parent.get(name)), &node.span))
                }
            },
            Kind::Call { function, arguments, guarded } => {
                let arguments = arguments.iter().map(|argument| self.evaluate(argument));
                let arguments = arguments.collect::<Result<Vec<_>, _>>()?;
                match arguments.first() {
                    Some(Operand::Missing(span)) if *guarded => Ok(Operand::Missing(span.clone())),
                    _ => functions::call(self, *function, &arguments, &node.span),
                }
            }
            Kind::Not(operand) => Ok(Operand::owned(!self.condition(operand)?)),
            Kind::Binary(operator, operands) => self.binary(*operator, operands),
            Kind::Conditional(parts) => {
                let [condition, then, otherwise] = &**parts;
                self.evaluate(if self.condition(condition)? { then } else { otherwise })
            }
        }
    }

    /// An operand as part of a longer text. Outside a key, a null adds nothing, as in C#.
    pub fn part<'o>(&self, operand: &'o Operand) -> Result<Cow<'o, str>, Fault> {
        match operand {
            Operand::Missing(_) if self.slot != Slot::Key => Ok("".into()),
            _ => operand.text(),
        }
    }

    fn variable(&self, variable: Variable, span: &Span) -> Operand<'a> {
        let Scope { context, task, result, now } = *self.scope;
        let object = |name: &str, value: Value| Cow::Owned(Value::from_iter([(name, value)]));
        let keyed = |value: &'a Value| match value {
            Value::String(_) => object("key", value.clone()),
            _ => Cow::Borrowed(value),
        };
        let value = match variable {
            Variable::Headers => return Operand::Names(&context.headers),
            Variable::QueryParameters => return Operand::Names(&context.query_parameters),
            Variable::RouteValues => return Operand::Names(&context.route_values),
            Variable::Now => return Operand::Time(now),
            Variable::Body => Cow::Borrowed(&context.body),
            Variable::Instance => Cow::Borrowed(&context.instance),
            Variable::Data => {
                Cow::Borrowed(member(&context.instance, "data").unwrap_or(&Value::Null))
            }
            Variable::Task => Cow::Borrowed(task),
            Variable::Result => Cow::Borrowed(result),
            Variable::Workflow => keyed(&context.workflow),
            Variable::Transition => keyed(&context.transition),
            Variable::Runtime => object("domain", context.domain.as_str().into()),
            Variable::MetaData => Cow::Owned(Map::new().into()),
            Variable::CurrentTransition => Cow::Owned(Value::from_iter([
                ("data", context.body.clone()),
                ("header", Value::from_iter(context.headers.clone())),
            ])),
        };
        Operand::found(Some(value), span)
    }

    fn condition(&self, node: &'a Node) -> Result<bool, Fault> {
        match self.evaluate(node)? {
            Operand::Missing(span) => Err(Fault::Missing(span)),
            operand => operand
                .json()
                .and_then(Value::as_bool)
                .ok_or_else(|| Fault::at(node.span.start, "a condition must be true or false")),
        }
    }

    fn binary(&self, operator: Operator, [a, b]: &'a [Node; 2]) -> Result<Operand<'a>, Fault> {
        let ordered = |holds: fn(Ordering) -> bool| {
            let order = match (self.evaluate(a)?, self.evaluate(b)?) {
                (Operand::Missing(_), _) | (_, Operand::Missing(_)) => return Ok(false),
                (a, b) => a.number().zip(b.number()).and_then(|(a, b)| a.compare(b)),
            };
            order.map(holds).ok_or_else(|| Fault::at(a.span.start, "only numbers have an order"))
        };
        let truth = match operator {
            Operator::Otherwise => return self.otherwise(a, b),
            Operator::Arithmetic(operation) => return self.arithmetic(operation, a, b),
            Operator::Or => self.condition(a)? || self.condition(b)?,
            Operator::And => self.condition(a)? && self.condition(b)?,
            Operator::Equal => equal(&self.evaluate(a)?, &self.evaluate(b)?),
            Operator::NotEqual => !equal(&self.evaluate(a)?, &self.evaluate(b)?),
            Operator::Less => ordered(Ordering::is_lt)?,
            Operator::LessOrEqual => ordered(Ordering::is_le)?,
            Operator::Greater => ordered(Ordering::is_gt)?,
            Operator::GreaterOrEqual => ordered(Ordering::is_ge)?,
        };
        Ok(Operand::owned(truth))
    }

    fn otherwise(&self, value: &'a Node, default: &'a Node) -> Result<Operand<'a>, Fault> {
        match self.evaluate(value) {
            // `"user:" + id ?? "guest"` means `("user:" + id) ?? "guest"`. Taking the default there
            // would drop the prefix, and with it all that keeps this key apart from others.
            Err(fault) if matches!(value.kind, Kind::Binary(Operator::Arithmetic(_), _)) => {
                Err(fault)
            }
            Ok(Operand::Missing(_)) | Err(Fault::Missing(_)) => self.evaluate(default),
            present => present,
        }
    }

    fn arithmetic(
        &self,
        operation: Arithmetic,
        left: &'a Node,
        right: &'a Node,
    ) -> Result<Operand<'a>, Fault> {
        let fault = |problem| Fault::at(right.span.start, problem);
        let (a, b) = (self.evaluate(left)?, self.evaluate(right)?);
        if operation == Arithmetic::Add && a.as_str().or(b.as_str()).is_some() {
            let mut text = self.part(&a)?.into_owned();
            append(&mut text, &self.part(&b)?).map_err(fault)?;
            return Ok(Operand::owned(text));
        }
        if let (Operand::Missing(span), _) | (_, Operand::Missing(span)) = (&a, &b) {
            return Err(Fault::Missing(span.clone()));
        }
        let (a, b) = a.number().zip(b.number()).ok_or_else(|| fault("arithmetic needs numbers"))?;
        a.apply(operation, b).ok_or_else(|| fault("overflow or division by zero"))
    }
}

pub fn equal(a: &Operand, b: &Operand) -> bool {
    match (a, b, a.number().zip(b.number())) {
        (_, _, Some((a, b))) => a.compare(b) == Some(Ordering::Equal),
        (Operand::Missing(_), Operand::Missing(_), _) => true,
        (Operand::Json(a), Operand::Json(b), _) => a == b,
        _ => false,
    }
}
