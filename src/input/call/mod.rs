//! A script's call of `nodeadm init` or `bootstrap.sh`, as a source of configuration.

pub mod bootstrap;
pub mod nodeadm;

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Tool {
    Nodeadm,
    Bootstrap,
}

impl fmt::Display for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Nodeadm => "nodeadm init",
            Self::Bootstrap => "bootstrap.sh",
        })
    }
}

impl Tool {
    /// The environment variables that it takes settings from.
    pub fn variables(self) -> impl Iterator<Item = &'static str> {
        let all = bootstrap::VARIABLES.into_iter();
        all.filter(move |_| self == Self::Bootstrap)
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub tool: Tool,
    pub arguments: Vec<String>,
    /// What was at [`Call::paths`] when it was made, since a script may remove them.
    pub files: Vec<CopiedFile>,
    /// It was foreseen in a script that gives its settings only as it runs.
    #[serde(default)]
    pub is_unknown: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct CopiedFile {
    pub path: String,
    /// Or why it could not be read.
    pub text: Result<String, String>,
}

impl Call {
    /// Its files are yet to be copied. Variables become the flags that they stand for.
    pub fn new(tool: Tool, words: Vec<String>, variable: impl Fn(&str) -> Option<String>) -> Self {
        let flags = tool.variables().filter_map(|name| {
            let value = variable(name).filter(|value| !value.is_empty())?;
            Some([bootstrap::flag_of(name), value])
        });
        Self {
            tool,
            arguments: flags.flatten().chain(words).collect(),
            files: Vec::new(),
            is_unknown: false,
        }
    }

    /// For a call of which nothing is known but that it makes an EKS node.
    pub fn unknown(tool: Tool) -> Self {
        Self {
            is_unknown: true,
            ..Self::new(tool, Vec::new(), |_| None)
        }
    }

    /// The files and folders that it names, less those that nodeboot reads in any case.
    pub fn paths(&self) -> Vec<String> {
        match self.tool {
            Tool::Nodeadm => nodeadm::Init::of(&self.arguments).paths,
            Tool::Bootstrap => Vec::from_iter(bootstrap::containerd_file(&self.arguments)),
        }
    }

    /// Whether it says anything that nodeboot's other sources do not.
    pub fn has_settings(&self) -> bool {
        let init = || nodeadm::Init::of(&self.arguments);
        self.tool == Tool::Bootstrap || !self.files.is_empty() || !init().refused.is_empty()
    }

    /// Whether it asks for the files alone, with nothing started.
    pub fn skips_start(&self) -> bool {
        self.tool == Tool::Nodeadm && nodeadm::Init::of(&self.arguments).skips_run
    }
}

/// A flag without any value that is joined to it, which may be a secret.
fn shown_flag(word: &str) -> String {
    let (flag, is_long) = (word.split('=').next(), word.starts_with("--"));
    let name = flag.unwrap_or_default().escape_debug();
    name.take(if is_long { 40 } else { 2 }).collect()
}
