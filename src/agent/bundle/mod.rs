//! Gathering a support bundle. Whatever cannot be had is named in the bundle, and stops nothing.

mod journal;
mod redaction;
mod secrets;

use std::time::Duration;

use anyhow::{Context, Error, Result};
use futures_util::future::join_all;

use super::options::Options;
use super::sources::NamedFile;
use crate::apply::cloud_init;
use crate::apply::manifest::Manifest;
use crate::host::files::{self, Snapshot};
use crate::host::process::Program;
use crate::host::{Host, progress};
use crate::plan::masking::{log, mask_file};
use journal::Source;
use redaction::Redactor;

/// The machine may be about to go, and a broken one has programs that hang.
const TIMEOUT: Duration = Duration::from_secs(15);

/// Neither `systemctl status` nor `cat` is among them, since they show command lines and variables.
const LISTINGS: [(&str, &str); 7] = [
    ("kernel.txt", "uname -a"),
    (
        "disks/lsblk.txt",
        "lsblk -o NAME,SIZE,TYPE,RO,FSTYPE,UUID,MOUNTPOINT,MODEL,SERIAL",
    ),
    ("disks/space.txt", "df --local --human-readable"),
    ("disks/inodes.txt", "df --local --inodes"),
    (
        "units/all.txt",
        "systemctl list-units --all --full --no-pager",
    ),
    ("units/jobs.txt", "systemctl list-jobs --full --no-pager"),
    (
        "units/states.txt",
        "systemctl show --property=Id,LoadState,ActiveState,SubState,Result,ExecMainStatus,NRestarts,\
         ConditionResult,UnitFileState,FragmentPath,DropInPaths nodeboot.service \
         nodeboot-watch.service kubelet.service k3s-agent.service rke2-agent.service \
         containerd.service crio.service cloud-final.service",
    ),
];

const KERNEL_FILES: [(&str, &str); 3] = [
    ("disks/mounts.txt", "/proc/self/mountinfo"),
    ("disks/swaps.txt", "/proc/swaps"),
    ("disks/mdstat.txt", "/proc/mdstat"),
];

const CLOUD_INIT_OUTPUT: &str = "/var/log/cloud-init-output.log";
const LONGEST_LOG: usize = 4 << 20;

pub struct Bundle {
    host: Host,
    redactor: Redactor,
    manifest: Manifest,
    /// By name. All text passes the redactor on its way in.
    members: Vec<(String, String)>,
    gaps: String,
}

impl Bundle {
    /// Learns the secrets first. `options` are an error where the cloud cannot be told.
    pub async fn new(host: &Host, config: &[NamedFile], options: Result<Options>) -> Self {
        let mut bundle = Self {
            host: host.clone(),
            redactor: Redactor::default(),
            manifest: Manifest::default(),
            members: Vec::new(),
            gaps: String::new(),
        };
        match Manifest::load(host) {
            Ok(manifest) => bundle.manifest = manifest,
            Err(error) => bundle.note_gap("the managed files", &error),
        }
        let doubts;
        (bundle.redactor, doubts) = secrets::learn(host, config, options, &bundle.manifest).await;
        for doubt in doubts {
            bundle.gaps.extend([&doubt, "\n"]);
            progress::warn(doubt);
        }
        bundle
    }

    /// Adds text that nodeboot wrote, in which nothing need be guessed at.
    pub fn add_own(&mut self, name: &str, text: &str) {
        self.members
            .push((name.to_owned(), self.redactor.hide_known(text)));
    }

    pub fn note_gap(&mut self, what: &str, error: &Error) {
        self.gaps += &format!("{what}: {error:#}\n");
    }

    /// Gives every member's name and text.
    pub async fn gather(mut self, has_script_output: bool) -> Vec<(String, String)> {
        self.add_own("version.txt", concat!(env!("CARGO_PKG_VERSION"), "\n"));
        let host = self.host.clone();
        let listings = LISTINGS.map(|(_, command)| output(&host, command));
        let journals = Source::ALL.map(|source| read_journal(&host, source));
        let (listings, journals) = tokio::join!(join_all(listings), join_all(journals));
        for ((name, _), text) in LISTINGS.into_iter().zip(listings) {
            self.add(name, text.map(|text| log::mask(&text)));
        }
        for (source, text) in Source::ALL.into_iter().zip(journals) {
            let kept = text.map(|text| source.sift(&text, has_script_output));
            self.add(&format!("journals/{}.txt", source.name()), kept);
        }
        for (name, path) in KERNEL_FILES {
            let text = host.attribute(path).map(|text| log::mask(&text));
            text.iter().for_each(|text| self.add_own(name, text));
        }
        if has_script_output {
            let text = files::read(&host.path(CLOUD_INIT_OUTPUT)).map(Option::unwrap_or_default);
            let text = text.map(|bytes| log::mask(&tail(&bytes)));
            self.add("cloud-init-output.txt", text);
        }
        self.add_files();
        let gaps = std::mem::take(&mut self.gaps);
        self.add_own("not-gathered.txt", &gaps);
        self.members
    }

    fn add(&mut self, name: &str, text: Result<String>) {
        match text {
            Ok(text) => self.add_own(name, &text),
            Err(error) => self.note_gap(name, &error),
        }
    }

    /// The managed files and a few others, with an index. A private one is only in the index.
    fn add_files(&mut self) {
        let mut entries = std::mem::take(&mut self.manifest.0);
        for path in ["/etc/fstab", "/etc/os-release"] {
            entries.entry(path.to_owned()).or_default();
        }
        let mut index = String::new();
        for (path, entry) in entries {
            let file = match Snapshot::of(&self.host.path(&path)) {
                Ok(Some(file)) => file,
                Ok(None) => {
                    index += &format!("---- {path}: absent\n");
                    continue;
                }
                Err(error) => {
                    self.note_gap(&path, &error);
                    continue;
                }
            };
            // One that was written as private is so still, whatever its mode has become.
            let is_private = file.is_private() || entry.masked.is_some();
            let text = String::from_utf8_lossy(&file.bytes);
            let text = mask_file(&path, &text).filter(|_| !is_private);
            let is_edited = !entry.digests.is_empty() && !entry.wrote(Some(&file));
            let edited = if is_edited { ", edited since" } else { "" };
            let shown = if text.is_some() {
                "included"
            } else {
                "private"
            };
            index += &format!("{:04o} {path}: {shown}{edited}\n", file.mode);
            text.iter()
                .for_each(|text| self.add_own(&format!("files{path}"), text));
        }
        self.add_own("files.txt", &index);
        let failed = cloud_init::result(&self.host).map(|modules| match modules {
            Some(modules) => format!("finished; failed modules: [{}]\n", modules.join(", ")),
            None => "not finished, or not running\n".to_owned(),
        });
        self.add("cloud-init.txt", failed);
    }
}

async fn output(host: &Host, command: &str) -> Result<String> {
    let mut words = command.split(' ');
    let program = Program::new(words.next().context("there is no command")?).args(words);
    let output = host.output(program.timeout(TIMEOUT)).await?;
    // `df` and `lsblk` fail over one bad device, and still list the rest.
    if output.stdout.is_empty() {
        return output.success(command);
    }
    Ok(output.stdout)
}

/// Fewer lines are asked for if they prove too many to take, or too slow.
async fn read_journal(host: &Host, source: Source) -> Result<String> {
    match output(host, &source.command(10_000)).await {
        Err(_) => output(host, &source.command(500)).await,
        text => text,
    }
}

/// The last whole lines that fit. Part of a line could hold part of a secret, which would be missed.
fn tail(bytes: &[u8]) -> String {
    let start = match bytes.len().checked_sub(LONGEST_LOG) {
        Some(start) => (bytes.iter().skip(start).position(|it| *it == b'\n')).map(|at| start + at),
        None => Some(0),
    };
    let kept = start.and_then(|start| bytes.get(start..));
    String::from_utf8_lossy(kept.unwrap_or_default()).into_owned()
}
