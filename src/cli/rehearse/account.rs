//! All that a rehearsal of one machine came to, as data and as text.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde::Serialize;

use crate::agent::report::Report;
use crate::apply::manifest::Manifest;
use crate::host::Host;
use crate::plan::identity::Identity;
use crate::rehearsal::scenario::{Calls, HookAccount};
use crate::spec::word;

/// Of the usual terminal.
const WIDTH: usize = 80;

#[derive(Default, Serialize)]
pub struct Account {
    pub instance_type: String,
    pub hardware: String,
    pub error: Option<String>,
    pub warnings: Vec<String>,
    pub made_up: Vec<String>,
    pub node: Option<Identity>,
    /// Where each that applies is written.
    pub overrides: Vec<String>,
    pub runs: Vec<Run>,
    pub calls: Calls,
    pub files: Vec<WrittenFile>,
}

#[derive(Serialize)]
pub struct Run {
    pub title: String,
    /// `None` if there was nothing to do.
    pub report: Option<Report>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub images: Option<Report>,
    pub hooks: Vec<HookAccount>,
}

#[derive(Serialize)]
pub struct WrittenFile {
    path: String,
    mode: String,
    /// `None` if it is private.
    content: Option<String>,
}

impl Account {
    /// Its line among those of a mixed group.
    pub fn line(&self, width: usize) -> String {
        let last = self.runs.iter().rev().find_map(|it| it.report.as_ref());
        let result = last.filter(|_| self.error.is_none());
        let result = result.map_or("failed".to_owned(), |it| word(&it.result).replace('-', " "));
        let node = self.node.as_ref();
        let taints = Vec::from_iter(
            node.iter()
                .flat_map(|it| &it.taints)
                .map(ToString::to_string),
        );
        let listed = |name: &str, all: &[String]| {
            (!all.is_empty()).then(|| format!("{name} {}", all.join(", ")))
        };
        let words = [
            Some(self.hardware.clone()).filter(|it| !it.is_empty()),
            node.and_then(|it| Some(format!("{} pods", it.max_pods?))),
            listed("taints", &taints),
            listed("overrides", &self.overrides),
            (!self.warnings.is_empty()).then(|| format!("{} warning(s)", self.warnings.len())),
        ];
        let words = Vec::from_iter(words.into_iter().flatten()).join("; ");
        let line = format!("{:<width$}  {result:<10}  {words}", self.instance_type);
        format!("{}\n", line.trim_end())
    }

    pub fn file_contents(&self) -> String {
        let mut text = String::new();
        for WrittenFile {
            path,
            mode,
            content,
        } in &self.files
        {
            text += &format!("Wrote {path} ({mode})\n");
            let content = content.as_deref().unwrap_or("(private, so not shown)");
            text.extend(content.lines().map(|line| format!("    {line}\n")));
        }
        text
    }

    pub fn file_names(&self) -> String {
        let names = Vec::from_iter(self.files.iter().map(|it| it.path.clone()));
        paragraph("Wrote (--contents shows them):", &names, "")
    }
}

/// As many items to a line as fit. It is empty if there are none.
pub fn paragraph(heading: &str, items: &[String], separator: &str) -> String {
    let Some((last, others)) = items.split_last() else {
        return String::new();
    };
    let items = others
        .iter()
        .map(|it| format!("{it}{separator}"))
        .chain([last.clone()]);
    let (mut text, mut line) = (String::new(), heading.to_owned());
    for item in items {
        for word in item.split(' ') {
            if line.chars().count() + 1 + word.chars().count() > WIDTH {
                text += &std::mem::replace(&mut line, " ".to_owned());
                text += "\n";
            }
            line += &format!(" {word}");
        }
    }
    text + &line + "\n"
}

/// What the node would have under `/etc`, and its managed files elsewhere.
pub fn written_files(root: &Path) -> Vec<WrittenFile> {
    let host = Host::new(root);
    let in_etc = walkdir::WalkDir::new(root.join("etc")).sort_by_file_name();
    let in_etc = in_etc.into_iter().flatten().map(|it| it.path().to_owned());
    let managed = Manifest::load(&host).unwrap_or_default().0;
    let elsewhere = managed.keys().filter(|it| !it.starts_with("/etc/"));
    let paths = in_etc.chain(elsewhere.map(|it| host.path(it)));
    let describe = |real: std::path::PathBuf| {
        let found = real.symlink_metadata().ok().filter(|it| it.is_file())?;
        let path = format!("/{}", real.strip_prefix(root).ok()?.display());
        let mode = found.permissions().mode() & 0o777;
        let masked = managed.get(&path).and_then(|it| it.masked.clone());
        let content = (mode & 0o004 != 0).then(|| {
            let text = masked.unwrap_or_else(|| std::fs::read_to_string(&real).unwrap_or_default());
            text.replace(&*root.to_string_lossy(), "")
        });
        let mode = format!("{mode:04o}");
        Some(WrittenFile {
            path,
            mode,
            content,
        })
    };
    paths.filter_map(describe).collect()
}
