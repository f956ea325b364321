//! containerd's rules. `tests/suite/programs` compares them with the real containerds.

use super::{assert_warns, check, eks};
use crate::support::Machine;

const CRI: &str = "io.containerd.grpc.v1.cri";
const IMAGES: &str = "io.containerd.cri.v1.images";

fn with(plugin: &str, lines: &str) -> String {
    eks(&format!("[containerd.config.plugins.'{plugin}']\n{lines}"))
}

#[test]
fn the_default_folders_of_hosts_give_way_where_containerd_could_not_use_them() {
    let (one, both) = (
        "/etc/containerd/certs.d",
        "/etc/containerd/certs.d:/etc/docker/certs.d",
    );
    let mirror = "registry.mirrors.'a.io'.endpoint = ['https://m.example']";
    for (version, plugin, lines, folders) in [
        ("1.7.27", CRI, mirror, ""),
        ("2.1.4", IMAGES, mirror, ""),
        ("2.1.4", IMAGES, "discard_unpacked_layers = false", one),
        (
            "2.1.4",
            CRI,
            "containerd.discard_unpacked_layers = false",
            one,
        ),
        ("2.0.5", IMAGES, "discard_unpacked_layers = false", both),
        (
            "2.1.4",
            IMAGES,
            "discard_unpacked_layers = false\nuse_local_image_pull = true",
            both,
        ),
    ] {
        let machine = Machine::eks("version = 1");
        machine.set_versions("1.34.0", version);
        machine.configure(&with(plugin, lines));
        machine
            .nodeboot("run --skip start")
            .exits(0)
            .never_says("warning");
        let written = machine.read_toml("etc/containerd/config.toml");
        assert_eq!(
            written["plugins"][plugin]["registry"]["config_path"], folders,
            "{lines}"
        );
    }
}

#[test]
fn what_stops_containerd_is_refused() {
    for (lines, words) in [
        (
            "registry.configs.'a.io'.auth.password.ssm = '/p'",
            "under [registries]",
        ),
        (
            "registry = { config_path = '/c', mirrors.'a.io' = {} }",
            "beside config_path",
        ),
        (
            "containerd.default_runtime_name = 'crun'",
            "no such runtime",
        ),
        ("containerd.snapshotter = 'overlay'", "no such snapshotter"),
        ("max_concurrent_downloads = '9'", "a whole number"),
    ] {
        check("", &with(CRI, lines)).exits(2).says(words);
    }
    let both = with(CRI, "registry.mirrors.'a.io' = {}")
        + "[registries.'b.io']\nmirrors = ['https://m.example']";
    check("", &both).exits(2).says("beside [registries]");
}

#[test]
fn what_stops_one_version_or_is_ignored_is_warned_of() {
    let old = with(CRI, "systemd_cgroup = true");
    assert_warns("", &old, "containerd 1.7 would not start");
    check("--containerd-version 1.7", &old).exits(2);
    let gone = with(CRI, "containerd.runtimes.runc.runtime_engine = ''");
    assert_warns(
        "--containerd-version 2.1",
        &gone,
        "containerd 2 has no such key",
    );
    let replaced = with(CRI, "cni.bin_dirs = '/opt/bin'");
    assert_warns("--containerd-version 2.1", &replaced, "must be a list");
    let newer = with(IMAGES, "max_concurrent_downloads = 9");
    check("--strict", &newer).exits(0);
    check("--containerd-version 1.7", &newer)
        .exits(2)
        .says("this is schema 3");
    let mixed = newer + &format!("[containerd.config.plugins.'{CRI}']\nenable_cdi = true");
    assert_warns(
        "",
        &mixed,
        r#"plugins."io.containerd.cri.v1.runtime".enable_cdi"#,
    );
    let folders = "discard_unpacked_layers = false\nregistry.config_path = '/a:/b'";
    assert_warns("", &with(IMAGES, folders), "reads neither folder");
}
