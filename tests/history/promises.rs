//! Judges the history of each cached key.

use std::collections::HashMap;

use crate::{
    faults::{Fault, Injected},
    record::{
        Call, Event, Kind, Nature, Outcome, ROLLED_POD, Read, SECOND, STALE, Seen, Span, TTL, Time,
    },
};

/// Redis keeps expiries in whole milliseconds, on a clock of its own.
const CLOCK_SLACK: Time = SECOND / 100;

/// A load that is quicker than this cannot have outlasted its claim's term.
const QUICK: Time = SECOND;

/// Each broken promise, in words. An `Eventual` read may trail another pod's write by `lag`.
pub fn violations(calls: &mut [Call], faults: &[Injected], lag: Time) -> Vec<String> {
    calls.sort_unstable_by_key(|call| (call.key, call.caller, call.span.start));
    let judge = |calls: &[Call]| {
        let history = History::of(calls, faults);
        let reads = calls.iter().filter_map(|read| {
            let broken = history.judge(read, read.seen()?, lag).err()?;
            Some(format!("{broken}\n  by {read:?}"))
        });
        reads.chain(history.double_loads()).collect::<Vec<_>>()
    };
    calls.chunk_by(|a, b| (a.key, a.caller) == (b.key, b.caller)).flat_map(judge).collect()
}

struct History<'a> {
    /// In the order of their starts.
    calls: &'a [Call],
    faults: &'a [Injected],
    /// The confirmed calls that replaced or removed the entry, in the same order.
    changes: Vec<&'a Call>,
    /// By a value's birth: when it was first known to have been stored.
    stored_by: HashMap<Time, Time>,
}

impl<'a> History<'a> {
    fn of(calls: &'a [Call], faults: &'a [Injected]) -> Self {
        let may_be_lost = |call: &Call| {
            faults.iter().any(|it| it.fault == Fault::Failover && it.span.overlaps(call.span))
        };
        let mut stored_by = HashMap::new();
        let mut changes = Vec::new();
        for call in calls {
            let (born, is_change) = match call.event {
                Event::Write { is_confirmed: true } => (Some(call.span.start), true),
                Event::Read(read, Some(Seen { value, is_stored: true, .. })) => {
                    ((value.nature != Nature::Absence).then_some(value.born), read == Read::Forced)
                }
                _ => continue,
            };
            if let Some(born) = born {
                let earliest = stored_by.entry(born).or_insert(call.span.end);
                *earliest = call.span.end.min(*earliest);
            }
            changes.extend((is_change && !may_be_lost(call)).then_some(call));
        }
        Self { calls, faults, changes, stored_by }
    }

    fn judge(&self, read: &Call, seen: Seen, lag: Time) -> Result<(), String> {
        let Seen { value, outcome, .. } = seen;
        if value.key != read.key {
            return Err("7: another key's value".into());
        }
        let is_rolled = read.key.kind() == Kind::Rolled && read.pod == Some(ROLLED_POD);
        if value.loaded.is_some() && value.is_rolled != is_rolled {
            return Err("10: another recipe's value".into());
        }
        if value.caller != read.caller {
            return Err("10: another caller's value".into());
        }
        if (value.nature == Nature::NoStore && seen.is_stored)
            || (value.nature == Nature::Absence && outcome == Outcome::Stale)
        {
            return Err("10: a reply was kept that may not be".into());
        }
        let ran_the_source = value.loaded.is_some() && value.born >= read.span.start;
        let must_have = matches!(outcome, Outcome::Miss | Outcome::Bypass)
            || matches!(read.event, Event::Read(Read::Forced, _));
        if must_have && !ran_the_source {
            return Err("3: the call did not run the source".into());
        }
        let stored_by = self.stored_by.get(&value.born).copied();
        let life = if outcome == Outcome::Stale { TTL + STALE } else { TTL };
        let has_expired = |stored: Time| stored + life + CLOCK_SLACK < read.span.start;
        if value.loaded.is_some() && stored_by.is_some_and(has_expired) {
            return Err("4: a value outlived its TTL".into());
        }
        // A load is older than whatever began after it reached the source, and a set than whatever
        // began after it had landed.
        let existed = if value.loaded.is_some() { Some(value.born) } else { stored_by };
        let first_later =
            self.changes.partition_point(|it| existed.is_none_or(|at| it.span.start <= at));
        let later =
            self.changes[first_later..].iter().take_while(|it| it.span.start < read.span.start);
        match later.copied().find(|change| must_see(read, seen, change, lag)) {
            Some(change) => Err(format!("2 to 4: a value was served after {change:?}")),
            None => Ok(()),
        }
    }

    /// Pairs of misses whose loads were at the source together, with nothing to explain it.
    fn double_loads(&self) -> Vec<String> {
        let load = |call: &'a Call| {
            let value = call.seen().filter(|seen| seen.outcome == Outcome::Miss)?.value;
            Some((Span { start: value.born, end: value.loaded? }, call))
        };
        // The other kinds have loads that no client sees, or more than one entry for a key.
        let calls = self.calls.iter().filter(|call| call.key.kind() == Kind::Bare);
        let mut loads: Vec<_> = calls.filter_map(load).collect();
        loads.sort_unstable_by_key(|(load, _)| load.start);
        let upsets: Vec<_> = self.calls.iter().filter(|call| may_cost_a_load(call)).collect();
        let unexplained = loads.windows(2).filter(|pair| {
            let [(first, a), (second, b)] = [pair[0], pair[1]];
            let span = Span { start: a.span.start.min(b.span.start), end: second.start };
            let is_another = |call: &Call| !std::ptr::eq(call, a) && !std::ptr::eq(call, b);
            first.overlaps(second)
                && span.end - span.start < QUICK
                && !self.faults.iter().any(|fault| fault.span.overlaps(span))
                && !upsets.iter().any(|call| call.span.overlaps(span) && is_another(call))
        });
        unexplained.map(|pair| format!("1: two loads at once\n  by {pair:?}")).collect()
    }
}

fn must_see(read: &Call, seen: Seen, change: &Call, lag: Time) -> bool {
    let is_own = change.pod == read.pod;
    let joined_a_bypass =
        seen.outcome == Outcome::Joined && !seen.is_stored && read.key.kind().may_bypass();
    let lag = match read.event {
        // A pod that is cut off knows only of its own writes.
        _ if joined_a_bypass && !(is_own && matches!(change.event, Event::Write { .. })) => {
            return false;
        }
        Event::Read(Read::Eventual, _) if !is_own => lag,
        _ => 0,
    };
    change.span.end + lag < read.span.start
}

/// A write, a refresh, or a read that failed or whose load was not stored.
fn may_cost_a_load(call: &Call) -> bool {
    !matches!(call.event, Event::Read(Read::Eventual | Read::Strong, Some(seen)) if seen.is_stored)
}
