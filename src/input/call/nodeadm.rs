//! The command line of `nodeadm init`.

use std::path::Path;

use super::shown_flag;
use crate::document::tree::{Node, Origin};
use crate::input::notes::{Notes, Unused};

/// Where scripts leave NodeConfigs. nodeboot reads it in any case.
pub const DROP_IN_FOLDER: &str = "/etc/eks/nodeadm.d";

/// Whether these arguments make nodeadm set a node up, and not print something.
pub fn is_init(arguments: &[String]) -> bool {
    let only_prints = |word: &String| matches!(word.as_str(), "-h" | "--help" | "--version");
    Init::of(arguments).subcommand == Some("init") && !arguments.iter().any(only_prints)
}

/// Whether nodeadm reads a file of this name when it is given the folder.
pub fn is_config_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    [".yaml", ".yml", ".json"]
        .iter()
        .any(|it| name.ends_with(it))
}

#[derive(Default)]
pub(super) struct Init<'a> {
    subcommand: Option<&'a str>,
    pub paths: Vec<String>,
    /// One of those comes before a source that nodeboot reads in any case, and lays beneath it.
    is_reordered: bool,
    pub skips_run: bool,
    unused: Vec<&'static str>,
    pub refused: Vec<String>,
}

impl<'a> Init<'a> {
    /// Flags may stand on either side of the subcommand.
    pub fn of(arguments: &'a [String]) -> Self {
        let (mut init, mut words) = (Self::default(), arguments.iter().map(String::as_str));
        while let Some(word) = words.next() {
            let (flag, joined) = word
                .split_once('=')
                .map_or((word, None), |it| (it.0, Some(it.1)));
            // Its parser takes one dash or two, and lists with commas.
            let name = flag.strip_prefix('-').map(|it| it.trim_start_matches('-'));
            let mut values = || {
                joined
                    .or_else(|| words.next())
                    .unwrap_or_default()
                    .split(',')
            };
            match name {
                None if init.subcommand.is_none() => init.subcommand = Some(word),
                None => init.refused.push("a word that is no flag".to_owned()),
                Some("development") => {}
                Some("d") if init.subcommand.is_none() => {}
                Some("c" | "config-source") => values().for_each(|it| init.add_source(it)),
                Some("s" | "skip") => init.skips_run |= values().any(|phase| phase == "run"),
                Some("d" | "daemon") => init.unused.extend(values().next().map(|_| "--daemon")),
                Some("config-cache") => init
                    .unused
                    .extend(values().next().map(|_| "--config-cache")),
                Some(_) => init.refused.push(shown_flag(word)),
            }
        }
        init
    }

    fn add_source(&mut self, source: &str) {
        let path = match source.split_once("://") {
            Some(("imds", _)) => DROP_IN_FOLDER.into(),
            Some(("file", path)) => percent_encoding::percent_decode_str(path).decode_utf8_lossy(),
            _ => return (self.refused).push("a source that is neither file:// nor imds://".into()),
        };
        if Path::new(&*path) == Path::new(DROP_IN_FOLDER) {
            self.is_reordered |= !self.paths.is_empty();
        } else {
            self.paths.push(path.into_owned());
        }
    }
}

/// All that the command line itself says. Its files are read as any source is.
pub(in crate::input) fn layer(arguments: &[String], origin: &Origin, notes: &mut Notes) -> Node {
    let init = Init::of(arguments);
    if init.is_reordered {
        let message = format!("its files win over user data and {DROP_IN_FOLDER}, in any order");
        notes.warn(origin, message);
    }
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
