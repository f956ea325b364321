//! Foreseeing the call of `nodeadm init` or `bootstrap.sh` that a script would make.

use std::collections::BTreeMap;

use super::cloud_config::WrittenFile;
use super::shell::{Command, Word};
use super::{assignment, invocation};
use crate::document::tree::Origin;
use crate::input::call::{Call, CopiedFile, Tool, bootstrap, nodeadm};
use crate::input::notes::Notes;

/// Programs that may name a file without changing its text.
const READERS: [&str; 8] = [
    "cat", "chmod", "chown", "echo", "ls", "test", "[", "nodeadm",
];

/// What the commands so far have left behind. `None` is a value that only the node knows.
#[derive(Default)]
struct Shell<'a> {
    files: BTreeMap<&'a str, Option<&'a str>>,
    variables: BTreeMap<&'a str, Option<&'a str>>,
    exported: Vec<&'a str>,
}

/// A call that cannot be foreseen is given as [`Call::unknown`], with a warning that says why.
pub fn find(
    commands: &[(Origin, Command)],
    written: &[WrittenFile],
    notes: &mut Notes,
) -> Option<(Origin, Call)> {
    let mut shell = Shell::default();
    (shell.files).extend(written.iter().map(|file| (file.path, file.text)));
    let (mut found, mut previous) = (None::<(Origin, Call)>, None);
    for (origin, command) in commands {
        if let Some(tool) = tool_of(command) {
            let call = shell.call(tool, command).and_then(|call| match &found {
                Some((_, earlier)) if *earlier != call && call.has_settings() => {
                    Err("another call has other settings".to_owned())
                }
                _ => Ok(call),
            });
            match call {
                Ok(call) if call.has_settings() => found = found.or(Some((origin.clone(), call))),
                Ok(_) => {}
                Err(why) => {
                    let message = format!(
                        "this call of {tool} cannot be checked or translated, because {why}; the \
                         node takes its settings when the script runs"
                    );
                    notes.warn(origin, message);
                    return Some((origin.clone(), Call::unknown(tool)));
                }
            }
        } else {
            shell.follow(command, previous.filter(|_| command.is_piped));
        }
        previous = Some(command);
    }
    found
}

fn tool_of(command: &Command) -> Option<Tool> {
    let (program, arguments) = invocation(command);
    let is_at = |path: &str| command.words.iter().any(|word| word.text.contains(path));
    // The second is a command line in one word, as after `sh -c`.
    let is_in_one_word = |start: &str| program.contains(' ') && is_at(start);
    if (program == "bootstrap.sh" && is_at(bootstrap::PATH)) || is_in_one_word(bootstrap::PATH) {
        return Some(Tool::Bootstrap);
    }
    let is_init = program == "nodeadm" && nodeadm::is_init(&texts(arguments));
    (is_init || is_in_one_word("nodeadm init")).then_some(Tool::Nodeadm)
}

fn texts(words: &[Word]) -> Vec<String> {
    words.iter().map(|word| word.text.clone()).collect()
}

fn value(word: &Word) -> Option<&str> {
    Some(word.text.as_str()).filter(|_| !word.expands)
}

/// The variables that these words set.
fn assigned(words: &[Word]) -> impl Iterator<Item = (&str, Option<&str>)> {
    words.iter().filter_map(|word| {
        let (name, value) = assignment(word)?;
        Some((name, Some(value).filter(|_| !word.expands)))
    })
}

impl<'a> Shell<'a> {
    fn follow(&mut self, command: &'a Command, piped_from: Option<&'a Command>) {
        let (program, arguments) = invocation(command);
        match program {
            "" => self.variables.extend(assigned(&command.words)),
            "export" => {
                self.variables.extend(assigned(arguments));
                let names = arguments.iter().filter_map(|it| it.text.split('=').next());
                self.exported.extend(names);
            }
            _ => {}
        }
        let output = |command: &'a Command| match invocation(command) {
            ("cat", []) | ("tee", _) => value(command.here_document.as_ref()?),
            _ => None,
        };
        for word in arguments.iter().filter(|_| !READERS.contains(&program)) {
            if program == "tee" && arguments.len() == 1 {
                let text = output(command).or_else(|| output(piped_from?));
                self.files.insert(&word.text, text);
            } else if let Some(text) = self.files.get_mut(word.text.as_str()) {
                *text = None;
            }
        }
        let replaced = command.replaces.iter().map(|path| (path, output(command)));
        let changed = replaced.chain(command.appends_to.iter().map(|path| (path, None)));
        (self.files).extend(changed.map(|(path, text)| (path.text.as_str(), text)));
    }

    /// An error says why it cannot be foreseen.
    fn call(&self, tool: Tool, command: &Command) -> Result<Call, String> {
        let (program, words) = invocation(command);
        if program.contains(' ') || words.iter().any(|word| word.expands) {
            return Err("its arguments are not literal".to_owned());
        }
        let lead_in = command.words.iter().take(command.words.len() - words.len());
        let lead_in = Vec::from_iter(lead_in.cloned());
        let mut variables = self.variables.clone();
        variables.retain(|name, _| self.exported.contains(name));
        variables.extend(assigned(&lead_in));
        let is_unknown = |name: &&str| variables.get(name) == Some(&None);
        if let Some(name) = tool.variables().find(is_unknown) {
            return Err(format!("{name} is not literal"));
        }
        let variable = |name: &str| variables.get(name)?.map(str::to_owned);
        let mut call = Call::new(tool, texts(words), variable);
        for path in call.paths() {
            let folder = format!("{}/", path.trim_end_matches('/'));
            let is_read = |name: &str| {
                let inside = name.strip_prefix(&folder).filter(|it| !it.contains('/'));
                name == path || inside.is_some_and(nodeadm::is_config_name)
            };
            let named = Vec::from_iter(self.files.iter().filter(|(name, _)| is_read(name)));
            if named.is_empty() || named.iter().any(|(_, text)| text.is_none()) {
                return Err(format!(
                    "the user data does not give {path} as literal text"
                ));
            }
            call.files
                .extend(named.into_iter().map(|(name, text)| CopiedFile {
                    path: (*name).to_owned(),
                    text: Ok(text.unwrap_or_default().to_owned()),
                }));
        }
        Ok(call)
    }
}
