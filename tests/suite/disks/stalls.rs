//! A root disk and a journal that take nothing more.

use std::os::unix::net::UnixDatagram;
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use nodeboot::testing::cluster::Pod;

use super::rig::{Loop, sh};
use crate::support::{CLUSTER, LIFECYCLE, Machine, Running, eventually, tracer};

/// Thaws and unmounts, however the test ends.
struct Frozen(String);

impl Drop for Frozen {
    fn drop(&mut self) {
        sh(&format!(
            "fsfreeze --unfreeze {0}; umount --lazy {0}",
            self.0
        ));
    }
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn with_the_state_frozen_and_the_journal_full_a_node_is_drained_and_its_hook_completed() {
    let config = [CLUSTER, LIFECYCLE, &tracer("bye", "pre-terminate")].concat();
    let (disk, machine) = (Loop::blank(), Machine::in_group(&config, "InService"));
    let state = machine.path("var/lib/nodeboot").display().to_string();
    disk.sh(&format!(
        "mkfs.ext4 -q $D; mkdir -p {state}; mount $D {state}"
    ));
    machine.nodeboot("run").exits(0);
    machine.cluster.model().pods = vec![Pod::named("web")];

    let socket = machine.path("testbed/socket");
    let (journal, filler) = (
        UnixDatagram::bind(&socket).unwrap(),
        UnixDatagram::unbound().unwrap(),
    );
    filler.set_nonblocking(true).unwrap();
    while filler.send_to(b"", &socket).is_ok() {}
    let under_systemd = format!(
        r#"mount -t tmpfs none /run; mkdir -p /run/systemd/journal; ln -s {} /run/systemd/journal
        export JOURNAL_STREAM=$(stat -Lc %d:%i /proc/$$/fd/2); exec "$@""#,
        socket.display()
    );
    let (watch, mut command) = (machine.command("watch"), Command::new("unshare"));
    command.args(["--mount", "sh", "-ec", &under_systemd, "sh"]);
    command
        .arg(watch.get_program())
        .args(watch.get_args())
        .env_clear();
    command.envs(watch.get_envs().map(|(name, value)| (name, value.unwrap())));
    let watch = Running::start(&mut command);

    sh(&format!("fsfreeze --freeze {state}"));
    let frozen = Frozen(state);
    machine.move_to("Terminated");
    eventually("CONTINUE", || machine.completions().len() == 2);
    assert!(machine.cluster.model().pods.is_empty());
    assert_eq!(
        (machine.trace(), watch.log()),
        ("bye".to_owned(), String::new())
    );

    // What the journal could not take has been kept for it, with its fields.
    journal
        .set_read_timeout(Some(crate::support::PATIENCE))
        .unwrap();
    let (mut entry, field) = ([0; 4096], b"NODEBOOT_STEP");
    while !entry.windows(field.len()).any(|part| part == field) {
        journal.recv(&mut entry).unwrap();
    }

    // The main thread ends at once, and the process once its last write has returned.
    kill(Pid::from_raw(watch.id() as i32), Signal::SIGTERM).unwrap();
    let status = format!("/proc/{}/status", watch.id());
    eventually("the end of all work", || {
        std::fs::read_to_string(&status).unwrap().contains("zombie")
    });
    drop(frozen);
    watch.wait().exits(0);
}
