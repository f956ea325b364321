//! Telling whether nodeboot could run cloud-init's parts in its place.

use super::{has_words, invocation, names};
use crate::document::shell::Command;
use crate::document::tree::Origin;
use crate::input::envelope::Part;

/// A stand-in returns before the kubelet's files are written if nodeboot is waiting for its caller.
const HANDING_OVER: [&str; 3] = ["nodeadm", "nodeadm-run", "bootstrap.sh"];
/// nodeboot starts a script again if it was cut short, so one of these could loop.
const STOPPING: [&str; 6] = ["reboot", "shutdown", "poweroff", "halt", "kexec", "telinit"];

/// Why this part is cloud-init's to run, if it is.
pub fn hindrance(part: &Part, text: &str, commands: &[(Origin, Command)]) -> Option<&'static str> {
    let is_script_type = |header: &String| {
        let kind = header.split([':', ';']).nth(1).unwrap_or_default();
        has_words(header, "content-type") && kind.trim().eq_ignore_ascii_case("text/x-shellscript")
    };
    let words = names_in(commands);
    let has_any = |names: &[&str]| words.iter().any(|it| names.contains(it));
    let is_runlevel = |pair: &[&str]| pair == ["init", "6"] || pair == ["init", "0"];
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

/// All that could name a program or a unit. A word counts wherever it stands, since any wrapper may
/// run it and waiting is always safe. Only literal text that is just printed is left out.
fn names_in(commands: &[(Origin, Command)]) -> Vec<&str> {
    let mut found = Vec::new();
    for (index, (_, command)) in commands.iter().enumerate() {
        let is_read = commands.get(index + 1).is_some_and(|next| {
            next.1.is_piped && !["tee", "logger"].contains(&invocation(&next.1).0)
        });
        let only_prints = ["echo", "printf", "logger"].contains(&invocation(command).0) && !is_read;
        for word in command.words.iter().chain(&command.here_document) {
            if word.expands || !only_prints {
                let names = names(&word.text).into_iter();
                found.extend(
                    names.map(|it| it.trim_end_matches(".target").trim_end_matches(".service")),
                );
            }
        }
    }
    found
}
