use super::*;
use crate::spec::volume::{DiskChoice, Size};

fn disk(name: &str, key: &str) -> Candidate {
    let key = Some(key.to_owned()).filter(|key| !key.is_empty());
    let disk = Disk {
        name: name.to_owned(),
        size: Size::gib(100).0,
        serial: key.clone(),
        key,
        ..Disk::default()
    };
    Candidate {
        disk,
        paths: vec![format!("/dev/{name}")],
        ..Candidate::default()
    }
}

fn declared(name: &str, key: &str, as_name: &str) -> Candidate {
    let mut candidate = disk(name, key);
    candidate.identity.declared_name = Some(as_name.to_owned());
    candidate
}

fn local(name: &str, key: &str) -> Candidate {
    let mut candidate = disk(name, key);
    candidate.identity.instance_store = true;
    candidate
}

fn request(selector: &str) -> DiskRequest {
    DiskRequest {
        title: "other".to_owned(),
        selectors: toml::from_str::<DiskChoice>(selector).unwrap().selectors(),
        ..DiskRequest::default()
    }
}

fn pinned(mut request: DiskRequest, to: &[Candidate]) -> DiskRequest {
    let disks = to.iter().map(|candidate| PinnedDisk {
        key: candidate.disk.key.clone(),
        uuid: candidate.uuid.unwrap_or_default(),
        instance_store: candidate.identity.instance_store,
    });
    request.pin = Some(Pin {
        selector: request.words(),
        disks: disks.collect(),
    });
    request
}

/// A replacement is followed by `?`.
fn chosen(requests: &[DiskRequest], disks: &[Candidate]) -> String {
    let name = |selection: &Selection| {
        selection.candidate.disk.name.clone() + selection.replaces.as_ref().map_or("", |_| "?")
    };
    let words = assign(requests, disks, true)
        .into_iter()
        .map(|choice| match choice {
            Ok(selections) => selections.iter().map(name).collect::<Vec<_>>().join("+"),
            Err(SelectError::Refused(_)) => "refused".to_owned(),
            Err(SelectError::Late(_)) => "late".to_owned(),
            Err(SelectError::NoInstanceStore) => "none".to_owned(),
        });
    words.collect::<Vec<_>>().join(" ")
}

const BY_SIZE: &str = "size = '100GiB'";

#[test]
fn sd_and_xvd_are_one_slot_unless_both_are_wanted_or_present() {
    let (sdf, xvdf) = (request("device = '/dev/sdf'"), request("device = 'xvdf'"));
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
    let requests = [
        request("volume-id = 'vol-0123456789abcdef0'"),
        request("volume-id = '62F0D06B-808d-480d-8123-0123456789ab'"),
        request("volume-id = 'vol-0123456789abcdef01'"),
    ];
    assert_eq!(chosen(&requests, &disks), "nvme1n1 vdc late");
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
    assert_eq!(chosen(&[request(BY_SIZE)], &disks), "refused");
    assert_eq!(
        chosen(&[request(BY_SIZE), request("serial = 'B'")], &disks),
        "vdc vdb"
    );
    assert_eq!(
        chosen(&[request("size = '100GiB'\ncount = 2")], &disks),
        "vdb+vdc"
    );
    assert_eq!(chosen(&[request("serial = 'root'")], &disks), "refused");
    assert!(assign(&[request(BY_SIZE)], &disks[..2], false)[0].is_err());
    disks[1].usage = Some("is mounted on /pod".to_owned());
    assert_eq!(chosen(&[request(BY_SIZE)], &disks), "vdc");
    disks[1].uuid = Some(owned_uuid::new(&disks[1].disk, false));
    assert_eq!(chosen(&[request(BY_SIZE)], &disks), "vdb");
}

#[test]
fn one_disk_named_twice_goes_to_neither() {
    let requests = [request("serial = 'b'"), request("device = '/dev/vdb'")];
    assert_eq!(chosen(&requests, &[disk("vdb", "b")]), "refused refused");
}

#[test]
fn a_pin_follows_its_disk_and_never_drifts() {
    let pod = disk("nvme1n1", "pod");
    let keyless = Candidate {
        uuid: Some(Uuid::from_u128(1)),
        ..disk("nvme2n1", "")
    };
    for own in [disk("nvme2n1", "own"), keyless] {
        for selector in [BY_SIZE, "device = '/dev/nvme1n1'"] {
            let requests = [pinned(request(selector), std::slice::from_ref(&own))];
            assert_eq!(chosen(&requests, &[pod.clone(), own.clone()]), "nvme2n1");
            assert_eq!(chosen(&requests, std::slice::from_ref(&pod)), "late");
        }
    }
}

#[test]
fn another_disk_under_a_declared_name_is_only_a_possible_replacement() {
    let requests = [pinned(
        request("device = '/dev/sdf'"),
        &[disk("nvme1n1", "old")],
    )];
    assert_eq!(
        chosen(&requests, &[declared("nvme1n1", "new", "sdf")]),
        "nvme1n1?"
    );
}

#[test]
fn instance_store_is_chosen_afresh_only_when_all_of_it_has_gone() {
    let (old, new) = (
        [local("a", "1"), local("b", "2")],
        [local("b", "4"), local("a", "3")],
    );
    let requests = [pinned(request("instance-store = true"), &old)];
    assert_eq!(chosen(&requests, &new), "a+b");
    assert_eq!(chosen(&requests, &old[..1]), "late");
    assert_eq!(chosen(&requests, &[]), "none");
    let single = request("instance-store = 'single'");
    assert_eq!(chosen(&[single.clone(), single], &new), "a b");
}

#[test]
fn a_fallback_serves_without_instance_store_and_is_then_kept() {
    let either = DiskRequest {
        fallback: request("serial = 'ebs'").selectors.pop(),
        ..request("instance-store = true")
    };
    let disks = [disk("ebs", "ebs"), local("local", "1")];
    assert_eq!(chosen(std::slice::from_ref(&either), &disks), "local");
    assert_eq!(
        chosen(&[pinned(either.clone(), &disks[1..])], &disks[..1]),
        "ebs"
    );
    assert_eq!(chosen(&[pinned(either, &disks[..1])], &disks), "ebs");
}
