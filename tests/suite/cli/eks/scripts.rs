//! What `check`, `convert` and `rehearse` make of the scripts in user data.

use serde_json::{Value, json};

use crate::support::eks::{multipart, node_config, whole_node_config};
use crate::support::{Machine, Ran, on_files};

/// Base64 of a certificate.
const CA: &str =
    "LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCmJtOTBhR2x1Wnc9PQotLS0tLUVORCBDRVJUSUZJQ0FURS0tLS0tCg==";

fn bootstrap(arguments: &str) -> String {
    format!("#!/bin/bash\nset -o xtrace\n/etc/eks/bootstrap.sh {arguments}\n")
}

#[track_caller]
fn converted(user_data: &str) -> Value {
    let ran = on_files("convert", &[user_data]).exits(0);
    toml::from_str(&ran.never_says("cannot be checked").stdout).unwrap()
}

fn check(user_data: &str) -> Ran {
    on_files("check", &[user_data])
}

#[test]
fn each_flag_of_bootstrap_sh_that_has_an_effect_becomes_its_native_key() {
    let whole = format!("--apiserver-endpoint https://api.example --b64-cluster-ca {CA}");
    let with_dns = format!("{whole} --ip-family IPv6 --dns-cluster-ip fd00::a,fd00::b");
    let extra = "--kubelet-extra-args '--node-labels=a=b,c=\"\" --register-with-taints= --v 4'";
    let outpost = "--enable-local-outpost true --cluster-id c-1";
    for (flags, key, expected) in [
        ("", "/cluster/name", json!("prod")),
        ("", "/kubelet/flavor", json!("eks")),
        (&whole, "/cluster/endpoint", json!("https://api.example")),
        (&whole, "/cluster/ca", json!(CA)),
        (
            &with_dns,
            "/kubelet/config/clusterDNS",
            json!(["fd00::a", "fd00::b"]),
        ),
        (&with_dns, "/eks/ip-family", json!("ipv6")),
        (
            "--service-ipv4-cidr 10.1.0.0/16",
            "/cluster/service-cidr",
            json!("10.1.0.0/16"),
        ),
        (
            "--service-ipv6-cidr fd00::/108",
            "/cluster/service-cidr",
            json!("fd00::/108"),
        ),
        (extra, "/kubelet/labels", json!({ "a": "b", "c": "" })),
        (extra, "/kubelet/flags", json!(["--v=4"])),
        (
            "--kubelet-extra-args --reserved-cpus=0",
            "/kubelet/flags",
            json!(["--reserved-cpus=0"]),
        ),
        ("--use-max-pods false", "/kubelet/max-pods", json!(110)),
        (
            outpost,
            "/eks",
            json!({ "outpost": true, "cluster-id": "c-1" }),
        ),
        (
            "--local-disks raid10",
            "/volumes/0/instance-store",
            json!("raid10"),
        ),
    ] {
        let native = converted(&bootstrap(&format!("{flags} prod")));
        assert_eq!(native.pointer(key), Some(&expected), "{flags}");
    }
    let file = "cat > /etc/own.toml <<'E'\nsandbox = 'SANDBOX_IMAGE'\nE\n/etc/eks/bootstrap.sh";
    let script = format!("#!/bin/sh\n{file} prod --containerd-config-file /etc/own.toml");
    let sandbox = &converted(&script)["containerd"]["config"]["sandbox"];
    assert_eq!(sandbox, "localhost/kubernetes/pause:latest");
}

#[test]
fn every_other_word_given_to_bootstrap_sh_is_noted_or_refused_by_name() {
    for flag in [
        "--aws-api-retry-attempts 5",
        "--container-runtime containerd",
        "--docker-config-json '{}'",
        "--enable-docker-bridge true",
        "--mount-bpf-fs false",
        "--pause-container-account 1",
        "--pause-container-version 3.9",
    ] {
        let words = format!(
            "a:3: bootstrap.sh {} has no effect",
            flag.split(' ').next().unwrap()
        );
        check(&bootstrap(&format!("prod {flag}")))
            .exits(0)
            .says(&words);
    }
    for (arguments, code, words) in [
        (
            "prod --container-runtime dockerd",
            2,
            "--container-runtime can only be",
        ),
        ("prod --ip-family ipv5", 2, "--ip-family"),
        (
            "prod --ip-family ipv4 --service-ipv6-cidr fd00::/108",
            2,
            "does not go with",
        ),
        ("prod --local-disks raid5", 2, "--local-disks"),
        ("prod --dns-cluster-ip dns", 2, "--dns-cluster-ip"),
        ("prod --cluster-id", 2, "--cluster-id has no value"),
        (
            "prod --kubelet-extra-args --node-labels=a=b/c",
            2,
            "kubelet.labels.a",
        ),
        ("--use-max-pods true", 2, "no cluster"),
        ("--cluster-name prod", 2, "no flag --cluster-name"),
        (
            "prod --kubelet-extra-args=--v=4",
            0,
            "takes no --kubelet-extra-args=VALUE",
        ),
        ("prod --node-labels a=b", 0, "has no flag --node-labels"),
    ] {
        check(&bootstrap(arguments))
            .exits(code)
            .says("a:3")
            .says(words);
    }
}

#[test]
fn a_dns_address_and_its_family_spare_the_look_up_of_the_cluster() {
    let flags = format!("--apiserver-endpoint https://api.example --b64-cluster-ca {CA}");
    let script = bootstrap(&format!("prod {flags} --dns-cluster-ip 172.20.0.10"));
    let machine = Machine::eks(&on_files("convert", &[&script]).exits(0).stdout);
    super::prepare(&machine);
    assert_eq!(
        machine.users_kubelet_config()["clusterDNS"],
        json!(["172.20.0.10"])
    );
    assert_eq!(machine.api_calls(), [""; 0]);
}

#[test]
fn a_literal_call_is_translated_however_it_is_written() {
    let config = node_config("cluster: {name: prod}\nkubelet: {flags: [--node-labels=team=a]}");
    let init = "nodeadm init --config-source file:///run/n.yaml";
    let extra = "--kubelet-extra-args '--node-labels=team=a'";
    let indented = config.replace('\n', "\n    ");
    for user_data in [
        format!("#!/bin/sh\ncat > /run/n.yaml <<END\n{config}END\nchmod 600 /run/n.yaml\n{init}"),
        format!("#!/bin/sh\ncat <<'E' | sudo tee /run/n.yaml >/dev/null\n# $x\n{config}E\nsudo {init}"),
        format!("#!/bin/sh\ncat <<E >/c/n.json\n{config}E\n/usr/bin/nodeadm init -c=imds://u,file:///c"),
        format!("#cloud-config\nwrite_files:\n- path: /run/n.yaml\n  content: |\n    {indented}\nruncmd: ['{init}']"),
        bootstrap(&format!("\\\n  \"prod\" \\\n  {extra} 2>&1 | tee /var/log/b || exit 1")),
        format!("#!/bin/sh\necho nodeadm init\ntee /n <<E\n{config}E\nnodeadm -d -c file:///n init"),
        format!("#!/bin/sh\nyum install $P\ncat >/run/n.yaml <<< '{config}'\ncd /run\nA=$(b)\necho $A >/l\n{init}\ngit init"),
        format!("#!/bin/sh\n# KUBELET_EXTRA_ARGS is unset\n/etc/eks/bootstrap.sh prod {extra}"),
        bootstrap(&format!("prod {extra}")).replace('\n', "\r\n"),
        bootstrap("prod").replace("set -o xtrace", "export KUBELET_EXTRA_ARGS=--node-labels=team=a"),
        "#!/bin/sh\nsudo KUBELET_EXTRA_ARGS=--node-labels=team=a /etc/eks/bootstrap.sh prod".to_owned(),
        "#cloud-config\nruncmd:\n- [/etc/eks/bootstrap.sh, prod, --kubelet-extra-args, --node-labels=team=a]".to_owned(),
        multipart(&["#!/bin/sh\n# /etc/eks/bootstrap.sh old", &bootstrap(&format!("prod {extra}"))]),
    ] {
        let native = converted(&user_data);
        let found = (&native["cluster"]["name"], &native["kubelet"]["labels"]["team"]);
        assert_eq!(found, (&json!("prod"), &json!("a")), "{user_data}");
    }
}

#[test]
fn a_call_that_only_the_node_can_know_is_said_to_be_so_and_nothing_of_it_is_guessed() {
    let file = "cat > /n <<E\nname: a\nE";
    for (script, why) in [
        (
            "/etc/eks/bootstrap.sh prod --b64-cluster-ca $CA",
            "its arguments are not literal",
        ),
        (
            "sh -c '/etc/eks/bootstrap.sh prod --use-max-pods false'",
            "by way of another command",
        ),
        (
            "LOCAL_DISKS=$(a) /etc/eks/bootstrap.sh prod",
            "LOCAL_DISKS is not literal",
        ),
        (
            "/etc/eks/bootstrap.sh prod || /etc/eks/bootstrap.sh b",
            "another call",
        ),
        (
            "curl -o /n url\nnodeadm init -c file:///n",
            "does not give /n",
        ),
        (
            "cat > /n <<E\nname: $prod\nE\nnodeadm init -c file:///n",
            "does not give /n",
        ),
        (
            &format!("{file}\nsed -i s/a/prod/ /n\nnodeadm init -c file:///n"),
            "does not give /n",
        ),
        (
            &format!("{file}\necho b >> /n\nnodeadm init -c file:///n"),
            "does not give /n",
        ),
        (
            "sudo sh -c 'nodeadm init -c file:///prod'",
            "by way of another command",
        ),
        (
            "cd /etc/eks && ./bootstrap.sh prod",
            "by way of another command",
        ),
        (
            "cat > /s <<E\n/etc/eks/bootstrap.sh prod\nE\nsh /s",
            "by way of another command",
        ),
        (
            "sed -i s/a/b/ /etc/eks/bootstrap.sh\n/etc/eks/bootstrap.sh prod",
            "it is edited",
        ),
        (
            "if a; then export IP_FAMILY=ipv6; fi\n/etc/eks/bootstrap.sh prod",
            "IP_FAMILY is not",
        ),
        (
            "export IP_FAMILY=ipv6\nsudo /etc/eks/bootstrap.sh prod",
            "IP_FAMILY is not literal, or may not reach it",
        ),
        (
            "IP_FAMILY=ipv6 env -i /etc/eks/bootstrap.sh prod",
            "IP_FAMILY is not literal, or may not reach it",
        ),
        (
            "set -a\nIP_FAMILY=ipv6\n/etc/eks/bootstrap.sh prod",
            "IP_FAMILY is not",
        ),
        (
            "export IP_FAMILY=ipv6\nunset IP_FAMILY\n/etc/eks/bootstrap.sh prod",
            "IP_FAMILY is not",
        ),
        (
            &format!("{file}\nF=/n\nnodeadm init -c file:///n"),
            "does not give /n",
        ),
        (
            &format!("{file}\na && {file}\nnodeadm init -c file:///n"),
            "does not give /n",
        ),
    ] {
        assert_is_not_translated(script, why);
    }
}

fn assert_is_not_translated(script: &str, why: &str) {
    let script = format!("#!/bin/sh\n{script}");
    check(&script)
        .exits(0)
        .says(why)
        .says("must supply cluster.name");
    on_files("convert", &[&script]).exits(0).never_says("prod");
}

#[test]
fn a_file_that_may_be_changed_on_its_way_to_the_call_is_not_translated() {
    let config = node_config("cluster: {name: prod}");
    for (filter, edit) in [
        ("| envsubst", ""),
        ("| sed s/a/b/", ""),
        ("| cat - /more", ""),
        ("", "cd /run; sed -i s/a/b/ n.yaml"),
        ("", "sed -i s/a/b/ $FOLDER/$NAME"),
        ("", "sed -i s/a/b/ /run/*.yaml"),
        ("", "for f in /run/*; do edit $f; done"),
        ("", "cp -r /other/. /run/"),
        ("", "cd /run; echo a > n.yaml"),
        ("", "echo a >> $FILE"),
    ] {
        let write = format!("cat <<'E' {filter} > /run/n.yaml\n{config}E");
        let script = format!("{write}\n{edit}\nnodeadm init -c file:///run/n.yaml");
        assert_is_not_translated(&script, "does not give /run/n.yaml");
    }
}

#[test]
fn a_call_that_is_not_spelled_out_is_warned_of() {
    for script in [
        "sudo -u root nodeadm \\\n  init -c file:///prod",
        "X=`nodeadm init -c file:///prod`",
        "N=/usr/bin/nodeadm\n$N init -c file:///prod",
        "${N:-nodeadm} init -c file:///prod",
        "sh <<< '${N:-nodeadm} init -c file:///prod'",
    ] {
        assert_is_not_translated(script, "by way of another command");
    }
    let bootstrap = "/etc/eks/bootstrap.sh prod";
    assert_is_not_translated(&format!("set -a; . /etc/env\n{bootstrap}"), "is sourced");
    let braces = format!("{bootstrap} --kubelet-extra-args --v={{1,2}}");
    assert_is_not_translated(&braces, "its arguments are not literal");
}

#[test]
fn a_rehearsal_plays_the_call() {
    let script = bootstrap("prod --kubelet-extra-args --node-labels=team=a");
    on_files("rehearse", &[&script]).exits(0).says("team=a");
    let other = script.replace("team=a", "team=b");
    on_files("diff", &[&script, &other]).exits(0).says("team=b");
}

#[test]
fn a_run_takes_nothing_from_the_text_of_a_script() {
    let machine = Machine::eks(&bootstrap("prod"));
    machine.nodeboot("run").exits(2).says("no configuration");
}

#[test]
fn check_warns_of_a_script_that_waits_for_the_kubelet_and_of_no_other() {
    for (script, waits) in [
        (
            "until systemctl is-active --quiet kubelet; do sleep 1; done",
            true,
        ),
        (
            "while [ \"$(systemctl is-active kubelet)\" != active ]; do :; done",
            true,
        ),
        (
            "while true; do\n curl -s localhost:10248/healthz && break\ndone",
            true,
        ),
        ("kubectl wait --for=condition=Ready node/a", true),
        (
            "(until pgrep kubelet; do sleep 1; done; tune) >/dev/null &",
            false,
        ),
        (
            "systemctl is-active kubelet || systemctl restart kubelet",
            false,
        ),
        (
            "cat > /later <<E\nuntil pgrep kubelet; do :; done\nE",
            false,
        ),
    ] {
        let parts = [&whole_node_config(""), &format!("#!/bin/sh\n{script}")];
        let ran = check(&multipart(&parts.map(String::as_str))).exits(0);
        assert_eq!(
            ran.stderr.contains("waits for the kubelet"),
            waits,
            "{script}"
        );
    }
}

#[test]
fn check_warns_of_a_shell_part_that_does_not_start_with_its_interpreter() {
    for (body, warns) in [
        ("echo a", true),
        ("\n#!/bin/sh\necho a", true),
        ("#!/bin/sh", false),
    ] {
        let user_data = multipart(&[&whole_node_config(""), "#!BODY"]).replace("#!BODY", body);
        let ran = check(&user_data).exits(0);
        assert_eq!(
            ran.stderr.contains("does not start with #!"),
            warns,
            "{body}"
        );
    }
}

#[test]
fn every_offline_command_says_what_it_cannot_know_of_a_script() {
    let unknown = bootstrap("$CLUSTER");
    let template = format!(
        "## template: jinja\n{}",
        bootstrap("prod --cluster-id {{v1.id}}")
    );
    let earlier_part = multipart(&["#!/bin/sh\nexport IP_FAMILY=ipv6", &bootstrap("prod")]);
    let drop_in = multipart(&[
        &whole_node_config(""),
        "#!/bin/sh\nfetch > /etc/eks/nodeadm.d/a.yaml",
    ]);
    for user_data in [&unknown, &template, &earlier_part] {
        check(user_data).exits(0).says("cannot be checked");
    }
    check(&drop_in).exits(0).says("is not checked here");
    on_files("rehearse", &[&unknown])
        .exits(0)
        .says("cannot be checked");
    on_files("diff", &[&unknown, &unknown])
        .exits(0)
        .says("cannot be checked");
}

#[test]
fn check_warns_of_an_empty_shell_part_where_the_boot_would_hear_of_its_failure() {
    for (other, warns) in [
        ("#!/bin/sh\ntrue", true),
        (&*node_config("kubelet: {}"), false),
    ] {
        let user_data = multipart(&[&whole_node_config(""), other, "#!BODY"]).replace("#!BODY", "");
        let ran = check(&user_data).exits(0);
        assert_eq!(ran.stderr.contains("this script is empty"), warns);
    }
}
