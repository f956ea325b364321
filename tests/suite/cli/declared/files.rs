//! `[[files]]`.

use std::os::unix::fs::MetadataExt;

use nix::unistd::{getegid, geteuid};

use super::{BASE, apply, assert_refused, authority, has, mode, node, put_object};
use crate::support::eks::{CREDENTIAL_PROVIDER, EKS_UNIT};
use crate::support::{CLUSTER, on_files, script};

fn file(path: &str, more: &str) -> String {
    format!("\n[[files]]\npath = '{path}'\n{more}\n")
}

#[test]
fn a_file_has_its_bytes_as_given_and_is_private_if_by_reference() {
    let text = " 100% $HOME ${A} \"a\" 'b' \\n {instance.id}\r\n\né";
    let machine = node("");
    let bytes = b"\xef\xbb\xbf \xff\0\r\n";
    put_object(&machine, "b/a key+%20é", *bytes);
    machine.write("etc/source", " text\n");
    let config = [
        file("/opt/a/b", &format!("content = {text:?}")),
        file("/opt/run", "content = ''\nmode = '0750'"),
        file("/opt/copy", "content.file = '/etc/source'"),
        file("/opt/bytes", "content.url = 's3://b/a key+%20é'"),
    ];
    apply(&machine, &config.concat());
    assert_eq!(machine.read("opt/a/b"), text);
    assert_eq!(machine.read("opt/copy"), " text\n");
    assert_eq!(std::fs::read(machine.path("opt/bytes")).unwrap(), bytes);
    let modes = ["opt/a/b", "opt/run", "opt/copy"].map(|path| mode(&machine, path));
    assert_eq!(modes, ["0644", "0750", "0600"]);
}

#[test]
fn facts_fill_a_file_on_request_and_other_braces_stay() {
    let machine = node("");
    let config = |text: &str| file("/etc/a", &format!("content = '{text}'\nfacts = true"));
    let text = "{instance.region} {instance.family} {instance.vcpus} ${HOME} {\"a\": {}}";
    apply(&machine, &config(text));
    let filled = "eu-west-1 m5 4 ${HOME} {\"a\": {}}";
    assert_eq!(machine.read("etc/a"), filled);

    let fact = "instance.image".parse().unwrap();
    machine.cloud.model().set(fact, "two $words");
    machine.configure(&config("{instance.image}"));
    assert_ne!(machine.nodeboot("run").says("instance.image").code, 0);
    assert_eq!(machine.read("etc/a"), filled);
}

#[test]
fn an_owner_is_a_number_or_a_name_and_one_that_a_script_makes_is_waited_for() {
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    let machine = node("");
    machine.write("etc/passwd", &format!("agent:x:{user}:{group}::/:\n"));
    machine.write("etc/group", &format!("agents:x:{group}:\n"));
    let numbers = format!("{user}:{group}");
    let owners = ["agent", "agent:agents", ":agents", &numbers, "late"];
    let owned = |owner: &str| {
        let more = format!("content = 'a'\nowner = '{owner}'");
        file(&format!("/opt/{owner}"), &more)
    };
    let make_user = format!("ls opt > trace; echo late:x:{user}:{group}::/: >> etc/passwd");
    let config = owners.map(owned).concat() + &script("user", "pre-kubelet", &make_user);
    apply(&machine, &config);
    assert!(machine.trace().contains("agent") && !machine.trace().contains("late"));
    for owner in owners {
        let found = machine.path("opt").join(owner).metadata().unwrap();
        assert_eq!((found.uid(), found.gid()), (user, group), "{owner}");
    }
    machine.configure(&owned("no-such-user"));
    machine.nodeboot("run").exits(1).says("no-such-user");
    assert!(!machine.path("opt/no-such-user").exists());
}

#[test]
fn a_files_units_restart_when_it_is_written_changed_or_removed_and_not_otherwise() {
    let machine = node("");
    machine.write("usr/lib/systemd/system/chronyd.service", "[Unit]\n");
    let config = |text: &str| {
        let more = format!("content = '{text}'\nrestart = ['chronyd.service']");
        file("/etc/chrony.d/a.conf", &more)
    };
    let restart = "try-restart --no-block chronyd.service";
    let steps = [config("a"), config("a"), config("b"), String::new()];
    let restarted = steps.map(|config| has(&apply(&machine, &config), restart));
    assert_eq!(restarted, [true, false, true, true]);
}

#[test]
fn a_link_at_the_path_is_replaced_and_put_back() {
    let machine = node("");
    machine.write("usr/share/theirs", "theirs");
    std::os::unix::fs::symlink("../usr/share/theirs", machine.path("etc/a")).unwrap();
    apply(&machine, &file("/etc/a", "content = 'ours'"));
    assert!(!machine.path("etc/a").is_symlink());
    assert_eq!(machine.read("usr/share/theirs"), "theirs");
    apply(&machine, "");
    assert!(machine.path("etc/a").is_symlink());
    assert_eq!(machine.read("etc/a"), "theirs");
}

#[test]
fn a_flavor_reads_a_file_as_if_the_image_had_it() {
    let theirs = "content = 'KUBELET_EXTRA_ARGS=--hostname-override=theirs'";
    let machine = node(&file("/etc/default/kubelet", theirs));
    machine.write(BASE, "kubelet.flavor = 'kubeadm'");
    machine.write(
        "usr/lib/systemd/system/kubelet.service",
        "[Service]\nEnvironmentFile=-/etc/default/kubelet\n\
         ExecStart=/usr/bin/kubelet $KUBELET_EXTRA_ARGS\n",
    );
    machine.nodeboot("run --skip start").exits(0);
    assert_eq!(machine.status()["node"], "theirs");
}

#[test]
fn check_refuses_a_bad_file() {
    let paths = [
        "etc/a",
        "/",
        "/etc/../proc/a",
        "/proc/a",
        "/sys/a",
        "/dev/a",
        "/var/lib/nodeboot/a",
        "/run/nodeboot/a",
    ];
    assert_refused(&paths.map(|path| (file(path, "content = ''"), "files[0].path")));
    let with = |more: &str| file("/etc/a", &format!("content = '{{tag.a}}'\n{more}"));
    assert_refused(&[
        (with("mode = '0999'"), "files[0].mode"),
        (with("owner = 'a:b:c'"), "files[0].owner"),
        (with("restart = ['a b']"), "files[0].restart"),
        (with("facts = true"), "files[0]"),
        (with("") + &file("/etc/a/b", "content = ''"), "/etc/a"),
        (file("/etc/a", ""), "content"),
    ]);
}

#[test]
fn check_refuses_every_path_that_nodeboot_writes_under_each_flavor() {
    let declared = format!(
        "system = {{ modules = ['a'], sysctls.'vm.swappiness' = 1, ca-certificates = [{0:?}] }}\n\
         units = [{{ name = 'a.service', content = '[Unit]', drop-ins.'a.conf' = '[Unit]' }}]\n\
         environment.containerd = {{ A = 'a', B.file = '/etc/b' }}\nenvironment.default.A = 'a'\n\
         registries.'docker.io' = {{ mirrors = ['https://m.example'], ca = {0:?} }}\n\
         resolver.nameservers = ['10.0.0.2']\n",
        authority()
    );
    let mut accepted = Vec::new();
    for flavor in ["generic", "eks", "kubeadm", "k3s", "rke2", "cce"] {
        let cluster = match flavor {
            "generic" | "eks" | "kubeadm" => format!("{CLUSTER}name = 'prod'\n"),
            _ => String::new(),
        };
        let config =
            format!("kubelet = {{ flavor = '{flavor}', max-pods = 9 }}\n{declared}{cluster}");
        let machine = node(&config);
        machine.write(BASE, "");
        machine.write("etc/b", "b");
        machine.write("proc/sys/kernel/hostname", "worker-7\n");
        machine.write("usr/lib/systemd/system/kubelet.service", EKS_UNIT);
        machine.write(CREDENTIAL_PROVIDER, "");
        machine.set_versions("1.34.0", "2.1.0");
        let cces = "opt/cloud/cce/kubernetes/kubelet/kubelet_config.yaml";
        machine.write(cces, "kind: KubeletConfiguration\n");
        on_files("check", &[&config]).exits(0);
        let plan = machine.nodeboot("plan --json").json();
        for planned in plan["files"].as_array().unwrap() {
            let path = planned["path"].as_str().unwrap();
            // nodeboot only adds to these two, which may be given in place.
            let is_added_to = path.ends_with("/registries.yaml")
                || (flavor != "eks" && path == "/etc/containerd/config.toml");
            let ran = on_files("check", &[&(config.clone() + &file(path, "content = ''"))]);
            if !is_added_to && (ran.code != 2 || !ran.stderr.contains("files[0].path")) {
                accepted.push(format!("{flavor}: {path}"));
            }
        }
    }
    assert_eq!(accepted, [""; 0]);
}

#[test]
fn a_file_on_a_volume_is_not_written_while_volumes_are_skipped() {
    let machine = node(
        "volumes = [{ device = '/dev/xvdb', mount = '/data', bind = ['/srv/bound'] }]
         files = [{ path = '/data/a', content = '' }, { path = '/srv/bound/a', content = '' },
                  { path = '/database/a', content = '' }]",
    );
    machine.nodeboot("run --skip volumes,start").exits(0);
    assert_eq!(
        ["data/a", "srv/bound/a", "database/a"].map(|it| machine.path(it).exists()),
        [false, false, true]
    );
}

#[test]
fn the_images_private_file_comes_back_after_clear_or_having_had_the_same_text() {
    use std::os::unix::fs::PermissionsExt;

    for (content, undo) in [
        ("ours", "clear --yes"),
        ("theirs", "clear --yes"),
        ("theirs", "run"),
    ] {
        let machine = node("");
        machine.write("etc/ssh/sshd_config", "theirs");
        let private = std::fs::Permissions::from_mode(0o600);
        std::fs::set_permissions(machine.path("etc/ssh/sshd_config"), private).unwrap();
        let entry = format!("path = '/etc/ssh/sshd_config', mode = '0600', content = '{content}'");
        apply(&machine, &format!("files = [{{ {entry} }}]"));
        machine.configure("");
        machine.nodeboot(undo).exits(0);
        assert_eq!(machine.read("etc/ssh/sshd_config"), "theirs");
    }
}

#[test]
fn a_file_may_copy_another_in_any_order_and_before_that_ones_owner_exists() {
    let (user, group) = (geteuid(), getegid());
    let make_user = format!("echo late:x:{user}:{group}::/: >> etc/passwd");
    let config = |text: &str| {
        file("/etc/a", "content.file = '/etc/b'")
            + &file("/etc/b", "content.file = '/etc/c'")
            + &file("/etc/c", &format!("content = '{text}'\nowner = 'late'"))
            + &script("user", "pre-kubelet", &make_user)
    };
    let machine = node("");
    for text in ["first", "second"] {
        apply(&machine, &config(text));
        assert_eq!(machine.read("etc/a"), text);
    }
    let round =
        file("/etc/a", "content.file = '/etc/b'") + &file("/etc/b", "content.file = '/etc/a'");
    assert_refused(&[(round, "loop")]);
}
