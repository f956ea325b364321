use nodeboot::testing::spec::{MaxPods, Selector, Size};

use super::*;

#[test]
fn a_node_means_what_this_native_file_does() {
    let native = r#"
        default-flavor = "cce"
        expect = { types = ["s6.xlarge.2"], zones = ["eu-west-0b"], root-size = "50GiB" }
        volume-groups = [{ name = "vgpaas", if-foreign = "leave", disks = [{ size = "100GiB", count = 2 }] }]
        volumes = [
          { name = "dockersys", group = "vgpaas", percent = 70, striped = true, filesystem = "ext4", mount = "/var/lib/containerd" },
          { name = "kubernetes", group = "vgpaas", percent = 10, striped = true, filesystem = "ext4", mount = "/mnt/paas/kubernetes/kubelet" },
          { name = "user", group = "vgpaas", percent = 20, striped = true, filesystem = "ext4", mount = "/data" },
        ]
        scripts = [
          { name = "preinstall", stage = "pre-bootstrap", timeout = "15m", run = "date", installer-runs = true },
          { name = "postinstall", stage = "post-bootstrap", timeout = "30m", on-failure = "continue", run = "echo installé\n", installer-runs = true },
        ]

        [kubelet]
        max-pods = 64
        labels = { team = "search" }
        annotations = { "example.com/owner" = "Équipe recherche" }
        taints = ["dedicated=search:NoExecute"]
        config.kubeReserved.memory = "1024Mi"
    "#;
    assert_eq!(spec(&[CCE_NODE]), spec(&[native]));
    assert!(unused(&load(&[CCE_NODE])).contains(&"spec.forProvider.tags"));
}

#[test]
fn with_no_layout_every_data_volume_is_split_ninety_to_ten() {
    let plain = edited(CCE_NODE, "DockerLVMConfigOverride", "other").replace("useType", "other");
    let spec = spec(&[plain]);
    let disks = spec.volume_groups[0]
        .disks
        .iter()
        .flat_map(|disk| disk.selectors());
    assert_eq!(
        Vec::from_iter(disks),
        [
            Selector::Size(Size::gib(100), 2),
            Selector::Size(Size::gib(500), 1)
        ]
    );
    let shares = spec
        .volumes
        .iter()
        .map(|volume| (volume.percent, volume.striped));
    assert_eq!(
        Vec::from_iter(shares),
        [(Some(90), false), (Some(10), false)]
    );
}

#[test]
fn a_field_beats_the_same_key_in_extend_param() {
    let both = edited(CCE_NODE, "agency_name: nodes", "maxPods: '32'");
    let max_pods = |node: &str| spec(&[node]).kubelet.unwrap().max_pods;
    assert_eq!(max_pods(&both), Some(MaxPods::Count(64)));
    assert_eq!(
        max_pods(&edited(&both, "maxPods: 64", "maxPods: 0")),
        Some(MaxPods::Count(32))
    );
}

#[test]
fn local_disks_are_refused_unless_the_installer_or_a_later_source_finds_them() {
    for kind in ["diskType=ssd", "diskType=hdd"] {
        let node = edited(CCE_NODE, "diskType=evs", kind);
        let own = problems(&load(&[CLUSTER, &node]));
        assert!(matches!(&own[..], [one] if one.contains("only CCE's installer")));

        let installed = load(&[&node]);
        assert!(installed.problems.is_empty());
        assert!(installed.warnings.concat().contains("only CCE's installer"));

        let disks = "volume-groups = [{ name = 'vgpaas', disks = [{ size = '1TiB', count = 2 }] }]";
        let named = load(&[CLUSTER, &node, disks]);
        assert!(named.problems.is_empty() && named.warnings.is_empty());
    }
}

#[test]
fn a_label_that_only_cce_may_set_is_noted_and_skipped() {
    for key in [
        "failure-domain.beta.kubernetes.io/is-baremetal",
        "node-role.kubernetes.io/worker",
    ] {
        let node = edited(
            CCE_NODE,
            "team: search",
            &format!("{key}: x\n      team: search"),
        );
        assert_eq!(spec(&[&node]), spec(&[CCE_NODE]));
        assert!(unused(&load(&[&node])).concat().contains(key));
    }
    assert!(refusal(edited(CCE_NODE, "team:", "a b:")).contains("not a valid key"));
}

#[test]
fn the_servers_token_policy_is_nodeboots_too() {
    let with = |word: &str| {
        let key = format!("serverMetadataHttpTokens: {word}");
        load(&[edited(CCE_NODE, "agency_name: nodes", &key)])
    };
    let required = spec(&["metadata.tokens = 'required'"]).metadata;
    assert_eq!(with("required").spec.metadata, required);
    assert_eq!(with("optional").spec.metadata, Default::default());
    assert!(with("always").warnings.concat().contains("neither"));
}

#[test]
fn cces_rules_hold() {
    let labels = Vec::from_iter((0..21).map(|n| format!("l{n}: x"))).join("\n      ");
    let long = format!("preinstall: echo {}", "x".repeat(7670));
    let packed = format!("preinstall: {}", base64(gzip("ls")).trim());
    assert_refusals(
        CCE_NODE,
        &[
            ("maxPods: 64", "maxPods: 300", "16 to 256"),
            ("team: search", &labels, "at most 20"),
            ("        value: search\n", "", "`value` is missing"),
            ("flavorId: s6.xlarge.2", "", "`flavorId` is missing"),
            ("budget", "CCE-budget", "keeps this key"),
            (
                "    name: search-1",
                "    name: Search",
                "refuses this name",
            ),
            ("preinstall: date", &long, "10240"),
            ("preinstall: date", &packed, "not of UTF-8 text"),
            ("70%VG", "80%VG", "pass 100%"),
            ("70%VG", "70", "dockerThinpool=vgpaas/10%VG"),
            ("userLV=vgpaas/20%VG;", "", "userLV is missing"),
            ("userLV=vgpaas", "userLV=other", "different groups"),
            ("lvType", "lvtype", "using lvType"),
            ("diskType=evs", "diskType=nvme", "evs, hdd, ssd"),
            ("userPath=/data", "userPath=/etc", "would hide files"),
            ("size: 100.0", "size: 200", "striping needs"),
            ("\"1024\"", "1Gi", "not a whole number"),
        ],
    );
}
