//! The files through which a kernel would show its disks, mounts and swap.

use std::cell::{Cell, RefCell};
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::host::block::mounts::escape;
use crate::host::state::BOOT_FOLDER;

struct Mounted {
    device: String,
    folder: PathBuf,
    target: PathBuf,
    kind: String,
}

pub struct Kernel {
    root: PathBuf,
    minors: Cell<u32>,
    /// The first is the root filesystem.
    mounts: RefCell<Vec<Mounted>>,
    swaps: RefCell<Vec<PathBuf>>,
}

impl Kernel {
    pub fn boot(root: &Path) -> Result<Self> {
        for folder in ["sys/block", "dev", "proc/self"] {
            fs::create_dir_all(root.join(folder))?;
        }
        Ok(Self {
            root: root.canonicalize()?,
            minors: Cell::new(0),
            mounts: RefCell::default(),
            swaps: RefCell::default(),
        })
    }

    pub fn node(&self, name: &str) -> PathBuf {
        self.root.join("dev").join(name)
    }

    fn sys(&self, name: &str) -> PathBuf {
        self.root.join("sys/block").join(name)
    }

    /// The name of one of this kernel's devices. Any other path is an error.
    pub fn name_of(&self, node: &Path) -> Result<String> {
        let node = node.canonicalize()?;
        let name = node.strip_prefix(self.root.join("dev"))?;
        Ok(name.display().to_string())
    }

    pub fn next_minor(&self) -> u32 {
        self.minors.get()
    }

    pub fn add(&self, name: &str, size: u64) -> Result<()> {
        let minor = self.minors.replace(self.minors.get() + 1);
        File::create(self.node(name))?.set_len(size)?;
        self.set(name, "dev", &format!("259:{minor}"))?;
        self.set(name, "size", &(size / 512).to_string())
    }

    pub fn set(&self, name: &str, attribute: &str, value: &str) -> Result<()> {
        let path = self.sys(name).join(attribute);
        fs::create_dir_all(path.parent().context("it has no folder")?)?;
        Ok(fs::write(path, format!("{value}\n"))?)
    }

    pub fn size(&self, name: &str) -> Result<u64> {
        Ok(self.node(name).metadata()?.len())
    }

    /// Shows or hides a device, which may be built on `members`. Its image stays either way.
    pub fn show(&self, name: &str, members: &[String], shown: bool) -> Result<()> {
        let sectors = if shown { self.size(name)? / 512 } else { 0 };
        self.set(name, "size", &sectors.to_string())?;
        for member in members {
            self.set(name, &format!("slaves/{member}"), "")?;
            self.set(member, &format!("holders/{name}"), "")?;
            if !shown {
                fs::remove_file(self.sys(member).join("holders").join(name))?;
            }
        }
        Ok(())
    }

    /// What udev's rules would do for a declared name.
    pub fn link(&self, path: &str, name: &str) -> Result<()> {
        let link = match path.strip_prefix('/') {
            Some(relative) => self.root.join(relative.trim_start_matches('/')),
            None => self.node(path),
        };
        fs::create_dir_all(link.parent().context("it has no folder")?)?;
        if link.symlink_metadata().is_err() {
            symlink(self.node(name), link)?;
        }
        Ok(())
    }

    pub fn blank(&self, name: &str) -> Result<()> {
        let size = self.size(name)?;
        Ok(File::create(self.node(name))?.set_len(size)?)
    }

    pub fn mount_root(&self, device: &str) -> Result<()> {
        self.add_mount(device.to_owned(), Path::new(""), Path::new("/"), "ext4")
    }

    pub fn mount(&self, args: &[String]) -> Result<()> {
        let args: Vec<&str> = args.iter().map(String::as_str).collect();
        match args.as_slice() {
            ["-t", kind, .., node, target] => {
                let device = self.name_of(Path::new(node))?;
                self.add_mount(device, Path::new(""), Path::new(target), kind)
            }
            ["--bind", source, target] => {
                let on = self.mounts.borrow().iter().rev().find_map(|mount| {
                    let folder = Path::new(source).strip_prefix(&mount.target).ok()?;
                    Some((mount.device.clone(), folder, mount.kind.clone()))
                });
                let (device, folder, kind) = on.context("its source is on no filesystem")?;
                self.add_mount(device, folder, Path::new(target), &kind)
            }
            _ => bail!("there is no stand-in for this use of mount"),
        }
    }

    fn add_mount(&self, device: String, folder: &Path, target: &Path, kind: &str) -> Result<()> {
        self.mounts.borrow_mut().push(Mounted {
            device,
            folder: Path::new("/").join(folder),
            target: target.to_owned(),
            kind: kind.to_owned(),
        });
        self.publish()
    }

    pub fn unmount(&self, target: &Path) -> Result<()> {
        (self.mounts.borrow_mut()).retain(|mount| mount.target != target);
        // What was copied there would have gone away with the volume.
        if target.starts_with(self.root.join(BOOT_FOLDER.trim_start_matches('/'))) {
            fs::remove_dir_all(target)?;
        }
        self.publish()
    }

    pub fn set_swap(&self, node: &Path, on: bool) -> Result<()> {
        self.swaps.borrow_mut().retain(|other| other != node);
        self.swaps.borrow_mut().extend(on.then(|| node.to_owned()));
        self.publish()
    }

    pub fn unmount_all(&self) -> Result<()> {
        self.mounts.borrow_mut().truncate(1);
        self.swaps.borrow_mut().clear();
        self.publish()
    }

    fn publish(&self) -> Result<()> {
        let field = |path: &Path| escape(&path.to_string_lossy());
        let mut mountinfo = String::new();
        for (index, mount) in self.mounts.borrow().iter().enumerate() {
            let Mounted { device, kind, .. } = mount;
            let number = fs::read_to_string(self.sys(device).join("dev"))?;
            let (number, folder, target) =
                (number.trim(), field(&mount.folder), field(&mount.target));
            mountinfo +=
                &format!("{index} 0 {number} {folder} {target} rw - {kind} /dev/{device} rw\n");
        }
        fs::write(self.root.join("proc/self/mountinfo"), mountinfo)?;
        let swaps = self.swaps.borrow();
        let swaps: String = swaps.iter().map(|node| field(node) + "\n").collect();
        Ok(fs::write(
            self.root.join("proc/swaps"),
            format!("Filename\n{swaps}"),
        )?)
    }
}
