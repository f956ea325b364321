//! Telling a command that waits for the kubelet, which is itself waiting for that command.

use super::invocation;
use crate::document::shell::Command;

/// Each is two texts that a look at the kubelet or its Node has in it.
const PROBES: [[&str; 2]; 10] = [
    ["is-active", "kubelet"],
    ["status", "kubelet"],
    ["pgrep", "kubelet"],
    ["pidof", "kubelet"],
    ["grep", " kubelet"],
    ["localhost", ":10248"],
    ["127.0.0.1", ":10248"],
    ["localhost", ":10250"],
    ["127.0.0.1", ":10250"],
    ["kubectl", " node"],
];

pub fn awaits_kubelet(command: &Command) -> bool {
    let (program, arguments) = invocation(command);
    let has = |start: &str| arguments.iter().any(|word| word.text.starts_with(start));
    let blocks = match program {
        "kubectl" => has("wait") && has("node"),
        "nodeboot" => has("status") && has("--wait"),
        "echo" | "printf" | "logger" => return false,
        _ => false,
    };
    let is_probe = || {
        let text = Vec::from_iter(command.words.iter().map(|word| word.text.as_str())).join(" ");
        (PROBES.iter()).any(|probe| probe.iter().all(|part| text.contains(part)))
    };
    !command.is_in_background && (blocks || (command.is_in_loop && is_probe()))
}
