//! One run of QEMU, from power on to power off.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use serde_json::{Value, json};

use super::agent::Agent;
use super::disk::{Bus, Disk};
use super::root::PARTITION_UUID;
use super::{PATIENCE, ROOT_SERIAL, System};
use crate::testbed::process::Daemon;
use crate::testbed::provided;
use crate::testbed::wait::wait_for;

pub const CONSOLE: &str = "console.txt";

const KERNEL_OPTIONS: &[&str] = &[
    "rw rootwait net.ifnames=0 panic=-1",
    // On a busy machine systemd's usual 90 s run out, and units fail that are only slow.
    "systemd.default_timeout_start_sec=900 systemd.default_device_timeout_sec=900",
    // All of these save time under emulation.
    "quiet systemd.show_status=error mitigations=off nokaslr norandmaps audit=0",
    "lsm=yama cryptomgr.notests init_on_alloc=0 no_timer_check tsc=reliable nowatchdog",
];

pub struct Hardware<'a> {
    pub system: System,
    pub root: &'a Path,
    pub disks: &'a [Disk],
    pub dmi: &'a [String],
    pub counts_instructions: bool,
}

/// Dropping it cuts the power.
pub struct Machine {
    qemu: Daemon,
    pub agent: Agent,
    monitor: BufReader<UnixStream>,
    hot_plugged: usize,
}

impl Machine {
    pub fn start(hardware: &Hardware, folder: &Path) -> Self {
        assert_offline();
        let program = Path::new(match hardware.system {
            System::Arm64 => "qemu-system-aarch64",
            _ => "qemu-system-x86_64",
        });
        let mut qemu = Daemon::start(program, arguments(hardware), folder);
        let mut connect = |name: &str| {
            wait_for("QEMU to start", PATIENCE, || {
                qemu.assert_running();
                UnixStream::connect(folder.join(name)).ok()
            })
        };
        let agent = Agent::new(connect("agent.sock"));
        let monitor = connect("monitor.sock");
        monitor.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut machine = Self {
            qemu,
            agent,
            monitor: BufReader::new(monitor),
            hot_plugged: 0,
        };
        machine.execute("qmp_capabilities", json!({}));
        machine
    }

    pub fn is_running(&mut self) -> bool {
        self.qemu.is_running()
    }

    pub fn log(&self) -> String {
        self.qemu.log()
    }

    pub fn hot_plug(&mut self, disk: &Disk) {
        assert!(
            matches!(disk.bus, Bus::Nvme { .. }),
            "only NVMe disks can be hot-plugged"
        );
        self.hot_plugged += 1;
        let name = format!("late{}", self.hot_plugged);
        self.execute("blockdev-add", backend(&name, disk.path()));
        self.execute("device_add", device(&name, &disk.bus));
    }

    fn execute(&mut self, command: &str, arguments: Value) {
        let request = json!({"execute": command, "arguments": arguments});
        writeln!(self.monitor.get_mut(), "{request}").unwrap();
        let reply = (&mut self.monitor)
            .lines()
            .map_while(Result::ok)
            .map(|line| serde_json::from_str::<Value>(&line).unwrap())
            .find(|message| message.get("return").or(message.get("error")).is_some());
        let succeeded = reply.as_ref().is_some_and(|r| r.get("return").is_some());
        assert!(succeeded, "{request}: {reply:?}\n{}", self.log());
    }
}

/// The value of one `-smbios` option.
pub fn smbios(table: u8, fields: &[(&str, &str)]) -> String {
    let fields = fields
        .iter()
        .map(|(name, value)| format!(",{name}={}", value.replace(',', ",,")));
    format!("type={table}{}", fields.collect::<String>())
}

/// Whether the kernel gave up on the NVMe controller before it had started any program. That is
/// rare, and its cause is not known, but nothing that a test is about has run by then.
pub fn has_stalled_before_init(console: &str) -> bool {
    /// The status that the driver gives a command that it has cancelled.
    const CANCELLED: &str = "(sct 0x3 / sc 0x71)";
    let panics = ["No working init found", "Unable to mount root fs"];
    console.contains(CANCELLED) && panics.iter().any(|words| console.contains(words))
}

/// QEMU passes the guest's traffic to wherever this process could send it.
fn assert_offline() {
    let routes = fs::read_to_string("/proc/net/route").unwrap();
    assert!(
        routes.lines().count() <= 1,
        "guests start only where there is no network; run this test through tests/run"
    );
}

fn arguments(hardware: &Hardware) -> Vec<String> {
    let mut args = Vec::from(["-nodefaults", "-no-reboot"].map(str::to_owned));
    let mut add = |option: &str, value: &str| args.extend([option, value].map(str::to_owned));

    let console = if hardware.system == System::Arm64 {
        add("-accel", "tcg");
        add("-machine", "virt");
        // The core of Graviton2. Later ones sign pointers, which is slow to emulate.
        add("-cpu", "neoverse-n1");
        // On arm64 the kernel gets the DMI strings only from UEFI.
        add("-bios", "/usr/share/qemu-efi-aarch64/QEMU_EFI.fd");
        "ttyAMA0"
    } else {
        if hardware.counts_instructions {
            add("-accel", "tcg");
            add("-icount", "shift=0");
        } else if provided("NODEBOOT_GUEST_ACCEL") == Path::new("kvm") {
            add("-accel", "kvm");
            add("-cpu", "host");
        } else {
            add("-accel", "tcg");
        }
        // This chipset hot-plugs into its main bus, with no ports to set aside.
        add("-machine", "pc");
        "ttyS0"
    };
    // Emulated, two guests with a processor each get more done than one with two.
    add("-smp", "1");
    add("-m", "2048");
    add("-display", "none");
    let kernel = hardware.system.kernel();
    add("-kernel", kernel.to_str().unwrap());
    let options = KERNEL_OPTIONS.join(" ");
    add(
        "-append",
        &format!("root=PARTUUID={PARTITION_UUID} console={console} {options}"),
    );
    for table in hardware.dmi {
        add("-smbios", table);
    }

    add("-serial", &format!("file:{CONSOLE}"));
    add("-chardev", "socket,id=agent,path=agent.sock,server=on");
    add("-qmp", "unix:monitor.sock,server=on,wait=off");
    add("-device", "virtio-serial-pci,max_ports=2");
    add("-device", "virtserialport,chardev=agent,nr=1");
    add("-device", "virtio-rng-pci");
    add("-netdev", "user,id=net,ipv6=off");
    add("-device", "virtio-net-pci,netdev=net,romfile=");

    let serial = ROOT_SERIAL.to_owned();
    let root = (hardware.root, &Bus::Nvme { serial });
    let data = hardware.disks.iter().map(|disk| (disk.path(), &disk.bus));
    for (index, (image, bus)) in std::iter::once(root).chain(data).enumerate() {
        let name = format!("disk{index}");
        add("-blockdev", &backend(&name, image).to_string());
        add("-device", &device(&name, bus).to_string());
    }
    args
}

/// Flushes are skipped: a write that has reached the host outlives QEMU anyway.
fn backend(name: &str, image: &Path) -> Value {
    json!({
        "driver": "file",
        "node-name": name,
        "filename": image,
        "discard": "unmap",
        "cache": {"no-flush": true},
    })
}

fn device(drive: &str, bus: &Bus) -> Value {
    match bus {
        Bus::Nvme { serial } => json!({"driver": "nvme", "drive": drive, "serial": serial}),
        Bus::Virtio { serial } => {
            json!({"driver": "virtio-blk-pci", "drive": drive, "serial": serial})
        }
    }
}

#[test]
fn only_a_stalled_controller_before_init_is_taken_for_the_emulators_fault() {
    let stall = "nvme0n1: I/O Cmd(0x2) @ LBA 6200, 8 blocks, I/O Error (sct 0x3 / sc 0x71)\n";
    let panic = "Kernel panic - not syncing: No working init found.\n";
    assert!(has_stalled_before_init(&[stall, panic].concat()));
    assert!(!has_stalled_before_init(stall) && !has_stalled_before_init(panic));
}
