//! Another program as a child process.

use std::{
    ffi::OsStr,
    fs,
    process::{Child, Command, Output, Stdio},
};

use tempfile::NamedTempFile;

use super::wait::{until, until_some};

/// `program`, with none of the test's own sidecar or proxy settings in its environment.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let is_setting =
        |name: &str| name.starts_with("DAPR_") || name.to_lowercase().ends_with("_proxy");
    let mut command = Command::new(program);
    command.env_clear().envs(std::env::vars().filter(|(name, _)| !is_setting(name)));
    command
}

/// What a command that ends by itself printed, and its exit status.
pub fn outcome_of(command: &mut Command) -> (String, i32) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    (String::from_utf8([stdout, stderr].concat()).unwrap(), status.code().unwrap())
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
        until(&format!("the program logs {text:?}"), async || {
            assert_eq!(self.child.try_wait().unwrap(), None, "the program exited");
            self.log().contains(text)
        })
        .await;
    }

    /// Its output if it succeeds, else its log.
    pub async fn finish(mut self) -> Result<String, String> {
        let status = until_some("the program exits", async || self.child.try_wait().unwrap()).await;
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
            eprintln!("A program's log:\n{:.5000}", self.log());
        }
    }
}
