//! One configuration, and what it must lead to on every cloud.

use nodeboot::testing::clouds::{CloudEvent, SimulatedCloud};
use nodeboot::testing::cluster::Pod;
use nodeboot::testing::server::Reply;
use nodeboot::testing::spec::{Cloud, Fact, word};

use crate::support::{CANARY, CLUSTER, LIFECYCLE, Ran, Vm, eventually, nodeboot, script, tracer};

const KUBELET: &str = "[kubelet]\nlabels.zone = '{instance.zone}'\ntaints = ['a=b:NoSchedule']\n";

fn vm(cloud: Cloud, more: &str) -> Vm {
    Vm::on(cloud, &[CLUSTER, KUBELET, LIFECYCLE, more].concat())
}

/// What the cloud has heard, in the words of a hook. On Azure, `watch` must be running.
fn verdicts(vm: &Vm) -> Vec<String> {
    match &vm.cloud {
        SimulatedCloud::Ec2(ec2) => ec2.model().group.completions(),
        SimulatedCloud::Cce(cce) => cce.model().group.callbacks.clone(),
        SimulatedCloud::Azure(azure) => {
            let health = vm.probe("/rich");
            let said = [
                (health.contains("\"Healthy\""), "ready CONTINUE"),
                (health.contains("\"Unhealthy\""), "ready ABANDON"),
                (!azure.model().acknowledged.is_empty(), "drain CONTINUE"),
            ];
            let said = said.into_iter().filter(|(is_so, _)| *is_so);
            said.map(|(_, words)| words.to_owned()).collect()
        }
    }
}

#[track_caller]
fn hears(vm: &Vm, expected: &[&str]) {
    eventually(&expected.join(", "), || verdicts(vm) == expected);
}

fn set_user_data(vm: &Vm, text: &str) {
    match &vm.cloud {
        SimulatedCloud::Ec2(ec2) => ec2.model().user_data = Some(text.into()),
        SimulatedCloud::Azure(azure) => azure.model().set_user_data(text.as_bytes()),
        SimulatedCloud::Cce(cce) => cce.model().user_data = Some(text.into()),
    }
}

fn a_launch_is_announced_only_once_the_node_is_ready(cloud: Cloud) {
    let vm = vm(cloud, &tracer("before", "pre-kubelet")).without_network_plugin();
    set_user_data(&vm, &tracer("after", "post-ready"));
    let (run, _watch) = (vm.start("run"), vm.start("watch"));
    eventually("the kubelet", || vm.kubelet_runs());
    vm.lets_watch_poll();
    assert!(verdicts(&vm).is_empty());
    vm.turn_ready();
    run.wait().exits(0).never_says("warning").never_says(CANARY);
    hears(&vm, &["ready CONTINUE"]);
    assert_eq!(vm.trace(), "before after");
    let (name, zone, provider) = match cloud {
        Cloud::Aws => (
            "ip-10-0-0-5.eu-west-1.compute.internal",
            "eu-west-1b",
            "aws:///eu-west-1b/i-",
        ),
        Cloud::Azure => ("workers00000a", "westeurope-2", "azure:///subscriptions/"),
        Cloud::Cce => ("workers-7k2mx", "eu-west-0b", "huaweicloud://0d4c5e2a-"),
    };
    let unit = vm.kubelet_drop_in();
    assert!(
        unit.contains(&format!("--hostname-override={name}\"")),
        "{unit}"
    );
    assert!(
        unit.contains(&format!("capacity-type=on-demand,zone={zone}\"")),
        "{unit}"
    );
    assert!(
        vm.kubelet_config()["providerID"]
            .as_str()
            .unwrap()
            .starts_with(provider)
    );
}

fn a_failure_keeps_the_kubelet_down_and_tells_the_cloud(cloud: Cloud) {
    let vm = vm(cloud, &script("prepare", "pre-kubelet", "exit 3"));
    vm.nodeboot("run").exits(1).says("status 3");
    let _watch = vm.start("watch");
    hears(&vm, &["ready ABANDON"]);
    assert!(!vm.kubelet_runs() && vm.read("dev/console").contains("status 3"));
}

fn bad_configuration_changes_nothing_and_tells_the_cloud(cloud: Cloud) {
    let vm = vm(cloud, "[metrics]\nfiel = '/a'");
    let before = vm.lasting_files();
    vm.nodeboot("run").exits(2).says("unknown key");
    assert_eq!(vm.lasting_files(), before);
    let _watch = vm.start("watch");
    hears(&vm, &["ready ABANDON"]);
}

fn a_repeat_rewrites_nothing_and_restarts_nothing(cloud: Cloud) {
    let provider = "[azure.cloud-config]\nuse-managed-identity-extension = true\n";
    let provider = if cloud == Cloud::Azure { provider } else { "" };
    let vm = vm(cloud, &(tracer("once", "pre-bootstrap") + provider));
    vm.nodeboot("run").exits(0);
    let (files, calls) = (vm.lasting_files(), vm.systemctl().len());
    vm.nodeboot("run").exits(0).never_says("warning");
    assert_eq!((vm.lasting_files(), vm.trace()), (files, "once".to_owned()));
    assert!(
        vm.systemctl()[calls..]
            .iter()
            .all(|call| call.starts_with("start "))
    );
    assert_eq!(
        vm.path("etc/kubernetes/azure.json").exists(),
        cloud == Cloud::Azure
    );
    let _watch = vm.start("watch");
    hears(&vm, &["ready CONTINUE"]);
}

fn a_scale_in_drains_runs_scripts_and_then_lets_go(cloud: Cloud) {
    let body = "echo $NODEBOOT_REASON >> $NODEBOOT_ROOT/trace";
    let vm = vm(cloud, &script("bye", "pre-terminate", body));
    vm.nodeboot("run").exits(0);
    vm.run_pod(Pod {
        is_protected: true,
        ..Pod::named("web")
    });
    let watch = vm.start("watch");
    vm.trigger(CloudEvent::ScaleIn);
    eventually("the cordon", || vm.is_cordoned());
    // Killed in the middle, it takes up where it was.
    drop(watch);
    let _watch = vm.start("watch");
    vm.lets_watch_poll();
    hears(&vm, &["ready CONTINUE"]);
    vm.cluster.model().pods[0].is_protected = false;
    hears(&vm, &["ready CONTINUE", "drain CONTINUE"]);
    assert!(vm.is_empty() && vm.is_cordoned());
    assert_eq!(vm.trace(), "terminate");
}

fn a_spot_notice_drains_and_runs_scripts(cloud: Cloud) {
    let body = "echo $NODEBOOT_REASON >> $NODEBOOT_ROOT/trace";
    let vm = vm(cloud, &script("bye", "pre-terminate", body));
    vm.nodeboot("run").exits(0);
    vm.run_pod(Pod::named("web"));
    let _watch = vm.start("watch");
    vm.trigger(CloudEvent::Spot);
    eventually("the script", || vm.trace() == "spot");
    assert!(vm.is_empty() && vm.is_cordoned());
}

fn a_reboot_needs_no_metadata_and_notices_are_heard_once_it_is_back(cloud: Cloud) {
    let vm = Vm::on(cloud, "metadata.timeout = '1s'\n[lifecycle]");
    let provider = "[azure.cloud-config]\nvm-type = 'vmss'\n";
    set_user_data(&vm, &[CLUSTER, KUBELET, LIFECYCLE, provider].concat());
    vm.nodeboot("run").exits(0);
    let written = || (vm.kubelet_drop_in(), vm.read("etc/kubernetes/azure.json"));
    let before = written();
    vm.reboot();
    vm.intercept(|_| Some(Reply::new(500, "")));
    vm.nodeboot("run").exits(0).says("last good configuration");
    assert!(vm.kubelet_runs() && written() == before);
    let watch = vm.start("watch");
    watch.wait_for_log("cannot read notices");
    hears(&vm, &["ready CONTINUE"]);
    vm.intercept(|_| None);
    vm.trigger(CloudEvent::ScaleIn);
    hears(&vm, &["ready CONTINUE", "drain CONTINUE"]);
}

fn empty_partial_and_html_replies_are_never_facts(cloud: Cloud) {
    let vm = Vm::on(cloud, CLUSTER);
    let partial = r#"{"compute":{"name":"a","vmId":"b"},"uuid":"","instanceId":"i-1"}"#;
    let mut wrong = vec!["", "<html>Sign in</html>", "{}", partial, &partial[..20]];
    vm.intercept(move |request| {
        let documents = ["/document", "/instance", "/meta_data.json"];
        let is_document = documents.iter().any(|name| request.path.ends_with(name));
        Some(Reply::new(200, is_document.then(|| wrong.pop())??))
    });
    let facts = vm.nodeboot("run").exits(0).says("wrong shape");
    assert!(
        vm.kubelet_config()["providerID"].as_str().unwrap().len() > 30,
        "{facts:?}"
    );
}

#[test]
fn user_data_is_never_a_web_page_and_is_empty_only_if_it_stays_so() {
    for cloud in [Cloud::Aws, Cloud::Cce] {
        for wrong in ["", "<html>Sign in</html>"] {
            let vm = Vm::on(cloud, CLUSTER);
            set_user_data(&vm, &tracer("given", "pre-kubelet"));
            let mut wrong = Some(wrong);
            vm.intercept(move |request| {
                let is_user_data = request.path.replace('_', "-").ends_with("/user-data");
                Some(Reply::new(200, wrong.take_if(|_| is_user_data)?))
            });
            vm.nodeboot("run").exits(0);
            assert_eq!(vm.trace(), "given");
        }
        let vm = Vm::on(cloud, CLUSTER);
        set_user_data(&vm, "");
        vm.nodeboot("run").exits(0);
        assert!(vm.kubelet_runs());
    }
}

fn metadata_never_goes_through_a_proxy(cloud: Cloud) {
    let vm = Vm::on(cloud, CLUSTER);
    // This reaches our own server, yet is not exempt as loopback is.
    let mut endpoint = vm.cloud.url().clone();
    endpoint.set_host(Some("0.0.0.0")).unwrap();
    let mut command = vm.command("run --skip start");
    command.env("NODEBOOT_METADATA_ENDPOINT", endpoint.as_str());
    command.envs(["http_proxy", "ALL_PROXY"].map(|name| (name, "http://127.0.0.1:1")));
    Ran::of(&mut command).exits(0);
}

fn a_clone_of_the_disk_starts_afresh(cloud: Cloud) {
    let vm = Vm::on(
        cloud,
        &(CLUSTER.to_owned() + &tracer("once", "pre-bootstrap")),
    );
    vm.nodeboot("run").exits(0);
    match &vm.cloud {
        SimulatedCloud::Ec2(ec2) => ec2.model().set(Fact::Id, "i-2"),
        SimulatedCloud::Azure(azure) => azure.model().set(&Fact::Id, "2"),
        SimulatedCloud::Cce(cce) => cce.model().set(&Fact::Id, "2"),
    }
    vm.reboot();
    vm.nodeboot("run").exits(0).says("used machine");
    assert_eq!(vm.trace(), "once once");
}

fn every_scenario_is_played_or_refused(cloud: Cloud) {
    let folder = tempfile::tempdir().unwrap();
    let config = folder.path().join("config.toml");
    let volume = match cloud {
        Cloud::Aws => "instance-store = true",
        Cloud::Azure => "lun = 0\nmount = '/b'\n[[volumes]]\ninstance-store = true",
        Cloud::Cce => "volume-id = '62f0d06b-808d-480d-8f9a-0c1d2e3f4a5b'",
    };
    let lifecycle = LIFECYCLE.replace("30ms", "100ms");
    std::fs::write(
        &config,
        format!("{KUBELET}{lifecycle}[[volumes]]\n{volume}\nmount = '/a'"),
    )
    .unwrap();
    for (scenario, can_happen, words) in [
        ("boot", true, "Launch: in service"),
        ("terminate", true, "2 pod(s) evicted"),
        ("spot", true, "Spot interruption: drained"),
        ("maintenance", cloud != Cloud::Cce, "Maintenance: drained"),
        ("warm-pool", cloud == Cloud::Aws, "Warming: parked"),
    ] {
        let arguments = [
            "rehearse",
            "--platform",
            &word(&cloud),
            "--scenario",
            scenario,
        ];
        let ran = Ran::of(nodeboot().args(arguments).arg(&config));
        if can_happen {
            ran.exits(0)
                .says(words)
                .says("volume /a")
                .never_says("warning")
        } else {
            ran.exits(2).says("cannot happen")
        };
    }
}

macro_rules! on_every_cloud {
    ($($behaviour:ident),* $(,)?) => {$(
        mod $behaviour {
            #[test]
            fn aws() {
                super::$behaviour(super::Cloud::Aws);
            }

            #[test]
            fn azure() {
                super::$behaviour(super::Cloud::Azure);
            }

            #[test]
            fn cce() {
                super::$behaviour(super::Cloud::Cce);
            }
        }
    )*};
}

on_every_cloud!(
    a_launch_is_announced_only_once_the_node_is_ready,
    a_failure_keeps_the_kubelet_down_and_tells_the_cloud,
    bad_configuration_changes_nothing_and_tells_the_cloud,
    a_repeat_rewrites_nothing_and_restarts_nothing,
    a_scale_in_drains_runs_scripts_and_then_lets_go,
    a_spot_notice_drains_and_runs_scripts,
    a_reboot_needs_no_metadata_and_notices_are_heard_once_it_is_back,
    empty_partial_and_html_replies_are_never_facts,
    metadata_never_goes_through_a_proxy,
    a_clone_of_the_disk_starts_afresh,
    every_scenario_is_played_or_refused,
);
