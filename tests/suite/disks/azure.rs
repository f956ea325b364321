//! Azure's temporary disk, as the real mkntfs makes it.

use nodeboot::testing::azure::Azure;
use nodeboot::testing::server::Server;

use super::rig::{Loop, RUN, Rig};
use crate::support::Ran;

const FORMAT: &str = "mkntfs -q --fast --label 'Temporary Storage' $P";
const WARN: &str = "echo mind > $M/f; ntfscp -q $P $M/f DATALOSS_WARNING_README.txt";
const ONE: &str = "echo ,,7 | sfdisk -q $D; partx -u $D; P=${D}p1";
const TWO: &str = "printf 'label: gpt\\n,16M\\n,\\n' | sfdisk -q $D; partx -u $D; P=${D}p2";

fn rig_with(disk: &Loop) -> Rig {
    let rig = Rig::new("{ instance-store = true, mount = '/scratch', wait = '0s' }");
    attach(&rig, disk);
    rig
}

fn attach(rig: &Rig, disk: &Loop) {
    rig.attach("sdb", disk, "temporary");
    rig.sh("mkdir -p sys/vmbus/host; rm -rf sys/vmbus/host/*; mv sys/block/sdb/device sys/vmbus/host/0:0:0:1
        ln -s ../../vmbus/host/0:0:0:1 sys/block/sdb/device
        echo '{f8b3781a-1e82-4818-a1c3-63d806ec15bb}' > sys/vmbus/device_id
        echo Msft > sys/block/sdb/device/vendor; echo Virtual Disk > sys/block/sdb/device/model");
}

fn run(rig: &Rig) -> Ran {
    let azure = Server::start(Azure::default()).unwrap();
    rig.nodeboot(&format!(
        "{RUN} --platform azure --metadata-endpoint {}",
        azure.url
    ))
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn in_its_factory_state_it_is_taken_and_then_kept_until_azure_renews_it() {
    for table in [ONE, TWO] {
        let factory = [table, FORMAT, WARN].join("; ");
        let disk = Loop::holding(&factory);
        let rig = rig_with(&disk);
        run(&rig).exits(0);
        assert_eq!(rig.mounts(), [format!("/scratch xfs {}", disk.path)]);
        rig.write("scratch/marker", "precious");
        rig.reboot();
        attach(&rig, &disk);
        run(&rig).exits(0);
        assert_eq!(rig.read("scratch/marker"), "precious");

        rig.reboot();
        let renewed = Loop::holding(&factory);
        attach(&rig, &renewed);
        run(&rig).exits(0);
        assert_eq!(rig.mounts(), [format!("/scratch xfs {}", renewed.path)]);
    }
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn in_any_other_state_it_is_no_instance_store_and_is_left_as_it_is() {
    // The file table starts at the fourth cluster, and this spoils the stamp of a late record.
    let torn = "printf xx | dd of=$P bs=1 seek=$((4 * 4096 + 64 * 1024 + 510)) conv=notrunc";
    for steps in [
        [ONE, FORMAT, WARN, "ntfscp -q $P $M/f notes.txt"],
        [ONE, FORMAT, WARN, "ntfscp -q $P $M/f '$MFT2'"],
        [ONE, FORMAT, WARN, "ntfslabel $P Mine"],
        [ONE, FORMAT, WARN, torn],
        [TWO, FORMAT, WARN, "mkswap -q ${D}p1"],
        [ONE, FORMAT, WARN, "mkfs.ext4 -qF $P"],
    ] {
        let disk = Loop::holding(&steps.join("; "));
        let (rig, before) = (rig_with(&disk), disk.checksum());
        run(&rig).exits(1).says("instance store did not appear");
        assert_eq!(disk.checksum(), before, "{steps:?}");
    }
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn mounted_by_another_it_is_left_alone() {
    let disk = Loop::holding(&[ONE, FORMAT, WARN].join("; "));
    let (rig, before) = (rig_with(&disk), disk.checksum());
    // A mount table of our own, since this kernel may have no NTFS driver.
    rig.sh("rm proc/self; mkdir proc/self
        echo \"1 0 $(cat sys/block/vda/dev) / / rw - ext4 /dev/vda rw
2 1 $(cat sys/block/sdb/sdb1/dev) / /mnt rw - fuseblk /dev/sdb1 rw\" > proc/self/mountinfo");
    run(&rig).exits(1).says("instance store did not appear");
    assert_eq!(disk.checksum(), before);
}
