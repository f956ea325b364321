//! What would change, as `plan --diff` and `diff` print it.

use similar::{Algorithm, DiffTag, capture_diff_slices, group_diff_ops};

use crate::agent::preview::Preview;
use crate::apply::inspection::{Change, FileAction, FileChange};
use crate::plan::gate;
use crate::spec::word;

pub fn row(subject: &str, words: &str) -> String {
    format!("{subject:<15} {words}\n")
}

pub fn describe(Preview { found, .. }: &Preview) -> String {
    let (mut diffs, mut rows) = (String::new(), String::new());
    let restarts = found.restarts();
    for change in &found.changes {
        match change {
            Change::File(file) if file.action != FileAction::Keep && file.path != gate::KEY => {
                diffs += &diff(file)
            }
            Change::Volume(volume) if volume.action != "reuse" || !volume.steps.is_empty() => {
                rows += &row("volume", &volume.to_string())
            }
            Change::Script {
                name,
                skipped: None,
            } => rows += &row("script", &format!("{name}: runs")),
            Change::Systemctl(words) => match &words[..] {
                [verb, unit] if verb == "stop" && !restarts.contains(&unit.as_str()) => {
                    rows += &row("unit", &format!("{unit}: stops"))
                }
                _ => {}
            },
            Change::Command(summary) => rows += &row("command", summary),
            _ => {}
        }
    }
    rows.extend(found.failure.iter().map(|why| row("fails", why)));
    let ending = match &*restarts {
        [] if diffs.is_empty() && rows.is_empty() => {
            "No file or volume would change, and nothing would restart.".to_owned()
        }
        [] => "Nothing would restart.".to_owned(),
        units => format!("Would restart: {}", units.join(", ")),
    };
    format!("{diffs}{rows}{ending}\n")
}

/// In the unified format.
fn diff(file: &FileChange) -> String {
    let FileChange {
        path, mode, action, ..
    } = file;
    let old_name = if *action == FileAction::Create {
        "/dev/null"
    } else {
        path
    };
    let new_name = if *action == FileAction::Remove {
        "/dev/null"
    } else {
        path
    };
    let mut text = format!(
        "--- {old_name}\n+++ {new_name}\t{} ({mode:04o})\n",
        word(action)
    );
    let (Some(before), Some(after)) = (&file.before, &file.after) else {
        return text + "(not shown, since it may hold a secret)\n";
    };
    let (old, new) = (
        Vec::from_iter(before.lines()),
        Vec::from_iter(after.lines()),
    );
    if old == new && *action == FileAction::Replace {
        text += "(only a secret, a line ending or the mode differs)\n";
    }
    for hunk in group_diff_ops(capture_diff_slices(Algorithm::Myers, &old, &new), 3) {
        text += &format!("{}\n", similar::udiff::UnifiedHunkHeader::new(&hunk));
        for (tag, removed, added) in hunk.iter().map(|operation| operation.as_tag_tuple()) {
            let mut show = |sign: char, lines: Option<&[&str]>| {
                text.extend(
                    lines
                        .into_iter()
                        .flatten()
                        .map(|line| format!("{sign}{line}\n")),
                );
            };
            if tag == DiffTag::Equal {
                show(' ', old.get(removed));
            } else {
                show('-', old.get(removed));
                show('+', new.get(added));
            }
        }
    }
    text
}
