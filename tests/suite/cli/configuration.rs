//! Sources, their layering, and what is said about bad ones.

use serde_json::json;

use crate::support::{CANARY, CLUSTER, LIFECYCLE, Machine, Ran, nodeboot, script, tracer};

fn check(machine: &Machine) -> Ran {
    Ran::of(
        nodeboot()
            .arg("check")
            .arg(machine.path("etc/nodeboot/config.toml")),
    )
}

#[test]
fn every_problem_is_reported_at_once_with_line_and_fix_and_nothing_changes() {
    let config = r#"version = 1
[Kubelet]
[kubelet]
max_pods = 10
taints = ["a=b:NO_SCHEDULE", "fine:NoExecute"]
labels = { "node-role.kubernetes.io/worker" = "", team = "{instance.typ}" }
endpoint = "https://misplaced.example"
[[scripts]]
name = "a"
stage = "prebootstrap"
run = "true"
timeout = 30
[[volumes]]
device = "/dev/xvdb"
mount = "data"
"#;
    let machine = Machine::new(&[config, CLUSTER, &tracer("early", "pre-bootstrap")].concat());
    let before = machine.lasting_files();
    let (checked, ran) = (check(&machine).exits(2), machine.nodeboot("run").exits(2));
    assert!(ran.stderr.ends_with(&checked.stderr));
    ran.says("9 problems")
        .says("config.toml:2: Kubelet: unknown key\n  fix: write `kubelet`")
        .says("config.toml:4: kubelet.max_pods: unknown key\n  fix: write `max-pods`")
        .says("config.toml:5: kubelet.taints[0]: \"NO_SCHEDULE\" is not a taint effect\n  fix: write NoSchedule")
        .says("refuses to start with the label node-role.kubernetes.io/worker\n  fix: use node.kubernetes.io/worker")
        .says("config.toml:6: kubelet.labels.team: there is no fact {instance.typ}\n  fix: write {instance.type}")
        .says("config.toml:7: kubelet.endpoint: unknown key")
        .says("config.toml:10: scripts[0].stage: unknown value\n  fix: write \"pre-bootstrap\"")
        .says("config.toml:12: scripts[0].timeout: a number does not belong here")
        .says("config.toml:15: volumes[0].mount:");
    assert_eq!(machine.lasting_files(), before);
    assert_eq!(
        (machine.trace(), machine.systemctl()),
        (String::new(), vec![])
    );
    assert!(
        machine.status()["error"]
            .as_str()
            .unwrap()
            .contains("max_pods")
    );
}

#[test]
fn a_reserved_label_is_refused_even_inside_a_raw_flag() {
    let machine =
        Machine::new("kubelet.flags = ['--node-labels=a=b,node-restriction.kubernetes.io/x=y']");
    check(&machine)
        .exits(2)
        .says("config.toml:1")
        .says("node-restriction.kubernetes.io/x");
}

#[test]
fn a_label_is_checked_after_substitution_and_never_cut_to_fit() {
    let machine = Machine::in_group(
        &["kubelet.labels.owner = '{tag.Owner}'", CLUSTER].concat(),
        "InService",
    );
    for value in [&"a".repeat(64), "a/b", "a,b", "a b", "a-", "$(reboot)"] {
        machine
            .cloud
            .model()
            .set("tag.Owner".parse().unwrap(), value);
        machine
            .nodeboot("run")
            .exits(2)
            .says("config.toml:1: kubelet.labels.owner")
            .says(value);
        assert!(!machine.path("var").exists());
    }
    machine
        .cloud
        .model()
        .set("tag.Owner".parse().unwrap(), "search");
    machine.nodeboot("run").exits(0);
    assert!(machine.kubelet_drop_in().contains("owner=search"));
}

#[test]
fn labels_and_taints_from_every_source_and_spelling_form_one_set() {
    let machine = Machine::new(&[CLUSTER, "[kubelet]\nlabels = { a = '1', b = '1' }\ntaints = ['k=old:NoSchedule']\nflags = ['--v=1']"].concat());
    machine.write("etc/nodeboot/conf.d/10-flags.toml", "kubelet.flags = ['--node-labels=b=2,c=2,', '--register-with-taints=k:NoExecute,', '--register-with-taints=']");
    machine.write("etc/nodeboot/conf.d/20-config.toml", "kubelet.config.registerWithTaints = [{ key = 'j', effect = 'NoSchedule' }]\nkubelet.labels.c = '3'");
    machine.write(
        "etc/nodeboot/conf.d/20-config.toml.dpkg-old",
        "not even TOML",
    );
    machine.cloud.model().user_data =
        Some("\u{feff}[kubelet]\r\ntaints = ['k=new:NoSchedule']\r\nflags = ['--v=4']\r\n".into());
    machine.nodeboot("run --skip start").exits(0);
    let expected = json!([
        { "key": "k", "value": "new", "effect": "NoSchedule" },
        { "key": "k", "value": "", "effect": "NoExecute" },
        { "key": "j", "value": "", "effect": "NoSchedule" },
    ]);
    assert_eq!(machine.kubelet_config()["registerWithTaints"], expected);
    let ending = "\"--node-labels=a=1,b=2,c=3,nodeboot/capacity-type=on-demand\" \\\n  \"--v=1\" \\\n  \"--v=4\"\n";
    assert!(
        machine.kubelet_drop_in().contains(ending),
        "{}",
        machine.kubelet_drop_in()
    );
    assert!(!machine.kubelet_drop_in().contains("taints"));
}

#[test]
fn a_later_source_changes_a_named_entry_but_one_source_may_not_repeat_it() {
    let machine =
        Machine::new(&[tracer("a", "pre-bootstrap"), tracer("b", "pre-bootstrap")].concat());
    machine.cloud.model().user_data = Some("[[scripts]]\nname = 'a'\nstage = 'post-ready'".into());
    machine.nodeboot("run").exits(0);
    assert_eq!(machine.trace(), "b a");
    machine.configure(&[tracer("a", "pre-bootstrap"), tracer("a", "post-ready")].concat());
    check(&machine).exits(2).says("`a` is given twice");
}

#[test]
fn no_configuration_or_half_a_cluster_is_exit_2() {
    let machine = Machine::new("\n");
    machine
        .nodeboot("run")
        .exits(2)
        .says("no configuration was found");
    machine.configure("[kubelet]\n");
    machine
        .nodeboot("run")
        .exits(2)
        .says("cluster.endpoint")
        .says("cluster.bootstrap-token");
    machine
        .nodeboot("run --config /no/such/file")
        .exits(2)
        .says("/no/such/file");
}

#[test]
fn bad_configuration_abandons_the_launch_if_its_hooks_can_be_read() {
    let machine = Machine::in_group(
        &["kubelet.max-pods = 0", CLUSTER, LIFECYCLE].concat(),
        "InService",
    );
    let before = machine.lasting_files();
    machine.nodeboot("run").exits(2);
    assert_eq!(machine.completions(), ["ready ABANDON"]);
    assert_eq!(machine.lasting_files(), before);
    assert!(machine.read("dev/console").contains("kubelet.max-pods"));
}

#[test]
fn a_secret_by_reference_is_read_only_when_the_node_has_yet_to_join() {
    let by = |reference: &str| CLUSTER.replace("\"abcdef.canary0123456789\"", reference);
    let machine = Machine::new(&by("{ file = '/etc/token' }"));
    machine.nodeboot("plan").exits(0);
    machine
        .nodeboot("run")
        .exits(1)
        .says("cannot read /etc/token");
    machine.write("etc/token", "not-a-token-canary");
    machine
        .nodeboot("run")
        .exits(1)
        .says("not a bootstrap token")
        .never_says(CANARY);

    machine.configure(&by("{ command = ['fetch-token', 'canary-argument'] }"));
    machine.program(
        "fetch-token",
        "#!/bin/sh\necho canary-complaint >&2; exit 3\n",
    );
    machine
        .nodeboot("run")
        .exits(1)
        .says("fetch-token exited with status 3")
        .never_says(CANARY);
    machine.program(
        "fetch-token",
        "#!/bin/sh\nprintf 'abcdef.canary0123456789\\r\\n'\n",
    );
    machine.nodeboot("run").exits(0);
    assert!(
        machine
            .read("etc/kubernetes/bootstrap-kubelet.conf")
            .contains("\"abcdef.canary0123456789\"")
    );
    machine.program("fetch-token", "#!/bin/sh\nexit 1\n");
    machine.reboot();
    machine.nodeboot("run").exits(0);
}

#[test]
fn a_canary_in_credentials_and_user_data_is_in_no_output_and_no_public_file() {
    let machine = Machine::in_group("", "InService");
    machine.write("proc/self/mountinfo", "");
    let good = [
        CLUSTER,
        LIFECYCLE,
        &script("s", "pre-kubelet", "PASSWORD=canary; true"),
    ]
    .concat();
    let broken = [
        good.replace("canary0123456789\"", "canary0123456789"),
        good.replace("canary0123456789", "canary"),
        good.replace(
            "run = '''PASSWORD=canary; true'''",
            "run = ['canary']\ntimeout = 'canary'\nwhen = 'canary'",
        ),
        good.replace("run =", "rum ="),
    ];
    for (user_data, code) in broken.iter().map(|text| (text, 2)).chain([(&good, 0)]) {
        machine.cloud.model().user_data = Some(user_data.clone().into());
        machine.move_to("InService");
        for (command, code) in [
            ("plan", code),
            ("plan --json", code),
            ("run", code),
            ("status", 0),
            ("status --json", 0),
            ("facts --json", 0),
        ] {
            machine.nodeboot(command).exits(code).never_says(CANARY);
        }
    }
    assert_eq!(machine.completions().last().unwrap(), "ready CONTINUE");
    assert!(
        !format!(
            "{}{:?}",
            machine.read("dev/console"),
            machine.cluster.model().events
        )
        .contains(CANARY)
    );
    let files = machine.lasting_files().into_iter();
    let holders: Vec<_> = files
        .filter(|(_, (.., bytes))| String::from_utf8_lossy(bytes).contains(CANARY))
        .collect();
    assert_eq!(holders.len(), 2);
    assert!(holders.iter().all(|(_, (mode, ..))| *mode == 0o600));

    machine.configure(&good);
    Ran::of(
        nodeboot()
            .arg("rehearse")
            .arg(machine.path("etc/nodeboot/config.toml")),
    )
    .exits(0)
    .never_says(CANARY);
}
