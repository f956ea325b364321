//! The commands and files of a `#cloud-config` part.

use crate::document::shell::{self, Command, Word};
use crate::document::tree::{Node, Origin};
use crate::document::yaml;
use crate::input::encoding::clean;

pub struct CloudConfig(Node);

/// An entry of `write_files`.
pub struct WrittenFile<'a> {
    pub path: &'a str,
    /// The file's whole text, unless that is encoded or comes from elsewhere.
    pub text: Option<&'a str>,
    pub appends: bool,
}

impl CloudConfig {
    /// What is wrong with it is for cloud-init to say.
    pub fn read(text: &str, origin: &Origin) -> Option<Self> {
        let documents = yaml::documents(&clean(text), origin).ok()?;
        documents.into_iter().next().map(Self)
    }

    /// Each with the origin that its line counts from. cloud-init makes one script of a key's
    /// entries, but a command seldom spans two.
    pub fn commands(&self) -> Vec<(Origin, Command)> {
        let mut commands = Vec::new();
        for entry in ["bootcmd", "runcmd"].iter().flat_map(|key| self.list(key)) {
            let found = entry.text().map(shell::commands).unwrap_or_else(|| {
                let word = |item: &Node| item.text().map_or_else(|| as_json(item), Word::literal);
                let words = entry.items().iter().map(word).collect();
                vec![Command {
                    words,
                    ..Command::default()
                }]
            });
            let at = |command: Command| (entry.origin.below(command.line.max(1) - 1), command);
            commands.extend(found.into_iter().map(at));
        }
        commands
    }

    /// `None` if it has no `write_files`.
    pub fn files(&self) -> Option<Vec<WrittenFile<'_>>> {
        let entries = self.0.child("write_files")?.items().iter();
        let files = entries.filter_map(|entry| {
            let appends = entry.child("append").and_then(Node::boolean) == Some(true);
            let is_whole = !appends && entry.child("encoding").or(entry.child("source")).is_none();
            Some(WrittenFile {
                path: entry.child("path")?.text()?,
                text: entry
                    .child("content")
                    .and_then(Node::text)
                    .filter(|_| is_whole),
                appends,
            })
        });
        Some(files.collect())
    }

    pub fn says_how_to_merge(&self) -> bool {
        self.0
            .child("merge_how")
            .or(self.0.child("merge_type"))
            .is_some()
    }

    fn list(&self, key: &str) -> &[Node] {
        self.0.child(key).map(Node::items).unwrap_or_default()
    }
}

/// A number or a boolean among a command's words.
fn as_json(item: &Node) -> Word {
    let value = <serde_json::Value as serde::Deserialize>::deserialize(item);
    Word::literal(&value.unwrap_or_default().to_string())
}
