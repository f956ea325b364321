//! Shell parts that nodeboot runs in the place of a real cloud-init.

use nodeboot::testing::ec2::INSTANCE_ID;
use serde_json::Value;

use super::site::{await_cloud_init, ec2, finished_run, with_endpoints};
use crate::support::eks::multipart;
use crate::support::script_pairs;
use crate::testbed::guest::{GuestBuilder, System};

/// The second part hangs until the third start, and fails then.
const PARTS: [&str; 3] = [
    "#!/bin/sh\necho one >> /var/trace",
    "#!/bin/bash\necho two >> /var/trace\nsync\n\
     case $(grep -c two /var/trace) in 1 | 2) sleep infinity ;; 3) exit 1 ;; esac",
    "#!/bin/sh\necho three >> /var/trace",
];

/// A plain VM, since the gate that holds a kubelet back is opened there too.
fn runs_each_part_to_its_end_once(system: System) {
    let (cloud, user_data) = (ec2(), multipart(&PARTS));
    cloud.model().user_data = Some(user_data.clone().into());
    let config = "cloud-init.early-scripts = true\nmetadata.timeout = '15m'\n";
    let mut guest = with_endpoints(GuestBuilder::new(system), &cloud)
        .ec2(INSTANCE_ID, "m5.large")
        .file("/etc/nodeboot/conf.d/image.toml", config)
        .enable("nodeboot.service")
        .cloud_init(INSTANCE_ID, &user_data)
        .boot();
    let starts = |count| format!("test $(grep -c two /var/trace) = {count}");
    guest.wait_until_sh(&starts(1));
    guest.sh("systemctl kill --kill-who=main --signal=KILL nodeboot");
    guest.wait_until_sh(&starts(2));
    await_cloud_init(&guest);
    // As if the user data had once had more parts. cloud-init leaves such a file where it is.
    let leftover = "/var/lib/cloud/instance/scripts/part-009";
    guest.sh(&format!("install -m 700 /bin/false {leftover}; sync"));
    guest.power_cut();

    guest.boot();
    let status = finished_run(&guest);
    assert_eq!(status["result"], "failed", "{status:#}");
    guest.sh("test ! -e /run/nodeboot/gate-open");
    assert_whole_boot(&status);
    println!("{}", guest.sh("nodeboot status"));
    await_cloud_init(&guest);
    guest.sh(&format!(
        "nodeboot run; test -e /run/nodeboot/gate-open -a -e {leftover}"
    ));
    assert_eq!(
        guest.sh("echo $(cat /var/trace)"),
        "one two two two two three"
    );
}

/// The real systemd's account has cloud-init's network stage, and it ends before the scripts begin.
fn assert_whole_boot(status: &Value) {
    let find = |list: &str, key: &str, words: &str| {
        let mut rows = status[list].as_array().unwrap().iter();
        let row = rows
            .find(|it| it[key] == words)
            .unwrap_or_else(|| panic!("{status:#}"));
        ["start_ms", "duration_ms"].map(|it| row[it].as_f64().unwrap())
    };
    assert_eq!(find("startup", "name", "kernel")[0], 0.0);
    let [stage, _] = find("startup", "detail", "cloud-init's network stage");
    let [part, _] = find("steps", "name", "pre-kubelet user-data/part-002");
    assert!(stage < status["uptime_ms"].as_f64().unwrap() + part);
}

#[test]
#[ignore = "needs QEMU; run tests/run --full"]
fn full_under_cloud_init_22_a_part_starts_again_after_a_kill_a_power_cut_or_a_failure_and_no_more()
{
    runs_each_part_to_its_end_once(System::Debian12);
}

#[test]
#[ignore = "needs QEMU; run tests/run --full"]
fn full_under_cloud_init_25_a_part_starts_again_after_a_kill_a_power_cut_or_a_failure_and_no_more()
{
    runs_each_part_to_its_end_once(System::Eks);
}

#[test]
#[ignore = "needs QEMU; run tests/run --full"]
fn full_both_cloud_inits_lose_the_scripts_that_nodeboot_warns_of_and_no_others() {
    let pairs = script_pairs::all();
    for system in [System::Debian12, System::Eks] {
        let program = include_str!("count_saved_scripts.py");
        let mut image = GuestBuilder::new(system).file("/srv/count.py", program);
        for (index, (user_data, _)) in pairs.iter().enumerate() {
            image = image.file(&format!("/srv/pairs/{index:02}"), user_data);
        }
        let counts = image.boot().sh("python3 /srv/count.py /srv/pairs/*");
        let are_whole = Vec::from_iter(counts.lines().map(|count| count == "2"));
        let expected = Vec::from_iter(pairs.iter().map(|(_, warning)| warning.is_none()));
        assert_eq!(are_whole, expected);
    }
}
