//! Ordering cycles, as `doctor` and as systemd itself find them.

use std::io::Write;
use std::process::Command;

use super::image::{Image, LOCAL_UNITS, UNITS};
use crate::support::eks::{multipart, whole_node_config};
use crate::support::{CLUSTER, Ran};

const CYCLE: &str = "there is an ordering cycle";

fn service(ordering: &str) -> String {
    format!("[Unit]\n{ordering}\n[Service]\nType=oneshot\nExecStart=/usr/bin/true\n")
}

/// Images, each with what was done to it and whether that makes a cycle.
fn cases() -> Vec<(&'static str, Image, bool)> {
    let case = |name, has_cycle, change: &dyn Fn(&Image)| {
        let image = Image::new();
        change(&image);
        (name, image, has_cycle)
    };
    let mut cases = Vec::from(
        [
            ("After=cloud-final.service", true),
            ("After=cloud-final.service multi-user.target", false),
            ("After=cloud-final.service\nDefaultDependencies=no", false),
            ("Before=local-fs.target", true),
            ("Before=local-fs.target\nDefaultDependencies=false", false),
            (
                "After=nodeboot-watch.service \\\n# a remark\n b.service\nBefore=nodeboot.service",
                true,
            ),
            (
                "After=nodeboot.service\nAfter=\nBefore=nodeboot.service",
                true,
            ),
            (
                "After=containerd.service\nBefore=containerd.service\nWants=containerd.service",
                true,
            ),
            ("After=absent.service\nBefore=absent.service", false),
            ("After=default.target\nBefore=nodeboot.service", true),
            ("[Service]\nAfter=cloud-final.service", false),
        ]
        .map(|(lines, has_cycle)| {
            case(lines, has_cycle, &|it| {
                it.enable("a.service", &service(lines))
            })
        }),
    );
    let late = "[Unit]\nAfter=cloud-final.service\n";
    cases.extend([
        case("nothing", false, &|_| ()),
        case("a drop-in", true, &|it| {
            it.drop_in("nodeboot.service", late)
        }),
        case("a drop-in for a prefix", true, &|it| {
            it.drop_in("nodeboot-.service", late)
        }),
        case("a masked drop-in", false, &|it| {
            it.write(&format!("{UNITS}/nodeboot.service.d/50-local.conf"), late);
            it.mask("nodeboot.service.d/50-local.conf");
        }),
        case("a masked unit", false, &|it| {
            it.enable("a.service", &service("After=cloud-final.service"));
            it.mask("a.service");
        }),
        case("a unit that is not enabled", false, &|it| {
            it.write(
                &format!("{UNITS}/a.service"),
                &service("Before=local-fs.target"),
            );
        }),
        case("an instance of a template", true, &|it| {
            it.write(&format!("{UNITS}/a@.service"), &service("After=%i.service"));
            let link = format!("{LOCAL_UNITS}/multi-user.target.wants/a@cloud-final.service");
            it.link(&link, &format!("{UNITS}/a@.service"));
        }),
        case("a socket after a service", true, &|it| {
            it.write(&format!("{UNITS}/a.service"), &service(""));
            it.enable(
                "a.socket",
                "[Unit]\nAfter=nodeboot.service\n[Socket]\nListenStream=/run/a\n",
            );
        }),
        case("a local mount after nodeboot", true, &|it| {
            it.enable("data.mount", &mount(""))
        }),
        case("the same with nofail", false, &|it| {
            it.enable("data.mount", &mount("nofail"))
        }),
    ]);
    cases
}

fn mount(options: &str) -> String {
    format!(
        "[Unit]\nAfter=nodeboot.service\n[Mount]\nWhat=/dev/a\nWhere=/data\nOptions={options}\n"
    )
}

#[test]
fn a_cycle_is_found_where_systemd_would_find_one() {
    let version = Command::new("systemd-analyze").arg("--version").output();
    let version = version.map_or(String::new(), |it| String::from_utf8(it.stdout).unwrap());
    let version = version
        .split_whitespace()
        .nth(1)
        .and_then(|it| it.parse().ok());
    let has_judge = version >= Some(250_u32);
    if !has_judge {
        let words = "not compared with systemd: there is no systemd-analyze 250 or later";
        writeln!(std::io::stderr(), "{words}").unwrap();
    }
    for (name, image, has_cycle) in cases() {
        let ran = image.doctor(&[]);
        assert_eq!(ran.stdout.contains(CYCLE), has_cycle, "{name}\n{ran:#?}");
        assert_eq!(ran.code, i32::from(has_cycle), "{name}");
        if has_judge {
            let mut verify = Command::new("systemd-analyze");
            verify.args(["verify", "--man=no", "--generators=no", "--root"]);
            let ran = Ran::of(verify.arg(image.path("/")).arg("multi-user.target"));
            let found = ran.stderr.contains("ordering cycle");
            assert_eq!(found, has_cycle, "systemd, of {name}\n{ran:#?}");
        }
    }
}

#[test]
fn a_cycle_is_told_link_by_link_with_the_files_that_make_it() {
    let image = Image::new();
    image.enable("a.service", &service("After=cloud-final.service"));
    (image.doctor_for(CLUSTER).exits(1))
        .says(&format!(
            "waits for cloud-final.service (After= in {UNITS}/a.service)"
        ))
        .says("waits for a.service (a target waits for what it pulls in)")
        .says("fix: remove one of these orderings");
}

#[test]
fn a_unit_that_awaits_the_boot_must_not_come_before_what_the_boot_awaits() {
    let waiter = |ordering: &str| {
        service(ordering).replace("/usr/bin/true", "/usr/bin/nodeboot status --wait")
    };
    let (image, plain) = (Image::eks(), whole_node_config(""));
    let with_script = multipart(&[&plain, "#!/bin/sh\ntrue"]);
    image.enable("a.service", &waiter(""));
    image.doctor_for(&plain).exits(0);
    (image.doctor_for(&with_script).exits(1).says(CYCLE))
        .says("waits for cloud-final.service (the user data has parts for cloud-init)");
    image.doctor(&[]).exits(0).says("warning  ordering");
    image.enable("a.service", &waiter("After=multi-user.target"));
    image.doctor_for(&with_script).exits(0);

    image.enable("a.service", &waiter("Before=containerd.service"));
    image
        .doctor_for(&plain)
        .exits(1)
        .says("(nodeboot starts it)");
    image.enable("nodeadm-config.service", &service(""));
    image.enable("nodeadm-run.service", &service(""));
    image.replace_nodeadm();
    image.enable("a.service", &waiter(""));
    image.doctor_for(&plain).exits(0);
    image.enable("a.service", &waiter("Before=nodeadm-run.service"));
    (image.doctor_for(&plain).exits(1)).says("(it is ordered before nodeadm-run.service)");
}
