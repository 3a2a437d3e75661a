//! Merges equal questions to Redis without making any answer older.
//!
//! Joining a call that is already on its way would be wrong: Redis answers it, a delete returns, a
//! new caller joins, the old answer arrives. So a caller takes only the answer of a *round* that
//! began after it came. A thousand callers at once then cost two round trips.

use std::hash::Hash;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::registry::Registry;

pub struct Rounds<Q: Hash + Eq, A>(Registry<Q, Line<A>>);

struct Line<A> {
    state: Mutex<State<A>>,
    round_ended: Notify,
}

struct State<A> {
    begun: u64,
    is_running: bool,
    /// The last answer, and the number of its round.
    answered: Option<(u64, A)>,
}

/// Lets the next caller begin a round, also when this one was cancelled.
struct Running<'a, A>(&'a Line<A>);

impl<Q: Hash + Eq + Clone, A: Clone> Rounds<Q, A> {
    /// `ask` runs only if this caller is the one to begin a round.
    pub async fn share(&self, question: Q, ask: impl Future<Output = A>) -> A {
        let line = self.0.join(question);
        let begun_before = line.state.lock().begun;
        let round = loop {
            let round_ended = line.round_ended.notified();
            {
                let mut state = line.state.lock();
                if let Some((round, answer)) = &state.answered
                    && *round > begun_before
                {
                    return answer.clone();
                }
                if !state.is_running {
                    state.is_running = true;
                    state.begun += 1;
                    break state.begun;
                }
            }
            round_ended.await;
        };
        let _running = Running(&line);
        let answer = ask.await;
        line.state.lock().answered = Some((round, answer.clone()));
        answer
    }
}

impl<A> Drop for Running<'_, A> {
    fn drop(&mut self) {
        self.0.state.lock().is_running = false;
        self.0.round_ended.notify_waiters();
    }
}

impl<Q: Hash + Eq, A> Default for Rounds<Q, A> {
    fn default() -> Self {
        Self(Registry::default())
    }
}

impl<A> Default for Line<A> {
    fn default() -> Self {
        let state = State { begun: 0, is_running: false, answered: None };
        Self { state: Mutex::new(state), round_ended: Notify::new() }
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use futures_util::{FutureExt, poll};
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn callers_that_come_during_a_round_share_the_next() {
        let rounds = Rounds::default();
        let (answer, answered) = oneshot::channel();
        let mut first = rounds.share("key", answered.map(Result::unwrap)).boxed();
        let mut second = rounds.share("key", ready(2)).boxed();
        let mut third = rounds.share("key", ready(3)).boxed();
        for caller in [&mut first, &mut second, &mut third] {
            assert!(poll!(caller).is_pending());
        }
        answer.send(1).unwrap();
        assert_eq!((first.await, second.await, third.await), (1, 2, 2));
    }

    #[tokio::test]
    async fn a_cancelled_round_holds_nobody_up() {
        let rounds = Rounds::default();
        let mut first = rounds.share("key", pending()).boxed();
        let mut second = rounds.share("key", ready(2)).boxed();
        assert!(poll!(&mut first).is_pending() && poll!(&mut second).is_pending());
        drop(first);
        assert_eq!(second.await, 2);
    }
}
