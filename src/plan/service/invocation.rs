//! The program that a service's command ends up starting, behind any launcher or shell script.

use crate::document::shell::{self, Command};
use crate::plan::inventory::HostInventory;
use crate::plan::systemd_version::path_of;

/// Programs that start the rest of their command line.
const LAUNCHERS: [&str; 17] = [
    "cgexec",
    "choom",
    "chrt",
    "env",
    "exec",
    "ionice",
    "nice",
    "nohup",
    "numactl",
    "prlimit",
    "setpriv",
    "setsid",
    "stdbuf",
    "sudo",
    "systemd-cat",
    "taskset",
    "timeout",
];
const SHELLS: [&str; 6] = ["ash", "bash", "dash", "ksh", "sh", "zsh"];
/// Programs that give what follows `-c` to a shell.
const SHELL_CALLERS: [&str; 3] = ["flock", "runuser", "su"];

pub struct Invocation {
    /// The program, and those of its arguments that can be known.
    pub words: Vec<String>,
    /// Words that are put after the command reach the program, for all that can be seen.
    pub takes_flags: bool,
}

impl Invocation {
    /// `name` is what the program is usually called. An unknown binary is taken to be it.
    pub fn of(host: &dyn HostInventory, command: &[String], name: &str) -> Self {
        let is_named = |word: &str| file_name(word).contains(name);
        let is_program = |word: &str| is_named(word) || path_of(host, word).is_some();
        let words = behind_launchers(command, is_program);
        let direct = Self {
            words: words.to_vec(),
            takes_flags: true,
        };
        let Some(Wrapper { script, arguments }) = Wrapper::of(host, words, name) else {
            return direct;
        };
        let commands = shell::commands(&script);
        let call_in = |command: &Command| {
            let words = literal_words(command);
            let call = behind_launchers(&words, is_program);
            is_named(call.first()?).then(|| call.to_vec())
        };
        let is_the_program = words.first().is_some_and(|it| file_name(it) == name);
        if is_the_program && !commands.iter().any(|it| call_in(it).is_some()) {
            return direct;
        }
        let arguments = arguments.filter(|_| uses_arguments(&script, &commands));
        let certain = commands.iter().filter(|it| !it.is_conditional);
        let mut known = (certain.rev().find_map(call_in))
            .unwrap_or_else(|| words.iter().take(1).cloned().collect());
        known.extend_from_slice(arguments.unwrap_or_default());
        Self {
            words: known,
            takes_flags: arguments.is_some(),
        }
    }

    /// The program's path, if the image has it and it goes by this very name.
    pub fn program(&self, host: &dyn HostInventory, name: &str) -> Option<String> {
        let first = self.words.first().filter(|it| file_name(it) == name)?;
        path_of(host, first)
    }
}

/// The command that `nice`, `env` and their like are to start. `is_program` judges a bare name.
pub fn behind_launchers(mut words: &[String], is_program: impl Fn(&str) -> bool) -> &[String] {
    while let [first, rest @ ..] = words
        && LAUNCHERS.contains(&file_name(first))
        && let Some(at) = rest.iter().position(|word| {
            let is_known = SHELLS.contains(&word.as_str()) || LAUNCHERS.contains(&word.as_str());
            word.starts_with('/') || is_known || (!word.contains(['=', '/']) && is_program(word))
        })
    {
        words = rest.split_at(at).1;
    }
    words
}

/// A shell script that a command runs.
struct Wrapper<'a> {
    script: String,
    /// `None` if the next word would be taken for the script's own name.
    arguments: Option<&'a [String]>,
}

impl<'a> Wrapper<'a> {
    fn of(host: &dyn HostInventory, words: &'a [String], name: &str) -> Option<Self> {
        let (program, rest) = words.split_first()?;
        let is_shell = |word: &str| SHELLS.contains(&file_name(word));
        if SHELL_CALLERS.contains(&file_name(program)) {
            let mut own = rest.iter().take_while(|it| file_name(it) != name);
            return Self::inline(rest.get(own.position(|it| it == "-c")? + 1..)?);
        }
        if !is_shell(program) {
            let script = host.read_script(&path_of(host, program)?)?;
            let interpreter = script.strip_prefix("#!")?.lines().next()?;
            let arguments = Some(rest);
            return (interpreter.split_whitespace().any(is_shell))
                .then_some(Self { script, arguments });
        }
        let (mut operands, mut is_inline) = (rest, false);
        while let [option, more @ ..] = operands
            && option.starts_with(['-', '+'])
        {
            let letters = if option.starts_with("--") { "" } else { option };
            is_inline |= letters.contains('c');
            operands = more.get(usize::from(letters.contains(['o', 'O']))..)?;
        }
        if is_inline {
            return Self::inline(operands);
        }
        let (path, arguments) = operands.split_first()?;
        Some(Self {
            script: host.read_script(&path_of(host, path)?)?,
            arguments: Some(arguments),
        })
    }

    fn inline(operands: &'a [String]) -> Option<Self> {
        Some(Self {
            script: operands.first()?.clone(),
            arguments: operands.get(2..),
        })
    }
}

/// Whether a script does anything with its arguments but print them.
fn uses_arguments(script: &str, commands: &[Command]) -> bool {
    let prints = |word: &shell::Word| ["echo", "logger", "printf"].contains(&word.text.as_str());
    let names_them =
        |word: &shell::Word| (["$@", "${@", "$*", "$#"].iter()).any(|all| word.text.contains(all));
    // With no list, `for` takes the arguments.
    let loops = |head: &str| matches!(Vec::from_iter(head.split_whitespace())[..], ["for", _]);
    let mut others = (commands.iter()).filter(|it| !it.words.first().is_some_and(prints));
    others.any(|it| it.words.iter().any(names_them)) || script.split(['\n', ';']).any(loops)
}

/// Less the variables that are set before it, and any flag whose value only the shell knows.
fn literal_words(command: &Command) -> Vec<String> {
    let words = command.words.iter().enumerate();
    let mut words = words.skip_while(|(_, it)| it.text.contains('=')).peekable();
    // The program itself is in a variable.
    if words.peek().is_some_and(|(_, it)| it.expands) {
        return Vec::new();
    }
    let is_known = |(at, word): &(usize, &shell::Word)| {
        let awaits_value = word.text.starts_with('-') && !word.text.contains('=');
        !(word.expands || awaits_value && command.words.get(at + 1).is_some_and(|it| it.expands))
    };
    Vec::from_iter(words.filter(is_known).map(|(_, it)| it.text.clone()))
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
