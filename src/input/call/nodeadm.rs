//! The command line of `nodeadm init`.

use std::path::Path;

use crate::document::tree::{Node, Origin};
use crate::input::notes::{Notes, Unused};

/// Where scripts leave NodeConfigs. nodeboot reads it in any case.
pub const DROP_IN_FOLDER: &str = "/etc/eks/nodeadm.d";

/// Whether these arguments make nodeadm set a node up, and not print something.
pub fn is_init(arguments: &[String]) -> bool {
    let only_prints = |word: &String| matches!(word.as_str(), "-h" | "--help" | "--version");
    let subcommand = arguments.iter().find(|word| !word.starts_with('-'));
    subcommand.is_some_and(|word| word == "init") && !arguments.iter().any(only_prints)
}

/// Whether nodeadm reads a file of this name when it is given the folder.
pub fn is_config_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    [".yaml", ".yml", ".json"]
        .iter()
        .any(|it| name.ends_with(it))
}

#[derive(Default)]
pub(super) struct Init {
    pub paths: Vec<String>,
    pub skips_run: bool,
    unused: Vec<&'static str>,
    pub refused: Vec<String>,
}

impl Init {
    pub fn of(arguments: &[String]) -> Self {
        let mut init = Self::default();
        let after_init = arguments.iter().skip_while(|word| *word != "init").skip(1);
        let mut words = after_init.map(String::as_str);
        while let Some(word) = words.next() {
            let (flag, joined) = word
                .split_once('=')
                .map_or((word, None), |it| (it.0, Some(it.1)));
            // Its parser takes one dash or two, and lists with commas.
            let name = flag
                .strip_prefix('-')
                .unwrap_or_default()
                .trim_start_matches('-');
            if name == "development" {
                continue;
            }
            let mut values = || {
                joined
                    .or_else(|| words.next())
                    .unwrap_or_default()
                    .split(',')
            };
            match name {
                "c" | "config-source" => values().for_each(|source| init.add_source(source)),
                "s" | "skip" => init.skips_run |= values().any(|phase| phase == "run"),
                "d" | "daemon" => init.ignore("--daemon", values()),
                "config-cache" => init.ignore("--config-cache", values()),
                "" => init.refused.push("a word that is no flag".to_owned()),
                _ => init.refused.push(flag.escape_debug().take(40).collect()),
            }
        }
        init
    }

    fn ignore(&mut self, flag: &'static str, _values: std::str::Split<char>) {
        self.unused.push(flag);
    }

    fn add_source(&mut self, source: &str) {
        match source.split_once("://") {
            Some(("imds", _)) => {}
            Some(("file", path)) => {
                let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
                if Path::new(&*path) != Path::new(DROP_IN_FOLDER) {
                    self.paths.push(path.into_owned());
                }
            }
            _ => (self.refused).push("a source that is neither file:// nor imds://".to_owned()),
        }
    }
}

/// All that the command line itself says. Its files are read as any source is.
pub(in crate::input) fn layer(arguments: &[String], origin: &Origin, notes: &mut Notes) -> Node {
    let init = Init::of(arguments);
    for what in init.refused {
        let fix = "name each source as --config-source file:///PATH";
        notes.refuse(origin, format!("nodeadm init does not take {what}"), fix);
    }
    notes
        .unused
        .extend(init.unused.into_iter().map(|flag| Unused {
            origin: origin.clone(),
            key: format!("nodeadm init {flag}"),
        }));
    let mut layer = Node::table([], origin);
    layer.put(&["kubelet", "flavor"], Node::string("eks", origin));
    layer
}
