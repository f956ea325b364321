//! Takes a filesystem to its mount point and its binds. Nothing here can lead to a format.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::carry;
use super::filesystem::{self, Provided};
use super::job::Job;
use super::ledger::Settled;
use super::mount_units;
use super::place::{Place, make_folder};
use super::run::Run;
use super::writers;
use crate::host::block::mounts::Mounts;
use crate::host::process::Program;
use crate::host::process::mount::{self, PlainMount, TIMEOUT};
use crate::host::{progress, retry};
use crate::plan::systemd::unit_name;
use crate::spec::volume::MountPoint;

const BUSY_TIMEOUT: Duration = Duration::from_secs(5);
const MOST_COPIES: usize = 2;

struct Mounting<'a> {
    run: &'a Run<'a>,
    job: &'a Job<'a>,
    provided: &'a Provided,
    /// This filesystem has been here before, so the directory has been carried over.
    is_known: bool,
    settled: Settled,
    notes: Vec<String>,
}

/// Says what it did.
pub async fn place(run: &Run<'_>, job: &Job<'_>, provided: &Provided) -> Result<String> {
    let (uuid, device, kind) = (
        provided.uuid,
        &provided.device,
        job.volume.filesystem.word(),
    );
    let known = (run.ledger.entry(&job.title).settled).filter(|settled| settled.uuid == uuid);
    let mut mounting = Mounting {
        run,
        job,
        provided,
        is_known: known.is_some(),
        settled: known.unwrap_or_default(),
        notes: vec![match provided.formatted {
            Some(reason) => format!("formatted {device} as {kind} ({reason})"),
            None => format!("reused {kind} on {device}"),
        }],
    };
    mounting.settled.uuid = uuid;
    match &job.mount {
        Some(mount) => mounting.mount_all(mount).await?,
        None => mounting.swap_on().await?,
    }
    job.record(run, mounting.settled)?;
    Ok(mounting.notes.join(", "))
}

/// Another program can keep a mount busy for a moment, as one does that looks at every mount.
pub async fn unmount(run: &Run<'_>, target: &Path) -> Result<()> {
    if Mounts::read(run.host)?.at(target).is_none() {
        return Ok(());
    }
    let mut outcome = Ok(String::new());
    let attempt = async || {
        outcome = run
            .tool(Program::new("umount").arg(target).timeout(TIMEOUT))
            .await;
        Ok(outcome.is_ok().then_some(()))
    };
    retry::poll(Duration::from_millis(100), BUSY_TIMEOUT, attempt).await?;
    outcome.map(drop)
}

impl Mounting<'_> {
    async fn swap_on(&mut self) -> Result<()> {
        let is_on =
            || Ok::<_, anyhow::Error>(Mounts::read(self.run.host)?.is_swap(&self.provided.device));
        if !is_on()? {
            let flags = swap_flags(&self.job.mount_options(&self.settled));
            let swapon = Program::new("swapon").timeout(TIMEOUT).args(flags);
            let outcome = self.run.tool(swapon.arg(&self.provided.device.node)).await;
            if !is_on()? {
                outcome?;
            }
        }
        Ok(())
    }

    async fn mount_all(&mut self, mount: &MountPoint) -> Result<()> {
        let (run, volume) = (self.run, self.job.volume);
        let configured = volume.mount.as_ref().unwrap_or(mount);
        run.order.after_parents(configured).await?;
        let top = Place::of(run, mount)?;
        run.order.claim(mount, &top.point).await?;
        self.mount_top(&top).await?;
        self.grow(&top, &top.real).await;
        self.set_ownership(&top).await?;
        run.order.conclude(mount, true);

        let job = self.job;
        for bind in job.points().skip(1) {
            run.order.after_parents(bind).await?;
            let (place, folder) = (Place::of(run, bind)?, bind.last_part());
            run.order.claim(bind, &place.point).await?;
            self.bind(&top, folder, &place).await?;
            run.order.conclude(bind, true);
        }
        Ok(())
    }

    async fn mount_top(&mut self, top: &Place) -> Result<()> {
        let (run, device) = (self.run, &self.provided.device);
        let staging = self.job.staging(run.host);
        unmount(run, &staging).await?;
        let is_mounted = top.shows(run.host, device, "")?;
        if self.provided.formatted.is_none() && !(is_mounted && self.is_known) {
            self.settled.cloned =
                filesystem::has_twin(run.host, device, self.provided.uuid).await?;
        }
        if self.settled.cloned {
            let note = "another disk has its UUID, so it has no line in fstab";
            self.notes.push(note.to_owned());
        }
        let mut was_carried = false;
        if !is_mounted {
            self.make_way(top).await?;
            if !self.is_known && self.may_carry() && carry::is_worth_carrying(&top.real) {
                make_folder(&staging)?;
                self.mount_on(&staging).await?;
                let carried = self.fill(top, &staging).await;
                let unmounted = unmount(run, &staging).await;
                was_carried = carried?;
                unmounted?;
                self.notes.push(if was_carried {
                    format!("carried {} over", top.point)
                } else {
                    "kept what it holds".to_owned()
                });
            }
            let outcome = self.mount_on(&top.real).await;
            self.confirm(top, "", outcome)?;
        }
        if !self.job.is_read_only() {
            carry::tidy(self.run.host, &top.real).await?;
        }
        if !self.is_known && !was_carried {
            self.label_for_selinux(top).await;
        }
        Ok(())
    }

    /// Fills the filesystem at `staging` from its place, unless it has content. Says whether it did.
    async fn fill(&mut self, top: &Place, staging: &Path) -> Result<bool> {
        carry::tidy(self.run.host, staging).await?;
        if carry::has_content(staging)? {
            return Ok(false);
        }
        // The disk may have been enlarged because the last copy did not fit.
        self.grow(top, staging).await;
        self.carry(top, staging, None).await.map(|()| true)
    }

    /// A copy counts only if the place's services stayed down while it was made.
    async fn carry(&self, place: &Place, volume: &Path, folder: Option<&str>) -> Result<()> {
        let (point, mut restarted) = (&place.point, Vec::new());
        for _ in 0..MOST_COPIES {
            carry::draft(self.run.host, &place.real, volume).await?;
            restarted = self.run.vacate_again(point.as_str()).await?;
            if restarted.is_empty() {
                return carry::commit(self.run.host, &place.real, volume, folder).await;
            }
        }
        let units = restarted.join(" and ");
        bail!("cannot carry {point} over: something keeps starting {units}, which writes to it")
    }

    async fn bind(&mut self, top: &Place, folder: &str, place: &Place) -> Result<()> {
        let (run, device) = (self.run, &self.provided.device);
        if self.is_known && !place.shows(run.host, device, folder)? {
            let unit = unit_name(place.point.as_str(), "mount");
            mount_units::await_job(run.host, &unit).await;
        }
        if place.shows(run.host, device, folder)? {
            return Ok(());
        }
        self.make_way(place).await?;
        let source = top.real.join(folder);
        ensure!(!source.is_symlink(), "{} is a link", source.display());
        let places = run.ledger.entry(&self.job.title).places;
        let was_bound = self.is_known && places.contains(&place.point.to_string());
        let is_new = !was_bound && !carry::has_entries(&source);
        let carries = is_new && self.may_carry() && carry::is_worth_carrying(&place.real);
        if carries {
            self.carry(place, &top.real, Some(folder)).await?;
            self.notes.push(format!("carried {} over", place.point));
        }
        make_folder(&source)?;
        let mount = Program::new("mount")
            .arg("--bind")
            .args([&source, &place.real]);
        let outcome = run.tool(mount).await.map(drop);
        self.confirm(place, folder, outcome)?;
        if is_new && !carries {
            self.label_for_selinux(place).await;
        }
        Ok(())
    }

    fn may_carry(&self) -> bool {
        self.job.volume.carry_over && !self.job.is_read_only()
    }

    /// Leaves the place an ordinary directory that no service is writing to.
    async fn make_way(&self, place: &Place) -> Result<()> {
        let (run, point) = (self.run, &place.point);
        let device = &self.provided.device;
        let mut earlier = place.mounts_in_the_way(run, device).await?;
        if place.may_be_in_use(&earlier) {
            run.vacate(point.as_str()).await?;
            // Asked again, since a service mounts and unmounts until it has stopped.
            earlier = place.mounts_in_the_way(run, device).await?;
        }
        for target in &earlier {
            unmount(run, target).await?;
        }
        // A guard does not hold a service back while its place is a mount point.
        if !earlier.is_empty() {
            run.vacate_again(point.as_str()).await?;
        }
        if carry::has_entries(&place.real) {
            writers::warn(run.host, place).await;
        }
        if !self.is_known {
            self.job.forget_old_mount(run, place).await?;
        }
        make_folder(&place.real)
    }

    async fn mount_on(&self, target: &Path) -> Result<()> {
        let kind = self.job.volume.filesystem.word();
        let options = self.job.mount_options(&self.settled);
        let device = &self.provided.device;
        // The program is slower, but it knows the options and the names of logical volumes, and
        // says more of what is wrong with an old filesystem.
        if options.is_empty() && device.is_plain() && self.provided.formatted.is_some() {
            let mount = PlainMount {
                kind,
                device: device.node.clone(),
                target: target.to_owned(),
                lock: self.run.tool_lock().await?.share()?,
            };
            return self.run.host.programs.mount(mount).await;
        }
        let mount = mount::program(kind, &options, &device.node, target);
        self.run.tool(mount).await.map(drop)
    }

    /// What the kernel shows counts for more than mount's status: systemd may have been first.
    fn confirm(&self, place: &Place, folder: &str, outcome: Result<()>) -> Result<()> {
        let device = &self.provided.device;
        if place.shows(self.run.host, device, folder)? {
            return Ok(());
        }
        outcome?;
        bail!("{device} does not show on {} after mounting", place.point)
    }

    /// A filesystem that cannot be grown still serves, and the next run tries again.
    async fn grow(&mut self, top: &Place, mounted_at: &Path) {
        let (job, provided) = (self.job, self.provided);
        if !job.may_grow(&self.settled) {
            return;
        }
        match filesystem::grow(self.run, job, provided, mounted_at).await {
            Ok(grew) => {
                self.notes
                    .extend(grew.then(|| "grew it to fill the disk".to_owned()));
                self.settled.fills = job.disk.size;
            }
            Err(error) => progress::warn(format!("cannot grow {}: {error:#}", top.point)),
        }
    }

    async fn set_ownership(&mut self, top: &Place) -> Result<()> {
        if let Some(owner) = self.job.new_owner(&self.settled) {
            // A static binary cannot look up users that come from a directory service.
            let chown = Program::new("chown").args(["--", &owner]).arg(&top.real);
            self.run.tool(chown).await?;
        }
        self.settled.owner = self.job.volume.owner.as_ref().map(ToString::to_string);
        if let Some(mode) = self.job.new_mode(&self.settled, Some(top.real.metadata()?)) {
            fs::set_permissions(&top.real, Permissions::from_mode(mode))
                .with_context(|| format!("cannot set the mode of {}", top.point))?;
        }
        self.settled.mode = self.job.volume.mode.map(|mode| mode.bits());
        Ok(())
    }

    /// A new filesystem has no label, and policy goes by the path at which it shows.
    async fn label_for_selinux(&self, place: &Place) {
        let is_on = self
            .run
            .host
            .kernel_path("/sys/fs/selinux/enforce")
            .exists();
        if is_on && !self.job.is_read_only() {
            let restorecon = Program::new("restorecon").arg(&place.real);
            if let Err(error) = self.run.tool(restorecon).await {
                progress::warn(format!("{} has no SELinux label: {error:#}", place.point));
            }
        }
    }
}

/// The options that mean anything to swapon, as flags, since its `-o` needs util-linux 2.26.
fn swap_flags(options: &[String]) -> Vec<String> {
    let flag = |option: &String| match option.split_once('=').unwrap_or((option, "")) {
        ("pri", number) if number.parse::<u16>().is_ok() => Some(format!("--priority={number}")),
        ("discard", "once" | "pages") => Some(format!("--{option}")),
        ("discard", _) => Some("--discard".to_owned()),
        _ => None,
    };
    options.iter().filter_map(flag).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn swap_options_become_flags_that_an_old_swapon_takes() {
        let options = ["sw", "pri=10", "pri=-1", "discard", "discard=once"].map(str::to_owned);
        let flags = ["--priority=10", "--discard", "--discard=once"];
        assert_eq!(super::swap_flags(&options), flags);
    }
}
