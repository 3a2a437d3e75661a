//! One script or command on its keys, and what may be done to get it to Redis.

use std::{fmt::Display, time::Duration};

use bytes::Bytes;
use redis::Cmd;
use tokio_util::sync::CancellationToken;

use super::script::Script;

/// Scripts take every argument as text, and the empty text for one that is absent.
#[derive(Clone)]
pub struct Request<'a> {
    operation: Operation,
    keys: Vec<&'a str>,
    arguments: Vec<Bytes>,
    /// How many of the arguments it keeps when it is sent again.
    repeatable: usize,
    expected_bytes: usize,
    pub retry: Retry,
    /// The call is not sent once this session has ended.
    pub session: Option<&'a CancellationToken>,
}

#[derive(Clone, Copy)]
enum Operation {
    Script(&'static Script),
    Command(&'static str),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Retry {
    /// It does not wait for a Redis that is down.
    WhileUp,
    /// It waits, and is sent again only if it is certain that Redis has not run it.
    UntilSent,
    /// Running it twice does no harm, so it is also sent again when its reply is lost.
    Always,
}

impl<'a> Request<'a> {
    pub fn script(script: &'static Script, keys: impl IntoIterator<Item = &'a str>) -> Self {
        Self::new(Operation::Script(script), keys.into_iter().collect())
    }

    /// A command that changes nothing, and whose first argument is its key.
    pub fn read(command: &'static str, key: &'a str) -> Self {
        Self::new(Operation::Command(command), vec![key]).retry(Retry::Always)
    }

    fn new(operation: Operation, keys: Vec<&'a str>) -> Self {
        let (arguments, retry) = (Vec::new(), Retry::UntilSent);
        Self {
            operation,
            keys,
            arguments,
            repeatable: usize::MAX,
            expected_bytes: 0,
            retry,
            session: None,
        }
    }

    pub fn retry(self, retry: Retry) -> Self {
        Self { retry, ..self }
    }

    /// The arguments that follow are left out when it is sent again after a lost reply.
    pub fn and_at_most_once(self) -> Self {
        Self { repeatable: self.arguments.len(), ..self }
    }

    /// What is sent after a lost reply.
    pub fn repeated(&self) -> Self {
        let mut repeated = self.clone();
        repeated.arguments.truncate(self.repeatable);
        repeated
    }

    pub fn during(self, session: &'a CancellationToken) -> Self {
        Self { session: Some(session), ..self }
    }

    /// Says how large a value its reply is known to hold.
    pub fn expecting(self, expected_bytes: usize) -> Self {
        Self { expected_bytes, ..self }
    }

    pub fn bytes(mut self, bytes: Bytes) -> Self {
        self.arguments.push(bytes);
        self
    }

    pub fn text(self, text: impl Display) -> Self {
        self.bytes(text.to_string().into())
    }

    pub fn optional(self, text: Option<impl Display>) -> Self {
        self.bytes(text.map_or_else(Bytes::new, |text| text.to_string().into()))
    }

    pub fn flag(self, is_set: bool) -> Self {
        self.optional(is_set.then_some(1))
    }

    /// At least 1, because an expiry of 0 deletes the key.
    pub fn millis(self, duration: impl Into<Option<Duration>>) -> Self {
        self.optional(duration.into().map(|duration| duration.as_millis().max(1)))
    }

    /// The key that decides where the call goes.
    pub fn key(&self) -> &str {
        self.keys.first().copied().unwrap_or_default()
    }

    pub fn is_script(&self) -> bool {
        matches!(self.operation, Operation::Script(_))
    }

    pub fn name(&self) -> &'static str {
        match self.operation {
            Operation::Script(_) => "EVALSHA",
            Operation::Command(name) => name,
        }
    }

    /// The bytes that it moves, in both directions together.
    pub fn size(&self) -> usize {
        self.request_bytes().saturating_add(self.expected_bytes)
    }

    pub fn command(&self) -> Cmd {
        match self.operation {
            Operation::Script(script) => self.with_script("EVALSHA", &script.digest),
            Operation::Command(name) => self.with_head(&[name]),
        }
    }

    /// For a server that does not know the script yet. It remembers it from then on.
    pub fn in_full(&self) -> Cmd {
        match self.operation {
            Operation::Script(script) => self.with_script("EVAL", script.source),
            Operation::Command(_) => self.command(),
        }
    }

    fn request_bytes(&self) -> usize {
        self.keys.iter().map(|key| key.len()).chain(self.arguments.iter().map(Bytes::len)).sum()
    }

    fn with_script(&self, name: &str, script: &str) -> Cmd {
        self.with_head(&[name, script, &self.keys.len().to_string()])
    }

    fn with_head(&self, head: &[&str]) -> Cmd {
        // The buffer is sized beforehand. Otherwise the argument after a large value would double
        // it.
        let mut command = Cmd::with_capacity(
            head.len() + self.keys.len() + self.arguments.len(),
            head.iter().map(|word| word.len()).sum::<usize>() + self.request_bytes(),
        );
        command.arg(head).arg(&self.keys);
        for argument in &self.arguments {
            command.arg(argument.as_ref());
        }
        command
    }
}
