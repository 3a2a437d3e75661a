//! An example as a child process.

use std::{
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use tempfile::NamedTempFile;

use crate::support::wait::{until, until_some};

pub fn example(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("examples").join(relative)
}

/// `program`, with none of the test's own sidecar or proxy settings in its environment.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let is_setting =
        |name: &str| name.starts_with("DAPR_") || name.to_lowercase().ends_with("_proxy");
    let mut command = Command::new(program);
    command.env_clear().envs(std::env::vars().filter(|(name, _)| !is_setting(name)));
    command
}

pub fn python(script: &str) -> Command {
    let mut python = command("python3");
    python.arg(example(script));
    python
}

pub fn node(args: &[&str]) -> Command {
    assert!(example("javascript/node_modules").is_dir(), "run `npm ci` in examples/javascript");
    let mut node = command("node");
    node.current_dir(example("javascript")).args(args);
    node
}

/// Builds one file with the example's modules, and returns the program, which is in `folder`.
pub fn build_go(file: &Path, folder: &Path) -> PathBuf {
    let program = folder.join("program");
    let mut go = Command::new("go");
    go.current_dir(example("go")).env("CGO_ENABLED", "0").args(["build", "-o"]);
    assert!(go.args([&program, file]).status().expect("go is not on PATH").success());
    program
}

/// Killed when dropped.
pub struct Program {
    child: Child,
    output: NamedTempFile,
    log: NamedTempFile,
}

impl Program {
    /// Names the sidecar's ports as `dapr run` does.
    pub fn start(mut command: Command, http_port: u16, grpc_port: u16) -> Self {
        let (output, log) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        command
            .env("DAPR_HTTP_PORT", http_port.to_string())
            .env("DAPR_GRPC_PORT", grpc_port.to_string())
            .stdin(Stdio::null())
            .stdout(output.reopen().unwrap())
            .stderr(log.reopen().unwrap());
        let child =
            command.spawn().unwrap_or_else(|error| panic!("{:?}: {error}", command.get_program()));
        Self { child, output, log }
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    pub async fn until_logged(&mut self, text: &str) {
        until(&format!("the example logs {text:?}"), async || {
            assert_eq!(self.child.try_wait().unwrap(), None, "the example exited");
            self.log().contains(text)
        })
        .await;
    }

    /// Its output if it succeeds, else its log.
    pub async fn finish(mut self) -> Result<String, String> {
        let status = until_some("the example exits", async || self.child.try_wait().unwrap()).await;
        if status.success() {
            Ok(fs::read_to_string(&self.output).unwrap())
        } else {
            Err(self.log())
        }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
        if std::thread::panicking() {
            eprintln!("An example's log:\n{:.5000}", self.log());
        }
    }
}
