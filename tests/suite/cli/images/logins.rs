//! The kubelet's credential providers, and its Docker file.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{APP, PULL_APP, SOCKET, node, report};
use crate::support::eks::whole_node_config;
use crate::support::runtime::Runtime;
use crate::support::{CANARY, Machine, eventually};

const FLAGS: &str = "kubelet.flags = ['--image-credential-provider-bin-dir=/testbed/bin', \
                     '--image-credential-provider-config=/etc/providers']\n";

const PROVIDERS: &str = "\
apiVersion: kubelet.config.k8s.io/v1
kind: CredentialProviderConfig
providers:
- name: login
  apiVersion: credentialprovider.kubelet.k8s.io/v1
  defaultCacheDuration: 12h
  matchImages: ['*.example']
  args: [get, 'two words']
  env: [{ name: OWN, value: $HOME }]
";

/// It notes how it was called, and answers for `registry`.
fn provider(registry: &str) -> String {
    format!(
        r#"#!/bin/sh
echo "$2|$OWN|$INHERITED|$(cat)" >> "${{0%/bin/*}}/asked"
echo '{{ "kind": "CredentialProviderResponse", "cacheKeyType": "Registry",
    "auth": {{ "{registry}": {{ "username": "u", "password": "{CANARY}" }} }} }}'
"#
    )
}

fn with_provider(config: &str, program: &str) -> (Machine, Runtime) {
    let (machine, runtime) = node(&format!("{FLAGS}{config}"), "InService");
    machine.write("etc/providers", PROVIDERS);
    machine.program("login", program);
    (machine, runtime)
}

#[test]
fn a_provider_is_asked_as_the_kubelet_asks_it_once_a_registry_and_only_for_its_own_images() {
    let config = "environment.kubelet.INHERITED = { file = '/etc/secret' }\n\
        images = { parallel = 1, pull = ['r.example/a:1', 'r.example/b:1', 'r.other/c:1'] }\n";
    let (machine, runtime) = with_provider(config, &provider("r.example"));
    machine.write("etc/secret", "proxy");
    machine.nodeboot("run").exits(0).never_says(CANARY);
    let mut pulls = runtime.pulls();
    pulls.sort();
    assert_eq!(
        pulls,
        [
            "r.example/a:1 u:canary",
            "r.example/b:1 u:canary",
            "r.other/c:1"
        ]
    );
    let asked = machine.read("testbed/asked");
    let request = asked.strip_prefix("two words|$HOME|proxy|").expect(&asked);
    let expected = serde_json::json!({
        "apiVersion": "credentialprovider.kubelet.k8s.io/v1",
        "kind": "CredentialProviderRequest",
        "image": "r.example/a",
    });
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(request).unwrap(),
        expected
    );
}

#[test]
fn the_configuration_may_be_a_folder_or_be_saved_on_windows() {
    let saved = format!("\u{feff}---\n{PROVIDERS}").replace('\n', "\r\n");
    for (path, text) in [
        ("etc/providers/10-a.yml", PROVIDERS),
        ("etc/providers", &saved),
    ] {
        let (machine, runtime) = with_provider(PULL_APP, &provider("*.example"));
        std::fs::remove_file(machine.path("etc/providers")).unwrap();
        machine.write(path, text);
        machine.nodeboot("run").exits(0);
        assert_eq!(runtime.pulls(), [format!("{APP} u:canary")]);
    }
}

#[test]
fn each_login_is_tried_in_turn_and_none_shows_in_a_refusal() {
    let (machine, runtime) = with_provider(PULL_APP, &provider("r.example/app"));
    let file = r#"{ "auths": { "https://r.example/v1/": { "auth": "ZDpkb2NrZXJwdw==" } } }"#;
    machine.write("var/lib/kubelet/config.json", file);
    let tried = [format!("{APP} u:canary"), format!("{APP} d:dockerpw")];
    for pull in &tried {
        runtime.refuse(pull, 5, "neither canary nor dockerpw is known");
    }
    let ran = machine
        .nodeboot("run")
        .exits(0)
        .says("neither … nor … is known");
    ran.never_says(CANARY);
    machine.nodeboot("status --json").never_says("dockerpw");
    assert_eq!(runtime.pulls(), tried);
}

#[test]
fn a_header_that_a_registry_quotes_is_hidden() {
    let (machine, runtime) = with_provider(PULL_APP, &provider("r.example"));
    let words = "bad Basic dTpjYW5hcnk= and Bearer token.of.registry here";
    runtime.refuse(&format!("{APP} u:canary"), 5, words);
    let ran = machine.nodeboot("run").exits(0);
    ran.says("bad Basic … and Bearer … here");
}

#[test]
fn a_missing_image_is_tried_once_despite_a_stale_login_and_keeps_the_providers_answer() {
    let config = "images = { parallel = 1, pull = ['r.example/app:1', 'r.example/b:1'] }\n";
    let (machine, runtime) = with_provider(config, &provider("r.example"));
    let file = r#"{ "auths": { "r.example/app": { "username": "d", "password": "stale" } } }"#;
    machine.write("var/lib/kubelet/config.json", file);
    let tried = [format!("{APP} d:stale"), format!("{APP} u:canary")];
    runtime.refuse(&tried[0], 2, "401 Unauthorized");
    runtime.refuse(&tried[1], 5, "no such tag");
    machine.nodeboot("run").exits(0).says("no such tag");
    assert_eq!(runtime.pulls()[..2], tried);
    assert_eq!(runtime.pulls()[2..], ["r.example/b:1 u:canary"]);
    assert_eq!(machine.read("testbed/asked").lines().count(), 1);
}

#[test]
fn a_provider_that_hangs_for_one_registry_holds_up_no_other() {
    let config = "images.pull = ['slow.example/a:1', 'r.example/app:1']\n";
    let hanging = "#!/bin/sh\n! grep -q slow || exec sleep 100\n";
    let program = provider("r.example").replace("#!/bin/sh\n", hanging);
    let (machine, runtime) = with_provider(config, &program);
    let run = machine.start("run");
    eventually("a pull", || !runtime.pulls().is_empty());
    assert_eq!(runtime.pulls(), [format!("{APP} u:canary")]);
    eventually("its row", || {
        let detail = report(&machine)["steps"][0]["detail"].to_string();
        detail.contains("its logins") || detail.contains("login to finish")
    });
    kill(Pid::from_raw(run.id() as i32), Signal::SIGTERM).unwrap();
    run.wait();
}

#[test]
fn an_attempt_that_fails_slowly_logs_its_cause() {
    let (machine, runtime) = with_provider(PULL_APP, "#!/bin/sh\nsleep 2; exit 1\n");
    runtime.refuse(APP, 2, "401 Unauthorized");
    let run = machine.start("run");
    run.wait_for_log("(attempt 1): 401 Unauthorized; and the credential provider login");
}

#[test]
fn a_provider_that_fails_is_named_only_if_the_image_needs_it_and_is_asked_again() {
    for (program, cause) in [
        ("set -x; TOKEN=canary; exit 1", "it exited with status 1"),
        (
            "echo '{ \"password\": \"canary'",
            "it printed no CredentialProviderResponse",
        ),
    ] {
        let (machine, runtime) = with_provider(PULL_APP, &format!("#!/bin/sh\n{program}"));
        machine.nodeboot("run").exits(0).never_says(cause);

        assert_eq!(runtime.pulls(), [APP]);

        machine.configure(&format!(
            "images.wait = true\n{}",
            machine.read("etc/nodeboot/config.toml")
        ));
        machine.become_instance("i-0aaaaaaaaaaaaaaaa");
        machine.move_to("InService");
        let runtime = Runtime::at(&machine.path(SOCKET));
        runtime.refuse(APP, 2, "401 Unauthorized");
        let run = machine.start("run");
        eventually(cause, || {
            let words = format!("401 Unauthorized; and the credential provider login: {cause}");
            run.log().contains(&words)
        });
        machine.program("login", &provider("r.example"));
        run.wait().exits(0).never_says(CANARY);
    }
}

#[test]
fn on_eks_an_image_of_ecr_gets_the_login_of_the_images_provider() {
    let registry = "111122223333.dkr.ecr.eu-west-1.amazonaws.com";
    let machine = Machine::eks(&whole_node_config(""));
    machine.reach_simulated_cluster();
    machine.configure(&format!("images.pull = ['{registry}/app:1']"));
    machine.program("ecr", &provider(registry));
    let installed = machine.path(nodeboot::testing::CREDENTIAL_PROVIDER);
    std::fs::rename(machine.path("testbed/bin/ecr"), installed).unwrap();
    let runtime = Runtime::at(&machine.path(SOCKET));
    let _run = machine.start("run");
    eventually("the pull", || {
        runtime.pulls() == [format!("{registry}/app:1 u:canary")]
    });
}
