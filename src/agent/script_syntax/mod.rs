//! Asking bash whether it can parse a script. With `-n` it runs nothing.

mod everyday;

use std::fs::File;
use std::os::unix::fs::FileExt;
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
    words.any(|word| matches!(word, b"bash" | b"sh"))
}

/// `None` where there is no bash.
fn start_bash(text: &[u8]) -> Option<Child> {
    // From a pipe, bash would read a byte at a time.
    let input = File::from(memfd_create("script", MFdFlags::MFD_CLOEXEC).ok()?);
    input.write_all_at(text, 0).ok()?;
    let path = process::on_path("bash")?;
    let mut bash = Command::new(&path);
    // A script may turn on extglob, which `-n` would not see it do.
    bash.args(["-n", "-O", "extglob"]);
    // Without SHELL it would look the user up.
    bash.env_clear().env("SHELL", path);
    let bash = bash.stdin(input).stdout(Stdio::null());
    bash.stderr(Stdio::piped()).spawn().ok()
}

/// Its own words are not passed on, since they quote the script.
fn first_bad_line(bash: Child, text: &[u8]) -> Option<usize> {
    let output = bash.wait_with_output().ok()?;
    let complaints = String::from_utf8_lossy(&output.stderr);
    // Its status is no guide: that is 0 after a mistake in `[[ ]]`, which ends the script too.
    let error = complaints.lines().find(|it| !it.contains(": warning: "));
    // It only warns of a here-document that never ends, and swallows the rest of the script.
    let (_, rest) = match error {
        Some(error) => error.split_once(" line ")?,
        None => complaints.split_once("here-document at line ")?,
    };
    let last = text.trim_ascii_end().split(|it| *it == b'\n').count();
    Some(
        rest.split([':', ' '])
            .next()?
            .parse::<usize>()
            .ok()?
            .min(last),
    )
}
