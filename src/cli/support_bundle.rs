//! `support-bundle`: what a failed boot leaves, as one archive.

use std::fs::{File, Permissions};
use std::io::{IsTerminal, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::Args;
use flate2::Compression;
use flate2::bufread::GzEncoder;

use super::arguments::Sources;
use super::status::Shown;
use super::waterfall::Painter;
use crate::agent::bundle::Bundle;
use crate::host::files;
use crate::input::BadConfiguration;

#[derive(Args)]
pub struct SupportBundle {
    /// The archive to write, or - for stdout. By default it is a new file in /var/tmp
    #[arg(long, short, value_name = "PATH")]
    output: Option<PathBuf>,
    /// Include what your scripts and cloud-init's have printed
    #[arg(long)]
    script_output: bool,
    #[command(flatten)]
    sources: Sources,
}

impl SupportBundle {
    pub async fn execute(self) -> Result<String> {
        let is_to_stdout = self.output.as_deref() == Some(Path::new("-"));
        if is_to_stdout && std::io::stdout().is_terminal() {
            bail!(BadConfiguration::new(
                "stdout is a terminal, which an archive would garble"
            ));
        }
        let host = self.sources.machine.root.host();
        let mut bundle = Bundle::new(&host, &self.sources.config, self.sources.options()).await;
        match Shown::read(&host).await {
            Ok(status) => {
                bundle.add_own("status.txt", &status.text(Painter::PLAIN));
                bundle.add_own("status.json", &super::json(&status)?);
            }
            Err(error) => bundle.note_gap("status", &error),
        }
        let members = bundle.gather(self.script_output).await;

        let time = humantime::format_rfc3339_seconds(host.now()).to_string();
        let name = format!("nodeboot-support-{}", time.replace(['-', ':'], ""));
        let seconds = host.now().duration_since(std::time::UNIX_EPOCH);
        let archive = pack(&name, seconds.unwrap_or_default().as_secs(), members)?;
        if is_to_stdout {
            let mut stdout = std::io::stdout();
            let written = stdout.write_all(&archive).and_then(|()| stdout.flush());
            return written
                .map(|()| String::new())
                .context("cannot write to stdout");
        }
        let usual = || host.path(format!("/var/tmp/{name}-{:04x}.tar.gz", fastrand::u16(..)));
        let path = self.output.clone().unwrap_or_else(usual);
        save(&path, &archive, self.output.is_none())
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok(format!("{}\n", path.display()))
    }
}

/// Anyone may write to /var/tmp, so a name of our own choosing must be new.
fn save(path: &Path, archive: &[u8], must_be_new: bool) -> std::io::Result<()> {
    let mut options = File::options();
    options.write(true).create(true).truncate(true);
    let mut file = (options.create_new(must_be_new).mode(files::PRIVATE)).open(path)?;
    if file.metadata()?.is_file() {
        file.set_permissions(Permissions::from_mode(files::PRIVATE))?;
    }
    file.write_all(archive)
}

fn pack(folder: &str, time: u64, members: Vec<(String, String)>) -> Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, text) in members {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(files::PRIVATE);
        header.set_mtime(time);
        header.set_uid(0);
        header.set_gid(0);
        archive.append_data(&mut header, format!("{folder}/{name}"), text.as_bytes())?;
    }
    let (archive, mut packed) = (archive.into_inner()?, Vec::new());
    let mut encoder = GzEncoder::new(archive.as_slice(), Compression::default());
    std::io::Read::read_to_end(&mut encoder, &mut packed)?;
    Ok(packed)
}
