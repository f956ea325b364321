//! What only a kernel of the test's own can show: arrays, LVM, swap, systemd and power cuts.

use nodeboot::testing::ec2::Ec2;
use nodeboot::testing::server::Server;
use serde_json::Value;

use super::site::{ec2, finished_run, instance_of};
use crate::testbed::HOST_FROM_GUEST;
use crate::testbed::guest::{Disk, Guest};

const DATA: &str = "vol0123456789abcdef0";

/// QEMU cannot give a disk another model, so sysfs is made to.
pub const INSTANCE_STORE: &str = r#"
[[scripts]]
name = "instance store"
stage = "pre-bootstrap"
when = "every-boot"
run = '''
echo 'Amazon EC2 NVMe Instance Storage' > /run/model
until (($(grep -l ^AWS /sys/block/nvme*/device/serial | wc -l) == 2)); do sleep 0.2; done
for serial in $(grep -l ^AWS /sys/block/nvme*/device/serial); do
    mount --bind /run/model "${serial%/*}/model"
done'''
"#;

/// systemd would start containerd again during the carry-over, were its guard not loaded by then.
const UPHOLDER: &str = r#"
[[scripts]]
name = "upholder"
stage = "pre-bootstrap"
run = "systemctl start containerd; systemd-run -u upholder -p Upholds=containerd.service sleep infinity"
"#;

const LAYOUT: &str = r#"
volume-groups = [{ name = "vg-a", disks = [{ size = "2GiB", count = 2 }] }]
volumes = [
  { instance-store = "raid0", mount = "/mnt/local", bind = ["/var/lib/containerd", "/var/log/pods"] },
  { volume-id = "vol-0123456789abcdef0", mount = "/var/lib/kubelet", filesystem = "ext4" },
  { name = "wide", group = "vg-a", percent = 50, striped = true, mount = "/srv/a b" },
  { name = "swap", group = "vg-a", percent = 10, filesystem = "swap" },
  { name = "pool", group = "vg-a", percent = 20, thin-pool = true, filesystem = "none" },
  { name = "raw", group = "vg-a", filesystem = "none" },
]
"#;

fn local_disks(generation: u8) -> [Disk; 2] {
    [1, 2].map(|index| Disk::nvme(&format!("AWS{generation}{index}"), 1))
}

fn launch(cloud: &Server<Ec2>, config: &str, disks: Vec<Disk>) -> Guest {
    cloud.model().user_data = Some(config.into());
    let builder = disks
        .into_iter()
        .fold(instance_of(cloud), |b, disk| b.disk(disk));
    builder.boot()
}

fn whole_layout(cloud: &Server<Ec2>, more: &str) -> Guest {
    let mut disks = local_disks(1).to_vec();
    disks.extend([
        Disk::nvme(DATA, 1),
        Disk::virtio("lvm1", 2),
        Disk::virtio("lvm2", 2),
    ]);
    launch(cloud, &[LAYOUT, INSTANCE_STORE, more].concat(), disks)
}

#[track_caller]
fn assert_succeeded(guest: &Guest) -> String {
    let report = finished_run(guest);
    assert_eq!(
        guest.sh("systemctl is-active nodeboot"),
        "active",
        "{report:#}"
    );
    report.to_string()
}

/// Runs nodeboot by hand, and gives its exit status and all that it said.
fn by_hand(guest: &Guest, cloud: &Server<Ec2>, words: &str, config: &str) -> (i32, String) {
    guest.write("/run/by-hand.toml", config);
    let url = format!("http://{HOST_FROM_GUEST}:{}", cloud.url.port().unwrap());
    let ran = guest.try_sh(&format!(
        "AWS_ENDPOINT_URL={url} nodeboot {words} --metadata-endpoint {url} \
         --no-user-data --config /run/by-hand.toml 2>&1 || exit"
    ));
    (ran.code, ran.stdout)
}

#[track_caller]
fn assert_says((code, said): (i32, String), expected: i32, words: &str) {
    assert!(
        code == expected && said.contains(words),
        "{code}, without {words:?}:\n{said}"
    );
}

#[track_caller]
fn assert_laid_out(guest: &Guest) {
    let types = guest.sh(
        "for point in /mnt/local /var/lib/containerd /var/log/pods /var/lib/kubelet '/srv/a b'; do
            findmnt -no FSTYPE \"$point\"
        done | xargs",
    );
    assert_eq!(types, "xfs xfs xfs ext4 xfs");
    assert_eq!(guest.sh("grep -c /dev/dm- /proc/swaps"), "1");
    assert_eq!(guest.sh("cat /sys/block/md*/md/level"), "raid0");
    guest.wait_until_sh("systemctl is-active containerd");
    // containerd has its database open on the array, not beneath it.
    let open = "ls /proc/$(systemctl show containerd -p MainPID --value)/fd/* |
        xargs stat -Lc %d | grep -cx $(stat -c %d /mnt/local)";
    guest.wait_until_sh(open);
}

const LOCAL: &str =
    "members=$(grep -l ^AWS /sys/block/nvme*/device/serial | cut -d/ -f4 | sed s,^,/dev/,)";
const TAKE_DOWN: &str =
    "systemctl stop containerd; umount /var/lib/containerd /var/log/pods /mnt/local
    udevadm settle; mdadm --stop --scan";

#[test]
#[ignore = "needs QEMU and Kubernetes; run tests/run"]
fn arrays_and_groups_are_made_and_known_by_their_superblocks() {
    let cloud = ec2();
    let guest = whole_layout(&cloud, UPHOLDER);
    assert_succeeded(&guest);
    assert_laid_out(&guest);
    guest.sh("systemctl stop upholder");
    let logical = "lvm lvs --noheadings -o lv_name,segtype,lv_size --units m vg-a | uniq | xargs";
    let sizes =
        "pool thin-pool 816.00m raw linear 808.00m swap linear 408.00m wide striped 2048.00m";
    assert_eq!(guest.sh(logical), sizes);
    assert_eq!(guest.sh("wipefs /dev/vg-a/raw"), "");
    let run = |config: &str| by_hand(&guest, &cloud, "run --skip start", config);

    // The volume id is taken from the controller's reply to the identify command.
    let url = format!("http://{HOST_FROM_GUEST}:{}", cloud.url.port().unwrap());
    let facts = guest.sh(&format!(
        "AWS_ENDPOINT_URL={url} nodeboot facts --json --metadata-endpoint {url}"
    ));
    let facts: Value = serde_json::from_str(&facts).unwrap();
    let mut disks = facts["disks"].as_array().unwrap().iter();
    let data = disks.find(|disk| disk["serial"] == DATA).unwrap();
    assert_eq!(data["volume_id"], "vol-0123456789abcdef0", "{data}");

    // D10: with a mount missing, containerd's start is turned down at once.
    guest.sh("echo kept > /mnt/local/file");
    guest.sh(&format!("{TAKE_DOWN}; systemctl start containerd"));
    assert_eq!(
        guest.try_sh("systemctl is-active containerd").stdout.trim(),
        "inactive"
    );

    // D13: another host name, another array name, and no link.
    guest.sh(&format!(
        "{LOCAL}; hostname elsewhere; mdadm --assemble /dev/md99 $members; udevadm settle; rm -rf /dev/md"
    ));
    assert_says(run(LAYOUT), 0, "reused xfs on /dev/md99");
    // Half assembled, as udev leaves it while disks arrive.
    guest.sh(&format!(
        "{LOCAL}; {TAKE_DOWN}; mdadm --incremental ${{members%%$'\\n'*}} || true"
    ));
    assert_says(run(LAYOUT), 0, "found raid0");
    assert_eq!(guest.sh("cat /mnt/local/file"), "kept");

    // D12: one member blank, and then both, with nodeboot's state kept.
    let blank = |which: &str| {
        guest.sh(&format!(
            "{LOCAL}; for disk in $(echo \"$members\" | {which}); do blkdiscard -fz $disk; done; udevadm settle"
        ))
    };
    guest.sh(TAKE_DOWN);
    blank("head -1");
    assert_says(run(LAYOUT), 1, "only some of its disks hold its data");
    blank("cat");

    // Someone else's array is refused, whether it is running or not.
    let sums = format!("{LOCAL}; for disk in $members; do head -c 8M $disk | cksum; done");
    guest.sh(&format!(
        "{LOCAL}; mdadm --create /dev/md98 --run -l0 -n2 $members; udevadm settle"
    ));
    let before = guest.sh(&sums);
    assert_says(
        run(LAYOUT),
        1,
        "linux_raid_member that nodeboot did not make",
    );
    guest.sh("mdadm --stop /dev/md98");
    let member = "volumes = [{ serial = 'AWS11', mount = '/mnt/member' }]";
    assert_says(
        by_hand(&guest, &cloud, "run --skip start --root /run/other", member),
        1,
        "holds linux_raid_member",
    );
    assert_eq!(guest.sh(&sums), before);
    blank("cat");

    // D15: a mirror is ready without a resync.
    assert_says(run(&LAYOUT.replace("raid0", "raid10")), 0, "made raid10");
    assert_eq!(
        guest.sh("cat /sys/block/md*/md/{level,sync_action} | xargs"),
        "raid10 idle"
    );
    guest.wait_until_sh("systemctl is-active containerd && ctr -n k8s.io version");

    // Someone else's group is refused, or left alone.
    guest.sh("truncate -s 64M /run/pv; lvm vgcreate vgpaas $(losetup --find --show /run/pv)");
    let group = |more: &str| {
        let config = format!(
            "volume-groups = [{{ name = 'vgpaas', disks = [{{ size = '9GiB' }}], {more} }}]
             volumes = [{{ name = 'share', group = 'vgpaas', mount = '/mnt/paas' }}]"
        );
        by_hand(
            &guest,
            &cloud,
            "run --skip start --root /run/other",
            &config,
        )
    };
    assert_says(group(""), 1, "/dev/loop0 holds an LVM group of this name");
    assert_says(group("if-foreign = 'leave'"), 0, "left alone");

    // D17: growing ext4 takes a capability that containers often lack, so it is shown here.
    guest.sh(
        "truncate -s 200M /run/small; mkfs.ext4 -q /run/small 40M; losetup /dev/loop7 /run/small",
    );
    let small = "volumes = [{ device = '/dev/loop7', mount = '/small', filesystem = 'ext4' }]";
    assert_says(
        by_hand(&guest, &cloud, "run --skip start --root /run/other", small),
        0,
        "grew it",
    );
    let size = guest.sh("df -m --output=size /run/other/small | tail -1");
    assert!(size.trim().parse::<u32>().unwrap() > 150, "{size}");
}

#[test]
#[ignore = "needs QEMU and Kubernetes; run tests/run"]
fn full_the_layout_comes_back_from_a_reboot_and_from_a_stop() {
    let cloud = ec2();
    let mut guest = whole_layout(&cloud, "");
    assert_succeeded(&guest);
    let files = "/mnt/local/file /var/lib/kubelet/file '/srv/a b/file'";
    guest.sh(&format!("echo kept | tee {files}"));

    // The data disk is late, and a pod's volume of the group's size is attached.
    guest.shutdown();
    let late = guest.disks.remove(2);
    let pod = Disk::virtio("pod", 2);
    guest.disks.push(pod.clone());
    guest.disks.reverse();
    guest.boot();
    guest.wait_until_sh(
        "journalctl -b -u nodeboot | grep 'waiting for the disk that it is pinned to'",
    );
    guest.hot_plug(late);
    let report = assert_succeeded(&guest);
    assert!(!report.contains("formatted"), "{report}");
    assert_laid_out(&guest);
    assert_eq!(guest.sh(&format!("cat {files} | xargs")), "kept kept kept");

    // A stop has blanked instance store, and the group's line in fstab names a disk that is gone.
    guest.shutdown();
    guest.disks.drain(1..3);
    guest.disks.drain(1..3);
    guest.disks.extend(local_disks(2));
    guest
        .disks
        .extend([Disk::virtio("new1", 1), Disk::virtio("new2", 1)]);
    let by_serial = "{ serial = 'new1' }, { serial = 'new2' }";
    let layout = LAYOUT.replace(r#"{ size = "2GiB", count = 2 }"#, by_serial);
    cloud.model().user_data = Some([&layout, INSTANCE_STORE].concat().into());
    guest.boot();
    let report = assert_succeeded(&guest);
    assert!(report.contains("made raid0"), "{report}");
    assert_laid_out(&guest);
    guest.wait_until_sh(
        "systemctl is-active multi-user.target && ! systemctl list-jobs | grep device",
    );
    assert_laid_out(&guest);
    assert_eq!(guest.sh("cat /var/lib/kubelet/file; ls '/srv/a b'"), "kept");

    // Before a hibernation, instance store is let go.
    cloud.model().group.move_to("Warmed:Hibernated");
    let pooled = format!("{layout}\n[lifecycle]\ngroup = 'workers'\nwarm-pool = true");
    guest.sh("systemctl stop nodeboot-watch; rm /var/lib/nodeboot/life*.json");
    assert_says(by_hand(&guest, &cloud, "run", &pooled), 0, "");
    assert_eq!(
        guest.sh(
            "grep -c /dev/md /proc/mounts || true; ls /sys/block/nvme*/holders | grep -c md || true"
        ),
        "0\n0"
    );
    guest.shutdown();
    let written = std::os::unix::fs::MetadataExt::blocks(&pod.path().metadata().unwrap());
    assert_eq!(written, 0, "the pod's volume was written to");
}

#[test]
#[ignore = "needs QEMU and Kubernetes; run tests/run"]
fn full_nothing_is_lost_to_a_power_cut_in_a_carry_over_or_a_kill_amid_mdadm_and_lvm() {
    let config = r#"
        volumes = [{ volume-id = "vol-0123456789abcdef0", mount = "/var/lib/containerd" }]
        [[scripts]]
        name = "fill"
        stage = "pre-bootstrap"
        run = '''
            mkdir -p /var/lib/containerd/store; cd /var/lib/containerd/store
            seq 3000000 | split -l 1000 -a 4; ln xaaaa link; mknod whiteout c 0 0; chown 7:8 link
            sync'''
    "#;
    let manifest = "cd /var/lib/containerd/store
        { find . -type f | sort | xargs cat; find . ! -type d -printf '%p %y %m %U %n %T@\\n' | sort; } | cksum";
    let cloud = ec2();
    let mut guest = launch(
        &cloud,
        config,
        [&[Disk::nvme(DATA, 1)][..], &local_disks(1)].concat(),
    );
    // Frozen part of the way through, with some of the copy on the disk and some in memory.
    guest.sh(
        "until compgen -G '/run/nodeboot/staging/*/.nodeboot-1-partial/copy/store/xaa??'; do sleep 0.1; done
        kill -STOP $(systemctl show nodeboot -p MainPID --value)
        sync /run/nodeboot/staging/*/.nodeboot-1-partial/copy/store",
    );
    assert_eq!(
        guest.try_sh("systemctl is-active containerd").stdout.trim(),
        "inactive"
    );
    let original = guest.sh(manifest);
    guest.power_cut();

    guest.boot();
    let report = assert_succeeded(&guest);
    assert!(
        report.contains("reused xfs") && report.contains("carried"),
        "{report}"
    );
    assert_eq!(guest.sh("findmnt -no FSTYPE /var/lib/containerd"), "xfs");
    assert_eq!(guest.sh(manifest), original);
    assert_eq!(
        guest.sh("ls -A /var/lib/containerd | grep -c nodeboot || true"),
        "0"
    );
    guest.wait_until_sh("systemctl is-active containerd");
    prepare_for_kills(&guest);
    keeps_what_was_put_on_a_stack_after_a_kill(&guest, &cloud);
    converges_when_killed_after_each_stacking_command(&guest, &cloud);
}

const ARRAY: &str = "volumes = [{ instance-store = 'raid10', mount = '/a', filesystem = 'ext4' }]";
const GROUP: &str =
    "volume-groups = [{ name = 'g', disks = [{ device = 'loop1' }, { device = 'loop2' }] }]
    volumes = [{ name = 'v', group = 'g', mount = '/g', filesystem = 'ext4' }]";

/// mdadm and lvm then fail, or kill their caller after, the command that a file in `/run` names.
fn prepare_for_kills(guest: &Guest) {
    guest.sh(r#"
        for n in 1 2; do truncate -s 100M /run/pv$n; losetup /dev/loop$n /run/pv$n; done
        echo 'Amazon EC2 NVMe Instance Storage' > /run/model
        for serial in $(grep -l ^AWS /sys/block/nvme*/device/serial); do
            mount --bind /run/model "${serial%/*}/model"
        done
        for tool in mdadm lvm; do
            cat > /usr/local/sbin/$tool <<END
#!/bin/sh
[ ! -e "/run/fail\$1" ] || { rm "/run/fail\$1"; exit 1; }
/usr/sbin/$tool "\$@" || exit
if [ -e "/run/kill-after\$1" ]; then rm "/run/kill-after\$1"; kill -KILL \$PPID; fi
END
            chmod +x /usr/local/sbin/$tool
        done"#);
}

fn keeps_what_was_put_on_a_stack_after_a_kill(guest: &Guest, cloud: &Server<Ec2>) {
    let run = |config| by_hand(guest, cloud, "run --skip start --root /run/used", config);
    let stop = "udevadm settle; mdadm --stop --scan; lvm vgchange --activate n";
    for (config, command, device, then) in [
        (ARRAY, "--create", "/dev/md/nodeboot", "true"),
        (ARRAY, "--create", "/dev/md/nodeboot", stop),
        (GROUP, "lvcreate", "/dev/g/v", stop),
    ] {
        guest.sh(&format!("touch /run/kill-after{command}"));
        assert_says(run(config), 128 + 9, "");
        guest.sh(&format!(
            "mkdir -p /run/theirs; echo precious > /run/theirs/marker; udevadm settle
            mkfs.ext4 -qF -d /run/theirs {device} 20M; {then}"
        ));
        if (config, then) == (ARRAY, stop) {
            guest.sh("udevadm settle; mdadm --stop --scan; touch /run/fail--assemble");
            assert_says(run(config), 1, "may have been used since");
        }
        assert_says(run(config), 0, "reused ext4");
        assert_eq!(guest.sh("cat /run/used/[ag]/marker"), "precious");
        guest.sh(&format!(
            "{LOCAL}; umount /run/used/[ag]; rm -r /run/used; {stop}
            for disk in $members /dev/loop[12]; do blkdiscard -fz $disk; done; udevadm settle"
        ));
    }
}

fn converges_when_killed_after_each_stacking_command(guest: &Guest, cloud: &Server<Ec2>) {
    let run = |config| by_hand(guest, cloud, "run --skip start --root /run/other", config);
    for (config, commands) in [
        (ARRAY, &["--create"][..]),
        (GROUP, &["pvcreate", "vgcreate", "lvcreate"]),
    ] {
        for command in commands {
            guest.sh(&format!("touch /run/kill-after{command}"));
            assert_says(run(config), 128 + 9, "");
        }
        assert_says(run(config), 0, "as ext4 (proven blank)");
        assert_says(run(config), 0, "reused ext4");
    }
}
