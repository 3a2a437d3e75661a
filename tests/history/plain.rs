//! Plain state must be a linearizable register with compare-and-set.

use std::time::Duration;

use porcupine_rs::{CheckResult, Model, Operation, check_operations_timeout};

use crate::record::{Span, Time};

const SEARCH_LIMIT: Duration = Duration::from_secs(120);

/// A value is the time at which its set began. `None` is no value.
type Held = Option<Time>;

#[derive(Debug, Clone, Copy)]
pub enum Step {
    Get(Held),
    /// A set or a delete.
    Put(Held),
    /// A set with the etag that `old` was read with.
    Swap {
        old: Time,
        new: Time,
    },
    Conflict {
        old: Time,
    },
}

#[derive(Debug, Clone, Copy)]
pub struct PlainCall {
    /// Each round has keys of its own, which keeps the search short.
    pub key: (usize, u8),
    pub span: Span,
    pub step: Step,
    pub is_confirmed: bool,
}

#[derive(Clone)]
struct Register;

impl Model for Register {
    type State = Held;
    type Op = PlainCall;
    type Metadata = ();

    fn init() -> Held {
        None
    }

    fn step(held: &Held, call: &PlainCall) -> (bool, Held) {
        match call.step {
            Step::Get(seen) => (seen == *held, *held),
            Step::Put(new) => (true, new),
            Step::Swap { old, new } if *held == Some(old) => (true, Some(new)),
            Step::Swap { .. } => (!call.is_confirmed, *held),
            Step::Conflict { old } => (*held != Some(old), *held),
        }
    }
}

/// `data_lost_from` gives the time in a round at which Redis began to lose data, if it did. What
/// was under way then counts as unconfirmed, and what came later is not judged.
pub fn violations(
    calls: &mut [PlainCall],
    data_lost_from: impl Fn(usize) -> Option<Time>,
) -> Vec<String> {
    calls.sort_unstable_by_key(|call| (call.key, call.span.start));
    let judge = |calls: &[PlainCall]| {
        let cut = data_lost_from(calls[0].key.0).unwrap_or(Time::MAX);
        let operations = calls.iter().filter(|call| call.span.start < cut).filter_map(|call| {
            let is_confirmed = call.is_confirmed && call.span.end < cut;
            let may_change = matches!(call.step, Step::Put(_) | Step::Swap { .. });
            (is_confirmed || may_change).then_some(Operation {
                client_id: None,
                call_time: call.span.start,
                return_time: if is_confirmed { call.span.end } else { Time::MAX },
                op: PlainCall { is_confirmed, ..*call },
                metadata: None,
            })
        });
        let operations: Vec<Operation<Register>> = operations.collect();
        let result = check_operations_timeout(&operations, SEARCH_LIMIT);
        (result != CheckResult::Ok).then(|| format!("plain state is {result:?}: {calls:?}"))
    };
    calls.chunk_by(|a, b| a.key == b.key).filter_map(judge).collect()
}
