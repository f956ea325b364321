//! A node that does not join names the link that broke.

use super::joined;
use crate::support::Machine;
use crate::testbed::control_plane::ControlPlane;

#[test]
#[ignore = "needs etcd and kube-apiserver; run tests/run"]
fn each_broken_link_is_named() {
    let cluster = ControlPlane::start();
    let example: toml::Table =
        toml::from_str(include_str!("../../../config.example.toml")).unwrap();
    let stranger = example["cluster"]["ca"].as_str().unwrap();
    let (url, ca, token) = (cluster.url(), cluster.ca_pem(), cluster.bootstrap_token());
    let config = |url: &str, ca: &str, token: &str| {
        format!(
            "kubelet.ready-timeout = '2s'\n[cluster]\nendpoint = '{url}'\nca = '''{ca}'''\nservice-cidr = '10.0.0.0/16'\nbootstrap-token = '{token}'"
        )
    };
    for (config, link) in [
        (
            config("https://127.0.0.1:1", ca, &token),
            "endpoint: https://127.0.0.1:1/: cannot connect",
        ),
        (config(&url, stranger, &token), "TLS:"),
        (
            config(&url, ca, "abcdef.0000000000000000"),
            "authentication:",
        ),
        (config(&url, ca, &token), "certificate approval:"),
    ] {
        let machine = Machine::new(&config);
        machine.program("systemctl", "#!/bin/sh\necho activating\n");
        let ran = machine
            .nodeboot("run")
            .exits(1)
            .says(&format!("not Ready within 2s: {link}"));
        ran.says("kubelet.service is not running")
            .never_says(&token);
    }
    for (ca, link) in [(stranger, "TLS:"), (ca, "registration:")] {
        let machine = Machine::new(&config(&url, ca, &token));
        joined(&machine, &cluster, ca);
        machine
            .nodeboot("run")
            .exits(1)
            .says(&format!("not Ready within 2s: {link}"));
    }
}
