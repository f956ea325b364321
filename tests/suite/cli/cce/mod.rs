//! CCE: its metadata service, disks and pod capacity.

mod hooks;
mod installer;

use nodeboot::testing::server::Reply;
use nodeboot::testing::spec::{Cloud, Fact};
use serde_json::json;

use crate::support::{CLUSTER, Vm};

fn vm(config: &str) -> Vm {
    Vm::on(Cloud::Cce, config)
}

#[test]
fn required_never_reads_without_a_token_and_optional_does_only_where_there_are_none() {
    for status in [404, 405, 503] {
        let vm = vm(&format!(
            "metadata = {{ tokens = 'required', timeout = '1s' }}\n{CLUSTER}"
        ));
        vm.cce().model().tokens_required = false;
        vm.intercept(move |request| (request.method == "PUT").then(|| Reply::new(status, "")));
        vm.nodeboot("run").exits(1).says("they are required");
        assert!(vm.requests().iter().all(|request| request.method == "PUT"));

        vm.configure(CLUSTER);
        vm.cce().model().user_data = Some("metadata.tokens = 'required'".into());
        vm.nodeboot("run").exits(1).says("was read without one");
        vm.cce().model().user_data = None;
        vm.nodeboot("run").exits(0).says("without a token");
    }
}

#[test]
fn one_token_serves_a_boot_and_one_that_is_turned_down_is_replaced() {
    let vm = vm(CLUSTER);
    vm.nodeboot("run").exits(0);
    assert_eq!(vm.requests_to("/api/token").len(), 1);
    let mut refusal = Some(Reply::new(401, ""));
    vm.intercept(move |request| refusal.take_if(|_| request.path.ends_with("user_data")));
    vm.nodeboot("run").exits(0).never_says("warning");
    assert_eq!(vm.requests_to("/api/token").len(), 3);
}

#[test]
fn a_web_page_is_no_address_and_no_flavor() {
    let vm = vm("");
    let mut pages = 4;
    vm.intercept(move |request| {
        let is_wrong = request.path.starts_with("/latest/meta-data/") && pages > 0;
        pages -= i32::from(is_wrong);
        is_wrong.then(|| Reply::new(200, ["", "<html>10.0.0.1</html>"][pages as usize % 2]))
    });
    let facts = &vm.nodeboot("facts --json").json()["instance"];
    assert_eq!(
        (&facts["ipv4"], &facts["type"]),
        (&json!("10.0.0.5"), &json!("s6.xlarge.2"))
    );
}

#[test]
fn max_pods_goes_by_memory() {
    for (flavor, more, pods) in [
        ("c7.large.2", "", 20),
        ("s6.xlarge.2", "", 40),
        ("c7.3xlarge.2", "", 60),
        ("m6.4xlarge.8", "", 110),
        ("m6.4xlarge.8", "pod-network.cap = 61", 61),
    ] {
        let vm = vm(&format!("{CLUSTER}[kubelet]\nmax-pods = 'auto'\n{more}"));
        vm.cce().model().set(&Fact::Type, flavor);
        vm.nodeboot("run --skip start").exits(0);
        assert_eq!(vm.kubelet_config()["maxPods"], pods, "{flavor}");
    }
}

#[test]
fn a_volume_is_found_by_the_start_of_its_id_and_only_if_that_is_unique() {
    let id = "62f0d06b-808d-480d-8f9a-0c1d2e3f4a5b";
    let vm = vm(&format!(
        "volumes = [{{ volume-id = '{id}', mount = '/a' }}, {{ size = '2GiB', mount = '/b' }}]"
    ));
    vm.add_disk("vda", 2 << 30, &[("serial", "11111111-2222-3333-4")]);
    vm.add_disk("vdb", 2 << 30, &[("serial", "62f0d06b-808d-480d-9")]);
    vm.add_disk("vdc", 2 << 30, &[("serial", &id[..20])]);
    vm.mount_root("vda");
    let volumes = &vm.nodeboot("plan --json").json()["volumes"];
    assert_eq!(
        (&volumes[0]["disks"], &volumes[1]["disks"]),
        (&json!(["/dev/vdc"]), &json!(["/dev/vdb"]))
    );
    vm.add_disk("vdd", 1 << 30, &[("serial", &id[..20])]);
    vm.nodeboot("plan")
        .says("is ambiguous: it matches /dev/vdc, /dev/vdd");
}

#[test]
fn where_dmi_says_nothing_the_units_are_told_the_platform() {
    let vm = vm(CLUSTER);
    vm.write("sys/class/dmi/id/chassis_asset_tag", "OpenStack Nova");
    vm.write("usr/lib/systemd/system/nodeboot.service", "[Unit]\n");
    vm.nodeboot("run").exits(2).says("--platform");
    assert!(vm.requests().is_empty());
    vm.nodeboot("run --platform cce").exits(0);
    let drop_in = vm.read("etc/systemd/system/nodeboot.service.d/10-platform.conf");
    assert_eq!(drop_in, "[Service]\nEnvironment=NODEBOOT_PLATFORM=cce\n");
    crate::support::Ran::of(vm.command("run").env("NODEBOOT_PLATFORM", "cce")).exits(0);
}
