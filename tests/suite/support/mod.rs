//! What the tiers share: the built binary, and a made-up machine for it to boot.

pub mod certificate;
pub mod eks;
pub mod fixtures;
mod machine;
mod plan;
mod process;
pub mod runtime;
pub mod script_pairs;
pub mod units;
mod vm;

pub use machine::{CANARY, Machine};
pub use plan::assert_run_follows_plan;
pub use process::{Ran, Running, nodeboot, on_files};
pub use vm::Vm;

use std::time::Duration;

/// Long enough for anything that a test awaits outside a guest, on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

#[track_caller]
pub fn eventually(what: &str, done: impl FnMut() -> bool) {
    crate::testbed::wait::wait_until(what, PATIENCE, done);
}

/// A complete `[cluster]`. Nothing is at its endpoint.
pub const CLUSTER: &str = concat!("\n", include_str!("../../fixtures/cluster.toml"));

/// A launch hook and a termination hook, which [`Machine::in_group`] has.
pub const LIFECYCLE: &str = r#"
[lifecycle]
group = "workers"
poll-interval = "30ms"
hooks = [{ name = "ready", on = "launch" }, { name = "drain", on = "terminate" }]
"#;

/// A `[[scripts]]` entry, to which more keys may be appended.
pub fn script(name: &str, stage: &str, body: &str) -> String {
    format!("\n[[scripts]]\nname = '{name}'\nstage = '{stage}'\nrun = '''{body}'''\n")
}

/// A script that adds its name to the file `trace` in the machine's root.
pub fn tracer(name: &str, stage: &str) -> String {
    script(
        name,
        stage,
        &format!("echo {name} >> \"$NODEBOOT_ROOT/trace\""),
    )
}
