//! What can be told of cloud-init's parts without running them.

mod calls;
mod cloud_config;
mod shell;
mod waits;

use super::call::Call;
use super::envelope::{Part, Recipient};
use super::notes::Notes;
use crate::document::tree::Origin;
use crate::spec::AbsolutePath;
use cloud_config::{CloudConfig, WrittenFile};
use shell::{Command, Word};

/// Words that run the command after them.
const WRAPPERS: [&str; 10] = [
    "sudo", "exec", "env", "command", "nohup", "timeout", "bash", "sh", "source", ".",
];

/// Where Amazon Linux 2 kept what is now in `config.json`.
const FORMER_KUBELET_CONFIG: &str = "/etc/kubernetes/kubelet/kubelet-config.json";

#[derive(Default)]
pub struct Scripts {
    /// In the order in which they are written.
    commands: Vec<(Origin, Command)>,
    configs: Vec<CloudConfig>,
    has_merge_header: bool,
}

impl Scripts {
    pub fn read(parts: &[Part], notes: &mut Notes) -> Self {
        let mut scripts = Self::default();
        for part in parts
            .iter()
            .filter(|it| it.recipient == Recipient::CloudInit)
        {
            let text = String::from_utf8_lossy(&part.body);
            let has_header = |words| part.headers.iter().any(|it| has_words(it, words));
            scripts.has_merge_header |= has_header("merge-type");
            if has_words(
                text.split_whitespace().next().unwrap_or(""),
                "#cloud-config",
            ) || has_header("text/cloud-config")
            {
                let config = CloudConfig::read(&text, &part.origin);
                scripts.keep(config.iter().flat_map(CloudConfig::commands));
                scripts.configs.extend(config);
                continue;
            }
            if has_header("text/x-shellscript") && lacks_interpreter(&text) {
                let message = "this script does not start with #!, so cloud-init cannot run it and \
                    the boot fails; add #!/bin/bash, or set on-failure = \"continue\" under \
                    [cloud-init]";
                notes.warn(&part.origin.below(1), message);
            }
            let commands = shell::commands(&text.replace("\r\n", "\n")).into_iter();
            scripts.keep(commands.map(|command| (part.origin.below(command.line), command)));
        }
        scripts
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
            .filter(|_| lists == 1 || !is_merged);
        files.filter_map(|file| file.path.parse().ok()).collect()
    }

    /// The call of `nodeadm init` or `bootstrap.sh` that they would make.
    pub fn call(&self, notes: &mut Notes) -> Option<(Origin, Call)> {
        let names_former = |word: &Word| word.text.contains(FORMER_KUBELET_CONFIG);
        if let Some((origin, _)) = self
            .commands
            .iter()
            .find(|it| it.1.words.iter().any(names_former))
        {
            let message = format!(
                "nodeboot writes no {FORMER_KUBELET_CONFIG}; put these settings in kubelet.config"
            );
            notes.warn(origin, message);
        }
        calls::find(&self.commands, &self.files(), notes)
    }

    pub fn warn_of_waits(&self, notes: &mut Notes) {
        if let Some((origin, _)) = self.commands.iter().find(|it| waits::awaits_kubelet(&it.1)) {
            let message = "this waits for the kubelet, which starts only once cloud-init has \
                finished; move it to a post-ready script, or into the background";
            notes.warn(origin, message);
        }
    }

    fn files(&self) -> Vec<WrittenFile<'_>> {
        let last = self.configs.iter().rev().find_map(CloudConfig::files);
        last.unwrap_or_default()
    }

    fn keep(&mut self, commands: impl Iterator<Item = (Origin, Command)>) {
        /// Far more than user data holds, and few enough to keep in memory.
        const MOST_COMMANDS: usize = 10_000;
        let room = MOST_COMMANDS - self.commands.len();
        self.commands.extend(commands.take(room));
    }
}

fn has_words(text: &str, lower_case: &str) -> bool {
    text.to_ascii_lowercase().contains(lower_case)
}

/// cloud-init types a script anew by its first line, and a byte-order mark has its own warning.
fn lacks_interpreter(text: &str) -> bool {
    let is_retyped = ["#cloud-", "#include", "## template:"]
        .iter()
        .any(|marker| text.trim_start().starts_with(marker));
    !text.trim_start_matches('\u{feff}').starts_with("#!") && !is_retyped
}

/// The program's name and its arguments, past any assignments and wrappers such as `sudo`.
fn invocation(command: &Command) -> (&str, &[Word]) {
    fn name(word: &Word) -> &str {
        word.text.rsplit('/').next().unwrap_or_default()
    }
    let is_lead_in = |word: &Word| {
        assignment(word).is_some()
            || WRAPPERS.contains(&name(word))
            || word
                .text
                .starts_with(|it: char| it == '-' || it.is_ascii_digit())
    };
    let lead_in = command.words.iter().take_while(|it| is_lead_in(it)).count();
    let rest = command.words.get(lead_in..).and_then(<[Word]>::split_first);
    rest.map_or(("", &[]), |(program, arguments)| (name(program), arguments))
}

fn assignment(word: &Word) -> Option<(&str, &str)> {
    let is_name = |name: &str| {
        name.chars()
            .all(|it| it == '_' || it.is_ascii_alphanumeric())
    };
    word.text.split_once('=').filter(|(name, _)| is_name(name))
}
