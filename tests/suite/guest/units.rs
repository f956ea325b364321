//! The real systemd gives each of the operator's units the meaning that nodeboot gives it.

use crate::support::units::{HOST_NAME, PROGRAM, cases};
use crate::testbed::guest::Guest;

/// It notes the last `--hostname-override`, in either of its forms.
const KUBELET: &str = r#"#!/bin/sh
for word; do
    case $before in --hostname-override) name=$word ;; esac
    case $word in --hostname-override=*) name=${word#*=} ;; esac
    before=$word
done
echo "$name" > /run/name.draft && mv /run/name.draft /run/name
"#;

#[test]
#[ignore = "needs QEMU; run tests/run"]
fn systemd_reads_the_operators_units_as_nodeboot_does() {
    let guest = Guest::builder().executable(PROGRAM, KUBELET).boot();
    guest.await_startup();
    guest.sh(&format!(
        "systemctl stop kubelet; echo {HOST_NAME} > /proc/sys/kernel/hostname"
    ));
    for case in cases() {
        (case.files.iter()).for_each(|(path, text)| guest.write(path, text));
        guest.sh("rm -f /run/name; systemctl daemon-reload; systemctl restart kubelet");
        guest.wait_until_sh("test -e /run/name");
        assert_eq!(guest.sh("cat /run/name"), case.name);
        let paths = Vec::from_iter(case.files.iter().map(|(path, _)| *path));
        guest.sh(&format!(
            "systemctl reset-failed kubelet; rm {}",
            paths.join(" ")
        ));
    }
}
