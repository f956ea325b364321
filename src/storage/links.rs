//! Where a mount point's links lead, which is what the kernel and systemd will call it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};

use crate::spec::ValueProblem;
use crate::spec::volume::MountPoint;

/// As many as the kernel follows.
const MOST_LINKS: u8 = 40;

/// `root` is the node's, with its own links resolved.
pub fn resolve(root: &Path, configured: &MountPoint) -> Result<MountPoint> {
    let real = without_links(&configured.under(root), MOST_LINKS)
        .with_context(|| format!("the links in {configured} lead nowhere"))?;
    let inside = real.strip_prefix(root).ok().and_then(Path::to_str);
    let inside = inside.with_context(|| format!("{configured} leads out of the node's root"))?;
    (format!("/{inside}").parse())
        .map_err(|why: ValueProblem| anyhow!(why.message))
        .with_context(|| format!("{configured} leads to /{inside}"))
}

/// The path, or a link's target, need not exist yet.
fn without_links(path: &Path, links_left: u8) -> Option<PathBuf> {
    if let Ok(real) = path.canonicalize() {
        return Some(real);
    }
    let folder = without_links(path.parent()?, links_left)?;
    let entry = folder.join(path.file_name()?);
    match entry.read_link() {
        Ok(target) => without_links(&folder.join(target), links_left.checked_sub(1)?),
        Err(_) => Some(entry),
    }
}
