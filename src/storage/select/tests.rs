use super::*;
use crate::spec::volume::{DiskChoice, Size};

fn disk(name: &str, key: &str) -> Seen {
    let key = Some(key.to_owned()).filter(|key| !key.is_empty());
    let disk = Disk {
        name: name.to_owned(),
        size: Size::gib(100).0,
        serial: key.clone(),
        key,
        ..Disk::default()
    };
    Seen {
        disk,
        paths: vec![format!("/dev/{name}")],
        ..Seen::default()
    }
}

fn declared(name: &str, key: &str, as_name: &str) -> Seen {
    let mut seen = disk(name, key);
    seen.identity.declared_name = Some(as_name.to_owned());
    seen
}

fn local(name: &str, key: &str) -> Seen {
    let mut seen = disk(name, key);
    seen.identity.instance_store = true;
    seen
}

fn want(selector: &str) -> Want {
    Want {
        title: "other".to_owned(),
        selectors: toml::from_str::<DiskChoice>(selector).unwrap().selectors(),
        ..Want::default()
    }
}

fn pinned(mut want: Want, to: &[Seen]) -> Want {
    let disks = to.iter().map(|seen| PinnedDisk {
        key: seen.disk.key.clone(),
        uuid: seen.uuid.unwrap_or_default(),
        instance_store: seen.identity.instance_store,
    });
    want.pin = Some(Pin {
        selector: want.words(),
        disks: disks.collect(),
    });
    want
}

/// A replacement is followed by `?`.
fn chosen(wants: &[Want], disks: &[Seen]) -> String {
    let name =
        |pick: &Pick| pick.seen.disk.name.clone() + pick.replaces.as_ref().map_or("", |_| "?");
    let words = assign(wants, disks, true)
        .into_iter()
        .map(|choice| match choice {
            Ok(picks) => picks.iter().map(name).collect::<Vec<_>>().join("+"),
            Err(Miss::Refused(_)) => "refused".to_owned(),
            Err(Miss::Late(_)) => "late".to_owned(),
            Err(Miss::NoInstanceStore) => "none".to_owned(),
        });
    words.collect::<Vec<_>>().join(" ")
}

const BY_SIZE: &str = "size = '100GiB'";

#[test]
fn d2_sd_and_xvd_are_one_slot_unless_both_are_wanted_or_present() {
    let (sdf, xvdf) = (want("device = '/dev/sdf'"), want("device = 'xvdf'"));
    let disks = [
        declared("nvme1n1", "a", "xvdf"),
        declared("nvme2n1", "b", "sdf"),
    ];
    assert_eq!(chosen(std::slice::from_ref(&sdf), &disks[..1]), "nvme1n1");
    assert_eq!(chosen(std::slice::from_ref(&sdf), &disks), "nvme2n1");
    assert_eq!(chosen(&[sdf, xvdf], &disks[..1]), "late nvme1n1");
}

#[test]
fn a_volume_id_is_found_as_each_cloud_spells_its_serial() {
    let disks = [
        disk("nvme1n1", "vol0123456789abcdef0"),
        disk("vdc", "62f0d06b-808d-480d-8"),
    ];
    let wants = [
        want("volume-id = 'vol-0123456789abcdef0'"),
        want("volume-id = '62F0D06B-808d-480d-8123-0123456789ab'"),
        want("volume-id = 'vol-0123456789abcdef01'"),
    ];
    assert_eq!(chosen(&wants, &disks), "nvme1n1 vdc late");
}

#[test]
fn size_takes_only_what_nothing_else_has_a_claim_to() {
    let mut disks = [
        disk("vda", "root"),
        disk("vdb", "b"),
        disk("vdc", "c"),
        local("vdd", "d"),
    ];
    disks[0].system = true;
    assert_eq!(chosen(&[want(BY_SIZE)], &disks), "refused");
    assert_eq!(
        chosen(&[want(BY_SIZE), want("serial = 'B'")], &disks),
        "vdc vdb"
    );
    assert_eq!(
        chosen(&[want("size = '100GiB'\ncount = 2")], &disks),
        "vdb+vdc"
    );
    assert_eq!(chosen(&[want("serial = 'root'")], &disks), "refused");
    assert!(assign(&[want(BY_SIZE)], &disks[..2], false)[0].is_err());
    disks[1].usage = Some("is mounted on /pod".to_owned());
    assert_eq!(chosen(&[want(BY_SIZE)], &disks), "vdc");
    disks[1].uuid = Some(mark::new(&disks[1].disk, false));
    assert_eq!(chosen(&[want(BY_SIZE)], &disks), "vdb");
}

#[test]
fn one_disk_named_twice_goes_to_neither() {
    let wants = [want("serial = 'b'"), want("device = '/dev/vdb'")];
    assert_eq!(chosen(&wants, &[disk("vdb", "b")]), "refused refused");
}

#[test]
fn d1_a_pin_follows_its_disk_and_never_drifts() {
    let pod = disk("nvme1n1", "pod");
    let keyless = Seen {
        uuid: Some(Uuid::from_u128(1)),
        ..disk("nvme2n1", "")
    };
    for own in [disk("nvme2n1", "own"), keyless] {
        for selector in [BY_SIZE, "device = '/dev/nvme1n1'"] {
            let wants = [pinned(want(selector), std::slice::from_ref(&own))];
            assert_eq!(chosen(&wants, &[pod.clone(), own.clone()]), "nvme2n1");
            assert_eq!(chosen(&wants, std::slice::from_ref(&pod)), "late");
        }
    }
}

#[test]
fn another_disk_under_a_declared_name_is_only_a_possible_replacement() {
    let wants = [pinned(
        want("device = '/dev/sdf'"),
        &[disk("nvme1n1", "old")],
    )];
    assert_eq!(
        chosen(&wants, &[declared("nvme1n1", "new", "sdf")]),
        "nvme1n1?"
    );
}

#[test]
fn instance_store_is_chosen_afresh_only_when_all_of_it_has_gone() {
    let (old, new) = (
        [local("a", "1"), local("b", "2")],
        [local("b", "4"), local("a", "3")],
    );
    let wants = [pinned(want("instance-store = true"), &old)];
    assert_eq!(chosen(&wants, &new), "a+b");
    assert_eq!(chosen(&wants, &old[..1]), "late");
    assert_eq!(chosen(&wants, &[]), "none");
    let single = want("instance-store = 'single'");
    assert_eq!(chosen(&[single.clone(), single], &new), "a b");
}

#[test]
fn a_fallback_serves_without_instance_store_and_is_then_kept() {
    let either = Want {
        fallback: want("serial = 'ebs'").selectors.pop(),
        ..want("instance-store = true")
    };
    let disks = [disk("ebs", "ebs"), local("local", "1")];
    assert_eq!(chosen(std::slice::from_ref(&either), &disks), "local");
    assert_eq!(
        chosen(&[pinned(either.clone(), &disks[1..])], &disks[..1]),
        "ebs"
    );
    assert_eq!(chosen(&[pinned(either, &disks[..1])], &disks), "ebs");
}
