//! A node whose user data has no script: the system, files, units, references, a registry
//! and an image to pull from it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use nodeboot::testing::server::{Reply, Request};
use serde_json::{Value, json};

use super::eks_site::{EksSite, NAME, packer_image};
use super::site::{Site, finished_run, instance_of, with_endpoints};
use crate::testbed::control_plane::{SERVICE_CIDR, Version};
use crate::testbed::guest::{Disk, Guest, GuestBuilder, HOSTNAME, PATIENCE, sleeping_pod};
use crate::testbed::provided;
use crate::testbed::registry::{PASSWORD, Registry, USERNAME};
use crate::testbed::wait::wait_until;

const API_KEY: &str = "canary4f1b %h 100% $HOME ${PATH}\nsecond \\n \\ `id` \"double\" 'single'";
/// Matches that and the registry's password, and not itself.
const SECRETS: &str = "'canary4f1[b]'";

const VOLUME: &str = "[[volumes]]\nvolume-id = 'vol-0123456789abcdef0'\nmount = '/mnt/data'\n";

const INCLUDED: &str = r#"
kubelet.labels = { team = "search" }

[[units]]
name = "declared-agent.service"
state = "started"
content = "[Service]\nExecStart=/bin/sleep infinity\n"

[environment.declared-agent]
API_KEY = { ssm = "/prod/api-key" }
"#;

const DECLARED: &str = r#"
[[include]]
url = "s3://corp-nodes/base.toml"

[[files]]
path = "/mnt/data/app/node.conf"
content = "region = {instance.region}\n"
facts = true
owner = "daemon:adm"
mode = "0640"

[[files]]
path = "/etc/declared.conf"
content = "ours\n"

[[units]]
name = "declared-prepare.service"
before-kubelet = true
content = """
[Service]
Type=oneshot
ExecStart=/bin/sh -c 'cat /mnt/data/app/node.conf >> /run/prepared'
"""

[[units]]
name = "declared-unwanted.service"
state = "masked"

[system]
modules = ["dummy"]
sysctls = { "vm.max_map_count" = 262144, "net.ipv4.ip_local_port_range" = "10240 65000" }
hugepages = { "2Mi" = 16 }
"#;

const UNWANTED: &str =
    "[Service]\nExecStart=/bin/sleep infinity\n[Install]\nWantedBy=multi-user.target\n";

/// Lists what the keys touch, with modes and digests.
const SURVEY: &str = r#"#!/bin/bash
shopt -s nullglob
paths=(/etc/declared.conf /etc/{modules-load,sysctl}.d /etc/systemd/system/declared-*
    /usr/local/share/ca-certificates /etc/ssl/certs/ca-certificates.crt /etc/containerd/certs.[d]/*)
# The EKS flavor writes containerd's configuration in any case.
[[ -d /etc/eks ]] || paths+=(/etc/containerd)
find "${paths[@]}" -printf '%p %y %m %u:%g %l\n' -type f -exec sha256sum {} + | sort
"#;

const SURVEY_FIRST: &str = "[Service]\nExecStartPre=/bin/sh -c \
    'test -e /var/survey || /usr/local/bin/survey > /var/survey'\n";

/// How containerd comes to trust the registry.
#[derive(Clone, Copy, PartialEq)]
enum Trust {
    System,
    OwnKey,
}

struct Node<'a> {
    site: &'a Site,
    name: &'a str,
    /// User data that only joins it.
    joining: String,
    containerd: &'a str,
    trust: Trust,
}

fn user_data(node: &Node, registry: &Registry) -> String {
    let (host, ca) = (registry.host(), &registry.ca_pem);
    // Where the registry has its own key, the system is given an authority that did not sign it.
    let (system_ca, own_key) = match node.trust {
        Trust::System => (ca.as_str(), String::new()),
        Trust::OwnKey => (node.site.cluster.ca_pem(), format!("ca = '''{ca}'''")),
    };
    format!(
        "{}{VOLUME}{DECLARED}ca-certificates = ['''{system_ca}''']
         [images]
         pull = ['origin.invalid/corp/app:early']
         [registries.'origin.invalid']
         mirrors = ['https://{host}']
         fallback = false
         [registries.'{host}']
         credentials = {{ username = '{USERNAME}', password = {{ ssm = '/prod/registry' }} }}
         {own_key}\n",
        node.joining
    )
}

fn is_fetch(request: &Request) -> bool {
    request.path.starts_with("/corp-nodes/") || request.header("x-amz-target").is_some()
}

fn assert_system(node: &Node, guest: &Guest, registry: &Registry) {
    assert_eq!(
        guest.sh("sysctl -n vm.max_map_count net.ipv4.ip_local_port_range vm.nr_hugepages"),
        "262144\n10240\t65000\n16"
    );
    guest.sh("grep '^dummy ' /proc/modules");
    let object = node
        .site
        .cluster
        .get(&format!("/api/v1/nodes/{}", node.name));
    let status = &object["status"];
    assert_eq!(
        status["nodeInfo"]["bootID"],
        guest.sh("cat /proc/sys/kernel/random/boot_id")
    );
    assert_eq!(status["capacity"]["hugepages-2Mi"], "32Mi");
    assert_eq!(object["metadata"]["labels"]["team"], "search");
    let runtime = &status["nodeInfo"]["containerRuntimeVersion"];
    assert!(runtime.to_string().contains(node.containerd), "{runtime}");

    let curl = guest.try_sh(&format!(
        "curl -s -o /dev/null -w '%{{http_code}}' https://{}/v2/",
        registry.host()
    ));
    match node.trust {
        Trust::System => assert_eq!(curl.stdout, "401", "{curl:?}"),
        Trust::OwnKey => {
            assert_eq!(curl.code, 60, "{curl:?}");
            let line = node.site.cluster.ca_pem().lines().nth(1).unwrap();
            guest.sh(&format!(
                "grep -F '{line}' /etc/ssl/certs/ca-certificates.crt"
            ));
        }
    }
}

fn assert_files_and_units(guest: &Guest) {
    assert_eq!(
        guest.sh("stat -c '%U:%G %a %m' /mnt/data/app/node.conf; cat /etc/declared.conf"),
        "daemon:adm 640 /mnt/data\nours"
    );
    assert_eq!(guest.sh("cat /run/prepared"), "region = eu-west-1");
    let prepared = guest.sh("stat -c %.6Y /run/prepared");
    let kubelet = guest.sh(
        "date +%s.%6N -d \"$(systemctl show kubelet --timestamp=us -P ExecMainStartTimestamp)\"",
    );
    assert!(
        prepared.parse::<f64>().unwrap() < kubelet.parse::<f64>().unwrap(),
        "the unit ran at {prepared}, and the kubelet started at {kubelet}"
    );
    let unwanted = |property| guest.sh(&format!("systemctl show declared-unwanted -P {property}"));
    assert_eq!(["LoadState", "MainPID"].map(unwanted), ["masked", "0"]);

    let environ = "/proc/$(systemctl show declared-agent -P MainPID)/environ";
    guest.wait_until_sh(&format!("grep -qz ^API_KEY= {environ}"));
    let variable = guest.sh(&format!("grep -z ^API_KEY= {environ} | base64 -w0"));
    let variable = String::from_utf8(STANDARD.decode(variable).unwrap()).unwrap();
    assert_eq!(variable, format!("API_KEY={API_KEY}\0"));
}

fn assert_pulls(node: &Node, registry: &Registry, tag: &str) {
    registry.push("corp/app", tag);
    let mut pod = sleeping_pod(tag, node.name);
    pod["spec"]["terminationGracePeriodSeconds"] = 1.into();
    pod["spec"]["containers"] = json!([{
        "name": "app",
        "image": format!("origin.invalid/corp/app:{tag}"),
        "imagePullPolicy": "Always",
    }]);
    node.site.cluster.apply(&pod);
    wait_until("a pod of the registry's image", PATIENCE, || {
        let status = &node.site.pod(tag)["status"];
        // Under emulation a pull can time out, and the kubelet then tries again.
        let text = status.to_string();
        let is_refused = text.contains("ErrImagePull") && !text.contains("timeout");
        assert!(!is_refused, "{status:#}");
        status["phase"] == "Running"
    });
    node.site.cluster.kubectl(&["delete", "pod", tag]);
}

/// It came by way of the mirror and its credentials, and a pod that may not pull runs from it.
fn assert_early_image(node: &Node, status: &Value, outcome: &str) {
    assert_eq!(status["images"]["result"], "pulled", "{status:#}");
    assert_eq!(status["images"]["steps"][0]["outcome"], outcome);
    let mut pod = sleeping_pod("early", node.name);
    pod["spec"]["terminationGracePeriodSeconds"] = 1.into();
    let image = "origin.invalid/corp/app:early";
    pod["spec"]["containers"] =
        json!([{ "name": "app", "image": image, "imagePullPolicy": "Never" }]);
    node.site.cluster.apply(&pod);
    wait_until("a pod of the early image", PATIENCE, || {
        node.site.pod("early")["status"]["phase"] == "Running"
    });
    node.site.cluster.kubectl(&["delete", "pod", "early"]);
}

fn assert_no_secret_shows(guest: &Guest) {
    let shown = guest.sh(&format!(
        "{{ systemctl show; systemctl show declared-agent containerd kubelet nodeboot
            journalctl --boot --all --output=cat; nodeboot status --json; ps -eww -o args
         }} | {{ grep -a {SECRETS} || true; }}
         find /etc /run /var/lib/nodeboot /var/log /mnt/data -xdev -type f -perm -o=r \
             -exec grep -ls {SECRETS} {{}} + || true"
    ));
    assert_eq!(shown, "");
}

/// Boots with every key, again with S3 and SSM down, and then runs with the keys taken out.
fn holds_and_is_undone(node: &Node, instance: impl FnOnce(&str) -> GuestBuilder) {
    let (site, registry) = (node.site, Registry::start());
    {
        let mut cloud = site.cloud.model();
        let stored = &mut cloud.stored;
        (stored.objects).insert("corp-nodes/base.toml".into(), INCLUDED.into());
        for (name, value) in [("/prod/api-key", API_KEY), ("/prod/registry", PASSWORD)] {
            stored.parameters.insert(name.into(), value.into());
        }
    }
    registry.push("corp/app", "early");
    let user_data = user_data(node, &registry);
    site.set_user_data(&user_data);
    let mut guest = instance(&user_data)
        .disk(Disk::nvme("vol0123456789abcdef0", 1))
        .file("/etc/declared.conf", "the image's\n")
        .file(
            "/usr/lib/systemd/system/declared-unwanted.service",
            UNWANTED,
        )
        .enable("declared-unwanted.service")
        .executable("/usr/local/bin/survey", SURVEY)
        .file(
            "/etc/systemd/system/nodeboot.service.d/survey.conf",
            SURVEY_FIRST,
        )
        .boot();

    for boot in ["first", "second"] {
        if boot == "second" {
            guest.shutdown();
            (site.cloud).intercept(|request| is_fetch(request).then(|| Reply::new(503, "")));
            guest.boot();
        }
        let status = finished_run(&guest);
        assert_eq!(status["result"], "in-service", "{status:#}");
        let warnings = status["warnings"].to_string();
        match boot {
            "first" => assert_eq!(warnings, "[]"),
            _ => assert!(warnings.contains("last good configuration"), "{warnings}"),
        }
        assert_system(node, &guest, &registry);
        assert_files_and_units(&guest);
        assert_early_image(
            node,
            &status,
            if boot == "first" { "done" } else { "skipped" },
        );
        assert_pulls(node, &registry, boot);
        assert_no_secret_shows(&guest);
    }

    site.set_user_data(&format!("{}{VOLUME}", node.joining));
    guest.sh("nodeboot run");
    assert_eq!(
        guest.sh("/usr/local/bin/survey"),
        guest.sh("cat /var/survey")
    );
    assert_eq!(guest.sh("ls -A /mnt/data"), "");
    assert_eq!(guest.sh(&format!("grep -rl {SECRETS} /etc || true")), "");
    for (unit, property, value) in [
        ("declared-agent", "LoadState", "not-found"),
        ("declared-agent", "MainPID", "0"),
        ("declared-prepare", "LoadState", "not-found"),
        ("declared-unwanted", "LoadState", "loaded"),
        ("containerd", "ActiveState", "active"),
        ("kubelet", "ActiveState", "active"),
    ] {
        let shown = guest.sh(&format!("systemctl show {unit} -P {property}"));
        assert_eq!(shown, value, "{unit}");
    }
}

#[test]
#[ignore = "needs QEMU and Kubernetes; run tests/run"]
fn declared_settings_hold_under_containerd_1_7_outlast_their_sources_and_are_undone() {
    let site = Site::new();
    let node = Node {
        site: &site,
        name: HOSTNAME,
        joining: site.cluster_section(),
        containerd: "://1.7",
        trust: Trust::System,
    };
    holds_and_is_undone(&node, |_| {
        let mut image = with_endpoints(instance_of(&site.cloud), &site.cloud);
        for program in ["usr/bin/containerd", "usr/bin/containerd-shim-runc-v2"] {
            let newer = std::fs::read(provided("NODEBOOT_CONTAINERD_1_7").join(program));
            image = image.executable(&format!("/{program}"), newer.unwrap());
        }
        image
    });
}

#[test]
#[ignore = "needs QEMU and Kubernetes; run tests/run --full"]
fn full_declared_settings_hold_on_the_eks_image_outlast_their_sources_and_are_undone() {
    let eks = EksSite::new(Version::Newest);
    let node = Node {
        site: &eks.site,
        name: NAME,
        joining: format!(
            "kubelet.flavor = 'eks'\n[cluster]\nname = 'prod'\nendpoint = '{}'\nca = '{}'\n\
             service-cidr = '{SERVICE_CIDR}'\n",
            eks.site.cluster.guest_url(),
            eks.authority(),
        ),
        containerd: "://2.",
        trust: Trust::OwnKey,
    };
    holds_and_is_undone(&node, |user_data| eks.instance(packer_image(), user_data));
}
