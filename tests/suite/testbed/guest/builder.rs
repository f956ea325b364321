//! Describes a guest before its first boot.

use std::fs;
use std::path::Path;

use tempfile::TempDir;
use walkdir::WalkDir;

use super::root::{Entry, RootImage};
use super::{ADDRESS, Disk, Guest, HOSTNAME, System, qemu};

const UNITS: &str = "/usr/lib/systemd/system";

pub struct GuestBuilder {
    system: System,
    root: RootImage,
    disks: Vec<Disk>,
    dmi: Vec<String>,
    counts_instructions: bool,
}

impl GuestBuilder {
    /// nodeboot and its units are installed, and not enabled.
    pub fn new(system: System) -> Self {
        let binary = system.nodeboot();
        let binary = fs::read(&binary).unwrap_or_else(|e| panic!("{}: {e}", binary.display()));
        let mut builder = Self {
            system,
            root: RootImage::new(system.root()),
            disks: Vec::new(),
            dmi: Vec::new(),
            counts_instructions: false,
        }
        .hostname(HOSTNAME)
        .executable("/usr/bin/nodeboot", binary);

        let units = Path::new(env!("CARGO_MANIFEST_DIR")).join("systemd");
        let found = WalkDir::new(&units).into_iter().flatten();
        for unit in found.filter(|entry| entry.file_type().is_file()) {
            let name = unit.path().strip_prefix(&units).unwrap().display();
            builder = builder.file(&format!("{UNITS}/{name}"), fs::read(unit.path()).unwrap());
        }
        builder
    }

    /// The image as it was built. Only files added after this call are placed on it.
    pub fn without_nodeboot(self) -> Self {
        let image = self.system.root();
        self.root_from(&image)
    }

    /// The DMI strings of a Nitro instance.
    pub fn ec2(mut self, instance_id: &str, instance_type: &str) -> Self {
        self.dmi = ec2_dmi(instance_id, instance_type);
        self
    }

    /// Fields of one SMBIOS table, by QEMU's names: `dmi(3, &[("asset", "…")])` is the chassis tag.
    pub fn dmi(mut self, table: u8, fields: &[(&str, &str)]) -> Self {
        self.dmi.push(qemu::smbios(table, fields));
        self
    }

    /// Makes the guest's clock count a nanosecond for each instruction, so that the host's load
    /// barely moves its times. While the guest is idle, the clock still follows the host's.
    #[allow(dead_code, reason = "only the benchmark times a boot")]
    pub fn count_instructions(mut self) -> Self {
        self.counts_instructions = true;
        self
    }

    pub fn hostname(self, name: &str) -> Self {
        self.file("/etc/hostname", format!("{name}\n")).file(
            "/etc/hosts",
            format!("127.0.0.1 localhost\n{ADDRESS} {name}\n"),
        )
    }

    pub fn disk(mut self, disk: Disk) -> Self {
        self.disks.push(disk);
        self
    }

    /// Adds or replaces a file, and the folders above it.
    pub fn file(self, path: &str, content: impl AsRef<[u8]>) -> Self {
        self.entry(path, Entry::File(content.as_ref().to_vec(), 0o644))
    }

    pub fn executable(self, path: &str, content: impl AsRef<[u8]>) -> Self {
        self.entry(path, Entry::File(content.as_ref().to_vec(), 0o755))
    }

    pub fn symlink(self, path: &str, target: &str) -> Self {
        self.entry(path, Entry::Symlink(target.to_owned()))
    }

    /// Leaves out a file of the image, or one that was added.
    pub fn without(self, path: &str) -> Self {
        self.entry(path, Entry::Absent)
    }

    /// Gives a service environment variables, in a drop-in. Their values need no quoting.
    pub fn environment(self, unit: &str, variables: &[(&str, &str)]) -> Self {
        let lines = variables
            .iter()
            .map(|(name, value)| format!("Environment=\"{name}={}\"\n", value.replace('%', "%%")));
        self.file(
            &format!("/etc/systemd/system/{unit}.d/testbed-environment.conf"),
            format!("[Service]\n{}", lines.collect::<String>()),
        )
    }

    /// The same for every service, and so for cloud-init's scripts and the test's commands.
    pub fn default_environment(self, variables: &[(&str, &str)]) -> Self {
        let pairs = variables
            .iter()
            .map(|(name, value)| format!("{name}={value}"));
        self.file(
            "/etc/systemd/system.conf.d/testbed.conf",
            format!(
                "[Manager]\nDefaultEnvironment={}\n",
                Vec::from_iter(pairs).join(" ")
            ),
        )
    }

    /// Makes the links that `systemctl enable` would, for a unit added to `/usr/lib/systemd/system`.
    pub fn enable(mut self, unit: &str) -> Self {
        let path = format!("{UNITS}/{unit}");
        let text = self.root.text(&path);
        let text = text.unwrap_or_else(|| panic!("{path} has not been added to the guest"));
        let install = text.split_once("\n[Install]").map_or("", |(_, rest)| rest);
        for (key, names) in install.lines().filter_map(|line| line.split_once('=')) {
            for name in names.split_whitespace() {
                let link = |place: String| format!("/etc/systemd/system/{place}");
                self = match key.trim() {
                    "WantedBy" => self.symlink(&link(format!("{name}.wants/{unit}")), &path),
                    "RequiredBy" => self.symlink(&link(format!("{name}.requires/{unit}")), &path),
                    "Alias" => self.symlink(&link(name.to_owned()), &path),
                    "Also" if !self.root.links_to(&format!("{UNITS}/{name}")) => self.enable(name),
                    _ => self,
                };
            }
        }
        self
    }

    /// Turns cloud-init on, with this user data in a NoCloud seed.
    pub fn cloud_init(self, instance_id: &str, user_data: impl AsRef<[u8]>) -> Self {
        let seed = "/var/lib/cloud/seed/nocloud";
        let metadata = format!("instance-id: {instance_id}\n");
        self.without("/etc/cloud/cloud-init.disabled")
            .file(&format!("{seed}/meta-data"), metadata)
            .file(&format!("{seed}/user-data"), user_data)
    }

    /// Starts from the root disk of a guest that has shut down, as from an image made of it.
    /// Only files added after this call are placed on it.
    pub fn root_from(mut self, image: &Path) -> Self {
        self.root = RootImage::new(image.to_owned());
        self
    }

    /// The guest, powered off.
    pub fn build(self) -> Guest {
        let mut guest = Guest {
            system: self.system,
            machine: None,
            disks: self.disks,
            dmi: self.dmi,
            counts_instructions: self.counts_instructions,
            root: self.root,
            folder: TempDir::with_prefix("nodeboot-guest-").unwrap(),
        };
        guest.replace_root();
        guest
    }

    pub fn boot(self) -> Guest {
        let mut guest = self.build();
        guest.boot();
        guest
    }

    fn entry(mut self, path: &str, entry: Entry) -> Self {
        self.root.set(path, entry);
        self
    }
}

fn ec2_dmi(instance_id: &str, instance_type: &str) -> Vec<String> {
    let maker = ("manufacturer", "Amazon EC2");
    let digits = instance_id.trim_start_matches("i-");
    let uuid = uuid::Uuid::parse_str(&format!("ec2{digits:0>29}"));
    let uuid = uuid.expect("an instance ID is hexadecimal").to_string();
    let system = [
        maker,
        ("product", instance_type),
        ("uuid", &uuid),
        ("serial", &uuid),
    ];
    vec![
        qemu::smbios(0, &[("vendor", "Amazon EC2"), ("version", "1.0")]),
        qemu::smbios(1, &system),
        qemu::smbios(2, &[maker, ("asset", instance_id)]),
        qemu::smbios(3, &[maker, ("asset", "Amazon EC2")]),
    ]
}
