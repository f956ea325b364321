//! What would change, as `plan --diff` and `diff` print it.

use similar::{Algorithm, DiffTag, capture_diff_slices, group_diff_ops};

use crate::agent::preview::Preview;
use crate::apply::inspection::{Change, FileAction, FileChange};
use crate::plan::file::HIDDEN;
use crate::plan::gate;
use crate::spec::word;

/// A value whose key ends in one of these is masked, since the image's own files may hold secrets.
const SECRET_WORDS: [&str; 9] = [
    "password",
    "secret",
    "token",
    "auth",
    "authorization",
    "credential",
    "credentials",
    "_key",
    "-key-data",
];

pub fn row(subject: &str, words: &str) -> String {
    format!("{subject:<15} {words}\n")
}

pub fn describe(Preview { planned, found, .. }: &Preview) -> String {
    let (mut diffs, mut rows) = (String::new(), String::new());
    for change in &found.changes {
        match change {
            Change::File(file) if file.action != FileAction::Keep && file.path != gate::KEY => {
                diffs += &diff(file)
            }
            Change::Volume(volume) if volume.action != "reuse" => {
                rows += &row("volume", &volume.to_string())
            }
            Change::Script {
                name,
                skipped: None,
            } => rows += &row("script", &format!("{name}: runs")),
            Change::Command(summary) => rows += &row("command", summary),
            _ => {}
        }
    }
    rows.extend(planned.plan.failure().map(|why| row("fails", why)));
    let restarts = found.restarts();
    let ending = match &*restarts {
        [] if diffs.is_empty() && rows.is_empty() => "Nothing would change.".to_owned(),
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
        return text + "(private, so not shown)\n";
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
                        .map(|line| format!("{sign}{}\n", masked(line))),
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

/// The line without any URL's user and password, and up to a value whose key sounds secret.
pub fn masked(line: &str) -> String {
    if line.contains(HIDDEN) {
        return line.to_owned();
    }
    let is_secret = |(at, _): &(usize, &str)| {
        let (key, value) = line.split_at(*at);
        let key = key.trim_end_matches([' ', '\t', '"', '\'']).to_lowercase();
        let opens_table = value.trim_matches([' ', '=', ':', '{', '[']).is_empty();
        !opens_table && SECRET_WORDS.iter().any(|word| key.ends_with(word))
    };
    let line = match line.match_indices(['=', ':']).find(is_secret) {
        Some((at, sign)) => format!("{}{sign} {HIDDEN}", line.split_at(at).0),
        None => line.to_owned(),
    };
    let without_user = |rest: &str| {
        let authority = rest.split([' ', '/', '"']).next().unwrap_or_default();
        authority.rfind('@').map_or(rest.to_owned(), |at| {
            format!("{HIDDEN}{}", rest.split_at(at).1)
        })
    };
    let mut parts = line.split("://");
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |text, rest| {
        format!("{text}://{}", without_user(rest))
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn what_looks_like_a_secret_is_masked_and_nothing_else_is() {
        for (line, shown) in [
            ("  password = 'a b'", "  password = <hidden>"),
            (r#""identitytoken": "a","#, r#""identitytoken": <hidden>"#),
            ("X=--v=2 --api-token=a --b", "X=--v=2 --api-token= <hidden>"),
            ("P=http://a:b@c/d@e", "P=http://<hidden>@c/d@e"),
            (r#""auth": {"#, r#""auth": {"#),
            (r#""key": "dedicated","#, r#""key": "dedicated","#),
        ] {
            assert_eq!(super::masked(line), shown);
        }
    }
}
