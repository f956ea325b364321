//! A kubelet has joined once its credential is whole, and nodeboot then uses it as it does.

use nodeboot::testing::server::Reply;
use serde_json::{Value, json};

use super::{KUBELET_CONF, kubeadm_image};
use crate::support::certificate::certificate;
use crate::support::{CLUSTER, LIFECYCLE, Machine};

const KUBECONFIG: &str = "var/lib/kubelet/kubeconfig";

#[test]
fn a_join_is_repeated_until_the_certificate_loads_and_is_current() {
    let (good, expired) = (certificate("worker-7", 2049), certificate("worker-7", 2020));
    let keyless = good.split_inclusive("END CERTIFICATE-----\n").next();
    let cut = good.replacen("CERTIFICATE-----\n", "CERTIFICATE-----\nMIIB", 1);
    for (left, is_repeated) in [
        (None, true),
        (Some(""), true),
        (Some(&*cut), true),
        (keyless, true),
        (Some(&*expired), true),
        (Some(&*good), false),
    ] {
        let machine = kubeadm_image(CLUSTER);
        machine.write_kubeconfig(KUBELET_CONF);
        machine.write("testbed/client.pem", &good);
        left.inspect(|pem| machine.write("etc/kubernetes/client.pem", pem));
        let plan = machine.nodeboot("plan").exits(0).stdout;
        assert_eq!(plan.contains("kubeadm join"), is_repeated, "{left:?}");
        for _ in 0..2 {
            machine.nodeboot("run").exits(0);
        }
        let joins = machine.read("trace");
        assert_eq!(joins.lines().count(), usize::from(is_repeated), "{left:?}");
        assert!(!is_repeated || joins.contains("FileAvailable--etc-kubernetes-kubelet.conf"));
    }
}

#[test]
fn a_mended_token_file_is_read_until_the_kubelet_has_its_certificate() {
    let cluster = CLUSTER.replace("\"abcdef.canary0123456789\"", "{ file = '/etc/token' }");
    let machine = Machine::new(&cluster);
    let token_after_run = |token: &str| {
        machine.write("etc/token", &format!("{token}.0123456789abcdef"));
        let log = machine.nodeboot("run --skip start").exits(0).stderr;
        machine.read("etc/kubernetes/bootstrap-kubelet.conf") + &log
    };
    assert!(token_after_run("wrong1").contains("wrong1"));
    machine.write_kubeconfig(KUBECONFIG);
    assert!(token_after_run("mended").contains("mended"));
    machine.certify(KUBECONFIG, "worker-7");
    assert!(token_after_run("unread").contains("mended"));

    // The token that the kubelet still has may earn it a new certificate.
    machine.write("var/lib/kubelet/client.pem", &certificate("worker-7", 2020));
    let kept = token_after_run("not-a-token");
    assert!(kept.contains("mended") && kept.contains("left as it was"));
    assert!(token_after_run("second").contains("second"));
}

#[test]
fn a_kubelet_that_awaits_its_certificate_is_stopped_and_one_that_has_it_is_not() {
    for has_joined in [false, true] {
        let machine = Machine::new(CLUSTER);
        machine.write_kubeconfig(KUBECONFIG);
        if has_joined {
            machine.certify(KUBECONFIG, "worker-7");
        }
        let plan = machine.nodeboot("plan").exits(0).stdout;
        assert_eq!(plan.contains("stop kubelet.service"), !has_joined, "{plan}");
    }
}

#[test]
fn a_kubelet_that_never_got_its_certificate_has_no_node_to_drain() {
    let config = ["kubelet.ready-timeout = '1s'", CLUSTER, LIFECYCLE].concat();
    let machine = Machine::in_group(&config, "InService");
    machine.write_kubeconfig(KUBECONFIG);
    machine.nodeboot("run").exits(1);
    machine.move_to("Terminated");
    let watch = machine.start("watch");
    watch.wait_for_log("the kubelet never joined");
}

#[test]
fn an_expired_certificate_is_named_in_the_diagnosis() {
    let machine = Machine::new(&["kubelet.ready-timeout = '1s'", CLUSTER].concat());
    machine.write_kubeconfig(KUBECONFIG);
    machine.write("var/lib/kubelet/client.pem", &certificate("worker-7", 2020));
    machine.cluster.intercept(|_| Some(Reply::new(401, "")));
    (machine.nodeboot("run").exits(1)).says("certificate expired at 2020-01-01T00:00:00Z");
}

fn with_user(user: &Value) -> Machine {
    let machine = Machine::new(CLUSTER);
    machine.join_with(&json!({ "server": machine.cluster.url.as_str() }), user);
    machine
}

#[test]
fn a_token_file_beats_a_token_and_is_read_for_each_request() {
    let machine = with_user(&json!({ "token": "given", "tokenFile": "token", "as": "other" }));
    let machine = machine.without_network_plugin();
    machine.configure(&["kubelet.annotations.a = 'b'", CLUSTER].concat());
    let running = machine.start("run");
    let has_watched = || (machine.cluster.requests().iter()).any(|it| it.query.contains("watch"));
    crate::support::eventually("a watch", has_watched);
    machine.write("var/lib/kubelet/token", "filed\r\n");
    crate::support::eventually("the Node", || !machine.cluster.model().node().is_null());
    machine.turn_ready();
    running.wait().exits(0);
    let requests = machine.cluster.requests();
    let patch = requests.iter().find(|it| it.method == "PATCH").unwrap();
    assert_eq!(requests[0].header("authorization"), Some("Bearer given"));
    assert_eq!(patch.header("authorization"), Some("Bearer filed"));
    assert_eq!(patch.header("impersonate-user"), Some("other"));
}

#[test]
fn a_plugin_gets_the_kubelets_variables_and_is_asked_again_once_its_token_is_rejected() {
    let machine =
        with_user(&json!({ "exec": { "command": "plugin", "provideClusterInfo": true } }));
    machine.write(
        "etc/systemd/system/kubelet.service.d/role.conf",
        "[Service]\nEnvironment=ROLE=node\n",
    );
    let plugin = r#"#!/bin/sh
        cd "${0%/*}"; echo "$KUBERNETES_EXEC_INFO" >> asked
        echo "{\"status\": {\"token\": \"$ROLE-$(wc -l < asked)\"}}""#;
    machine.program("plugin", plugin);
    machine.configure(&["kubelet.annotations.a = 'b'", CLUSTER].concat());
    let mut rejected = None;
    machine.cluster.intercept(move |request| {
        let token = request.header("authorization").map(str::to_owned);
        let is_rejected =
            request.method == "PATCH" && *rejected.get_or_insert(token.clone()) == token;
        is_rejected.then(|| Reply::new(401, ""))
    });
    machine.nodeboot("run").exits(0);
    let first = machine.cluster.requests().remove(0);
    assert_eq!(first.header("authorization"), Some("Bearer node-1"));
    assert!((machine.read("testbed/bin/asked")).contains(machine.cluster.url.as_str()));
}

#[test]
fn what_nodeboot_cannot_follow_in_a_kubeconfig_is_refused_by_name() {
    for (proxy, user, named) in [
        (
            "",
            json!({ "auth-provider": { "name": "oidc" } }),
            "auth-provider in",
        ),
        (
            "",
            json!({ "username": "a", "password": "b" }),
            "username in",
        ),
        (
            "socks5://127.0.0.1:1",
            json!({}),
            "a socks5 proxy in proxy-url",
        ),
    ] {
        let machine = Machine::new(&["kubelet.ready-timeout = '1s'", CLUSTER].concat());
        let cluster = json!({ "server": machine.cluster.url.as_str(), "proxy-url": proxy });
        machine.join_with(&cluster, &user);
        (machine.nodeboot("run").exits(1)).says(&format!("the kubelet uses {named}"));
        assert!(machine.cluster.requests().is_empty());
    }
}
