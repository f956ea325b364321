//! What is wrong with volume keys taken together.

use std::collections::BTreeSet;

use super::{DiskChoice, Filesystem, InstanceStore, LvmName, Selector, Volume, VolumeGroup};
use crate::spec::text::repeats;
use crate::spec::{KeyProblem, Spec, ValueProblem};

const CHOOSERS: &str = "device, volume-id, lun, serial, size or instance-store";

/// The problems of one entry in a list.
struct Entry<'a> {
    list: &'static str,
    index: usize,
    problems: &'a mut Vec<KeyProblem>,
}

impl Entry<'_> {
    /// Notes a problem at `key`, or at the entry itself if that is empty.
    fn refuse_if(&mut self, wrong: bool, key: &str, message: &str, fix: &str) {
        if wrong {
            let index = self.index.to_string();
            let mut path = vec![self.list, &index];
            path.extend(key.split('/').filter(|part| !part.is_empty()));
            self.problems
                .push(ValueProblem::new(message, fix).at(&path));
        }
    }

    fn only_with(&mut self, present: bool, needed: &str, keys: &[(&str, bool)]) {
        for (key, given) in keys {
            let message = format!("this has no effect without {needed}");
            self.refuse_if(*given && !present, key, &message, "remove it");
        }
    }
}

pub fn problems(spec: &Spec) -> Vec<KeyProblem> {
    let group_names = spec.volume_groups.iter().map(|group| &group.name);
    let mut problems = repeats(&["volume-groups"], group_names);
    let mut taken = Taken::default();
    for (index, group) in spec.volume_groups.iter().enumerate() {
        let (list, problems) = ("volume-groups", &mut problems);
        check_group(
            &mut Entry {
                list,
                index,
                problems,
            },
            group,
            spec,
            &mut taken,
        );
    }
    for (index, volume) in spec.volumes.iter().enumerate() {
        let (list, problems) = ("volumes", &mut problems);
        let entry = &mut Entry {
            list,
            index,
            problems,
        };
        check_source(entry, volume, &mut taken);
        check_logical(entry, volume, spec);
        check_format(entry, volume);
        check_places(entry, volume, &mut taken);
        check_nesting(entry, volume, spec);
    }
    problems
}

/// What earlier entries have claimed.
#[derive(Default)]
struct Taken {
    disks: BTreeSet<String>,
    some_instance_store: bool,
    all_instance_store: bool,
    places: BTreeSet<String>,
    names: BTreeSet<String>,
}

impl Taken {
    fn claim(&mut self, entry: &mut Entry, key: &str, selector: &Selector) {
        let clash = match selector {
            Selector::InstanceStore(layout) => {
                let all = *layout != InstanceStore::Single;
                let clash = self.all_instance_store || (all && self.some_instance_store);
                self.some_instance_store = true;
                self.all_instance_store |= all;
                clash
            }
            Selector::Size(size, _) => !self.disks.insert(size.to_string()),
            other => !self.disks.insert(other.to_string()),
        };
        let message = format!("another entry also selects {selector}");
        let fix = "give each its own disk, or share one through `bind` or a volume group";
        entry.refuse_if(clash, key, &message, fix);
    }

    fn claim_choice(&mut self, entry: &mut Entry, key: &str, choice: &DiskChoice) {
        match choice.selectors().as_slice() {
            [selector] => self.claim(entry, key, selector),
            [] => {
                let fix = format!("add one of {CHOOSERS}");
                entry.refuse_if(true, key, "nothing says which disk to use", &fix);
            }
            _ => {
                let fix = format!("keep one of {CHOOSERS}");
                entry.refuse_if(true, key, "the disk is chosen in two ways", &fix);
            }
        }
    }
}

fn check_group(entry: &mut Entry, group: &VolumeGroup, spec: &Spec, taken: &mut Taken) {
    let fix = r#"add one, such as disks = [{ device = "/dev/xvdb" }]"#;
    entry.refuse_if(group.disks.is_empty(), "disks", "there are no disks", fix);
    for (index, choice) in group.disks.iter().enumerate() {
        let key = format!("disks/{index}");
        taken.claim_choice(entry, &key, choice);
        let count = (&*format!("{key}/count"), choice.count.is_some());
        entry.only_with(choice.size.is_some(), "`size`", &[count]);
        let layout = choice.instance_store;
        entry.refuse_if(
            matches!(layout, Some(InstanceStore::Raid10 | InstanceStore::Each)),
            &format!("{key}/instance-store"),
            "a group takes the disks as they are",
            r#"write true for all of them, or "single""#,
        );
    }
    let members = (spec.volumes.iter()).filter(|volume| volume.group.as_ref() == Some(&group.name));
    let given: u32 = (members.clone().filter_map(|v| v.percent).map(u32::from)).sum();
    let open = members.filter(|volume| volume.percent.is_none()).count();
    entry.refuse_if(
        given > 100 || (given == 100 && open > 0),
        "",
        "its volumes ask for more than all of it",
        "lower their `percent`",
    );
    let message = "several of its volumes would take the rest of it";
    entry.refuse_if(open > 1, "", message, "give all but one a `percent`");
}

fn check_source(entry: &mut Entry, volume: &Volume, taken: &mut Taken) {
    let choice = volume.choice();
    let selectors = choice.selectors();
    if volume.group.is_none() {
        taken.claim_choice(entry, "", &choice);
    }
    entry.refuse_if(
        volume.group.is_some() && !selectors.is_empty(),
        "group",
        "a logical volume lives on its group's disks",
        "move the selector to the group's `disks`",
    );
    let is_local = matches!(selectors.as_slice(), [Selector::InstanceStore(_)]);
    let keys = [("fallback", volume.fallback.is_some())];
    entry.only_with(is_local, "`instance-store`", &keys);
    if let Some(fallback) = &volume.fallback {
        let is_one_disk = fallback.instance_store.is_none() && fallback.count.is_none();
        let message = "a fallback is one disk that is not instance store";
        entry.refuse_if(!is_one_disk, "fallback", message, "choose it another way");
        if is_one_disk {
            taken.claim_choice(entry, "fallback", fallback);
        }
    }
    entry.refuse_if(
        volume.instance_store == Some(InstanceStore::Each) && !volume.bind.is_empty(),
        "bind",
        "with a mount for each disk, there is no one volume to bind from",
        r#"write instance-store = "raid0""#,
    );
}

fn check_logical(entry: &mut Entry, volume: &Volume, spec: &Spec) {
    let keys = [
        ("percent", volume.percent.is_some()),
        ("striped", volume.striped),
        ("thin-pool", volume.thin_pool),
    ];
    entry.only_with(volume.group.is_some(), "`group`", &keys);
    let Some(group) = &volume.group else {
        return;
    };
    entry.refuse_if(
        !spec.volume_groups.iter().any(|known| known.name == *group),
        "group",
        "there is no such volume group",
        "add it under [[volume-groups]]",
    );
    let name = volume.name.as_ref().map_or("", |name| name.as_str());
    entry.refuse_if(
        name.parse::<LvmName>().is_err(),
        "name",
        "a logical volume needs a name that LVM accepts",
        "give it a `name` of letters, digits and + _ . -",
    );
    let is_zero = volume.percent == Some(0);
    entry.refuse_if(is_zero, "percent", "this is out of range", "write 1 to 100");
    entry.refuse_if(
        volume.thin_pool && volume.filesystem != Filesystem::None,
        "thin-pool",
        "a thin pool holds no filesystem",
        r#"add filesystem = "none""#,
    );
}

fn check_format(entry: &mut Entry, volume: &Volume) {
    let is_raw = volume.filesystem == Filesystem::None;
    let keys = [
        ("label", volume.label.is_some()),
        ("mkfs-options", !volume.mkfs_options.is_empty()),
        ("mount-options", !volume.mount_options.is_empty()),
    ];
    entry.only_with(!is_raw, "a filesystem", &keys);
    let layout = volume.instance_store;
    let is_array = matches!(layout, Some(InstanceStore::Raid0 | InstanceStore::Raid10));
    entry.refuse_if(
        is_raw && volume.group.is_none() && !is_array,
        "filesystem",
        "only a logical volume or an array can be left unformatted",
        "write xfs, ext4 or swap",
    );
    let label = volume.label.as_ref().map_or("", |label| label.as_str());
    entry.refuse_if(
        volume.filesystem == Filesystem::Xfs && label.len() > 12,
        "label",
        "this is too long for xfs",
        "use at most 12 bytes",
    );
    // The UUID is how an interrupted mkfs is recognised; the rest would override a refusal.
    let reserved: &[&str] = match volume.filesystem {
        Filesystem::Ext4 => &["-U", "-F", "-n", "-S", "-t"],
        Filesystem::Swap => &["-U", "-f"],
        Filesystem::Xfs | Filesystem::None => &["-f", "-N"],
    };
    for (index, option) in volume.mkfs_options.iter().enumerate() {
        let option = option.as_str();
        entry.refuse_if(
            reserved.iter().any(|flag| option.starts_with(flag)) || option.contains("uuid"),
            &format!("mkfs-options/{index}"),
            "nodeboot chooses the UUID, and whether to overwrite",
            "remove this option; to erase a disk, set wipe = true",
        );
    }
}

fn check_places(entry: &mut Entry, volume: &Volume, taken: &mut Taken) {
    let mountable = volume.filesystem.is_mountable();
    let keys = [
        ("mount", volume.mount.is_some()),
        ("bind", !volume.bind.is_empty()),
        ("owner", volume.owner.is_some()),
        ("mode", volume.mode.is_some()),
    ];
    entry.only_with(mountable, "xfs or ext4", &keys);
    let unplaced = mountable && volume.mount.is_none();
    entry.refuse_if(unplaced, "", "`mount` is missing", "add `mount`");
    if volume.name.is_some() || !mountable {
        let name = (volume.name.as_ref()).map_or_else(|| volume.title(), ToString::to_string);
        let message = format!("another volume is also called `{name}`");
        let repeated = !taken.names.insert(name);
        entry.refuse_if(repeated, "name", &message, "give each a `name` of its own");
    }
    let mut folders = BTreeSet::new();
    for (index, point) in volume.mount_points().enumerate() {
        let bind = if volume.mount.is_some() {
            index.checked_sub(1)
        } else {
            Some(index)
        };
        let key = bind.map_or("mount".to_owned(), |index| format!("bind/{index}"));
        let message = format!("two volumes would be mounted on {point}");
        let repeated = !taken.places.insert(point.to_string());
        entry.refuse_if(repeated, &key, &message, "change or remove one");
        if bind.is_none() || repeated {
            continue;
        }
        entry.refuse_if(
            !folders.insert(point.last_part()),
            &key,
            &format!("two directories would share `{}`", point.last_part()),
            "keep one of them on another volume",
        );
        let nested = (volume.mount.iter()).any(|mount| point.path().starts_with(mount.path()));
        let message = "this is on the volume already";
        entry.refuse_if(nested, &key, message, "remove it");
    }
}

/// Parents mount before children and volumes before their binds, which must not form a circle.
fn check_nesting(entry: &mut Entry, volume: &Volume, spec: &Spec) {
    let Some(mount) = volume.mount.as_ref().filter(|_| !volume.bind.is_empty()) else {
        return;
    };
    let mut binds = spec.volumes.iter().flat_map(|other| &other.bind);
    entry.refuse_if(
        binds.any(|bind| bind != mount && mount.path().starts_with(bind.path())),
        "mount",
        "a volume with `bind` cannot be mounted beneath a bound directory",
        "mount it elsewhere, such as under /mnt",
    );
}

#[cfg(test)]
mod tests {
    use crate::spec::Spec;

    fn flawed_keys(text: &str) -> Vec<String> {
        let spec: Spec = toml::from_str(text).unwrap();
        let problems = super::problems(&spec);
        problems
            .iter()
            .map(|problem| problem.path.join("."))
            .collect()
    }

    #[test]
    fn whole_layouts_pass() {
        let text = r#"
            volume-groups = [{ name = "vgpaas", disks = [{ size = "100GiB", count = 2 }] }]
            volumes = [
              { name = "sys", group = "vgpaas", percent = 18, mount = "/var/lib/docker" },
              { name = "pool", group = "vgpaas", thin-pool = true, filesystem = "none" },
              { lun = 0, filesystem = "swap" },
              { instance-store = true, mount = "/mnt/0", bind = ["/var/log/pods"], fallback.lun = 1 },
            ]"#;
        assert_eq!(flawed_keys(text), [""; 0]);
    }

    #[test]
    fn each_mistake_is_placed_at_its_key() {
        let first = r#"{ lun = 0, mount = "/a" }"#;
        for (second, key) in [
            (r#"mount = "/b""#, ""),
            (r#"lun = 1"#, ""),
            (r#"lun = 0, mount = "/b""#, ""),
            (r#"lun = 1, serial = "x", mount = "/b""#, ""),
            (r#"lun = 1, mount = "/a/""#, ".mount"),
            (r#"lun = 1, mount = "/b", filesystem = "swap""#, ".mount"),
            (r#"lun = 1, mount = "/b", bind = ["/b/c"]"#, ".bind.0"),
            (r#"lun = 1, mount = "/b", bind = ["/c/x", "/x"]"#, ".bind.1"),
            (r#"lun = 1, mount = "/b/c", bind = ["/b"]"#, ".mount"),
            (r#"lun = 1, mount = "/b", percent = 5"#, ".percent"),
            (r#"lun = 1, mount = "/b", fallback.lun = 2"#, ".fallback"),
            (
                r#"lun = 1, mount = "/b", label = "thirteen-long""#,
                ".label",
            ),
            (r#"name = "b", group = "none", mount = "/b""#, ".group"),
            (
                r#"lun = 1, mount = "/b", mkfs-options = ["-f"]"#,
                ".mkfs-options.0",
            ),
        ] {
            let found = flawed_keys(&format!("volumes = [{first}, {{ {second} }}]"));
            assert_eq!(found, [format!("volumes.1{key}")], "{second}");
        }
    }
}
