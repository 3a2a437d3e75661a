//! Judges a run, one leg at a time. No call is under way between two legs.

use std::{collections::BTreeSet, fs, path::Path};

use crate::{
    client::Notes,
    faults::Injected,
    plain::{self, PlainCall},
    promises,
    record::{Call, Time},
};

pub struct Judge {
    lag: Time,
    /// The leg before, which is longer than any entry lives.
    earlier: Vec<Call>,
    /// Those of the round in which that leg ended, and with which the next one begins.
    plain: Vec<PlainCall>,
}

impl Judge {
    pub fn new(lag: Time) -> Self {
        Self { lag, earlier: Vec::new(), plain: Vec::new() }
    }

    /// Panics on a violation, and leaves the calls to cached keys in a file.
    pub fn judge_leg(&mut self, notes: Vec<Notes>, injected: &[Injected]) {
        let leg = Vec::from_iter(notes.iter().flat_map(|notes| &notes.cached).copied());
        let mut cached = std::mem::replace(&mut self.earlier, leg);
        cached.extend(&self.earlier);
        self.plain.extend(notes.into_iter().flat_map(|notes| notes.plain));
        // Fault n strikes in round 2n.
        let data_lost_from = |round: usize| {
            let fault = injected.get(round / 2).filter(|_| round.is_multiple_of(2))?;
            fault.fault.loses_plain_state().then_some(fault.span.start)
        };
        let mut found = promises::violations(&mut cached, injected, self.lag);
        found.extend(plain::violations(&mut self.plain, data_lost_from));
        self.plain.retain(|call| call.key.0 == 2 * injected.len());
        if found.is_empty() {
            return;
        }
        let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join("history.txt");
        fs::write(&file, String::from_iter(cached.iter().map(|it| format!("{it:?}\n")))).unwrap();
        let kinds = BTreeSet::from_iter(found.iter().map(|it| format!("{it:.32}")));
        let first = Vec::from_iter(found.iter().take(10).map(|it| format!("{it:.3000}")));
        let (count, first) = (found.len(), first.join("\n"));
        panic!(
            "{count} violations, of the kinds {kinds:?}:\n{first}\nin {file:?}\nunder {injected:?}"
        );
    }
}
