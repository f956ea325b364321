//! Whether an image has a program, and a version of it that will do.

use std::cell::RefCell;
use std::collections::BTreeMap;

use super::finding::Finding;
use super::image::{Image, PROGRAM_FOLDERS, file_name};
use crate::host::Host;
use crate::host::process::Program;

/// The programs whose version matters: how each is asked for it, and the oldest that will do.
/// One program speaks for its package.
const MINIMUMS: [(&str, &str, &str); 10] = [
    ("systemctl", "--version", "219"),
    ("wipefs", "--version", "2.23"),
    // For `--no-tell-kernel`.
    ("sfdisk", "--version", "2.29"),
    // For `-m uuid=`.
    ("mkfs.xfs", "-V", "4.3"),
    // For `--readonly` and `--select`.
    ("lvm", "version", "2.02.107"),
    ("containerd", "--version", "1.6"),
    ("kubelet", "--version", KUBERNETES),
    ("kubeadm", "version --output=short", KUBERNETES),
    ("k3s", "--version", KUBERNETES),
    ("rke2", "--version", KUBERNETES),
];
const KUBERNETES: &str = "1.29";

pub fn has_minimum(name: &str) -> bool {
    MINIMUMS.iter().any(|(known, ..)| *known == name)
}

#[derive(Clone)]
pub struct Need {
    /// A name or a path.
    pub program: String,
    /// What it is usually called, which a path may not show. The minimums go by this.
    pub name: String,
    pub package: String,
    /// Ends the sentence "it is needed …".
    pub purpose: String,
    /// Most boots go without it.
    pub is_rare: bool,
}

impl Need {
    pub fn new(program: &str, purpose: impl Into<String>) -> Self {
        let name = file_name(program).to_owned();
        Self {
            program: program.to_owned(),
            package: name.clone(),
            name,
            purpose: purpose.into(),
            is_rare: false,
        }
    }

    pub fn in_package(self, package: &str) -> Self {
        let package = package.to_owned();
        Self { package, ..self }
    }
}

pub struct Programs<'a> {
    host: &'a Host,
    image: &'a Image<'a>,
    /// By path, since a large program takes seconds to start off a cold disk.
    versions: RefCell<BTreeMap<String, Option<String>>>,
}

impl<'a> Programs<'a> {
    pub fn new(host: &'a Host, image: &'a Image<'a>) -> Self {
        let versions = RefCell::default();
        Self {
            host,
            image,
            versions,
        }
    }

    pub async fn check(&self, need: &Need) -> Finding {
        let finding = self.judge(need).await;
        if need.is_rare {
            finding.softened()
        } else {
            finding
        }
    }

    async fn judge(&self, need: &Need) -> Finding {
        let (name, package, purpose) = (&need.name, &need.package, &need.purpose);
        let Some(path) = self.image.program(&need.program) else {
            let mut fix = format!("install {package}");
            if *package == need.program {
                fix += &format!(" in one of {}", PROGRAM_FOLDERS.join(":"));
            }
            let detail = format!("there is no {}, which is needed {purpose}", need.program);
            return Finding::failed(name, detail, fix);
        };
        let Some((_, flags, oldest)) = MINIMUMS.iter().find(|(known, ..)| known == name) else {
            return Finding::passed(name, path);
        };
        let fix = format!("install {package} {oldest} or later");
        match self.version(name, &need.program).await {
            Some(version) if numbers(&version) >= numbers(oldest) => {
                Finding::passed(name, format!("{path}, version {version}"))
            }
            Some(version) => {
                let detail = format!(
                    "{path} is version {version}, which is too old; it is needed {purpose}"
                );
                Finding::failed(name, detail, fix)
            }
            // It may be for another architecture, or need its own image's libraries.
            None => {
                let detail = format!("`{path} {flags}` gave no version");
                Finding::failed(name, detail, format!("make sure that it runs, or {fix}"))
                    .softened()
            }
        }
    }

    /// Only programs that are known to do nothing else when asked are started.
    pub async fn version(&self, name: &str, program: &str) -> Option<String> {
        let (_, flags, _) = MINIMUMS.iter().find(|(known, ..)| *known == name)?;
        let path = self.image.program(program)?;
        if let Some(known) = self.versions.borrow().get(&path) {
            return known.clone();
        }
        let real = self.host.path(self.image.resolve(&path)?);
        // Some programs go by the name that they are called by, so a link is kept if it can be.
        let named = self.host.path(&path);
        let is_same = named.canonicalize().ok() == real.canonicalize().ok();
        let program = Program::new(if is_same { named } else { real }.to_string_lossy());
        // lvm prints its version, and then fails if it cannot reach the kernel's driver.
        let output = self.host.output(program.args(flags.split(' '))).await;
        let version = output.ok().and_then(|output| version_in(&output.stdout));
        self.versions.borrow_mut().insert(path, version.clone());
        version
    }
}

/// The first word that starts with a number, as far as it is digits and dots.
pub fn version_in(text: &str) -> Option<String> {
    text.split_whitespace().find_map(|word| {
        let word = word.strip_prefix('v').unwrap_or(word);
        let number = word
            .split(|c: char| !c.is_ascii_digit() && c != '.')
            .next()?;
        (number.starts_with(|c: char| c.is_ascii_digit())).then(|| number.to_owned())
    })
}

fn numbers(version: &str) -> Vec<u64> {
    version.split('.').map_while(|it| it.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_not_taken_from_a_programs_name_or_address() {
        for (text, version) in [
            ("systemd 219\n+PAM +AUDIT", "219"),
            ("k3s version v1.30.2+k3s1 (aa4794b3)", "1.30.2"),
            (
                "containerd github.com/containerd/containerd/v2 v2.1.4 75cb",
                "2.1.4",
            ),
            (
                "containerd github.com/containerd/containerd 1.6.20~ds1",
                "1.6.20",
            ),
            (
                "  LVM version:     2.02.187(2)-RHEL7 (2020-03-24)",
                "2.02.187",
            ),
        ] {
            assert_eq!(version_in(text).as_deref(), Some(version));
        }
        assert!(numbers("2.02.98") < numbers("2.02.107"));
    }

    #[test]
    fn the_manual_states_every_minimum() {
        let manual = include_str!("../../../docs/images.md");
        for (program, _, oldest) in MINIMUMS {
            let is_its_row = |row: &str| {
                row.contains(&format!("`{program}`")) && row.contains(&format!("| {oldest} |"))
            };
            assert!(manual.lines().any(is_its_row), "{program} {oldest}");
        }
    }
}
