//! A rehearsal's disks: image files behind a made-up `/sys` and `/dev`.
//!
//! Programs that work on an image are really run where they are installed. Those that need a
//! kernel, or are missing, have stand-ins.

mod attaching;
mod fake_superblock;
mod kernel;
mod stacking;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use anyhow::{Context, Result};

use super::clock::FastForward;
use super::shape::Shape;
use crate::host::process::{Output, Program, RealRunner, Runner, on_path};
use crate::host::progress;
use crate::spec::{Cloud, Spec};
use attaching::Attached;
use kernel::Kernel;
use stacking::Stacks;

/// An odd size, so that no `size` selector means it.
const USUAL_SIZE: u64 = 1000 << 20;
/// mkfs would really write a good part of a gigabyte to a larger image.
const LARGEST_FORMATTED: u64 = 128 << 30;

const ON_IMAGES: [&str; 6] = [
    "mkfs.xfs",
    "mkfs.ext4",
    "mkswap",
    "blkid",
    "wipefs",
    "e2fsck",
];
const NEEDING_A_KERNEL: [&str; 12] = [
    "mount",
    "umount",
    "swapon",
    "swapoff",
    "mdadm",
    "lvm",
    "xfs_growfs",
    "resize2fs",
    "sfdisk",
    "partx",
    "chown",
    "restorecon",
];

pub struct SimulatedDisks {
    kernel: Kernel,
    stacks: Stacks,
    /// Every disk but the root disk.
    data: Vec<String>,
    instance_store: Vec<String>,
    /// Clear this for stand-ins only, which are quicker.
    pub runs_programs: Cell<bool>,
    /// Images whose superblock is a stand-in's, which no real program would accept.
    faked: RefCell<BTreeSet<PathBuf>>,
}

impl SimulatedDisks {
    /// Makes, under `root`, the machine's own disks and a blank one for all that `specs` name.
    pub fn attach(root: &Path, specs: &[&Spec], cloud: Cloud, shape: &Shape) -> Result<Self> {
        let kernel = Kernel::boot(root)?;
        let Attached {
            data,
            instance_store,
        } = attaching::all(&kernel, specs, cloud, shape)?;
        Ok(Self {
            kernel,
            stacks: Stacks::default(),
            data,
            instance_store,
            runs_programs: Cell::new(true),
            faked: RefCell::default(),
        })
    }

    /// Runs or stands in for a storage program. Gives the program back if it is not one.
    pub async fn run(
        &self,
        program: Program,
        time: &FastForward,
    ) -> Result<Result<Output>, Program> {
        let name = program.name.as_str();
        if !ON_IMAGES.contains(&name) && !NEEDING_A_KERNEL.contains(&name) {
            return Err(program);
        }
        let args: Vec<String> =
            (program.args.iter().map(|arg| arg.display().to_string())).collect();
        let may_run = self.runs_programs.get() && ON_IMAGES.contains(&name);
        if may_run && on_path(name).is_some() && self.suits_real_program(&args) {
            let _pace = time.suspend();
            return Ok(RealRunner.run(program).await);
        }
        progress::simulated();
        Ok(self.stand_in(name, &args).map(|stdout| Output {
            status: ExitStatus::from_raw(0),
            stdout,
            ..Output::default()
        }))
    }

    /// An option may name a file or a device, which could be outside the scratch folder.
    fn suits_real_program(&self, args: &[String]) -> bool {
        let (options, images) = self.split_off_images(args);
        let names_more = |word: &String| {
            let keys = ["dev=", "device=", "name=", "file", "-z"];
            word.contains('/') || keys.iter().any(|key| word.contains(key))
        };
        let is_fit = |image: &Path| {
            image.metadata().is_ok_and(|m| m.len() <= LARGEST_FORMATTED)
                && !self.faked.borrow().contains(image)
        };
        !images.is_empty()
            && images.iter().map(Path::new).all(is_fit)
            && !options.iter().any(names_more)
    }

    /// A program's options, and the images that follow them.
    fn split_off_images<'a>(&self, args: &'a [String]) -> (&'a [String], &'a [String]) {
        let is_option = |word: &String| self.kernel.name_of(Path::new(word)).is_err();
        args.split_at(args.iter().rposition(is_option).map_or(0, |at| at + 1))
    }

    fn stand_in(&self, name: &str, args: &[String]) -> Result<String> {
        let last = Path::new(args.last().context("it has no arguments")?);
        let fake = |kind: &str| {
            self.kernel.name_of(last)?;
            self.faked.borrow_mut().insert(last.to_owned());
            fake_superblock::write(last, kind, fake_superblock::uuid_among(args)?)
        };
        match name {
            "mkfs.xfs" => fake("xfs")?,
            "mkfs.ext4" => fake("ext4")?,
            "mkswap" => fake("swap")?,
            "wipefs" if args.iter().any(|arg| arg == "--all") => {}
            "wipefs" | "blkid" => {
                let images = self.split_off_images(args).1.iter().map(Path::new);
                let kinds = images.map(|image| Ok(fake_superblock::kind_of(image)? + "\n"));
                return kinds.collect();
            }
            "mount" => self.kernel.mount(args)?,
            "umount" => self.kernel.unmount(last)?,
            "swapon" | "swapoff" => self.kernel.set_swap(last, name == "swapon")?,
            "mdadm" | "lvm" => {
                let members = args.iter().map(PathBuf::from);
                let members = members.filter(|path| self.kernel.name_of(path).is_ok());
                self.faked.borrow_mut().extend(members);
                return self.stacks.run(&self.kernel, name, args);
            }
            _ => {}
        }
        Ok(String::new())
    }

    /// Shows the data disks to the kernel, or hides them.
    pub fn show(&self, shown: bool) -> Result<()> {
        (self.data.iter()).try_for_each(|name| self.kernel.show(name, &[], shown))
    }

    /// Gives the first data disk someone's data, with no filesystem around it.
    pub fn occupy(&self) -> Result<()> {
        let node = self
            .kernel
            .node(self.data.first().context("there is no data disk")?);
        let image = std::fs::File::options().write(true).open(node)?;
        Ok(image.write_all_at("someone's data\n".repeat(1000).as_bytes(), 0)?)
    }

    /// What a reboot does: nothing is mounted.
    pub fn restart(&self) -> Result<()> {
        self.kernel.unmount_all()
    }

    /// After a stop and start, instance store is blank too.
    pub fn stop_and_start(&self) -> Result<()> {
        self.restart()?;
        self.stacks.lose(&self.kernel, &self.instance_store)?;
        (self.instance_store.iter()).try_for_each(|name| self.kernel.blank(name))
    }
}
