//! What is shipped, judged by the tools that will meet it. All of this tier is slow.

mod cargo_install;
mod examples;
mod release;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::support::Ran;

fn checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Runs a command, which must succeed, in `folder`.
#[track_caller]
fn run_in(folder: &Path, program: impl AsRef<OsStr>, args: &[&str]) -> Ran {
    let mut command = Command::new(program);
    command.args(args).current_dir(folder);
    // Keeps Packer from looking for a newer version of itself.
    command.env("CHECKPOINT_DISABLE", "1");
    Ran::of(&mut command).exits(0)
}

/// `program` is the words that start nodeboot. It runs in a folder of its own.
#[track_caller]
fn assert_rehearses(program: &[&Path], example: &Path) {
    let elsewhere = TempDir::new().unwrap();
    std::fs::copy(example, elsewhere.path().join("node.toml")).unwrap();
    let mut args: Vec<&str> = program.iter().map(|word| word.to_str().unwrap()).collect();
    args.extend(["rehearse", "node.toml"]);
    run_in(elsewhere.path(), args[0], &args[1..])
        .says("node ready")
        .says("CONTINUE")
        .says("Wrote /etc/kubernetes/kubelet/config.json");
}
