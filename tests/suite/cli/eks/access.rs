//! The node's name, the cluster's look-up, proxies and tokens.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use nodeboot::testing::ec2::{Ec2, INSTANCE_ID, NODE_NAME, ec2_error, eks_error};
use nodeboot::testing::server::{Reply, Server};
use nodeboot::testing::spec::{Fact, Transition};
use serde_json::{Value, json};

use super::{machine, prepare};
use crate::support::eks::{multipart, node_config, whole_node_config};
use crate::support::{CANARY, LIFECYCLE, Machine, Ran};

const CUSTOM_HOSTNAME: &str = "ip-10-0-0-5.a.example b.example";

/// One whose NodeConfig leads to the simulated cluster, where its Node is played.
fn joining(spec: &str) -> Machine {
    let machine = Machine::eks("");
    let cluster = format!(
        "cluster: {{name: prod, apiServerEndpoint: '{}', certificateAuthority: bm9uZQ==, cidr: 10.100.0.0/16}}\n{spec}",
        machine.cluster.url
    );
    machine.cloud.model().user_data = Some(node_config(&cluster).into());
    machine
}

fn url_in(token: &str) -> String {
    let encoded = token.strip_prefix("k8s-aws-v1.").unwrap();
    String::from_utf8(URL_SAFE_NO_PAD.decode(encoded).unwrap()).unwrap()
}

#[track_caller]
fn assert_named(machine: &Machine, name: &str) {
    let flags = machine.kubelet_flags();
    assert!(
        flags.contains(&format!("--hostname-override={name} ")),
        "{flags}"
    );
}

#[test]
fn a_name_that_is_certain_costs_no_call() {
    let by_id = format!("{INSTANCE_ID}.ec2.internal");
    for (region, hostname, spec, name) in [
        ("eu-west-1", NODE_NAME, "", NODE_NAME),
        ("us-east-1", &by_id, "", &by_id),
        (
            "eu-west-1",
            CUSTOM_HOSTNAME,
            "featureGates: {InstanceIdNodeName: true}",
            INSTANCE_ID,
        ),
        (
            "eu-west-1",
            CUSTOM_HOSTNAME,
            "kubelet: {flags: [--hostname-override=mine]}",
            "mine",
        ),
    ] {
        let machine = machine(spec);
        machine.cloud.model().set(Fact::Region, region);
        machine.cloud.model().set(Fact::Hostname, hostname);
        prepare(&machine);
        assert_named(&machine, name);
        assert_eq!(machine.api_calls(), [""; 0]);
    }
}

#[test]
fn under_a_custom_domain_the_api_is_asked_until_it_has_the_name() {
    let machine = machine("");
    machine.cloud.model().set(Fact::Hostname, CUSTOM_HOSTNAME);
    let nameless = || {
        let instance = "<instancesSet><item><privateDnsName/></item></instancesSet>";
        Reply::new(
            200,
            format!("<R><reservationSet><item>{instance}</item></reservationSet></R>"),
        )
    };
    let unheard_of = ec2_error(400, "InvalidInstanceID.NotFound", "");
    let mut early = vec![unheard_of, nameless(), nameless()];
    (machine.cloud).intercept(move |request| request.parameter("Action").and_then(|_| early.pop()));
    prepare(&machine).says("no private DNS name yet");
    assert_named(&machine, NODE_NAME);
    assert_eq!(machine.api_calls(), ["DescribeInstances"; 4]);
}

#[test]
fn a_look_up_corrects_for_the_clock_and_names_a_missing_permission() {
    let machine = machine("");
    machine.cloud.model().set(Fact::Hostname, CUSTOM_HOSTNAME);
    machine.cloud.model().clock_lead = Duration::from_secs(1200);
    prepare(&machine).says("clock skew");
    machine.cloud.intercept(|request| {
        let denial = ec2_error(403, "UnauthorizedOperation", "You are not authorized");
        request.parameter("Action").map(|_| denial)
    });
    let denied = machine.nodeboot("run").exits(1);
    denied
        .says("may not call ec2:DescribeInstances")
        .never_says(CANARY);
}

#[test]
fn api_calls_use_the_configured_proxy_from_the_first_and_metadata_never_does() {
    let mut behind = Ec2 {
        session_token: format!("{CANARY}-session"),
        ..Ec2::default()
    };
    behind.group.hooks = vec![("ready".to_owned(), Transition::Launch)];
    behind.group.move_to("InService");
    let proxy = Server::start(behind).unwrap();
    let address = proxy
        .url
        .as_str()
        .replace("//", &format!("//user:{CANARY}@"));
    let machine = joining(&format!(
        "instance: {{environment: {{default: {{HTTP_PROXY: '{address}'}}}}}}"
    ));
    machine.configure(LIFECYCLE);
    machine.move_to("InService");
    machine.cloud.model().set(Fact::Hostname, CUSTOM_HOSTNAME);
    let run = |words| {
        Ran::of(
            machine
                .command(words)
                .env("AWS_ENDPOINT_URL", "http://api.invalid"),
        )
    };

    run("run").exits(0).never_says(CANARY);
    let seen = proxy.requests();
    assert_eq!(seen[0].parameter("Action").unwrap(), "DescribeInstances");
    assert!(
        seen.iter()
            .all(|request| request.header("host") == Some("api.invalid"))
    );
    assert_eq!(proxy.model().group.completions(), ["ready CONTINUE"]);
    assert_eq!(machine.api_calls(), [""; 0]);
    run("plan --json").exits(0).never_says(CANARY);
}

#[test]
fn an_instance_group_alone_finds_its_cluster_and_survives_a_reboot_without_the_cloud() {
    let machine = Machine::eks(include_str!(
        "../../formats/fixtures/instance-group-managed.yaml"
    ));
    machine.cloud.model().set(Fact::Ipv6, "2001:db8::5");
    machine.cloud.model().described.cluster["kubernetesNetworkConfig"] =
        json!({ "ipFamily": "ipv6", "serviceIpv6Cidr": "fd00:1::/108" });
    let mut creating = Some(Reply::json(
        200,
        &json!({ "cluster": { "status": "CREATING" } }),
    ));
    (machine.cloud)
        .intercept(move |request| creating.take_if(|_| request.path.starts_with("/clusters")));
    // The cluster that is found is never called: the kubelet is told to use the simulated one.
    machine.write(
        "var/lib/kubelet/simulated",
        &machine.read("testbed/kubeconfig"),
    );
    machine.configure(
        "metadata.timeout = '2s'\nkubelet.flags = ['--kubeconfig=/var/lib/kubelet/simulated']",
    );
    machine.nodeboot("run").exits(0);
    assert_eq!(machine.api_calls().len(), 2);
    assert_eq!(machine.kubelet_config()["clusterDNS"], json!(["fd00:1::a"]));
    assert!(machine.kubelet_flags().contains("--node-ip=2001:db8::5 "));
    assert!(
        machine
            .read("var/lib/kubelet/kubeconfig")
            .contains("server: https://cluster.invalid\n")
    );

    let before = machine.lasting_files();
    for prefix in ["/clusters", "/"] {
        machine.reboot();
        (machine.cloud).intercept(move |request| {
            request
                .path
                .starts_with(prefix)
                .then(|| Reply::new(503, ""))
        });
        machine
            .nodeboot("run")
            .exits(0)
            .says("last good configuration");
        let own = |path: &&std::path::PathBuf| !path.to_string_lossy().contains("nodeboot/");
        let after = machine.lasting_files();
        assert!(
            before
                .keys()
                .filter(own)
                .all(|path| before[path] == after[path])
        );
    }
}

#[test]
fn a_cluster_that_cannot_be_looked_up_says_why() {
    let machine = Machine::eks(&node_config("cluster: {name: prod}"));
    machine.cloud.model().described.cluster = Value::Null;
    machine
        .nodeboot("run")
        .exits(1)
        .says("cannot look up the cluster prod")
        .says("No cluster found");
    machine.cloud.intercept(|request| {
        (request.path == "/clusters/prod")
            .then(|| eks_error(403, "AccessDeniedException:http://x", ""))
    });
    machine
        .nodeboot("run")
        .exits(1)
        .says("may not call eks:DescribeCluster");
    assert_eq!(machine.kubelet_flags(), "");
}

#[test]
fn an_outpost_bootstraps_by_its_id_and_pins_its_api_servers_once() {
    let outpost = node_config(
        "cluster: {enableOutpost: true, id: c-1, apiServerEndpoint: 'https://localhost:1'}",
    );
    let undone = node_config("cluster: {enableOutpost: false}");
    let machine = Machine::eks(&multipart(&[&whole_node_config(""), &outpost, &undone]));
    machine.write("etc/hosts", "10.0.0.1 mine");
    prepare(&machine);
    prepare(&machine);
    let hosts = machine.read("etc/hosts");
    assert!(hosts.starts_with("10.0.0.1 mine\n"), "{hosts}");
    assert_eq!(hosts.matches("127.0.0.1\tlocalhost\n").count(), 1);
    assert!(
        machine
            .read("var/lib/kubelet/bootstrap-kubeconfig")
            .contains(r#""--cluster-name","c-1""#)
    );
    assert!(machine.kubelet_flags().contains("--bootstrap-kubeconfig="));
    assert!(!machine.path("var/lib/kubelet/kubeconfig").exists());
}

#[test]
fn the_ready_wait_signs_its_own_token_and_the_marker_comes_with_the_start() {
    let machine = joining("");
    prepare(&machine);
    assert!(!machine.path("run/nodeadm/init").exists());
    machine.nodeboot("run").exits(0).never_says("k8s-aws-v1");
    assert!(machine.path("run/nodeadm/init").exists());
    let requests = machine.cluster.requests();
    assert!(!requests.is_empty());
    for request in requests {
        let token = request
            .header("authorization")
            .unwrap()
            .strip_prefix("Bearer ")
            .unwrap();
        assert!(url_in(token).contains("Action=GetCallerIdentity"));
    }
    let files = machine.lasting_files();
    machine.write("testbed/systemctl.log", "");
    machine.nodeboot("run").exits(0);
    assert!(files == machine.lasting_files());
    assert!(!machine.systemctl().concat().contains("restart"));
}

#[test]
fn a_kubeconfig_that_names_another_plugin_has_it_run() {
    let machine = Machine::new(crate::support::CLUSTER);
    let exec =
        json!({ "command": "plugin", "args": ["a b"], "env": [{ "name": "ROLE", "value": "c" }] });
    machine.join_with(
        &json!({ "server": machine.cluster.url.as_str() }),
        &json!({ "exec": exec }),
    );
    machine.program(
        "plugin",
        "#!/bin/sh\necho '{\"status\": {\"token\": \"'\"$1-$ROLE\"'\"}}'\n",
    );
    machine.nodeboot("run").exits(0);
    assert_eq!(
        machine.cluster.requests()[0].header("authorization"),
        Some("Bearer a b-c")
    );
}

#[test]
fn token_answers_in_the_version_asked_for_and_calls_no_api() {
    let machine = machine("");
    let token = |words: &str, info: &str| {
        let mut command = machine.command(&format!("token --cluster-name prod {words}"));
        command.env("AWS_ENDPOINT_URL_STS", "https://sts.invalid");
        Ran::of(command.env("KUBERNETES_EXEC_INFO", info)).json()
    };
    let beta = token("", "");
    assert_eq!(beta["apiVersion"], "client.authentication.k8s.io/v1beta1");
    let url = url_in(beta["status"]["token"].as_str().unwrap());
    assert!(url.starts_with("https://sts.invalid/?Action="), "{url}");
    assert!(url.contains("%2Feu-west-1%2Fsts%2F"), "{url}");
    let end = humantime::parse_rfc3339(beta["status"]["expirationTimestamp"].as_str().unwrap());
    let life = end
        .unwrap()
        .duration_since(std::time::SystemTime::now())
        .unwrap();
    assert!((600..=840).contains(&life.as_secs()));

    let stable = token(
        "--region cn-north-1",
        r#"{"apiVersion":"client.authentication.k8s.io/v1"}"#,
    );
    assert_eq!(stable["apiVersion"], "client.authentication.k8s.io/v1");
    assert!(url_in(stable["status"]["token"].as_str().unwrap()).contains("%2Fcn-north-1%2F"));
    assert_eq!(machine.api_calls(), [""; 0]);
    machine
        .nodeboot("token --cluster-name prod --region a/b")
        .exits(1)
        .says("not a region");
}

#[test]
fn credentials_in_the_environment_are_used_with_another_api_endpoint_too() {
    let machine = machine("");
    let endpoint = &machine.cloud.url;
    let mut command = machine.command(&format!(
        "token --cluster-name prod --api-endpoint {endpoint}"
    ));
    command.envs([
        ("AWS_ACCESS_KEY_ID", "AKIAOWN"),
        ("AWS_SECRET_ACCESS_KEY", "secret"),
    ]);
    let credential = Ran::of(&mut command).json();
    let url = url_in(credential["status"]["token"].as_str().unwrap());
    assert!(
        url.starts_with(endpoint.as_str()) && url.contains("Credential=AKIAOWN"),
        "{url}"
    );
    assert!(
        (machine.cloud.requests().iter())
            .all(|request| !request.path.contains("security-credentials"))
    );
}
