//! How to run the files in examples/.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use crate::support::program::command;

pub fn example(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("examples").join(relative)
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
