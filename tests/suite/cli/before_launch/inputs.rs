//! Input that is lost, doubtful or not nodeboot's is named for what it is.

use super::{assert_warns, check, eks, rehearse};
use crate::support::eks::{multipart, node_config};
use crate::support::{on_files, script};

#[test]
fn a_part_after_the_closing_boundary_is_named() {
    let whole = multipart(&[&node_config("cluster: {name: prod}")]);
    let late = format!(
        "{whole}Content-Type: application/node.eks.aws\n\n{}--//--\n",
        node_config("")
    );
    assert_warns("", &late, "a:13: this comes after the closing boundary");
    check("--strict", &(whole + "\nA closing comment.\n")).exits(0);
}

#[test]
fn as_many_parts_as_the_limit_are_read() {
    let part = node_config("cluster: {name: prod}");
    check("", &multipart(&[part.as_str(); 256])).exits(0);
    check("", &multipart(&[part.as_str(); 257]))
        .exits(2)
        .says("more than 256 parts");
}

#[test]
fn a_service_range_that_holds_the_nodes_address_is_warned_of() {
    let config = eks("cluster.service-cidr = '10.0.0.0/16'");
    check("", &config).exits(0).says("a usual range for a VPC");
    rehearse("--strict", &config)
        .exits(2)
        .says("holds this node's own address, 10.0.0.5");
    rehearse("--strict --fact instance.ipv4=192.168.0.9", &config).exits(0);
}

#[test]
fn memory_that_is_kept_for_forbidden_pods_is_warned_of() {
    let config = |limit: &str| {
        node_config(&format!(
            "cluster: {{name: prod}}\nkubelet: {{config: {{maxPods: 50}}{limit}}}"
        ))
    };
    let wasteful = config(", maxPodsExpression: max_pods * 10");
    assert_warns(
        "",
        &wasteful,
        "only sets for how many pods memory is kept back",
    );
    rehearse("", &wasteful)
        .exits(0)
        .says("2640 MiB of 8192 is kept back");
    rehearse("--strict --instance-type m5.24xlarge", &config("")).exits(0);
    let flagged = ", maxPodsExpression: max_pods * 10, flags: [--kube-reserved=memory=1Gi]";
    rehearse("--strict", &config(flagged)).exits(0);
}

#[test]
fn a_proxy_with_no_exceptions_and_a_hasty_poll_are_warned_of() {
    let proxy = "environment.containerd.https_proxy = 'http://proxy.example'\n";
    assert_warns("", proxy, "there is no NO_PROXY");
    check(
        "--strict",
        &format!("{proxy}environment.default.NO_PROXY = '.internal'"),
    )
    .exits(0);
    assert_warns("", "lifecycle.poll-interval = '5ms'", "polling this often");
}

#[test]
fn a_script_that_bash_cannot_parse_is_warned_of_and_neither_run_nor_quoted() {
    let folder = tempfile::tempdir().unwrap();
    let mark = folder.path().join("mark");
    let broken = format!("touch {}\nsesame )", mark.display());
    assert_warns(
        "",
        &script("a", "pre-kubelet", &broken),
        "cannot parse this script, at its line 2",
    );
    let user_data = multipart(&[&node_config(""), &format!("#!/bin/bash\n{broken}")]);
    check("", &user_data)
        .says("(part 2):16: bash cannot parse")
        .never_says("sesame");
    assert!(!mark.exists());
    for good in ["#!/usr/bin/python3\nprint(1)", "shopt -s extglob\nls !(a)"] {
        check("--strict", &script("a", "pre-kubelet", good)).exits(0);
    }
}

#[test]
fn a_mistake_after_which_bash_exits_with_success_is_warned_of_too() {
    for broken in [
        "a\nif [[ -f /b]]; then c; fi\nd",
        "a\ncat <<EOF\nb\n  EOF\nc",
        "a\nif [[ -n $b && ]]; then c; fi\nd",
        "a\nfor ((i=0;i<3;i++); do c; done\nd",
    ] {
        assert_warns("", &script("a", "pre-kubelet", broken), "at its line 2");
    }
}

#[test]
fn a_script_is_read_as_its_shell_would_and_blamed_where_it_goes_wrong() {
    for broken in [
        "a\nrm /var/cache/!(keep)\nb",
        "#!/bin/dash\nfi\nb",
        "if a; then\n  cat <<EOF\n  EOF\nfi",
    ] {
        assert_warns("", &script("a", "pre-kubelet", broken), "at its line 2");
    }
    for good in [
        "f+() { :; }",
        "[[ $a == @(b|c) ]] && d \\",
        "case a in esac\n# line 3: b",
    ] {
        check("--strict", &script("a", "pre-kubelet", good)).exits(0);
    }
}

#[test]
fn among_many_scripts_each_that_bash_cannot_parse_is_named() {
    let one = |n: usize| {
        let end = if n % 9 == 1 { "" } else { "; fi" };
        script(
            &format!("s{n}"),
            "pre-kubelet",
            &format!("if true; then echo {n}{end}"),
        )
    };
    let ran = check("", &String::from_iter((0..20).map(one))).exits(0);
    let is_named = |n: &usize| {
        ran.stderr
            .contains(&format!("scripts[{n}].run: bash cannot"))
    };
    assert_eq!(Vec::from_iter((0..20).filter(is_named)), [1, 10, 19]);
}

#[test]
fn the_other_forms_of_pools_and_lists_are_read() {
    let hive = "apiVersion: hive.openshift.io/v1\nkind: MachinePool\nmetadata: {name: a}\nspec:\n  \
        platform: {aws: {type: c7g.large, subnets: [subnet-1]}}\n  \
        labels: {team: search, node-role.kubernetes.io/infra: ''}\n  \
        taints: [{key: team, effect: NoSchedule}]";
    let installer = "baseDomain: a.example\ncontrolPlane: {platform: {aws: {rootVolume: {throughput: 500}}}}\n\
        compute: [{platform: {aws: {type: c7g.large, cpuOptions: {}}}}]";
    let list = "apiVersion: ec2.aws.upbound.io/v1beta1\nkind: PlacementGroupList\n\
        items: [{metadata: {name: racks}, spec: {forProvider: {region: eu-west-1, strategy: spread}}}]";
    let types = r#"types = ["c7g.large"]"#;
    for (document, words) in [
        (
            hive,
            &[
                types,
                r#"team = "search""#,
                "team:NoSchedule",
                "infra has no effect",
            ][..],
        ),
        (installer, &[types]),
        ("Type: c7g.large\nROOTVOLUME: {Size: 80}", &[types, "80GiB"]),
        ("Name: worker\nPlatform: {AWS: {Type: c7g.large}}", &[types]),
        (list, &[r#"placement-group = "racks""#]),
    ] {
        let converted = on_files("convert", &[document]).exits(0);
        words.iter().fold(converted, |ran, it| ran.says(it));
    }
    let other = "---\napiVersion: cluster.x-k8s.io/v1beta1\nkind: MachinePool\n";
    assert_warns("", &(node_config("") + other), "skipped");
}

#[test]
fn the_cause_of_text_that_cannot_be_read_is_named() {
    for (text, cause) in [
        (
            "[cluster]\nname\u{a0}= 'prod'",
            "a:2: this line has a no-break space, U+00A0",
        ),
        ("[cluster]\nname = \u{201c}prod\u{201d}", "a curly quote"),
        (
            "```toml\n[cluster]\n```",
            "a:1: this is the fence of a Markdown code block",
        ),
        ("[cluster]\n```", "a:2: this is the fence"),
        (
            "[settings.kubernetes]\ncluster-name = 'prod'",
            "Bottlerocket's settings",
        ),
    ] {
        check("", text).exits(2).says(cause);
    }
    let many = format!("a = [{}]", "[],".repeat(50_000));
    check("", &many)
        .exits(2)
        .says("too many values")
        .never_says("YAML");
}

#[test]
fn user_data_with_nothing_for_nodeboot_is_not_called_valid() {
    let user_data = "#!/bin/sh\necho hello\n";
    assert_warns("", user_data, "none of it for nodeboot");
    assert!(
        check("", user_data)
            .stdout
            .ends_with("\nnothing was read\n")
    );
}
