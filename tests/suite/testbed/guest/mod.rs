//! A Debian machine under QEMU, with systemd and nodeboot.

mod agent;
mod builder;
mod disk;
mod qemu;
mod root;
mod system;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

pub use self::builder::GuestBuilder;
pub use self::disk::Disk;
use self::qemu::{Hardware, Machine};
use self::root::RootImage;
pub use self::system::System;
use super::process::{self, Output, read_text, tail};
use super::wait;

/// Long enough for anything that one boot does, under emulation on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(900);
/// The guest's own address.
pub const ADDRESS: &str = "10.0.2.15";
/// The default host name, which is what EC2 would give that address.
pub const HOSTNAME: &str = "ip-10-0-2-15";
/// The serial number of the root disk, which is NVMe.
pub const ROOT_SERIAL: &str = "vol00000000000000001";

/// A machine whose disks outlast its boots. If the test fails, its logs are printed.
pub struct Guest {
    system: System,
    machine: Option<Machine>,
    /// The data disks. The next boot attaches them in this order, so reorder, remove or replace.
    pub disks: Vec<Disk>,
    dmi: Vec<String>,
    counts_instructions: bool,
    root: RootImage,
    folder: TempDir,
}

impl Guest {
    pub fn builder() -> GuestBuilder {
        GuestBuilder::new(System::Debian12)
    }

    /// Powers on, and returns once commands can be run, which is early in the boot.
    pub fn boot(&mut self) {
        assert!(self.machine.is_none(), "the guest is already running");
        let mut outcome = self.power_on();
        if outcome.is_err() && qemu::has_stalled_before_init(&self.console()) {
            // Written past the test's capture, so that it shows even if the test then passes.
            let _ = writeln!(io::stderr(), "QEMU's root disk stalled; powering on again");
            self.power_cut();
            outcome = self.power_on();
        }
        outcome.expect("the guest did not boot");
    }

    fn power_on(&mut self) -> io::Result<()> {
        let hardware = Hardware {
            system: self.system,
            root: &self.root_path(),
            disks: &self.disks,
            dmi: &self.dmi,
            counts_instructions: self.counts_instructions,
        };
        let machine = Machine::start(&hardware, self.folder.path());
        self.machine.insert(machine).agent.await_greeting()
    }

    /// Shuts down through systemd, and waits for the power to go off.
    pub fn shutdown(&mut self) {
        // The signal asks for poweroff.target, and needs neither D-Bus nor a finished boot.
        self.sh("(sleep 0.2; kill -s RTMIN+4 1) &");
        let machine = self.machine.as_mut().unwrap();
        wait::wait_until("the guest to power off", PATIENCE, || !machine.is_running());
        self.machine = None;
    }

    /// Stops at once. What the guest has not yet sent to its disks is lost.
    pub fn power_cut(&mut self) {
        assert!(self.machine.take().is_some(), "the guest is not running");
    }

    pub fn reboot(&mut self) {
        self.shutdown();
        self.boot();
    }

    /// Swaps the root disk for a new one, as it was before the first boot.
    pub fn replace_root(&mut self) {
        assert!(self.machine.is_none(), "the guest is still running");
        self.root.write_to(&self.root_path());
    }

    /// The root disk's image, for [`GuestBuilder::root_from`] once the guest has shut down.
    pub fn root_path(&self) -> PathBuf {
        self.folder.path().join("root.img")
    }

    /// Attaches an NVMe disk to the running guest. It stays for later boots.
    pub fn hot_plug(&mut self, disk: Disk) {
        let machine = self.machine.as_mut().expect("the guest is not running");
        machine.hot_plug(&disk);
        self.disks.push(disk);
    }

    /// Runs a script as root under `bash -euo pipefail`, and returns its output less trailing
    /// white space. It must succeed.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.try_sh(script).expect_success(script)
    }

    /// Like [`Self::sh`], for a script that may fail.
    #[track_caller]
    pub fn try_sh(&self, script: &str) -> Output {
        self.run(script, &[])
    }

    /// Writes a file in the running guest, and the folders above it.
    #[track_caller]
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let script = format!(
            "install -Dm644 /dev/stdin {}",
            shlex::try_quote(path).unwrap()
        );
        self.run(&script, content.as_ref()).expect_success(&script);
    }

    /// Polls until `done`, and fails the test after `timeout`.
    #[track_caller]
    pub fn wait_until(&self, what: &str, timeout: Duration, mut done: impl FnMut(&Self) -> bool) {
        wait::wait_until(what, timeout, || done(self));
    }

    /// Polls until a script succeeds in the guest.
    #[track_caller]
    pub fn wait_until_sh(&self, script: &str) {
        self.wait_until(script, PATIENCE, |guest| guest.try_sh(script).code == 0);
    }

    /// Waits until systemd has no more to start, and gives its state: `running`, or `degraded`.
    #[track_caller]
    pub fn await_startup(&self) -> String {
        self.wait_until_sh("[[ $(systemctl is-system-running) =~ running|degraded ]]");
        self.try_sh("systemctl is-system-running")
            .stdout
            .trim()
            .to_owned()
    }

    /// What the serial console has shown since the latest power-on.
    pub fn console(&self) -> String {
        read_text(&self.folder.path().join(qemu::CONSOLE)).replace('\r', "")
    }

    #[track_caller]
    fn run(&self, script: &str, input: &[u8]) -> Output {
        let machine = self.machine.as_ref().expect("the guest is not running");
        match machine.agent.run(script, input, PATIENCE) {
            Ok(output) => output,
            Err(error) => panic!("the guest did not answer `{script}`: {error}"),
        }
    }

    fn print_logs(&self) {
        eprintln!("---- serial console\n{}", tail(&self.console(), 40));
        let Some(machine) = &self.machine else { return };
        let script = r#"
            set +e
            show() { echo "---- journal of $1"; journalctl -b -o short-monotonic --no-hostname -n "$2" -u "$1" | cut -c -400; }
            show 'nodeboot*' 100; show 'cloud-*' 15; show kubelet 25; show containerd 10
            echo '---- jobs and failed units'; systemctl list-jobs; systemctl --failed"#;
        match machine.agent.run(script, &[], Duration::from_secs(60)) {
            Ok(output) => eprintln!("{}{}", output.stdout, output.stderr),
            Err(error) => eprintln!("---- no journal: {error}\n{}", machine.log()),
        }
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.print_logs();
        }
    }
}

/// A pod bound to a node, of the one image that guests have. It sleeps until it is stopped.
pub fn sleeping_pod(name: &str, node: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "default", "labels": {"app": name}},
        "spec": {
            "nodeName": node,
            "dnsPolicy": "Default",
            "tolerations": [{"operator": "Exists"}],
            "containers": [{"name": "sleep", "image": "localhost/busybox:1", "imagePullPolicy": "Never"}],
        },
    })
}

fn copy_image(from: &Path, to: &Path) {
    process::succeed(Command::new("cp").arg("--reflink=auto").args([from, to]));
}
