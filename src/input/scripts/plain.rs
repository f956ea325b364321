//! Telling whether nodeboot could run cloud-init's parts in its place.

use super::{has_words, invocation};
use crate::document::shell::Command;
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
    // A word counts wherever it stands, since any wrapper may run it and waiting is always safe.
    let words = |command: &Command| {
        let pieces = command
            .words
            .iter()
            .flat_map(|it| it.text.split([' ', '\n', ';', '&', '|']));
        let names = pieces.filter_map(|it| it.rsplit('/').next());
        Vec::from_iter(names.map(|it| it.trim_end_matches(".target").to_owned()))
    };
    let acts = |it: &&Command| !["echo", "printf", "logger"].contains(&invocation(it).0);
    let words = Vec::from_iter(commands.iter().map(|it| &it.1).filter(acts).flat_map(words));
    let has_any = |names: &[&str]| words.iter().any(|it| names.contains(&it.as_str()));
    let is_runlevel = |pair: &[String]| pair == ["init", "6"] || pair == ["init", "0"];
    if !part.headers.iter().any(is_script_type) || !text.starts_with("#!") {
        Some("is not a plain script")
    } else if has_any(&HANDING_OVER) {
        Some("calls nodeadm or bootstrap.sh")
    } else if has_any(&STOPPING) || words.windows(2).any(is_runlevel) {
        Some("reboots or stops the machine")
    } else {
        None
    }
}
