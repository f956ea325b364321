//! The OCI specification that containers start from: containerd's own, with a higher limit on
//! open files.

use serde_json::{Value, json};

const CAPABILITIES: &str = "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD \
    NET_BIND_SERVICE NET_RAW SETFCAP SETGID SETPCAP SETUID SYS_CHROOT";
const MASKED_IN_PROC: &str =
    "acpi asound kcore keys latency_stats sched_debug scsi timer_list timer_stats";
const READ_ONLY_IN_PROC: &str = "bus fs irq sys sysrq-trigger";
const NAMESPACES: [&str; 5] = ["ipc", "mount", "network", "pid", "uts"];

/// Where, what and how.
const MOUNTS: [(&str, &str, &str); 5] = [
    ("/dev", "tmpfs", "nosuid strictatime mode=755 size=65536k"),
    ("/dev/mqueue", "mqueue", "nosuid noexec nodev"),
    (
        "/dev/pts",
        "devpts",
        "nosuid noexec newinstance ptmxmode=0666 mode=0620 gid=5",
    ),
    ("/proc", "proc", "nosuid noexec nodev"),
    ("/sys", "sysfs", "nosuid noexec nodev ro"),
];

pub fn stock() -> Value {
    let each = |prefix: &str, words: &str| {
        Vec::from_iter(words.split(' ').map(|word| format!("{prefix}{word}")))
    };
    let capabilities = each("CAP_", CAPABILITIES);
    let mut masked = each("/proc/", MASKED_IN_PROC);
    masked.push("/sys/firmware".to_owned());
    let mounts = MOUNTS.map(|(destination, kind, options)| {
        json!({ "destination": destination, "type": kind, "source": kind, "options": each("", options) })
    });
    json!({
        "ociVersion": "1.1.0",
        "root": { "path": "rootfs" },
        "mounts": mounts,
        "process": {
            "cwd": "/",
            "user": { "uid": 0, "gid": 0 },
            "noNewPrivileges": true,
            "capabilities": { "bounding": capabilities, "effective": capabilities, "permitted": capabilities },
            "rlimits": [{ "type": "RLIMIT_NOFILE", "soft": 1 << 16, "hard": 1 << 20 }],
        },
        "linux": {
            "namespaces": NAMESPACES.map(|kind| json!({ "type": kind })),
            "maskedPaths": masked,
            "readonlyPaths": each("/proc/", READ_ONLY_IN_PROC),
            "resources": { "devices": [{ "allow": false, "access": "rwm" }] },
        },
    })
}
