//! Asking bash whether it can parse a script. With `-n` it runs nothing.

use std::io::Write;
use std::process::{Command, Stdio};

use crate::input::Loaded;
use crate::input::envelope::Recipient;
use crate::spec::ValueProblem;

const MESSAGE: &str = "bash cannot parse this script";
const FIX: &str = "look for a missing fi, done or quote; `bash -n` says more";

/// A warning for each script that is not among `seen`. It is no error, since a script may end
/// before the part that is not shell.
pub fn warnings(loaded: &Loaded, seen: &mut Vec<Vec<u8>>) -> Vec<String> {
    let mut bad_line = |text: &[u8]| {
        let is_new = !seen.iter().any(|it| it == text);
        seen.extend(is_new.then(|| text.to_vec()));
        (is_new && is_for_shell(text)).then(|| first_bad_line(text))?
    };
    let mut warnings = Vec::new();
    for (index, script) in loaded.spec.scripts.iter().enumerate() {
        if let Some(line) = bad_line(script.run.reveal().as_bytes()) {
            let problem = ValueProblem::new(format!("{MESSAGE}, at its line {line}"), FIX);
            let problem = problem.at(&["scripts", &index.to_string(), "run"]);
            warnings.extend(
                loaded
                    .located(vec![problem])
                    .iter()
                    .map(ToString::to_string),
            );
        }
    }
    let parts = loaded.others_parts.iter();
    for part in
        parts.filter(|it| it.recipient == Recipient::CloudInit && it.body.starts_with(b"#!"))
    {
        let origin = bad_line(&part.body).map(|line| part.origin.below(line));
        warnings.extend(origin.map(|it| format!("{it}: {}", ValueProblem::new(MESSAGE, FIX))));
    }
    warnings
}

fn is_for_shell(text: &[u8]) -> bool {
    let Some(rest) = text.strip_prefix(b"#!") else {
        return true;
    };
    let line = rest.split(|it| *it == b'\n').next().unwrap_or_default();
    let mut words = line.split(|it| it.is_ascii_whitespace() || *it == b'/');
    words.any(|word| matches!(word, b"bash" | b"sh"))
}

/// `None` also where there is no bash. Its own words are not passed on, since they quote the script.
fn first_bad_line(text: &[u8]) -> Option<usize> {
    let mut bash = Command::new("bash");
    // A script may turn on extglob, which `-n` would not see it do.
    bash.args(["-n", "-O", "extglob"])
        .env_clear()
        .envs(std::env::var_os("PATH").map(|it| ("PATH", it)));
    let mut child = (bash
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped()))
    .spawn()
    .ok()?;
    let mut input = child.stdin.take()?;
    let output = std::thread::scope(|scope| {
        // It stops reading at its first error, and may have many warnings to give before that.
        std::thread::Builder::new()
            .spawn_scoped(scope, move || input.write_all(text))
            .ok()?;
        child.wait_with_output().ok()
    })?;
    let complaints = String::from_utf8_lossy(&output.stderr);
    let mut errors = complaints.lines().filter(|it| !it.contains(": warning: "));
    let (_, rest) = errors
        .next()
        .filter(|_| !output.status.success())?
        .split_once(" line ")?;
    let last = text.trim_ascii_end().split(|it| *it == b'\n').count();
    Some(rest.split(':').next()?.parse::<usize>().ok()?.min(last))
}
