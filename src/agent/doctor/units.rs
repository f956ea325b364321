//! An image's units, read from their files, so that it need not be running.

use std::collections::{BTreeMap, BTreeSet};

use super::image::{Image, file_name};
use super::programs::has_minimum;
use crate::plan::service::{self, PREFIXES};
use crate::plan::systemd::{GENERATED_FOLDERS, RUNTIME_FOLDER, UNIT_FOLDERS, template_of};

pub struct Units<'a> {
    image: &'a Image<'a>,
    /// Each name's paths in the unit folders, strongest first.
    paths: BTreeMap<String, Vec<String>>,
    /// The unit that each alias stands for.
    aliases: BTreeMap<String, String>,
}

pub struct Unit {
    pub name: String,
    pub is_masked: bool,
    /// From its file, its drop-ins and its `.wants` folders, in the order that systemd reads them.
    pub settings: Vec<Setting>,
}

pub struct Setting {
    pub key: String,
    pub value: String,
    pub path: String,
}

impl<'a> Units<'a> {
    pub fn of(image: &'a Image<'a>) -> Self {
        // What was put in /run by hand is gone after a reboot.
        let lasting = UNIT_FOLDERS.into_iter().filter(|it| *it != RUNTIME_FOLDER);
        let mut folders = Vec::from_iter(lasting);
        // What generators have made on a running machine, they will make again at the next boot.
        let [early, usual, late] = GENERATED_FOLDERS;
        folders.insert(1, usual);
        folders.insert(0, early);
        folders.push(late);
        let mut paths = BTreeMap::<String, Vec<String>>::new();
        for folder in &folders {
            for name in image.list(folder) {
                let path = format!("{folder}/{name}");
                paths.entry(name).or_default().push(path);
            }
        }
        let mut aliases = BTreeMap::new();
        for (name, found) in &paths {
            let target = found.first().and_then(|path| image.resolve(path));
            let target = target.as_deref().map(file_name).unwrap_or(name);
            if target != name && paths.contains_key(target) && template_of(name).is_none() {
                aliases.insert(name.clone(), target.to_owned());
            }
        }
        Self {
            image,
            paths,
            aliases,
        }
    }

    pub fn true_name<'n>(&'n self, name: &'n str) -> &'n str {
        self.aliases.get(name).map_or(name, String::as_str)
    }

    pub fn load(&self, name: &str) -> Option<Unit> {
        let name = self.true_name(name);
        let template = template_of(name);
        let mut files =
            (self.paths_of(name)).chain(template.iter().flat_map(|it| self.paths_of(it)));
        let (path, text) = files.find_map(|path| Some((path, self.image.read(path)?)))?;
        let mut unit = Unit {
            name: name.to_owned(),
            is_masked: text.is_empty(),
            settings: parse(&text, path, name),
        };
        for (file, path) in self.entries(name, "d") {
            let text = self.image.read(&path).filter(|_| file.ends_with(".conf"));
            (unit.settings).extend(parse(&text.unwrap_or_default(), &path, name));
        }
        for (ending, key) in [("wants", "Wants"), ("requires", "Requires")] {
            for (value, path) in self.entries(name, ending) {
                if self.image.resolve(&path).as_deref() != Some("/dev/null") {
                    let key = key.to_owned();
                    unit.settings.push(Setting { key, value, path });
                }
            }
        }
        Some(unit)
    }

    fn paths_of(&self, name: &str) -> impl Iterator<Item = &String> + use<'_> {
        self.paths.get(name).into_iter().flatten()
    }

    /// What is in the unit's folders with this ending, by name. The strongest of a name wins.
    fn entries(&self, name: &str, ending: &str) -> BTreeMap<String, String> {
        let (stem, kind) = name.rsplit_once('.').unwrap_or((name, ""));
        let aliases = (self.aliases.iter()).filter(|(_, unit)| *unit == name);
        let mut owners = vec![name.to_owned()];
        owners.extend(aliases.map(|(alias, _)| alias.clone()));
        owners.extend(template_of(name));
        owners.extend((stem.rmatch_indices('-')).map(|(at, _)| format!("{}-.{kind}", &stem[..at])));
        owners.push(kind.to_owned());
        let mut entries = BTreeMap::new();
        for owner in owners {
            for folder in self.paths_of(&format!("{owner}.{ending}")) {
                for entry in self.image.list(folder) {
                    let path = format!("{folder}/{entry}");
                    entries.entry(entry).or_insert(path);
                }
            }
        }
        entries
    }
}

impl Unit {
    pub fn all<'u>(&'u self, key: &'u str) -> impl Iterator<Item = &'u Setting> {
        self.settings.iter().filter(move |it| it.key == key)
    }

    pub fn last<'u>(&'u self, key: &'u str) -> Option<&'u str> {
        self.all(key).last().map(|it| it.value.as_str())
    }

    /// The units that a key such as `After` lists, each with the file that lists it.
    pub fn listed<'u>(&'u self, key: &'u str) -> impl Iterator<Item = (&'u str, &'u str)> {
        self.all(key).flat_map(|setting| {
            let names = setting.value.split_whitespace();
            names.map(|name| (name.trim_matches('"'), setting.path.as_str()))
        })
    }

    /// The lines of a key such as `ExecStart`, from after the last empty one.
    pub fn commands<'u>(&'u self, key: &'u str) -> Vec<&'u Setting> {
        let mut lines = Vec::from_iter(self.all(key));
        let cleared = lines.iter().rposition(|it| it.value.is_empty());
        lines.split_off(cleared.map_or(0, |at| at + 1))
    }

    pub fn has_default_dependencies(&self) -> bool {
        let word = self.last("DefaultDependencies").map(str::to_lowercase);
        !matches!(
            word.as_deref(),
            Some("no" | "n" | "false" | "f" | "off" | "0")
        )
    }
}

impl Setting {
    /// The program that this command starts, unless systemd is told to ignore its failure.
    pub fn needed_program(&self) -> Option<String> {
        let mut words = service::words(&self.value);
        let first = words.first_mut()?;
        let program = first.trim_start_matches(PREFIXES).to_owned();
        let is_needed = !first[..first.len() - program.len()].contains('-');
        *first = program;
        let (program, rest) = service::behind_launchers(&words, has_minimum).split_first()?;
        let program = behind_env(program, rest.iter().map(String::as_str));
        (is_needed && !program.contains(['$', '%'])).then(|| program.to_owned())
    }

    /// Each word of a command with those that follow it, inside a `sh -c` too.
    pub fn calls(&self) -> impl Iterator<Item = (&str, BTreeSet<&str>)> {
        let commands = self
            .value
            .trim_start_matches(PREFIXES)
            .split([';', '&', '|']);
        commands.flat_map(|command| {
            let words = command.split(|c: char| c.is_whitespace() || "\"'()".contains(c));
            let after = words.clone();
            (words.enumerate()).map(move |(at, word)| {
                let mut rest = BTreeSet::new();
                rest.extend(after.clone().skip(at + 1).take(MOST_ARGUMENTS));
                (word, rest)
            })
        })
    }
}

const MOST_ARGUMENTS: usize = 100;

/// The program that `env` is to start, or else `program` itself.
pub fn behind_env<'w>(program: &'w str, mut arguments: impl Iterator<Item = &'w str>) -> &'w str {
    let started = arguments.find(|word| !word.starts_with('-') && !word.contains('='));
    (started.filter(|_| file_name(program) == "env")).unwrap_or(program)
}

fn parse(text: &str, path: &str, name: &str) -> Vec<Setting> {
    let (stem, kind) = name.rsplit_once('.').unwrap_or((name, ""));
    let (prefix, instance) = stem.split_once('@').unwrap_or((stem, ""));
    let specifiers = [("%i", instance), ("%p", prefix), ("%N", stem), ("%n", name)];
    let fill = |value: String, (mark, text): (&str, &str)| value.replace(mark, text);
    let own_section = match kind {
        "socket" => "Socket",
        "timer" => "Timer",
        "path" => "Path",
        "mount" => "Mount",
        _ => "Service",
    };
    let mut settings = Vec::new();
    for section in ["Unit", own_section] {
        for (key, value) in service::settings_in(text, section) {
            if is_of_unit_section(&key) == (section == "Unit") {
                let (value, path) = (specifiers.into_iter().fold(value, fill), path.to_owned());
                settings.push(Setting { key, value, path });
            }
        }
    }
    settings
}

/// Of the keys that are read here. systemd ignores a key in another section than its own.
fn is_of_unit_section(key: &str) -> bool {
    let keys = "After Before Wants Requires BindsTo Upholds DefaultDependencies";
    key.starts_with("Condition") || keys.split(' ').any(|known| known == key)
}
