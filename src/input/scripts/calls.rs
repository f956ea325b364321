//! Foreseeing the call of `nodeadm init` or `bootstrap.sh` that a script would make. Whatever is
//! in doubt makes the call an unknown one, since a wrong translation is worse than none.

use std::collections::BTreeSet;

use super::cloud_config::WrittenFile;
use super::{Script, assignment, base_name, invocation, names};
use crate::document::shell::{Command, Word};
use crate::document::tree::Origin;
use crate::input::call::{Call, CopiedFile, Tool, bootstrap, nodeadm};

/// Programs that may name a file without running or changing it.
const READERS: [&str; 10] = [
    "cat", "cd", "chmod", "chown", "echo", "logger", "ls", "mkdir", "test", "[",
];
/// Of calls, and of the files that one names. Each is sought in all the commands.
const MOST: usize = 16;

const INDIRECT: &str = "it is edited, or run by way of another command";

/// Where a call is that cannot be foreseen, and why not.
pub struct Doubt(pub Origin, pub Tool, pub String);

pub fn find(scripts: &[Script], written: &[WrittenFile]) -> Result<Option<(Origin, Call)>, Doubt> {
    let (mut found, mut earlier, mut count) = (None::<(Origin, Call)>, Vec::new(), 0);
    for script in scripts {
        let (first, counted) = (earlier.len(), count);
        let names_nodeadm = script.text.contains("nodeadm");
        for (origin, command) in &script.commands {
            if let Some(tool) = tool_of(command) {
                let doubt = |why: &str| Doubt(origin.clone(), tool, why.to_owned());
                let before = Before {
                    scripts,
                    written,
                    commands: &earlier,
                    of_this_script: earlier.get(first..).unwrap_or_default(),
                };
                let call = before.call(tool, command).map_err(|why| doubt(&why))?;
                count += 1;
                let differs = |(_, other): &(_, Call)| call.has_settings() && *other != call;
                if count > MOST || found.as_ref().is_some_and(differs) {
                    return Err(doubt("another call may have other settings"));
                }
                found = found.or(call.has_settings().then(|| (origin.clone(), call)));
            } else if names_nodeadm && may_run_init(command) {
                return Err(Doubt(origin.clone(), Tool::Nodeadm, INDIRECT.to_owned()));
            }
            earlier.push(command);
        }
        let mentions = Vec::from_iter(mentions(&script.text).take(MOST + 1));
        if let Some((line, tool)) = mentions
            .first()
            .filter(|_| mentions.len() > count - counted)
        {
            let origin = script.origin.below(*line);
            return Err(Doubt(origin, *tool, INDIRECT.to_owned()));
        }
    }
    Ok(found)
}

/// The lines that name either tool, and may do more than speak of it.
fn mentions(text: &str) -> impl Iterator<Item = (usize, Tool)> {
    let is_of_eks = text.contains("/etc/eks");
    (1..).zip(text.lines()).filter_map(move |(number, line)| {
        let first = line.split_whitespace().next()?;
        let only_speaks = READERS.contains(&first) && !line.contains([';', '&', '|', '(', '`']);
        let has = |name| names(line).contains(&name);
        if first.starts_with('#') || only_speaks {
            None
        } else if is_of_eks && line.contains("bootstrap.sh") {
            Some((number, Tool::Bootstrap))
        } else {
            (has("nodeadm") && has("init")).then_some((number, Tool::Nodeadm))
        }
    })
}

/// Whether it may run `nodeadm init` through a variable, or a wrapper that is not known.
fn may_run_init(command: &Command) -> bool {
    let may_be_nodeadm = |word: &Word| base_name(word) == "nodeadm" || word.expands;
    let init = command.words.iter().position(|word| word.text == "init");
    !READERS.contains(&invocation(command).0)
        && (command.words.iter().take(init.unwrap_or(0))).any(may_be_nodeadm)
}

fn tool_of(command: &Command) -> Option<Tool> {
    match invocation(command) {
        ("bootstrap.sh", _) if command.words.iter().any(|it| it.text == bootstrap::PATH) => {
            Some(Tool::Bootstrap)
        }
        ("nodeadm", arguments) if nodeadm::is_init(&texts(arguments)) => Some(Tool::Nodeadm),
        _ => None,
    }
}

fn texts(words: &[Word]) -> Vec<String> {
    words.iter().map(|word| word.text.clone()).collect()
}

/// Of the words before a program's name. What `sudo` keeps is up to the image.
fn may_drop_variables(word: &Word) -> bool {
    ["sudo", "-", "-i", "--ignore-environment", "-c"].contains(&base_name(word))
}

/// The file that a command writes afresh.
fn replaced(command: &Command) -> Option<&str> {
    match invocation(command) {
        ("tee", [path]) => Some(&path.text),
        _ => Some(&command.replaces.as_ref()?.text),
    }
}

fn copies_input(command: &Command) -> bool {
    matches!(invocation(command), ("cat", []) | ("tee", _))
}

/// What a command prints, if that is a literal here-document of its own or of the one before it.
fn printed<'a>(command: &'a Command, previous: Option<&'a Command>) -> Option<&'a str> {
    let input = match &command.here_document {
        Some(text) => Some(text.text.as_str()).filter(|_| !text.expands),
        None => printed(previous.filter(|_| command.is_piped)?, None),
    };
    input.filter(|_| copies_input(command))
}

/// Whether a word may lead to that file without spelling out its path.
fn may_lead_to(word: &Word, path: &str) -> bool {
    let (folder, name) = path.rsplit_once('/').unwrap_or_default();
    word.expands && assignment(word).is_none()
        || word.text.contains(name)
        || word.text.trim_end_matches(['/', '.']) == folder
}

/// All that comes before a call.
struct Before<'a> {
    scripts: &'a [Script],
    written: &'a [WrittenFile<'a>],
    commands: &'a [&'a Command],
    of_this_script: &'a [&'a Command],
}

impl Before<'_> {
    /// An error says why it cannot be foreseen.
    fn call(&self, tool: Tool, command: &Command) -> Result<Call, String> {
        let (_, words) = invocation(command);
        if words.iter().any(|word| word.expands) {
            return Err("its arguments are not literal".to_owned());
        }
        let uses = |name: &str| -> usize {
            let lines = self.scripts.iter().flat_map(|it| it.text.lines());
            let code = lines.filter(|line| !line.trim_start().starts_with('#'));
            code.map(|line| line.matches(name).count()).sum()
        };
        let is_source = |it: &&Command| {
            (it.words.first()).is_some_and(|word| ["source", "."].contains(&word.text.as_str()))
        };
        if tool.variables().next().is_some() && self.of_this_script.iter().any(is_source) {
            return Err("a file that is sourced before it may set its variables".to_owned());
        }
        let variable = |name: &str| self.variable(name, command);
        let is_doubtful = |name: &&str| uses(name) > usize::from(variable(name).is_some());
        if let Some(name) = tool.variables().find(is_doubtful) {
            return Err(format!("{name} is not literal, or may not reach it"));
        }
        let mut call = Call::new(tool, texts(words), variable);
        for path in call.paths() {
            let doubt = || format!("the user data does not give {path} as literal text");
            let names = self.files_at(&path);
            if names.is_empty() || call.files.len() + names.len() > MOST {
                return Err(doubt());
            }
            for name in names {
                let text = Ok(self.text_of(name).ok_or_else(doubt)?.to_owned());
                let path = name.to_owned();
                call.files.push(CopiedFile { path, text });
            }
        }
        Ok(call)
    }

    /// Its value, if it is plainly exported or is set on the call's own line.
    fn variable(&self, name: &str, call: &Command) -> Option<String> {
        let is_export = |it: &&Command| invocation(it).0 == "export" && !it.is_conditional;
        let exports = self.of_this_script.iter().copied().filter(is_export);
        let (_, arguments) = invocation(call);
        let lead_in = call.words.len().saturating_sub(arguments.len());
        let dropped = call
            .words
            .iter()
            .take(lead_in)
            .rposition(may_drop_variables);
        let exported = exports
            .filter(|_| dropped.is_none())
            .flat_map(|it| &it.words);
        let mut words = exported.chain(call.words.iter().skip(dropped.unwrap_or(0)));
        words.find_map(|word| {
            let (_, value) = assignment(word).filter(|it| it.0 == name && !word.expands)?;
            Some(value.to_owned())
        })
    }

    /// That file, or those that nodeadm reads in that folder.
    fn files_at(&self, path: &str) -> BTreeSet<&str> {
        let folder = format!("{}/", path.trim_end_matches('/'));
        let is_read = |name: &&str| {
            let inside = name.strip_prefix(&folder).filter(|it| !it.contains('/'));
            *name == path || inside.is_some_and(nodeadm::is_config_name)
        };
        let written = self.written.iter().map(|file| file.path);
        let all = written.chain(self.commands.iter().filter_map(|it| replaced(it)));
        all.filter(is_read).collect()
    }

    /// Its text, if it is written once and nothing else may have changed it.
    fn text_of(&self, path: &str) -> Option<&str> {
        let written = self.written.iter().filter(|file| file.path == path);
        let mut texts = Vec::from_iter(written.map(|file| file.text));
        let mut previous = None;
        for command in self.commands {
            let may_edit = !READERS.contains(&invocation(command).0) && tool_of(command).is_none();
            let outputs = command.appends_to.iter().chain(&command.replaces);
            let mut named = (command.words.iter().filter(|_| may_edit)).chain(outputs);
            let exists = !texts.is_empty();
            if replaced(command) == Some(path) {
                texts.push(printed(command, previous));
            } else if named.any(|it| it.text.contains(path) || exists && may_lead_to(it, path)) {
                return None;
            }
            previous = Some(*command);
        }
        texts.pop().filter(|_| texts.is_empty())?
    }
}
