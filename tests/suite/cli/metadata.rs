//! EC2's metadata service at its worst.

use nodeboot::testing::ec2::{Ec2, INSTANCE_ID, NODE_NAME};
use nodeboot::testing::server::{Reply, Request, Server};
use nodeboot::testing::spec::Fact;

use crate::support::{CLUSTER, LIFECYCLE, Machine, Ran};

const IMPATIENT: &str = "metadata.timeout = '1s'\n";
const REQUIRED: &str = "metadata.tokens = 'required'\n";

type Answer = fn() -> Reply;

fn tokenless_reads(machine: &Machine) -> usize {
    let is_tokenless = |request: &&Request| {
        request.method == "GET" && request.header("x-aws-ec2-metadata-token").is_none()
    };
    machine.cloud.requests().iter().filter(is_tokenless).count()
}

fn requests_for(machine: &Machine, part: &str) -> usize {
    machine
        .cloud
        .requests()
        .iter()
        .filter(|request| request.path.contains(part))
        .count()
}

fn answer_token_requests_with(machine: &Machine, reply: Answer) {
    machine.cloud.model().tokens_required = false;
    machine
        .cloud
        .intercept(move |request| (request.method == "PUT").then(reply));
}

#[test]
fn a_machine_that_dmi_does_not_name_is_an_error_and_nothing_is_probed() {
    let machine = Machine::new(CLUSTER);
    machine.write("sys/class/dmi/id/sys_vendor", "QEMU");
    machine.nodeboot("run").exits(2).says("--platform");
    assert_eq!(machine.cloud.request_count(), 0);
    machine.nodeboot("run --platform aws").exits(0);
}

#[test]
fn only_what_is_needed_is_read_and_with_one_token() {
    let machine = Machine::new(CLUSTER);
    machine.nodeboot("run --skip start").exits(0);
    let mut paths: Vec<String> = machine
        .cloud
        .requests()
        .into_iter()
        .map(|request| request.path)
        .collect();
    paths.sort();
    let expected = [
        "api/token",
        "dynamic/instance-identity/document",
        "meta-data/instance-life-cycle",
        "meta-data/local-hostname",
        "meta-data/placement/group-name",
        "user-data",
    ];
    assert_eq!(paths, expected.map(|path| format!("/latest/{path}")));
    assert!(machine.systemctl().is_empty());
}

#[test]
fn facts_are_shown_and_become_labels() {
    let machine = Machine::new(CLUSTER);
    for (fact, value) in [
        ("placement.group", "db"),
        ("placement.partition", "3"),
        ("instance.capacity-type", "spot"),
        ("tag.Name", "a b"),
    ] {
        machine.cloud.model().set(fact.parse().unwrap(), value);
    }
    machine.cloud.model().set(
        Fact::Hostname,
        &format!("{} other.example", NODE_NAME.to_uppercase()),
    );
    machine.write("proc/self/mountinfo", "");
    let facts = machine.nodeboot("facts --json").json();
    assert_eq!(
        (&facts["instance"]["id"], &facts["tag"]["Name"]),
        (&INSTANCE_ID.into(), &"a b".into())
    );
    let node = &machine.nodeboot("plan --json").json()["node"];
    assert_eq!(node["name"], NODE_NAME);
    let labels = serde_json::json!({ "nodeboot/capacity-type": "spot", "nodeboot/placement-group": "db", "nodeboot/placement-partition": "3" });
    assert_eq!(node["labels"], labels);
    assert!(!machine.path("var").exists() && !machine.path("run").exists());

    machine
        .cloud
        .model()
        .set(Fact::PlacementGroup, "not a label value");
    machine
        .nodeboot("run")
        .exits(0)
        .says("nodeboot/placement-group is left out");
}

#[test]
fn a_placement_group_is_not_missed_because_it_was_asked_for_too_early() {
    for (status, other) in [
        (404, "/instance-life-cycle"),
        (404, "/document"),
        (503, "/instance-life-cycle"),
    ] {
        let machine = Machine::new(CLUSTER);
        machine.cloud.model().set(Fact::PlacementGroup, "db");
        machine.cloud.model().set(Fact::PlacementPartition, "3");
        let mut early = vec![other, "/group-name"];
        machine.cloud.intercept(move |request| {
            let at = early.iter().position(|item| request.path.ends_with(item))?;
            early.remove(at);
            Some(Reply::new(status, ""))
        });
        let labels = &machine.nodeboot("plan --json").json()["node"]["labels"];
        assert_eq!(labels["nodeboot/capacity-type"], "on-demand");
        assert_eq!(labels["nodeboot/placement-group"], "db");
        assert_eq!(labels["nodeboot/placement-partition"], "3");
    }
}

#[test]
fn a_plain_vm_does_not_wait_for_facts_that_only_a_node_needs() {
    let machine = Machine::new(IMPATIENT);
    machine
        .cloud
        .intercept(|request| request.path.contains("/meta-data/").then(Reply::silence));
    machine.nodeboot("run").exits(0);
    assert!(requests_for(&machine, "instance-life-cycle") <= 1);
}

#[test]
fn credentials_are_waited_for_but_an_optional_key_is_asked_for_once() {
    let machine = Machine::in_group(&[CLUSTER, LIFECYCLE].concat(), "InService");
    let mut refusals = 0..6;
    machine.cloud.intercept(move |request| {
        (request.path.contains("security-credentials") && refusals.next().is_some())
            .then(|| Reply::new(404, ""))
    });
    machine.nodeboot("run").exits(0);
    assert_eq!(machine.completions(), ["ready CONTINUE"]);
    assert_eq!(requests_for(&machine, "group-name"), 1);
    assert_eq!(requests_for(&machine, "security-credentials"), 8);
}

#[test]
fn a_rejected_token_is_replaced_and_user_data_is_never_skipped() {
    let machine = Machine::new("");
    machine.cloud.model().user_data = Some(CLUSTER.into());
    let mut stale = 0..3;
    machine.cloud.intercept(move |request| {
        (request.method == "PUT" && stale.next().is_some()).then(|| Reply::new(200, "stale"))
    });
    machine.nodeboot("run").exits(0);
    assert!(machine.kubelet_runs());

    let machine = Machine::new(IMPATIENT);
    machine.cloud.intercept(|request| {
        request
            .path
            .ends_with("user-data")
            .then(|| Reply::new(401, ""))
    });
    machine
        .nodeboot("run")
        .exits(1)
        .says("user-data")
        .says("unauthorised");
}

#[test]
fn no_answer_disabled_and_no_tokens_are_told_apart_and_required_never_goes_without() {
    let cases: [(Answer, &str); 4] = [
        (Reply::silence, "HttpPutResponseHopLimit"),
        (|| Reply::new(403, ""), "HttpEndpoint"),
        (|| Reply::new(404, ""), "offers no tokens"),
        (|| Reply::new(400, ""), "HTTP 400"),
    ];
    for (reply, words) in cases {
        let machine = Machine::new(&[REQUIRED, "metadata.timeout = '6s'"].concat());
        answer_token_requests_with(&machine, reply);
        machine.nodeboot("run").exits(1).says(words);
        assert_eq!(tokenless_reads(&machine), 0);
    }
}

#[test]
fn optional_goes_without_a_token_only_where_none_is_to_be_had_and_says_so() {
    let cases: [(Answer, bool); 5] = [
        (Reply::silence, true),
        (|| Reply::new(405, ""), true),
        (|| Reply::new(403, ""), false),
        (|| Reply::new(429, ""), false),
        (|| Reply::new(503, ""), false),
    ];
    for (reply, falls_back) in cases {
        let machine = Machine::new(if falls_back { "version = 1" } else { IMPATIENT });
        answer_token_requests_with(&machine, reply);
        let ran = machine.nodeboot("run").exits(i32::from(!falls_back));
        assert_eq!(
            (
                ran.stderr.contains("without a token"),
                tokenless_reads(&machine) > 0
            ),
            (falls_back, falls_back)
        );
    }
}

#[test]
fn user_data_that_requires_tokens_but_was_read_without_one_fails_the_run() {
    let machine = Machine::new("");
    machine.cloud.model().user_data = Some([REQUIRED, CLUSTER].concat().into());
    answer_token_requests_with(&machine, || Reply::new(404, ""));
    machine
        .nodeboot("run")
        .exits(1)
        .says("was read without one");
    assert!(!machine.path("var").exists());
}

#[test]
fn empty_partial_and_html_replies_are_retried_and_never_taken_for_data() {
    for path in ["api/token", "instance-identity/document", "local-hostname"] {
        let machine = Machine::new(CLUSTER);
        let mut junk = [
            "",
            "<html>Welcome</html>",
            "{\"instanceId\":\"i-1\",\n\"instanceType\":\"\"}",
        ]
        .into_iter();
        machine.cloud.intercept(move |request| {
            request
                .path
                .ends_with(path)
                .then(|| junk.next())
                .flatten()
                .map(|body| Reply::new(200, body))
        });
        let plan = machine.nodeboot("plan --json").json();
        assert_eq!(
            (&plan["instance"], &plan["node"]["name"]),
            (&INSTANCE_ID.into(), &NODE_NAME.into())
        );
        assert_eq!(requests_for(&machine, path), 4);
    }
}

#[test]
fn a_reply_past_the_limit_is_refused_without_a_retry() {
    let machine = Machine::new("");
    machine.cloud.model().user_data = Some(vec![b'#'; (4 << 20) + 1]);
    machine.nodeboot("run").exits(1).says("more than 4 MiB");
    assert_eq!(requests_for(&machine, "user-data"), 1);
}

#[test]
fn a_service_that_starts_late_is_waited_for_and_one_that_never_does_is_an_error() {
    let machine = Machine::new(IMPATIENT);
    // An address of its own, so that no other test can be given the port meanwhile.
    let address = std::net::TcpListener::bind("127.0.6.6:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .to_string();
    let run = format!("run --metadata-endpoint http://{address}");
    machine
        .nodeboot(&run)
        .exits(1)
        .says("gave up on")
        .says("cannot connect");

    machine.configure("");
    let running = machine.start(&run);
    running.wait_for_log(&address);
    let _late = Server::start_on(
        &address,
        Ec2 {
            user_data: Some(CLUSTER.into()),
            ..Ec2::default()
        },
    )
    .unwrap();
    running.wait().exits(0);
    assert!(machine.kubelet_runs());
}

#[test]
fn metadata_is_read_over_ipv6_and_never_through_a_proxy() {
    let machine = Machine::new("cluster.service-cidr = 'fd00:10::/108'");
    let user_data = CLUSTER.replace("service-cidr", "#");
    let ec2 = Server::start_on(
        "[::1]:0",
        Ec2 {
            user_data: Some(user_data.into()),
            ..Ec2::default()
        },
    )
    .unwrap();
    let mut command = machine.command(&format!("run --skip start --metadata-endpoint {}", ec2.url));
    command.envs(
        ["http_proxy", "HTTP_PROXY", "ALL_PROXY"].map(|name| (name, machine.cloud.url.as_str())),
    );
    Ran::of(&mut command).exits(0);
    assert_eq!(machine.cloud.request_count(), 0);
    assert_eq!(machine.kubelet_config()["clusterDNS"][0], "fd00:10::a");
    assert!(machine.kubelet_drop_in().contains("--node-ip=::"));
}

#[test]
fn a_joined_node_comes_back_without_metadata_or_valid_configuration_but_its_clone_does_not() {
    let machine = Machine::in_group(&[IMPATIENT, CLUSTER, LIFECYCLE].concat(), "InService");
    machine.nodeboot("run").exits(0);
    let files = machine.lasting_files();

    machine.configure(&[IMPATIENT, "nonsense = true"].concat());
    machine.nodeboot("run").exits(2);
    machine.reboot();
    machine
        .nodeboot("run")
        .exits(0)
        .says("last good configuration")
        .says("nonsense");
    assert!(machine.kubelet_runs());

    machine.configure(&[IMPATIENT, CLUSTER, LIFECYCLE].concat());
    machine.cloud.intercept(|_| Some(Reply::new(500, "")));
    machine.reboot();
    machine
        .nodeboot("run")
        .exits(0)
        .says("last good configuration")
        .says("HTTP 500");
    assert!(machine.kubelet_runs());
    assert_eq!(machine.lasting_files(), files);
    assert_eq!(machine.completions(), ["ready CONTINUE"]);
    let events = machine.cluster.model().events.clone();
    assert_eq!(
        events
            .iter()
            .filter(|event| event.starts_with("LastGoodConfiguration"))
            .count(),
        2
    );

    machine.become_instance("i-0fedcba9876543210");
    machine.nodeboot("run").exits(1).never_says("last good");
    assert!(!machine.kubelet_runs());
}
