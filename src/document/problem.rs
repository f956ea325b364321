//! A problem in the configuration: where it is, what it is, and how to mend it.

use std::fmt;

use super::tree::{Node, Origin, Value};

/// A document that is all problems must end somewhere.
pub const MOST_PROBLEMS: usize = 50;

/// The key `name` under `key`, safe to print whatever it holds.
pub fn subkey(key: &str, name: &str) -> String {
    let dot = (!key.is_empty()).then_some('.');
    // A variable written whole as a key would show its value.
    let name = name
        .split_once('=')
        .map_or(name.to_owned(), |(name, _)| format!("{name}=…"));
    (key.chars().chain(dot).chain(name.escape_debug().take(100))).collect()
}

/// What is wrong with a value, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ValueProblem {
    pub message: String,
    pub fix: String,
}

impl ValueProblem {
    pub fn new(message: impl Into<String>, fix: impl Into<String>) -> Self {
        let (message, fix) = (message.into(), fix.into());
        Self { message, fix }
    }

    /// Places the problem at a key, such as `["scripts", "2", "name"]`.
    pub fn at(self, path: &[&str]) -> KeyProblem {
        KeyProblem {
            path: path.iter().map(|&key| key.to_owned()).collect(),
            invalid: self,
        }
    }

    /// Undoes `Display`, for a problem that has passed through serde as text.
    pub fn from_display(text: &str) -> Self {
        let parts = text.rsplit_once(FIX_SEPARATOR);
        let (message, fix) = parts.unwrap_or((text, "correct the value"));
        Self::new(message, fix)
    }
}

const FIX_SEPARATOR: &str = "\n  fix: ";

impl fmt::Display for ValueProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{FIX_SEPARATOR}{}", self.message, self.fix)
    }
}

impl std::error::Error for ValueProblem {}

/// A problem that only shows when keys are taken together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyProblem {
    pub path: Vec<String>,
    pub invalid: ValueProblem,
}

impl KeyProblem {
    /// As [`Problem::locate`] names it, for where the file is not at hand. A number is an index.
    pub fn key(&self) -> String {
        let step = |key: String, step: &String| match step.parse::<usize>() {
            Ok(index) => format!("{key}[{index}]"),
            Err(_) => subkey(&key, step),
        };
        self.path.iter().fold(String::new(), step)
    }
}

/// A problem with its file and line.
#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    pub origin: Origin,
    /// The key as a user would write it, such as `volumes[0].mount`. May be empty.
    pub key: String,
    pub invalid: ValueProblem,
}

impl Problem {
    pub fn new(origin: &Origin, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            origin: origin.clone(),
            key: String::new(),
            invalid: ValueProblem::new(message, fix),
        }
    }

    /// For a source that has run through its [`Budget`](super::tree::Budget).
    pub fn too_many_values(origin: &Origin) -> Self {
        let fix = "keep only what describes this node";
        Self::new(origin, "this holds too many values", fix)
    }

    /// Finds where in `tree` a problem was written.
    pub fn locate(tree: &Node, problem: KeyProblem) -> Self {
        let mut key = String::new();
        let mut node = Some(tree);
        for step in &problem.path {
            let child = node.and_then(|node| node.child(step));
            if let (Some(Value::List(list)), Some(child)) = (node.map(|node| &node.value), child) {
                let index = list.iter().position(|item| std::ptr::eq(item, child));
                key += &format!("[{}]", index.unwrap_or_default());
            } else {
                key = subkey(&key, step);
            }
            node = child;
        }
        Self {
            origin: tree.nearest(&problem.path).origin.clone(),
            key,
            invalid: problem.invalid,
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.key.as_str() {
            "" => write!(f, "{}: {}", self.origin, self.invalid),
            key => write!(f, "{}: {key}: {}", self.origin, self.invalid),
        }
    }
}

/// The error that means "bad configuration", and so exit status 2.
#[derive(Debug)]
pub struct BadConfiguration(String);

impl BadConfiguration {
    pub fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }

    pub fn of<'a>(problems: impl IntoIterator<Item = &'a Problem>) -> Self {
        let listed: Vec<String> = problems.into_iter().map(Problem::to_string).collect();
        let count = match listed.len() {
            1 => "1 problem".to_owned(),
            many => format!("{many} problems"),
        };
        Self(format!(
            "the configuration has {count}\n{}",
            listed.join("\n")
        ))
    }
}

impl fmt::Display for BadConfiguration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for BadConfiguration {}

/// The word among `known` that `typed` most likely meant.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let plain = |word: &str| word.to_ascii_lowercase().replace(['-', '_'], "");
    let typed = plain(&typed.chars().take(64).collect::<String>());
    (known.into_iter().map(|word| (plain(word), word)))
        .filter(|(plain, _)| plain.chars().count().abs_diff(typed.chars().count()) <= 3)
        .map(|(plain, word)| (strsim::damerau_levenshtein(&typed, &plain), word))
        .filter(|(distance, word)| *distance <= (word.len() / 3).min(3))
        .min()
        .map(|(_, word)| word)
}

/// The likely cause of a syntax error on a line that was pasted from a page or a chat.
pub fn look_alike(line: &str, origin: &Origin) -> Option<Problem> {
    if line.trim_start().starts_with("```") {
        let fix = "take out the lines with ```, and keep what is between them";
        return Some(Problem::new(
            origin,
            "this is the fence of a Markdown code block",
            fix,
        ));
    }
    // Within quotes they are text.
    let mut outside = line.split(['"', '\'']).step_by(2).flat_map(str::chars);
    outside.find_map(|character| {
        let (name, fix) = match character {
            '\u{a0}' | '\u{2007}' | '\u{202f}' => ("a no-break space", "type a plain space"),
            '\u{2000}'..='\u{200a}' | '\u{3000}' => ("an unusual space", "type a plain space"),
            '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' => {
                ("an invisible character", "type the line again")
            }
            '\u{2018}' | '\u{2019}' | '\u{201c}' | '\u{201d}' => {
                ("a curly quote", "type a straight one")
            }
            _ => return None,
        };
        let message = format!("this line has {name}, U+{:04X}", u32::from(character));
        Some(Problem::new(origin, message, fix))
    })
}
