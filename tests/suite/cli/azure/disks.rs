//! Which disk is which, from a made-up sysfs with no udev links.

use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use super::vm;
use crate::support::Vm;

const OS: &str = "{f8b3781a-1e82-4818-a1c3-63d806ec15bb}";
const DATA: &str = "{f8b3781b-1e82-4818-a1c3-63d806ec15bb}";

fn add_scsi(vm: &Vm, name: &str, controller: &str, address: &str) {
    let bus = format!("sys/devices/vmbus/{}", controller.trim_matches(['{', '}']));
    let device = format!("{bus}/host/target/{address}");
    vm.write(&format!("{bus}/device_id"), controller);
    vm.write(&format!("{device}/vendor"), "Msft    \n");
    vm.write(&format!("{device}/model"), "Virtual Disk    \n");
    vm.add_disk(name, 1 << 30, &[]);
    symlink(
        vm.path(&device),
        vm.path(&format!("sys/block/{name}/device")),
    )
    .unwrap();
}

/// Each disk that has a LUN or is instance store.
fn roles(vm: &Vm) -> Value {
    let facts = vm.nodeboot("facts --json").json();
    let roles = facts["disks"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|disk| {
            let role = if disk["instance_store"] == true {
                json!("local")
            } else {
                disk["lun"].clone()
            };
            (!role.is_null()).then(|| (disk["device"].as_str().unwrap().to_owned(), role))
        });
    Value::Object(roles.collect())
}

#[test]
fn data_lun_0_is_never_the_os_disk_whatever_the_kernel_calls_them() {
    let older = [
        "{00000000-0000-8899-0000-000000000000}",
        "{00000000-0001-8899-0000-000000000000}",
    ];
    for (os, temporary, address) in [(OS, OS, "1:0:0:1"), (older[0], older[1], "1:0:1:0")] {
        let vm = vm("volumes = [{ lun = 0, mount = '/var/lib/etcd' }]");
        add_scsi(&vm, "sda", DATA, "0:0:0:0");
        add_scsi(&vm, "sdb", temporary, address);
        add_scsi(&vm, "sdc", os, "1:0:0:0");
        add_scsi(&vm, "sdd", &DATA.to_uppercase(), "0:0:0:12");
        vm.mount_root("sdc");
        assert_eq!(
            roles(&vm),
            json!({ "/dev/sda": 0, "/dev/sdb": "local", "/dev/sdd": 12 })
        );
        assert_eq!(
            vm.nodeboot("plan --json").json()["volumes"][0]["disks"],
            json!(["/dev/sda"])
        );
    }
}

#[test]
fn on_nvme_the_lun_comes_from_the_namespace_and_local_disks_from_the_model() {
    let vm = vm("volumes = [{ lun = 0, mount = '/data' }]");
    let remote = "MSFT NVMe Accelerator v1.0              ";
    for (name, model, namespace) in [
        ("nvme0n1", remote, "1"),
        ("nvme0n2", remote, "7"),
        ("nvme0n3", remote, "2"),
        ("nvme1n1", "Microsoft NVMe Direct Disk v2   ", "1"),
        ("nvme2n1", "Microsoft NVMe Direct Disk", "1"),
        ("nvme3n2", "Some other disk", "2"),
    ] {
        vm.add_disk(
            name,
            1 << 30,
            &[("device/model", model), ("nsid", namespace)],
        );
    }
    vm.mount_root("nvme0n1");
    let expected = json!({ "/dev/nvme0n2": 5, "/dev/nvme0n3": 0, "/dev/nvme1n1": "local", "/dev/nvme2n1": "local" });
    assert_eq!(roles(&vm), expected);
    assert_eq!(
        vm.nodeboot("plan --json").json()["volumes"][0]["disks"],
        json!(["/dev/nvme0n3"])
    );
}
