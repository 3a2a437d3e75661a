//! C# scripts, compiled and run by the .NET program in `script-host/`.

mod install;
mod process;
mod supervisor;
mod wire;

use std::{
    collections::HashMap,
    fmt,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::{
    sync::{OnceCell, Semaphore},
    time::timeout,
};

use self::{
    process::Owner,
    supervisor::{Failure, Job, Supervisor},
    wire::{Arguments, Operation, Request},
};
use super::{Context, MappingError, TaskResult};
use crate::json;

/// Well under a process's own limit, so that one stuck script leaves room for the others.
const RUNNING_CALLS_PER_SCRIPT: usize = 32;
const QUEUED_CALLS_PER_SCRIPT: usize = 4096;
const QUEUE_WAIT: Duration = Duration::from_secs(10);
const RUNNING_COMPILES: usize = 2;

/// Decoded source text, and the name to give it in messages.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct SourceFile {
    pub name: String,
    pub code: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// `IMapping`, or bare `InputHandler` and `OutputHandler` methods.
    Mapping,
    /// `ICacheKeyMapping`, or a bare `Handler` method.
    Key,
}

/// The task that an `InputHandler` receives.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ScriptTask {
    pub type_number: u8,
    pub key: String,
    pub domain: String,
    pub version: String,
    /// Under the task file's own field names, which the script's mutators edit.
    pub config: Value,
}

/// Compiles scripts. .NET starts at the first compile, and ends with the last host or script.
#[derive(Clone)]
pub struct ScriptHost(Arc<Host>);

struct Host {
    supervisor: Supervisor,
    programs: Mutex<HashMap<Text, Weak<Program>>>,
    next_id: AtomicU64,
    compiles: Semaphore,
}

/// All that decides what a script compiles to.
#[derive(PartialEq, Eq, Hash)]
struct Text {
    code: String,
    helpers: Vec<SourceFile>,
    role: Role,
}

/// What scripts with the same text share.
struct Program {
    host: Arc<Host>,
    id: u64,
    assembly: OnceCell<Assembly>,
    admitted: Semaphore,
    running: Semaphore,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Assembly {
    has_input_handler: bool,
    has_output_handler: bool,
    /// The compiler's whole reply, from which any process can load the script.
    #[serde(skip)]
    image: Bytes,
}

impl Drop for Program {
    fn drop(&mut self) {
        if self.assembly.initialized() {
            self.host.supervisor.free(self.id);
        }
    }
}

impl Default for ScriptHost {
    fn default() -> Self {
        Self::new()
    }
}

impl ScriptHost {
    pub fn new() -> Self {
        Self::of(Supervisor::new(None))
    }

    /// A host whose scripts read secrets from this sidecar, and not from the environment's.
    pub fn with_sidecar(self, http_endpoint: &str) -> Self {
        Self::of(Supervisor::new(Some(http_endpoint.to_owned())))
    }

    fn of(supervisor: Supervisor) -> Self {
        Self(Arc::new(Host {
            supervisor,
            programs: Mutex::default(),
            next_id: AtomicU64::new(1),
            compiles: Semaphore::new(RUNNING_COMPILES),
        }))
    }

    pub async fn compile(
        &self,
        script: SourceFile,
        helpers: Vec<SourceFile>,
        role: Role,
    ) -> Result<Script, MappingError> {
        let owner = Arc::new(Owner::new(&script.name));
        let text = Text { code: script.code.clone(), helpers: helpers.clone(), role };
        let program = self.program(text);
        let compile = async || {
            let named = |error: MappingError| error.within(&script.name);
            let _turn = self.0.compiles.acquire().await;
            let arguments = Arguments::Compile {
                script: &script,
                helpers: &helpers,
                is_key: role == Role::Key,
            };
            let request = Request::new(Operation::Compile, 0, &arguments).map_err(named)?;
            let job = Job { request, assembly: Bytes::new(), owner: &owner };
            let image = self.0.supervisor.run(&job).await.map_err(|failure| match failure {
                // The compiler names the file itself, since a fault may be in a helper.
                Failure::Script(faults) => faults,
                Failure::Host(error) => named(error),
            })?;
            Ok(Assembly { image: image.clone(), ..decode(&image).map_err(named)? })
        };
        program.assembly.get_or_try_init(compile).await?;
        Ok(Script { program, owner })
    }

    fn program(&self, text: Text) -> Arc<Program> {
        let mut programs = self.0.programs.lock();
        if let Some(program) = programs.get(&text).and_then(Weak::upgrade) {
            return program;
        }
        programs.retain(|_, program| program.strong_count() > 0);
        let program = Arc::new(Program {
            host: Arc::clone(&self.0),
            id: self.0.next_id.fetch_add(1, Ordering::Relaxed),
            assembly: OnceCell::new(),
            admitted: Semaphore::new(RUNNING_CALLS_PER_SCRIPT + QUEUED_CALLS_PER_SCRIPT),
            running: Semaphore::new(RUNNING_CALLS_PER_SCRIPT),
        });
        programs.insert(text, Arc::downgrade(&program));
        program
    }
}

/// A compiled script. Dropping the last one with its text frees it in the host.
#[derive(Clone)]
pub struct Script {
    program: Arc<Program>,
    owner: Arc<Owner>,
}

impl fmt::Debug for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Script").field(&self.owner.name).finish()
    }
}

impl Script {
    pub fn has_input_handler(&self) -> bool {
        self.program.assembly.get().is_some_and(|assembly| assembly.has_input_handler)
    }

    pub fn has_output_handler(&self) -> bool {
        self.program.assembly.get().is_some_and(|assembly| assembly.has_output_handler)
    }

    /// The task's config after `InputHandler` has changed it; without that handler, as it is.
    pub async fn input(&self, task: ScriptTask, context: &Context) -> Result<Value, MappingError> {
        if !self.has_input_handler() {
            return Ok(task.config);
        }
        let arguments = Arguments::Input { context, task: &task };
        let config = self.call(Operation::Input, arguments, Bytes::new()).await;
        self.named(config.and_then(|config| decode(&config)))
    }

    /// The `Data` of `OutputHandler`'s response as JSON text; without that handler, the result's.
    pub async fn output(
        &self,
        result: &TaskResult,
        context: &Context,
    ) -> Result<Bytes, MappingError> {
        if !self.has_output_handler() {
            return Ok(result.data.clone());
        }
        let arguments = Arguments::Output { context, result: result.into() };
        self.named(self.call(Operation::Output, arguments, result.data.clone()).await)
    }

    pub async fn key(&self, context: &Context) -> Result<Option<String>, MappingError> {
        let key = self.call(Operation::Key, Arguments::Key { context }, Bytes::new()).await;
        self.named(key.and_then(|key| decode(&key)))
    }

    async fn call(
        &self,
        operation: Operation,
        arguments: Arguments<'_>,
        data: Bytes,
    ) -> Result<Bytes, MappingError> {
        let Program { host, id, assembly, admitted, running } = &*self.program;
        let overloaded = || MappingError::new("too many calls are waiting for this script");
        let _place = admitted.try_acquire().map_err(|_| overloaded())?;
        let _turn = timeout(QUEUE_WAIT, running.acquire()).await.map_err(|_| overloaded())?;
        let job = Job {
            request: Request::new(operation, *id, &arguments)?.with_data(data)?,
            assembly: assembly.get().map(|assembly| assembly.image.clone()).unwrap_or_default(),
            owner: &self.owner,
        };
        host.supervisor.run(&job).await.map_err(|(Failure::Script(e) | Failure::Host(e))| e)
    }

    fn named<T>(&self, result: Result<T, MappingError>) -> Result<T, MappingError> {
        result.map_err(|error| error.within(&self.owner.name))
    }
}

fn decode<T: DeserializeOwned>(reply: &[u8]) -> Result<T, MappingError> {
    let value = str::from_utf8(reply).ok().and_then(|text| json::parse(text).ok());
    value.ok_or_else(|| MappingError::new("the script host's reply cannot be read"))
}
