//! Asking bash whether it can parse a script. With `-n` it runs nothing.

mod everyday;

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::host::process;
use crate::input::Loaded;
use crate::input::envelope::Recipient;
use crate::spec::ValueProblem;

const MESSAGE: &str = "bash cannot parse this script";
const FIX: &str =
    "look for a missing fi, done, quote or end of a here-document; `bash -n` says more";
/// Starting bash takes longer than all the rest of a check, so several start together.
const AT_ONCE: usize = 8;
/// bash begins each complaint with the name that it was started by.
const NAME: &str = "nodeboot's bash";
/// bash echoes this if it reads to the end of the script.
const END: &str = "\n\n# The end.\n";

/// A warning for each script that is not among `seen`. It is no error, since a script may end
/// before the part that is not shell.
pub fn warnings(loaded: &Loaded, seen: &mut Vec<Vec<u8>>) -> Vec<String> {
    let scripts = (loaded.spec.scripts.iter()).map(|it| it.run.reveal().as_bytes());
    let parts = Vec::from_iter(
        (loaded.others_parts.iter())
            .filter(|it| it.recipient == Recipient::CloudInit && it.body.starts_with(b"#!")),
    );
    let mut warnings = Vec::new();
    for (index, line) in bad_lines(scripts, seen) {
        let problem = ValueProblem::new(format!("{MESSAGE}, at its line {line}"), FIX);
        let problem = problem.at(&["scripts", &index.to_string(), "run"]);
        let located = loaded.located(vec![problem]);
        warnings.extend(located.iter().map(ToString::to_string));
    }
    for (index, line) in bad_lines(parts.iter().map(|it| it.body.as_slice()), seen) {
        let origin = parts.get(index).map(|it| it.origin.below(line));
        warnings.extend(origin.map(|it| format!("{it}: {}", ValueProblem::new(MESSAGE, FIX))));
    }
    warnings
}

/// The index of each new script that bash cannot parse, and the line at which it stops.
fn bad_lines<'a>(
    scripts: impl Iterator<Item = &'a [u8]>,
    seen: &mut Vec<Vec<u8>>,
) -> Vec<(usize, usize)> {
    let mut asked = Vec::new();
    for (index, text) in scripts.enumerate() {
        if is_for_shell(text) && !seen.iter().any(|it| it == text) {
            seen.push(text.to_vec());
            asked.extend((!everyday::surely_parses(text)).then_some((index, text)));
        }
    }
    let mut found = Vec::new();
    for batch in asked.chunks(AT_ONCE) {
        let children = Vec::from_iter(batch.iter().map(|it| start_bash(it.1)));
        for (&(index, text), child) in batch.iter().zip(children) {
            let line = child.and_then(|it| first_bad_line(it, text));
            found.extend(line.map(|it| (index, it)));
        }
    }
    found
}

fn is_for_shell(text: &[u8]) -> bool {
    let Some(rest) = text.strip_prefix(b"#!") else {
        return true;
    };
    let line = rest.split(|it| *it == b'\n').next().unwrap_or_default();
    let mut words = line.split(|it| it.is_ascii_whitespace() || *it == b'/');
    words.any(|word| matches!(word, b"bash" | b"dash" | b"sh"))
}

/// `None` where there is no bash.
fn start_bash(text: &[u8]) -> Option<Child> {
    // From a pipe, bash would read a byte at a time.
    let input = File::from(memfd_create("script", MFdFlags::MFD_CLOEXEC).ok()?);
    input
        .write_all_at(&[text, END.as_bytes()].concat(), 0)
        .ok()?;
    let path = process::on_path("bash")?;
    let mut bash = Command::new(&path);
    bash.arg0(NAME).arg("-nv");
    // With `-n` it would not see the script turn this on.
    if String::from_utf8_lossy(text).contains("extglob") {
        bash.args(["-O", "extglob"]);
    }
    // Without SHELL it would look the user up.
    bash.env_clear().env("SHELL", path);
    let bash = bash.stdin(input).stdout(Stdio::null());
    bash.stderr(Stdio::piped()).spawn().ok()
}

/// Its own words are not passed on, since they quote the script.
fn first_bad_line(bash: Child, text: &[u8]) -> Option<usize> {
    let output = bash.wait_with_output().ok()?;
    let line = stopping_line(&String::from_utf8_lossy(&output.stderr))?;
    Some(line.min(text.trim_ascii_end().split(|it| *it == b'\n').count()))
}

/// From bash's complaints and its echo of the script. Its status is no guide: after some mistakes
/// in `[[ ]]` or `(( ))` it stops with 0, and may not even complain.
fn stopping_line(stderr: &str) -> Option<usize> {
    let mut complaints = stderr.lines().filter_map(|it| it.strip_prefix(NAME));
    let place = complaints.find_map(|it| {
        // It only warns of a here-document that never ends, and swallows the rest of the script.
        let before = if it.contains(": warning: ") {
            "here-document at line "
        } else {
            " line "
        };
        it.split_once(before)?
            .1
            .split([':', ' '])
            .next()?
            .parse()
            .ok()
    });
    place.or_else(|| (!stderr.contains(END.trim_start())).then(|| stderr.lines().count()))
}
