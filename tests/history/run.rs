//! Rounds of calm and one fault, under the clients' load.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use fastrand::Rng;
use futures_util::future::join_all;
use tokio::{task::JoinSet, time::sleep};
use tokio_util::sync::CancellationToken;

use crate::{
    client::{Client, Notes, Progress},
    faults::{Fault, Injected},
    support::{pod::http_client, sidecar::Sidecar},
    system::{Member, System},
    usage::Usage,
    verdict::Judge,
};

/// The clients stop for a verdict after this many rounds, so that a long run fails early and stays small.
const ROUNDS_PER_LEG: usize = 100;
const CALM: Duration = Duration::from_millis(1200);

/// A run goes on until it has reached all three of its minimums.
pub struct Plan {
    pub seed: u64,
    pub faults: &'static [Fault],
    pub least_faults: usize,
    pub least_calls: usize,
    pub least_time: Duration,
    pub cold_groups: u32,
    pub clients_per_pod: usize,
}

impl Plan {
    /// Panics on a violation. Returns what was in use after each round.
    pub async fn run(&self, mut system: System) -> Vec<Usage> {
        let mut rng = Rng::with_seed(self.seed);
        let progress = Arc::new(Progress::default());
        let (started, mut injected, mut samples) = (Instant::now(), Vec::new(), Vec::new());
        let (mut deck, mut judge) = (Vec::new(), Judge::new(system.eventual_lag()));
        let is_over = |faults: usize| {
            faults >= self.least_faults
                && progress.calls.load(Relaxed) >= self.least_calls
                && started.elapsed() >= self.least_time
        };
        while !is_over(injected.len()) {
            let stop = CancellationToken::new();
            let clients = self.start_clients(&system, &progress, &stop, &mut rng);
            let last_round = injected.len() + ROUNDS_PER_LEG;
            while injected.len() < last_round && !is_over(injected.len()) {
                if deck.is_empty() {
                    deck.extend(self.faults);
                    rng.shuffle(&mut deck);
                }
                let fault: Fault = deck.pop().unwrap();
                injected.push(fault.inject(&mut system, &mut rng).await);
                recover(&system, &progress, &injected).await;
                samples.push(Usage::of(&system).await);
            }
            stop.cancel();
            let notes = clients.join_all().await;
            let (calls, failures) = (progress.calls.load(Relaxed), progress.failures.load(Relaxed));
            let (seed, faults, took) = (self.seed, injected.len(), started.elapsed());
            println!("seed {seed}: {calls} calls, {failures} failed, {faults} faults, {took:.0?}");
            assert!(failures < calls / 4, "too few calls succeeded to show anything");
            judge.judge_leg(notes, &injected);
        }
        samples
    }

    fn start_clients(
        &self,
        system: &System,
        progress: &Arc<Progress>,
        stop: &CancellationToken,
        rng: &mut Rng,
    ) -> JoinSet<Notes> {
        let seats = (0..).zip(&system.members).flat_map(|seat| vec![seat; self.clients_per_pod]);
        let clients = seats.map(|(pod, member)| Client {
            pod,
            urls: member.urls.clone(),
            topic: member.stand_in.as_ref().map(Sidecar::topic),
            source: system.source.clone(),
            http: http_client(),
            state: member.state.clone(),
            foreign: system.foreign(),
            kinds: system.kinds(),
            cold_groups: self.cold_groups,
            rng: rng.fork(),
            progress: progress.clone(),
            notes: Notes::default(),
            etags: Default::default(),
        });
        clients.map(|client| client.run(stop.clone())).collect()
    }
}

/// Gives the system its calm after the last fault, and begins the next round.
async fn recover(system: &System, progress: &Progress, injected: &[Injected]) {
    // The keys that it has spoilt are given up at once, so that the recovery is judged too.
    if injected.last().is_some_and(|last| last.fault.loses_plain_state()) {
        progress.round.store(2 * injected.len() - 1, Relaxed);
    }
    join_all(system.members.iter().map(Member::until_well)).await;
    sleep(CALM / 2).await;
    progress.round.store(2 * injected.len(), Relaxed);
    sleep(CALM / 2).await;
}
