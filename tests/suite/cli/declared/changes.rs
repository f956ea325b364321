//! Changes to a configuration, or to its files, that could lose a file or leave a secret.

use super::{CONTAINERD, apply, assert_refused, image, mode, node, put_object, put_parameter};
use crate::support::Machine;

fn file_at(path: &str) -> String {
    format!("files = [{{ path = '{path}', content = 'text' }}]")
}

#[test]
fn a_file_may_become_a_folder_and_back() {
    let machine = node("");
    apply(&machine, "");
    let before = image(&machine);
    for path in ["/etc/x/a", "/etc/x/a/b/c", "/etc/x/a", "/etc/x"] {
        machine.configure(&file_at(path));
        crate::support::assert_run_follows_plan(&machine, &[]);
        assert_eq!(machine.read(path), "text", "{path}");
    }
    apply(&machine, "");
    assert_eq!(image(&machine), before);
}

#[test]
fn a_path_that_is_respelt_through_a_link_keeps_its_file_and_its_original() {
    let machine = node("");
    machine.write("usr/lib/a", "theirs");
    std::os::unix::fs::symlink("usr/lib", machine.path("lib")).unwrap();
    for path in ["/lib/a", "/usr/lib/a"] {
        apply(&machine, &file_at(path));
        assert_eq!(machine.read("usr/lib/a"), "text");
    }
    apply(&machine, "");
    assert_eq!(machine.read("usr/lib/a"), "theirs");
}

#[test]
fn a_reference_that_a_later_source_repeats_keeps_its_mode() {
    let machine = node("");
    let earlier = "files = [{ path = '/etc/a', content.ssm = '/p', mode = '0755' }]";
    put_object(&machine, "b/a", earlier);
    put_parameter(&machine, "/p", "sesame");
    let own = "files = [{ path = '/etc/a', content.ssm = '/p' }]";
    apply(
        &machine,
        &format!("include = [{{ url = 's3://b/a' }}]\n{own}"),
    );
    assert_eq!(mode(&machine, "etc/a"), "0755");
}

#[test]
fn a_reference_that_replaces_other_content_does_not_take_its_mode() {
    for content in ["''", "{ url = 's3://b/public' }"] {
        let machine = node("");
        let earlier =
            format!("files = [{{ path = '/etc/a', content = {content}, mode = '0644' }}]");
        put_object(&machine, "b/a", earlier);
        put_parameter(&machine, "/p", "sesame");
        let own = "files = [{ path = '/etc/a', content.ssm = '/p' }]";
        apply(
            &machine,
            &format!("include = [{{ url = 's3://b/a' }}]\n{own}"),
        );
        assert_eq!(mode(&machine, "etc/a"), "0600", "{content}");
    }
}

#[test]
fn an_edit_of_containerds_configuration_outlasts_the_credentials_that_were_in_it() {
    let machine = node("");
    let config = "registries.'a.io'.credentials = { username = 'u', password = 'sesame' }";
    apply(&machine, config);
    machine.write(
        CONTAINERD,
        &format!("oom_score = -9\n{}", machine.read(CONTAINERD)),
    );
    apply(&machine, config);
    assert!(machine.read(CONTAINERD).contains("sesame"));
    apply(&machine, "");
    let left = machine.read(CONTAINERD);
    assert!(
        left.contains("oom_score = -9") && !left.contains("sesame"),
        "{left}"
    );
    assert_eq!(mode(&machine, CONTAINERD), "0644");
}

fn logins(hosts: &[&str]) -> String {
    let login = |host| {
        format!(
            "registries.'{host}'.credentials = {{ username = 'u', password = 'sesame-{host}' }}\n"
        )
    };
    hosts.iter().map(login).collect()
}

#[test]
fn credentials_leave_an_edited_file_whichever_changes_come_with_the_edit() {
    let mirror = "registries.'c.io'.mirrors = ['https://m.example']";
    let k3s = "etc/rancher/k3s/registries.yaml";
    for (flavor, path, edit) in [
        ("generic", CONTAINERD, "oom_score = -9\n"),
        ("k3s", k3s, "# Edited.\n"),
    ] {
        for next in [
            logins(&["b.io"]),
            logins(&["c.io"]),
            mirror.into(),
            String::new(),
        ] {
            let machine = node("");
            let credential = machine.read("testbed/kubeconfig");
            let run = |config: &str| {
                // The made-up systemd plays no k3s.
                machine.write("var/lib/rancher/k3s/agent/kubelet.kubeconfig", &credential);
                machine.turn_ready();
                machine.configure(&format!("kubelet.flavor = '{flavor}'\n{config}"));
                machine.nodeboot("run").exits(0);
                machine.read(path)
            };
            let ours = run(&logins(&["a.io", "b.io"]));
            machine.write(path, &format!("{edit}{ours}"));
            assert!(!run(&next).contains("sesame-a.io"), "{flavor}: {next}");
            let left = run("");
            assert!(!left.contains("sesame"), "{next}: {left}");
            assert!(flavor == "k3s" || left.contains(edit), "{next}: {left}");
            assert_eq!(mode(&machine, path), "0644");
        }
    }
}

#[test]
fn credentials_leave_a_file_that_has_been_migrated_to_a_later_schema() {
    let machine = node("");
    apply(&machine, &logins(&["a.io"]));
    let migrated = (machine
        .read(CONTAINERD)
        .replace("version = 2", "version = 3"))
    .replace("io.containerd.grpc.v1.cri", "io.containerd.cri.v1.images");
    machine.write(CONTAINERD, &migrated);
    apply(&machine, &logins(&["a.io"]));
    apply(&machine, "");
    let left = machine.read(CONTAINERD);
    assert!(
        left.contains("version = 3") && !left.contains("sesame"),
        "{left}"
    );
}

#[test]
fn an_edited_file_gets_the_images_login_back_and_stays_private_for_it() {
    let machine = node("");
    let table = "[plugins.'io.containerd.grpc.v1.cri'.registry.configs.'a.io'.auth]";
    machine.write(
        CONTAINERD,
        &format!("version = 2\n{table}\npassword = 'theirs'\n"),
    );
    apply(&machine, &logins(&["a.io"]));
    machine.write(CONTAINERD, &(machine.read(CONTAINERD) + "# Edited.\n"));
    apply(&machine, &logins(&["a.io"]));
    apply(&machine, "");
    let left = machine.read(CONTAINERD);
    assert!(
        left.contains("theirs") && !left.contains("sesame"),
        "{left}"
    );
    assert_eq!(mode(&machine, CONTAINERD), "0600");
}

#[test]
fn registries_cannot_go_into_a_file_that_is_given_by_reference() {
    let config = "registries.'a.io'.mirrors = ['https://m.example']
                  files = [{ path = '/etc/containerd/config.toml', content.ssm = '/p' }]";
    assert_refused(&[(config, "by reference")]);
}

#[test]
fn a_unit_that_is_no_longer_to_be_started_is_stopped_unless_it_is_the_images() {
    let machine = node("");
    machine.write("usr/lib/systemd/system/theirs.service", "[Unit]\n");
    let template = "{ name = 'a@.service', content = '[Unit]' }";
    let started =
        ["a@2", "theirs"].map(|it| format!("{{ name = '{it}.service', state = 'started' }}"));
    apply(
        &machine,
        &format!("units = [{template}, {}]", started.join(", ")),
    );
    let stops = || {
        let mut calls = apply(&machine, &format!("units = [{template}]"));
        calls.retain(|call| call.starts_with("stop"));
        calls
    };
    assert_eq!(stops(), ["stop a@2.service"]);
    assert_eq!(stops(), [""; 0]);
}

#[test]
fn check_refuses_what_the_flavor_or_the_runtime_could_not_take() {
    let mirror = "registries.'a.io'.mirrors = ['https://m.example']\n";
    let with_file = |path: &str, text: &str| {
        format!("{mirror}files = [{{ path = '{path}', content = '{text}' }}]\n")
    };
    let older = "plugins.cri.registry.mirrors.a = {}";
    let masked = "units = [{ name = 'containerd.service', state = 'masked' }]";
    let crio = "kubelet.config.containerRuntimeEndpoint = 'unix:///run/crio/crio.sock'";
    let from_ssm = "files = [{ path = '/etc/a', content.ssm = '/p' }]";
    assert_refused(&[
        (
            with_file("/etc/containerd/config.toml", older),
            "registry.mirrors",
        ),
        (with_file("/etc/containerd/config.toml", "a b"), "not TOML"),
        (
            with_file("/etc/rancher/k3s/registries.yaml", "a: [") + "kubelet.flavor = 'k3s'",
            "not YAML",
        ),
        (format!("{mirror}{crio}"), "crio.service"),
        (
            format!("kubelet.flavor = 'eks'\n{masked}"),
            "units[0].state",
        ),
        (format!("kubelet.flavor = 'cce'\n{from_ssm}"), "ssm /p"),
    ]);
}

#[test]
fn a_draft_that_a_kill_left_goes_whatever_the_configuration_has_become() {
    let private = "files = [{ path = '/etc/q', content = 'a', mode = '0600' }]";
    for (first, draft, next) in [
        (
            file_at("/etc/q/a"),
            "etc/q/.a.nodeboot-draft",
            file_at("/etc/q"),
        ),
        (
            file_at("/etc/q"),
            "etc/.q.nodeboot-draft",
            file_at("/etc/q/a"),
        ),
        (private.into(), "etc/.q.nodeboot-draft", private.into()),
    ] {
        let machine = node("");
        apply(&machine, &first);
        machine.write(draft, "sesame");
        apply(&machine, &next);
        assert!(!machine.path(draft).exists(), "{next}");
    }
}

#[track_caller]
fn assert_foreseen_and_harmless(machine: &Machine, config: &str, words: &str) {
    machine.configure(config);
    let before = image(machine);
    machine.nodeboot("plan").says(words);
    machine.nodeboot("run").exits(1).says(words);
    assert_eq!(image(machine), before);
}

#[test]
fn a_path_that_is_blocked_is_foreseen_and_costs_no_file() {
    let machine = node("");
    apply(&machine, &file_at("/etc/a/b"));
    machine.write("etc/a/other", "");
    assert_foreseen_and_harmless(&machine, &file_at("/etc/a"), "holds /etc/a/other");
    let beneath = file_at("/etc/a/other/c/d");
    assert_foreseen_and_harmless(&machine, &beneath, "/etc/a/other is not a folder");
    std::fs::create_dir(machine.path("etc/empty")).unwrap();
    assert_foreseen_and_harmless(&machine, &file_at("/etc/empty"), "because it is a folder");
    std::os::unix::fs::symlink("missing", machine.path("etc/link")).unwrap();
    assert_foreseen_and_harmless(
        &machine,
        &file_at("/etc/link/a"),
        "/etc/link is not a folder",
    );
}

#[test]
fn two_paths_that_lead_to_one_file_are_refused() {
    let machine = node("");
    apply(&machine, "");
    std::os::unix::fs::symlink("usr/lib", machine.path("lib")).unwrap();
    let both =
        "files = [{ path = '/lib/n/a', content = '1' }, { path = '/usr/lib/n/a', content = '2' }]";
    assert_foreseen_and_harmless(&machine, both, "are one file");
}

#[test]
fn a_partial_run_removes_no_file_to_make_room() {
    let machine = node("");
    apply(&machine, &file_at("/etc/a/b"));
    machine.configure(&file_at("/etc/a"));
    machine
        .nodeboot("run --no-user-data")
        .exits(1)
        .says("holds /etc/a/b; that file is nodeboot's, and only a whole run");
    assert_eq!(machine.read("etc/a/b"), "text");
}

#[test]
fn the_folder_of_a_respelt_path_goes_with_its_file() {
    let machine = node("");
    std::os::unix::fs::symlink("usr/lib", machine.path("lib")).unwrap();
    for config in [file_at("/lib/n/a"), file_at("/usr/lib/n/a"), String::new()] {
        apply(&machine, &config);
    }
    assert!(!machine.path("usr/lib/n").exists());
}
