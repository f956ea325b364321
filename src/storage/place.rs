//! A directory that a volume covers, and what may stand in the way of that.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::run::Run;
use super::{carry, links};
use crate::host::Host;
use crate::host::block::access::uuid_on;
use crate::host::block::mounts::Mounts;
use crate::host::block::{self, Disk};
use crate::plan::guard::{owners_of, users_of};
use crate::spec::volume::{MountPoint, Volume};

/// Covering one of these hides no disk.
const WITHOUT_A_DISK: [&str; 3] = ["tmpfs", "ramfs", "overlay"];

pub struct Place {
    /// The mount point with its links resolved, as the kernel and systemd will name it.
    pub point: MountPoint,
    /// The same, given `--root`.
    pub real: PathBuf,
}

impl Place {
    pub fn of(run: &Run, configured: &MountPoint) -> Result<Self> {
        let point = links::resolve(&run.root, configured)?;
        let real = point.under(&run.root);
        Ok(Self { point, real })
    }

    /// Whether this folder of the device's filesystem is what shows here.
    pub fn shows(&self, host: &Host, device: &Disk, folder: &str) -> Result<bool> {
        let (mounts, root) = (Mounts::read(host)?, Path::new("/").join(folder));
        let top = mounts.at(&self.real);
        Ok(top.is_some_and(|mount| mount.number == device.number && mount.root == root))
    }

    /// Whether a service may be using it, given the mounts that are in the way.
    pub fn may_be_in_use(&self, in_the_way: &[PathBuf]) -> bool {
        !in_the_way.is_empty()
            || carry::has_entries(&self.real)
            || owners_of(self.point.path()).next().is_some()
    }

    /// The mounts on and beneath this place that are to be taken away once its users are stopped,
    /// innermost first: nodeboot's own and containerd's scratch ones. Any other is an error, since
    /// it would be hidden.
    pub async fn mounts_in_the_way(&self, run: &Run<'_>, device: &Disk) -> Result<Vec<PathBuf>> {
        let mut own = Vec::new();
        for mount in Mounts::read(run.host)?.all.iter().rev() {
            let is_on_top = mount.target == self.real;
            // The kubelet binds its folder onto itself, to make it a shared mount.
            let is_itself = mount.root == mount.target || mount.root == self.point.path();
            let is_harmless = is_on_top && (is_itself || WITHOUT_A_DISK.contains(&&*mount.kind));
            if !mount.target.starts_with(&self.real) || is_harmless {
                continue;
            }
            // containerd unpacks each layer in one, and leaves it behind if it is stopped meanwhile.
            let is_scratch = mount
                .target
                .parent()
                .is_some_and(|it| it.ends_with("tmpmounts"));
            if is_scratch && !users_of(self.point.path(), &run.spec.consumers).is_empty() {
                own.push(mount.target.clone());
                continue;
            }
            let disks = block::list(run.host)?;
            let mut all = disks.iter().flat_map(Disk::with_partitions);
            let is_own = match all.find(|disk| disk.number == mount.number) {
                Some(_) if !run.former_places.contains(&mount.target) => false,
                Some(disk) if disk.number == device.number => true,
                Some(disk) => {
                    (uuid_on(run.host, disk).await).is_some_and(|u| run.former_uuids.contains(&u))
                }
                None => false,
            };
            if !is_own {
                let (source, target) = (mount.source.display(), mount.target.display());
                bail!("{source} is mounted on {target}, and {device} would hide it");
            }
            own.push(mount.target.clone());
        }
        Ok(own)
    }
}

/// Fails if the volume could never be mounted, so that no disk is changed for it.
pub fn check(run: &Run<'_>, volume: &Volume) -> Result<()> {
    for point in volume.mount_points() {
        run.order.check(point)?;
        // What is there now says nothing of what a parent's volume holds.
        if !run.order.has_parent(point) {
            let place = Place::of(run, point)?;
            let nearest = place.real.ancestors().find(|path| path.exists());
            ensure!(
                nearest.is_none_or(Path::is_dir),
                "{point} is, or lies beneath, a file that is not a directory"
            );
        }
    }
    Ok(())
}

/// Makes a folder and those above it, open to all whatever the umask.
pub fn make_folder(path: &Path) -> Result<()> {
    let missing: Vec<&Path> = path.ancestors().take_while(|p| !p.is_dir()).collect();
    for folder in missing.into_iter().rev() {
        fs::create_dir(folder)
            .and_then(|()| fs::set_permissions(folder, Permissions::from_mode(0o755)))
            .with_context(|| format!("cannot make the directory {}", folder.display()))?;
    }
    Ok(())
}
