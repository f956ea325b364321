//! The shape of `src`: imports point down, no modules import in a circle, and planning is pure.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// From the top. Folders on one level do not import each other.
const LEVELS: [&[&str]; 12] = [
    &["lib", "main", "testing"],
    &["cli"],
    &["rehearsal"],
    &["agent"],
    &["apply"],
    &["storage", "lifecycle"],
    &["platform", "kube"],
    &["plan"],
    &["input"],
    &["spec"],
    &["document"],
    &["host"],
];

const PURE: [&str; 4] = ["plan", "input", "spec", "document"];

/// The ways to reach a file, a program, the network, a clock or the log.
const EFFECTS: [&str; 24] = [
    "crate::host",
    "std::fs",
    "std::env",
    "std::process",
    "std::thread",
    "std::os",
    "io::std",
    "net::Tcp",
    "net::Udp",
    "ToSocketAddrs",
    "::now(",
    "print!(",
    "println!(",
    "dbg!(",
    "tracing::",
    "tokio",
    "nix::",
    "reqwest",
    "walkdir",
    "tempfile",
    "sysinfo",
    ".canonicalize(",
    ".exists()",
    ".read_dir(",
];

/// Each module's code by its path, such as `plan::flavor`, without comments and unit tests.
fn modules() -> BTreeMap<String, String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let entries = walkdir::WalkDir::new(&root).into_iter().flatten();
    let files =
        entries.filter(|entry| entry.file_type().is_file() && entry.file_name() != "tests.rs");
    let read = |entry: walkdir::DirEntry| {
        let path = entry.path().strip_prefix(&root).unwrap().with_extension("");
        let name = path
            .to_str()
            .unwrap()
            .trim_end_matches("/mod")
            .replace('/', "::");
        let text = std::fs::read_to_string(entry.path()).unwrap();
        let code = text
            .split("#[cfg(test)]\nmod tests {")
            .next()
            .unwrap()
            .lines();
        (
            name,
            Vec::from_iter(code.filter(|line| !line.trim_start().starts_with("//"))).join("\n"),
        )
    };
    files.map(read).collect()
}

/// The paths that a tree such as `a::{b, c::{self, d}}` names. It stops at the tree's end.
fn expand(prefix: &str, rest: &mut &str) -> Vec<String> {
    *rest = rest.trim_start();
    let end = rest
        .find(|c: char| !c.is_alphanumeric() && c != '_' && c != ':')
        .unwrap_or(rest.len());
    let path = format!("{prefix}{}", &rest[..end]);
    *rest = &rest[end..];
    if !(path.ends_with("::") && rest.starts_with('{')) {
        return vec![path];
    }
    let mut paths = Vec::new();
    while !rest.starts_with('}') {
        *rest = &rest[1..];
        paths.extend(
            expand(&path, rest)
                .into_iter()
                .filter(|found| *found != path),
        );
        *rest = &rest[rest.find([',', '}']).unwrap()..];
    }
    *rest = &rest[1..];
    paths
}

/// Every path in `code` that starts with this word.
fn paths_from(word: &str, code: &str) -> Vec<String> {
    let starts = code.match_indices(word).map(|(at, _)| at);
    let whole = starts
        .filter(|at| !code[..*at].ends_with(|c: char| c.is_alphanumeric() || c == ':' || c == '_'));
    whole.flat_map(|at| expand("", &mut &code[at..])).collect()
}

/// The paths within the crate that a module names, from the crate's root.
fn imports(module: &str, code: &str) -> BTreeSet<String> {
    let resolve = |path: String| {
        let mut steps = Vec::from_iter(module.split("::"));
        for step in path.split("::") {
            match step {
                "crate" => steps.clear(),
                "super" => drop(steps.pop()),
                _ => steps.push(step),
            }
        }
        steps.join("::")
    };
    [paths_from("crate::", code), paths_from("super::", code)]
        .concat()
        .into_iter()
        .map(resolve)
        .collect()
}

fn folder(path: &str) -> &str {
    path.split("::").next().unwrap()
}

fn upward_imports(module: &str, code: &str) -> Vec<String> {
    let level = |path: &str| {
        (LEVELS
            .iter()
            .position(|level| level.contains(&folder(path))))
        .expect(path)
    };
    let mut found = imports(module, code);
    found.retain(|path| folder(path) != folder(module) && level(path) <= level(module));
    found.into_iter().collect()
}

fn effects(module: &str, code: &str) -> Vec<&'static str> {
    let own = imports(module, code)
        .into_iter()
        .map(|path| format!("crate::{path}"));
    let text = Vec::from_iter(own.chain(paths_from("std::", code))).join(" ") + code;
    EFFECTS
        .into_iter()
        .filter(|effect| text.contains(effect))
        .collect()
}

#[test]
fn imports_point_down() {
    for (module, code) in modules() {
        assert_eq!(upward_imports(&module, &code), [""; 0], "in {module}");
    }
}

#[test]
fn planning_has_no_effects_and_no_log() {
    let mut pure = modules();
    pure.retain(|module, _| PURE.contains(&folder(module)));
    assert!(pure.len() > 50);
    for (module, code) in pure {
        assert_eq!(effects(&module, &code), [""; 0], "in {module}");
    }
}

/// A module and those inside it may use each other, since they are one unit.
#[test]
fn no_modules_import_each_other_in_a_circle() {
    let modules = modules();
    let is_inside =
        |inner: &str, outer: &str| format!("{inner}::").starts_with(&format!("{outer}::"));
    let owner = |path: &str| {
        modules
            .keys()
            .filter(|module| is_inside(path, module))
            .max_by_key(|it| it.len())
    };
    let mut left = BTreeMap::from_iter(modules.iter().map(|(module, code)| {
        let used = imports(module, code)
            .into_iter()
            .filter_map(|path| owner(&path));
        (
            module,
            BTreeSet::from_iter(used.filter(|it| !is_inside(module, it) && !is_inside(it, module))),
        )
    }));
    loop {
        let before = left.clone();
        let is_used = |module: &String| before.values().any(|used| used.contains(module));
        left.retain(|module, used| {
            is_used(module) && used.iter().any(|it| before.contains_key(it))
        });
        if left.len() == before.len() {
            break;
        }
    }
    assert!(left.is_empty(), "{:?}", left.keys());
}

#[test]
fn the_checks_see_through_braces_and_relative_paths() {
    assert_eq!(
        upward_imports(
            "plan::steps",
            "use crate::{spec::{self, Spec},\n apply::Executor,\n};"
        ),
        ["apply::Executor"]
    );
    assert_eq!(
        upward_imports("storage::run", "super::super::lifecycle::next()"),
        ["lifecycle::next"]
    );
    assert_eq!(effects("spec::text", "use std::{fmt, fs};"), ["std::fs"]);
    assert_eq!(
        effects("plan", "use super::host::progress;"),
        ["crate::host"]
    );
    assert_eq!(effects("plan", "tracing::warn!(\"x\")"), ["tracing::"]);
}
