//! What is left of nodeadm on an image where nodeboot is to take its place.

use super::finding::Finding;
use super::image::{Image, file_name};
use super::order::Started;
use crate::input::call::{Call, Tool, bootstrap};
use crate::plan::flavor::eks::STAND_INS;

const REPLACED: [(Tool, &str); 2] = [
    (Tool::Nodeadm, "/usr/bin/nodeadm"),
    (Tool::Bootstrap, bootstrap::PATH),
];
const INSTALL: &str = "run packaging/packer/install.sh, which puts nodeboot's stand-ins in place";

/// `call` is the one that a script of the configuration would make.
pub fn check(image: &Image, started: &Started, call: Option<&Call>) -> Vec<Finding> {
    let is_stand_in = |program: &str| {
        let found = image.program(program).and_then(|it| image.resolve(&it));
        // `sed -i` leaves a copy in the place of the link.
        let is_copy = |path: &str| {
            image
                .read(path)
                .is_some_and(|it| it.contains("nodeboot stand-in"))
        };
        found.is_some_and(|path| {
            path.starts_with(STAND_INS) || (path.ends_with(".sh") && is_copy(&path))
        })
    };
    let mut findings = Vec::new();
    for unit in started.values() {
        let keys = ["ExecStartPre", "ExecStart", "ExecStartPost"].into_iter();
        let commands = keys.flat_map(|key| unit.commands(key));
        let runs_init = commands.flat_map(|it| it.calls()).any(|(program, words)| {
            matches!(
                file_name(program),
                "nodeadm" | "nodeadm.replaced-by-nodeboot"
            ) && words.contains("init")
                && !is_stand_in(program)
        });
        if runs_init {
            let name = &unit.name;
            let detail = format!(
                "nodeadm is still enabled: {name} runs `nodeadm init`, which writes the same \
                 files as nodeboot"
            );
            let fix = format!("{INSTALL}; or disable {name}");
            findings.push(Finding::failed("nodeadm", detail, fix));
        }
    }
    for (tool, path) in REPLACED {
        if is_stand_in(path) {
            findings.push(Finding::passed(file_name(path), "nodeboot's stand-in"));
        } else if call.is_some_and(|call| call.tool == tool) {
            let detail = format!("a script calls {tool}, and {path} is not nodeboot's stand-in");
            let fix = format!("on the EKS image, {INSTALL}; or use what `nodeboot convert` prints");
            findings.push(Finding::failed(file_name(path), detail, fix));
        } else if image.exists(path) {
            let detail = format!(
                "{path} is not nodeboot's stand-in, so user data that calls it will not join"
            );
            findings.push(Finding::failed(file_name(path), detail, INSTALL).softened());
        }
    }
    findings
}
