//! Telling whether nodeboot could run cloud-init's parts in its place.

use super::{has_words, invocation};
use crate::document::shell::{Command, Word};
use crate::document::tree::Origin;
use crate::input::envelope::Part;

/// A stand-in returns before the kubelet's files are written if nodeboot is waiting for its caller.
const HANDING_OVER: [&str; 2] = ["nodeadm", "bootstrap.sh"];
/// nodeboot starts a script again if it was cut short, so one of these could loop.
const STOPPING: [&str; 6] = ["reboot", "shutdown", "poweroff", "halt", "kexec", "telinit"];

/// Why this part is cloud-init's to run, if it is.
pub fn hindrance(part: &Part, text: &str, commands: &[(Origin, Command)]) -> Option<&'static str> {
    let is_script_type = |header: &String| {
        let kind = header.split([':', ';']).nth(1).unwrap_or_default();
        has_words(header, "content-type") && kind.trim().eq_ignore_ascii_case("text/x-shellscript")
    };
    let calls = || commands.iter().map(|it| invocation(&it.1));
    let stops = |(program, arguments): (&str, &[Word])| {
        let is_verb = |word: &Word| STOPPING.contains(&word.text.as_str());
        STOPPING.contains(&program) || (program == "systemctl" && arguments.iter().any(is_verb))
    };
    if !part.headers.iter().any(is_script_type) || !text.starts_with("#!") {
        Some("is not a plain script")
    } else if calls().any(|(program, _)| HANDING_OVER.contains(&program)) {
        Some("calls nodeadm or bootstrap.sh")
    } else if calls().any(stops) {
        Some("reboots or stops the machine")
    } else {
        None
    }
}
