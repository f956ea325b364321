use nodeboot::testing::spec::{FlavorName, MaxPods};

use super::*;

#[test]
fn a_group_means_what_this_native_file_does() {
    let native = r#"
        default-flavor = "eks"
        metadata.tokens = "required"
        cluster.name = "prod"
        volumes = [{ device = "/dev/xvdb", mount = "/data", filesystem = "xfs", persist = false }]

        [kubelet]
        max-pods = 40
        flags = ["--v=3", "--eviction-hard=memory.available<300Mi"]
        taints = ["dedicated=search:NoSchedule"]

        [kubelet.labels]
        team = "search"
        tier = "hot"
        "node.kubernetes.io/role" = "search"
        "instancemgr.keikoproj.io/lifecycle" = "normal"
        "instancemgr.keikoproj.io/image" = "ami-0a1b2c3d4e5f60718"

        [[scripts]]
        name = "PreBootstrap"
        stage = "pre-bootstrap"
        when = "every-launch"
        run = "GREETING='déjà prêt'\necho \"$GREETING\" > /run/search-pre\n"

        [[scripts]]
        name = "PostBootstrap"
        stage = "post-bootstrap"
        run = "echo joined > /run/search-post\n"

        [lifecycle]
        warm-pool = true
        hooks = [{ name = "node-ready", on = "launch", heartbeat-timeout = "2m", on-denial = "warn" }]
    "#;
    assert_eq!(spec(&[GROUP]), spec(&[native]));
}

#[test]
fn annotations_and_a_node_config_stage_are_applied() {
    let native = r#"
        default-flavor = "eks"
        cluster.name = "prod"

        [kubelet]
        flavor = "eks"
        max-pods = "auto"
        pod-network = { reserved-enis = 1, cap = 110, prefix-delegation = true, host-pods = 4 }
        config.shutdownGracePeriod = "45s"

        [kubelet.labels]
        pool = "batch"
        preemptible = ""
        from = "nodeconfig"
        "instancemgr.keikoproj.io/lifecycle" = "spot"
        "instancemgr.keikoproj.io/image" = "{instance.image}"
    "#;
    assert_eq!(spec(&[SPOT_GROUP]).kubelet, spec(&[native]).kubelet);
}

fn label(group: &str, key: &str) -> String {
    spec(&[group]).kubelet.unwrap().labels[&key.parse().unwrap()].to_string()
}

#[test]
fn automatic_labels_describe_the_group_and_replace_the_users() {
    let lifecycle = "instancemgr.keikoproj.io/lifecycle";
    assert_eq!(label(MIXED_GROUP, lifecycle), "mixed");
    assert_eq!(label(&edited(MIXED_GROUP, "50%", "0"), lifecycle), "normal");
    for (status, expected) in [("spot", "spot"), ("''", "mixed")] {
        let observed = format!("{MIXED_GROUP}status:\n  lifecycle: {status}\n");
        assert_eq!(label(&observed, lifecycle), expected);
    }
    let own_role = edited(GROUP, "team: search", "node.kubernetes.io/role: mine");
    assert_eq!(label(&own_role, "node.kubernetes.io/role"), "search");
    assert_eq!(label(MANAGED_GROUP, "team"), "tools");
    assert_eq!(spec(&[MANAGED_GROUP]).kubelet.unwrap().labels.len(), 1);
}

#[test]
fn a_fixed_max_pods_beats_the_annotations_and_the_flag() {
    let fixed = "bootstrapOptions: {maxPods: 200}\n      bootstrapArguments: --max-pods 9";
    let kubelet = spec(&[edited(SPOT_GROUP, "image: latest", fixed)])
        .kubelet
        .unwrap();
    assert_eq!(kubelet.max_pods, Some(MaxPods::Count(200)));
    assert_eq!((kubelet.flags, kubelet.pod_network.cap), (vec![], None));
}

#[test]
fn the_flavor_is_eks_unless_any_source_says_otherwise() {
    let flavor = |sources: &[&str]| {
        let loaded = load(sources);
        loaded.validate().unwrap();
        loaded.spec.kubelet.unwrap().flavor
    };
    assert_eq!(flavor(&[GROUP]), FlavorName::Eks);
    assert_eq!(flavor(&[CLUSTER, GROUP]), FlavorName::Generic);
    assert_eq!(flavor(&[GROUP, CLUSTER]), FlavorName::Generic);
    assert_eq!(flavor(&["kubelet.flavor = 'k3s'", GROUP]), FlavorName::K3s);
}

#[test]
fn a_hook_that_notifies_is_ours_only_if_named_so() {
    let hooks = |sources: &[&str]| {
        let hooks = spec(sources).lifecycle.unwrap().hooks.into_iter();
        Vec::from_iter(
            hooks.map(|hook| format!("{} {:?} {}", hook.name, hook.on, hook.heartbeat_timeout)),
        )
    };
    assert_eq!(hooks(&[GROUP]), ["node-ready Launch 2m"]);
    let renamed = edited(GROUP, "name: audit", "name: nodeboot-drain");
    assert_eq!(hooks(&[&renamed])[1], "nodeboot-drain Terminate 1m");
    let claim = "[[lifecycle.hooks]]\nname = 'audit'";
    assert_eq!(hooks(&[claim, GROUP])[0], "audit Terminate 1m");
    let name = "spec.eks.configuration.lifecycleHooks[1].name";
    assert!(unused(&load(&[GROUP])).contains(&name));
    assert!(!unused(&load(&[claim, GROUP])).contains(&name));
}

#[test]
fn only_a_hook_that_nobody_named_as_ours_may_be_denied_and_its_rights_are_named() {
    let on_denial = |sources: &[&str]| {
        let loaded = load(sources);
        let hook = serde_json::to_value(&loaded.spec.lifecycle.unwrap().hooks[0]).unwrap();
        let names_rights =
            (loaded.remarks.concat()).contains("autoscaling:CompleteLifecycleAction");
        assert_eq!(names_rights, hook["on-denial"] == "warn");
        hook["on-denial"].clone()
    };
    assert_eq!(on_denial(&[GROUP]), "warn");
    assert_eq!(on_denial(&[GROUP, GROUP]), "warn");
    let claim = "[[lifecycle.hooks]]\nname = 'node-ready'";
    assert_eq!(on_denial(&[claim, GROUP]), "fail");
    assert_eq!(on_denial(&[GROUP, claim]), "fail");
    let renamed = edited(GROUP, "name: node-ready", "name: nodeboot-ready");
    assert_eq!(on_denial(&[&renamed]), "fail");
}

#[test]
fn a_script_is_decoded_only_if_that_gives_text() {
    let run = |data: &str| {
        let group = edited(
            GROUP,
            "ZWNobyBqb2luZWQgPiAvcnVuL3NlYXJjaC1wb3N0Cg==",
            &format!("{data:?}"),
        );
        spec(&[group]).scripts[1].run.reveal().to_owned()
    };
    for typed in [
        "date",
        "sync",
        "true",
        "/usr/bin/foo",
        "bHMgLWw",
        "date\nsync",
    ] {
        assert_eq!(run(typed), format!("{typed}\n"));
    }
    for encoded in ["bHMgLWw=", "bHMg\nLWw=\n", &base64("\u{feff}ls -l\r\n")] {
        assert_eq!(run(encoded), "ls -l\n");
    }
    assert_eq!(run("#!/bin/sh -e\nls"), "#!/bin/bash\n#!/bin/sh -e\nls\n");
}

#[test]
fn mistakes_are_errors_at_the_users_own_line_and_key() {
    let os = "name: search\n  annotations: {instancemgr.keikoproj.io/os-family: Windows}";
    assert_refusals(
        GROUP,
        &[
            (
                "clusterName",
                "ClusterName",
                "a:20: spec.eks.configuration.ClusterName: unknown key\n  fix: write `clusterName`",
            ),
            (
                "stage: PostBootstrap",
                "stage: PostBoot",
                "a:40: spec.eks.configuration.userData[1].stage: unknown value",
            ),
            (
                "XFS",
                "btrfs",
                "fileSystem: unknown value\n  fix: write one of xfs, ext4",
            ),
            ("fileSystem: XFS", "", "`fileSystem` is missing"),
            (
                "mount: /data",
                "mount: data",
                "mount: this is not a plain absolute path",
            ),
            (
                "team: search",
                "team: 1.10",
                "labels.team: a fraction does not belong here",
            ),
            ("team: search", "team: '{instance.id}'", "not a valid value"),
            (
                "team: search",
                "node-role.kubernetes.io/x: ''",
                "the kubelet refuses",
            ),
            (
                "effect: NoSchedule",
                "effect: noschedule",
                "write \"NoSchedule\"",
            ),
            (
                "lifecycle: Launch",
                "lifecycle: autoscaling:EC2_INSTANCE_LAUNCHING",
                "unknown value",
            ),
            (
                "heartbeatTimeout: 120",
                "defaultResult: CONTNUE",
                "write \"CONTINUE\"",
            ),
            ("heartbeatTimeout: 120", "heartbeatTimeout: 5", "30 to 7200"),
            (
                "arn:aws:sns:eu-west-1:111122223333:audit",
                "audit",
                "not an ARN",
            ),
            ("size: 40", "size: 40\n          iops: 50", "100 or more"),
            (
                "size: 40",
                "size: 40\n          snapshotId: snap-1",
                "snapshot's size",
            ),
            (
                "instanceType: m6i.large",
                "spotPrice: '1'",
                "warm pool cannot",
            ),
            ("maxPods: 40", "containerRuntime: dockerd", "Docker"),
            ("--v 3", "--use-max-pods false", "a flag of bootstrap.sh"),
            ("--v 3", "--v '3", "never closed"),
            (
                "httpPutHopLimit: 2",
                "httpEndpoint: disabled",
                "no metadata service",
            ),
            ("name: search", "", "no name for its role label"),
            (
                "keikoproj.io/v1",
                "keikoproj.com/v1",
                "of another API group",
            ),
            ("name: search", os, "cannot run on this operating system"),
            (
                "provisioner: eks",
                "provisioner: eks-managed",
                "has no section",
            ),
            (
                "kind: InstanceGroup",
                "kind: Instancegroup",
                "write kind: InstanceGroup",
            ),
            (
                "team: search",
                "team: a\n        team: b",
                "a:26: the key `team` is given twice",
            ),
        ],
    );
    assert_refusals(
        SPOT_GROUP,
        &[
            ("\"4\"", "many", "not a number of pods"),
            ("enabled: \"true\"", "enabled: \"True\"", "unknown value"),
            ("--node-labels=from=nodeconfig", "\"a\" b", "a:26: "),
        ],
    );
    assert_refusals(
        MANAGED_GROUP,
        &[("nodeLabels", "labels", "write `nodeLabels`")],
    );
}

#[test]
fn every_mistake_is_reported_at_once() {
    let group = edited(&edited(GROUP, "XFS", "zfs"), "minSize: 2", "minSize: two");
    let group = edited(&group, "team: search", "team: a b");
    let lines = Vec::from_iter(
        load(&[group])
            .problems
            .iter()
            .map(|problem| problem.origin.line),
    );
    assert_eq!(lines, [14, 25, 50]);
}

#[test]
fn fargate_has_no_node() {
    let group = MANAGED_GROUP.replace("eks-managed", "eks-fargate");
    assert!(refusal(group).contains("there is no node"));
}
