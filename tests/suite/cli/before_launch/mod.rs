//! What `check` and `rehearse` find before a launch, and that a node agrees with them.

mod containerd;
mod inputs;
mod kubelet;
mod machine;
mod pipeline;
mod same_as_a_node;

use crate::support::{Ran, on_files};

/// Native TOML for the `eks` flavor, after these lines.
fn eks(lines: &str) -> String {
    format!("cluster.name = 'prod'\nkubelet.flavor = 'eks'\n{lines}\n")
}

fn check(flags: &str, text: &str) -> Ran {
    on_files(format!("check {flags}").trim_end(), &[text])
}

fn rehearse(flags: &str, text: &str) -> Ran {
    on_files(format!("rehearse {flags}").trim_end(), &[text])
}

/// It passes with these words in a warning, and so fails under `--strict`.
#[track_caller]
fn assert_warns(flags: &str, text: &str, words: &str) {
    let ran = check(flags, text).exits(0);
    assert!(
        ran.stderr.contains(words),
        "no {words:?} in:\n{}",
        ran.stderr
    );
    check(&format!("--strict {flags}"), text).exits(2);
}
