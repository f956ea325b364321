//! The arm64 binary on an arm64 kernel, on a machine that is no node.

use nodeboot::testing::ec2::INSTANCE_ID;
use nodeboot::testing::spec::Fact;

use super::site::{ec2, finished_run, with_endpoints};
use crate::support::script;
use crate::testbed::guest::{Disk, GuestBuilder, PATIENCE, System};
use crate::testbed::wait::wait_until;

const PLAIN_VM: &str = r#"
[[volumes]]
volume-id = "vol-0123456789abcdef0"
mount = "/srv/data"

[lifecycle]
hooks = [{ name = "ready", on = "launch" }, { name = "drain", on = "terminate" }]
"#;

#[test]
#[ignore = "needs QEMU; run tests/run --full"]
fn full_a_plain_vm_gets_its_volume_runs_its_scripts_and_completes_its_hooks() {
    let cloud = ec2();
    let body = "mountpoint /srv/data; echo $NODEBOOT_STAGE $(uname -m) >> /srv/data/trace";
    let scripts = ["post-bootstrap", "pre-terminate"].map(|stage| script(stage, stage, body));
    cloud.model().user_data = Some([PLAIN_VM, &scripts.concat()].concat().into());
    cloud.model().set(Fact::Type, "m6g.large");
    cloud.model().set(Fact::Architecture, "arm64");
    cloud.model().group.move_to("InService");
    let completions = || cloud.model().group.completions();
    let mut guest = with_endpoints(GuestBuilder::new(System::Arm64), &cloud)
        .ec2(INSTANCE_ID, "m6g.large")
        .enable("nodeboot.service")
        .disk(Disk::nvme("vol0123456789abcdef0", 1))
        .boot();

    for is_reboot in [false, true] {
        if is_reboot {
            guest.reboot();
        }
        let status = finished_run(&guest);
        assert_eq!(status["result"], "in-service", "{status:#}");
        assert_eq!(status["warnings"].to_string(), "[]");
        assert_eq!(guest.sh("findmnt -no FSTYPE /srv/data"), "xfs");
        assert_eq!(guest.sh("cat /srv/data/trace"), "post-bootstrap aarch64");
        assert_eq!(completions(), ["ready CONTINUE"]);
    }

    cloud.model().group.move_to("Terminated");
    wait_until("the termination hook", PATIENCE, || {
        completions().len() == 2
    });
    assert_eq!(completions()[1], "drain CONTINUE");
    assert_eq!(
        guest.sh("tail -n 1 /srv/data/trace"),
        "pre-terminate aarch64"
    );
}
