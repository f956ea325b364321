//! What can be told of cloud-init's parts without running them.

mod calls;
mod cloud_config;
mod plain;
mod waits;

use super::call::{Call, nodeadm};
use super::envelope::{Part, Recipient};
use super::notes::Notes;
use crate::document::shell::{self, Command, Word};
use crate::document::tree::Origin;
use crate::spec::AbsolutePath;
use calls::Doubt;
use cloud_config::{CloudConfig, WrittenFile};

/// Words that run the command after them.
const WRAPPERS: [&str; 10] = [
    "sudo", "exec", "env", "command", "nohup", "timeout", "bash", "sh", "source", ".",
];

/// What to say of a script that names each of these.
const UNCHECKED: [(&str, &str); 2] = [
    (
        "/etc/kubernetes/kubelet/kubelet-config.json",
        "was Amazon Linux 2's, and nodeboot does not write it; use kubelet.config",
    ),
    (
        nodeadm::DROP_IN_FOLDER,
        "is read on the node, and what a script puts there is not checked here",
    ),
];

/// Far more than user data holds, and few enough to keep in memory.
const MOST_COMMANDS: usize = 10_000;

/// One of cloud-init's parts.
struct Script {
    origin: Origin,
    text: String,
    /// In the order in which they are written.
    commands: Vec<(Origin, Command)>,
}

#[derive(Default)]
pub struct Scripts {
    all: Vec<Script>,
    configs: Vec<CloudConfig>,
    has_merge_header: bool,
    /// Why nodeboot could not run them all in cloud-init's place.
    pub hindrance: Option<String>,
}

impl Scripts {
    pub fn read(parts: &[Part], notes: &mut Notes) -> Self {
        let (mut scripts, mut room) = (Self::default(), MOST_COMMANDS);
        for part in parts
            .iter()
            .filter(|it| it.recipient == Recipient::CloudInit)
        {
            let text = String::from_utf8_lossy(&part.body).replace("\r\n", "\n");
            let mut commands = scripts.commands_of(part, &text, notes);
            if scripts.hindrance.is_none() {
                let why = plain::hindrance(part, &text, &commands);
                scripts.hindrance = why.map(|why| format!("{} {why}", part.origin.source));
            }
            commands.truncate(room);
            room -= commands.len();
            let origin = part.origin.clone();
            scripts.all.push(Script {
                origin,
                text,
                commands,
            });
        }
        scripts
    }

    fn commands_of(
        &mut self,
        part: &Part,
        text: &str,
        notes: &mut Notes,
    ) -> Vec<(Origin, Command)> {
        let has_header = |words| part.headers.iter().any(|it| has_words(it, words));
        self.has_merge_header |= has_header("merge-type");
        let first_line = text.trim_start().lines().next().unwrap_or_default();
        // What a template says is known only once cloud-init has filled it in.
        if has_words(first_line, "## template:") || has_header("text/jinja2") {
            return Vec::new();
        }
        if has_words(first_line, "#cloud-config") || has_header("text/cloud-config") {
            let config = CloudConfig::read(text, &part.origin);
            let commands = config.as_ref().map(CloudConfig::commands);
            self.configs.extend(config);
            return commands.unwrap_or_default();
        }
        if has_header("text/x-shellscript") && lacks_interpreter(text) {
            let message = "this script does not start with #!, so cloud-init cannot run it and \
                the boot fails; add #!/bin/bash, or set on-failure = \"continue\" under \
                [cloud-init]";
            notes.warn(&part.origin.below(1), message);
        }
        let at = |command: Command| (part.origin.below(command.line), command);
        shell::commands(text).into_iter().map(at).collect()
    }

    /// The files that `write_files` is sure to replace. Of several such lists cloud-init keeps
    /// the last, unless it is told otherwise.
    pub fn written_paths(&self) -> Vec<AbsolutePath> {
        let lists = self.configs.iter().filter_map(CloudConfig::files).count();
        let is_merged =
            self.has_merge_header || self.configs.iter().any(CloudConfig::says_how_to_merge);
        let files = self
            .files()
            .into_iter()
            .filter(|file| !file.appends && (lists == 1 || !is_merged));
        files.filter_map(|file| file.path.parse().ok()).collect()
    }

    /// The call of `nodeadm init` or `bootstrap.sh` that they would make. `doubts` gets a line
    /// for whatever they give nodeboot that cannot be known before they run.
    pub fn call(&self, doubts: &mut Vec<String>) -> Option<(Origin, Call)> {
        for (path, message) in UNCHECKED {
            let origin = self.all.iter().find_map(|script| {
                let is_named = |line: &str| line.contains(path) && !line.trim().starts_with('#');
                Some(
                    script
                        .origin
                        .below(script.text.lines().position(is_named)? + 1),
                )
            });
            doubts.extend(origin.map(|origin| format!("{origin}: {path} {message}")));
        }
        calls::find(&self.all, &self.files()).unwrap_or_else(|Doubt(origin, tool, why)| {
            doubts.push(format!(
                "{origin}: this call of {tool} cannot be checked or translated, because {why}; \
                 the node takes its settings when the script runs"
            ));
            Some((origin, Call::unknown(tool)))
        })
    }

    pub fn warn_of_waits(&self, notes: &mut Notes) {
        let mut commands = self.all.iter().flat_map(|script| &script.commands);
        if let Some((origin, _)) = commands.find(|it| waits::awaits_kubelet(&it.1)) {
            let message = "this waits for the kubelet, which starts only once cloud-init has \
                finished; move it to a post-ready script, or into the background";
            notes.warn(origin, message);
        }
    }

    fn files(&self) -> Vec<WrittenFile<'_>> {
        let last = self.configs.iter().rev().find_map(CloudConfig::files);
        last.unwrap_or_default()
    }
}

fn has_words(text: &str, lower_case: &str) -> bool {
    text.to_ascii_lowercase().contains(lower_case)
}

/// cloud-init types a script anew by its first line, and a byte-order mark has its own warning.
fn lacks_interpreter(text: &str) -> bool {
    let is_retyped = ["#cloud-", "#include"]
        .iter()
        .any(|marker| text.trim_start().starts_with(marker));
    !text.trim_start_matches('\u{feff}').starts_with("#!") && !is_retyped
}

/// The program's name and its arguments, past any assignments and wrappers such as `sudo`.
fn invocation(command: &Command) -> (&str, &[Word]) {
    let is_lead_in = |word: &Word| {
        assignment(word).is_some()
            || WRAPPERS.contains(&base_name(word))
            || word
                .text
                .starts_with(|it: char| it == '-' || it.is_ascii_digit())
    };
    let lead_in = command.words.iter().take_while(|it| is_lead_in(it)).count();
    let rest = command.words.get(lead_in..).and_then(<[Word]>::split_first);
    rest.map_or(("", &[]), |(program, arguments)| {
        (base_name(program), arguments)
    })
}

fn base_name(word: &Word) -> &str {
    word.text.rsplit('/').next().unwrap_or_default()
}

/// Whatever in some text could name a program, without its folder.
fn names(text: &str) -> Vec<&str> {
    let paths = text.split(|it: char| !it.is_alphanumeric() && !"/._-".contains(it));
    let last = paths.filter_map(|it| it.rsplit('/').next());
    // That dash is the one of `${NAME:-default}`.
    let names = last.map(|it| it.strip_prefix('-').unwrap_or(it));
    names.filter(|it| !it.is_empty()).collect()
}

fn assignment(word: &Word) -> Option<(&str, &str)> {
    let is_name = |name: &str| {
        name.chars()
            .all(|it| it == '_' || it.is_ascii_alphanumeric())
    };
    word.text.split_once('=').filter(|(name, _)| is_name(name))
}
