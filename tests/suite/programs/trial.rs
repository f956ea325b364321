//! Asking nodeboot and a real program about the same configuration, and comparing their answers.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Mutex;

use serde_json::Value;
use tempfile::TempDir;

use super::count;
use crate::support::{Machine, Ran, nodeboot};

/// A kubelet sleeps for most of the time that it takes.
const WORKERS: usize = 4;

pub type Files = BTreeMap<String, String>;

/// A real program in a sandbox.
pub struct Program {
    child: Child,
    verdicts: BufReader<ChildStdout>,
}

impl Program {
    pub fn start(kind: &str, paths: &[&Path]) -> Self {
        let tests = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests");
        let mut command = Command::new(tests.join("testbed/sandbox"));
        command
            .arg(tests.join("suite/programs/try"))
            .arg(kind)
            .args(paths);
        let mut child = (command.stdin(Stdio::piped()).stdout(Stdio::piped()))
            .spawn()
            .unwrap();
        let verdicts = BufReader::new(child.stdout.take().unwrap());
        Self { child, verdicts }
    }

    /// The error has its last words.
    pub fn takes(&mut self, files: &Files, arguments: &[String]) -> Result<(), String> {
        let folder = TempDir::new().unwrap();
        for (path, text) in files.iter().filter(|it| it.0.starts_with("/etc/")) {
            let path = folder.path().join(format!("files{path}"));
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        std::fs::write(folder.path().join("arguments"), arguments.join("\n")).unwrap();
        writeln!(
            self.child.stdin.as_ref().unwrap(),
            "{}",
            folder.path().display()
        )
        .unwrap();
        let mut line = String::new();
        self.verdicts.read_line(&mut line).unwrap();
        match line.trim_end() {
            "taken" => Ok(()),
            other => Err(other
                .strip_prefix("refused")
                .expect("the sandbox ended")
                .to_owned()),
        }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        let _ = self.child.wait();
    }
}

/// `X.Y.Z`, as the program prints it.
pub fn version_of(program: &Path) -> String {
    let printed = Ran::of(Command::new(program).arg("--version"))
        .exits(0)
        .stdout;
    let mut words = printed.split(|it: char| !it.is_ascii_digit() && it != '.');
    words
        .find(|it| it.matches('.').count() == 2)
        .unwrap()
        .to_owned()
}

pub struct Opinion {
    pub is_refused: bool,
    /// Or refused.
    pub is_caught: bool,
    pub words: String,
    /// What the node would write, unless it is refused.
    pub files: Option<Files>,
}

/// What `check --strict` says with `flag`, which names the machine's version of the program.
pub fn opinion(machine: &Machine, config: &Value, flag: &str) -> Opinion {
    machine.configure(&config.to_string());
    let mut check = nodeboot();
    check.args(["check", "--strict", "--json", flag]);
    let checked = Ran::of(check.arg(machine.path("etc/nodeboot/config.toml")));
    let shown: Value = serde_json::from_str(&checked.stdout).unwrap();
    let is_refused = shown["problems"].get(0).is_some();
    let planned = machine.nodeboot("plan --json");
    assert_eq!(
        planned.code,
        if is_refused { 2 } else { 0 },
        "{config}\n{}",
        planned.stderr
    );
    let files = (!is_refused).then(|| {
        let files = planned.json()["files"].as_array().unwrap().clone();
        let text = |file: &Value, key: &str| file[key].as_str().unwrap().to_owned();
        files
            .iter()
            .map(|it| (text(it, "path"), text(it, "content")))
            .collect()
    });
    Opinion {
        is_refused,
        is_caught: checked.code == 2,
        words: format!("{} {}", shown["problems"], shown["warnings"]),
        files,
    }
}

pub struct Case {
    pub name: String,
    pub has_stray_key: bool,
    pub opinion: Opinion,
    pub verdict: Result<(), String>,
}

/// Each worker makes its own means of trying a recipe.
pub fn try_all<R: Send, T: FnMut(R) -> Case>(
    recipes: Vec<R>,
    worker: impl Fn() -> T + Sync,
) -> Vec<Case> {
    let (recipes, cases) = (Mutex::new(recipes.into_iter()), Mutex::new(Vec::new()));
    let next = || recipes.lock().unwrap().next();
    std::thread::scope(|scope| {
        for _ in 0..WORKERS {
            scope.spawn(|| {
                let own = Vec::from_iter(std::iter::from_fn(next).map(worker()));
                cases.lock().unwrap().extend(own);
            });
        }
    });
    cases.into_inner().unwrap()
}

/// Prints the figures, and each case in which the two differ.
pub fn assert_agreement(program: &str, cases: &[Case]) {
    let (taken, refused): (Vec<_>, Vec<_>) = cases.iter().partition(|it| it.verdict.is_ok());
    let plain = Vec::from_iter(taken.iter().copied().filter(|it| !it.has_stray_key));
    let mut report = String::new();
    let mut list = |title: &str, all: &[&Case], is_listed: fn(&Opinion) -> bool| {
        let listed = Vec::from_iter(all.iter().filter(|it| is_listed(&it.opinion)));
        report += &format!("{program}: {} of {} {title}\n", listed.len(), all.len());
        for Case {
            name,
            opinion,
            verdict,
            ..
        } in &listed
        {
            report += &format!(
                "  {name}\n    {}\n",
                verdict.as_ref().err().unwrap_or(&opinion.words)
            );
        }
        listed.len()
    };
    let stopped = list("that it takes are refused", &taken, |it| it.is_refused);
    let warned = list(
        "that it takes, with no stray key, get a warning",
        &plain,
        |it| it.is_caught,
    );
    let missed = list("that it refuses pass --strict", &refused, |it| {
        !it.is_caught
    });
    // Past the harness, which shows nothing of a test that passes.
    std::io::stderr().write_all(report.as_bytes()).unwrap();
    assert!(
        (30..=70).contains(&(refused.len() * 100 / cases.len())),
        "about half must be bad"
    );
    // Without `--full` there are so few that a single warning would be over 2%.
    let most_warned = (plain.len() / 50).max(count(1, 0) as usize);
    assert!(stopped == 0 && warned <= most_warned && missed * 50 <= refused.len());
}
