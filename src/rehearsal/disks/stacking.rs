//! Stand-ins for mdadm and LVM. Each array or logical volume is an image of its own.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail};

use super::fake_superblock;
use super::kernel::Kernel;
use crate::host::block::superblock::{ARRAY_MEMBER, GROUP_MEMBER};

#[derive(Clone)]
struct Stacked {
    device: String,
    /// `group/name` for a logical volume, and the path given to mdadm for an array.
    title: String,
    members: Vec<String>,
}

#[derive(Default)]
pub struct Stacks {
    groups: RefCell<BTreeMap<String, Vec<String>>>,
    devices: RefCell<Vec<Stacked>>,
}

impl Stacks {
    pub fn run(&self, kernel: &Kernel, program: &str, args: &[String]) -> Result<String> {
        let disks = args.iter().map(|arg| kernel.name_of(Path::new(arg)));
        let disks: Vec<String> = disks.flatten().collect();
        let words: Vec<&str> = args.iter().map(String::as_str).collect();
        let label = |kind| {
            let uuid = fake_superblock::uuid_among(args)?;
            (disks.iter())
                .try_for_each(|disk| fake_superblock::write(&kernel.node(disk), kind, uuid))
        };
        match words.as_slice() {
            ["--create", title, ..] => {
                label(ARRAY_MEMBER)?;
                let level = words.iter().find_map(|word| word.strip_prefix("--level="));
                let device = self.add(kernel, "md", title, disks.clone())?;
                kernel.set(&device, "md/level", level.unwrap_or_default())?;
            }
            ["--assemble", title, ..] | ["lvchange", .., title] => {
                self.show(kernel, true, |one| one.title == *title)?;
            }
            ["--stop", _] => self.show(kernel, false, |one| disks.contains(&one.device))?,
            ["pvcreate", ..] => label(GROUP_MEMBER)?,
            ["vgcreate", group, ..] => {
                self.groups.borrow_mut().insert((*group).to_owned(), disks);
            }
            ["lvcreate", _, "--name", name, .., group] => {
                let members = self.groups.borrow().get(*group).cloned();
                let members = members.context("there is no such group")?;
                let device = self.add(kernel, "dm-", &format!("{group}/{name}"), members)?;
                let mapped = [group, name].map(|part| part.replace('-', "--"));
                kernel.set(&device, "dm/name", &mapped.join("-"))?;
            }
            ["vgchange", .., group] => {
                self.show(kernel, false, |one| name_in(group, one).is_some())?;
            }
            ["lvs", .., group] => {
                let devices = self.devices.borrow();
                let names = devices.iter().filter_map(|one| name_in(group, one));
                return Ok(names.collect::<Vec<_>>().join("\n"));
            }
            ["pvs", ..] => return self.physical_volumes(kernel),
            _ => bail!("there is no stand-in for this use of {program}"),
        }
        Ok(String::new())
    }

    fn add(
        &self,
        kernel: &Kernel,
        kind: &str,
        title: &str,
        members: Vec<String>,
    ) -> Result<String> {
        let device = format!("{kind}{}", kernel.next_minor());
        kernel.add(&device, super::USUAL_SIZE)?;
        kernel.show(&device, &members, true)?;
        self.devices.borrow_mut().push(Stacked {
            device: device.clone(),
            title: title.to_owned(),
            members,
        });
        Ok(device)
    }

    fn show(&self, kernel: &Kernel, shown: bool, which: impl Fn(&Stacked) -> bool) -> Result<()> {
        let devices = self.devices.borrow();
        let mut chosen = devices.iter().filter(|one| which(one));
        chosen.try_for_each(|one| kernel.show(&one.device, &one.members, shown))
    }

    fn physical_volumes(&self, kernel: &Kernel) -> Result<String> {
        let mut report = String::new();
        for (group, disks) in self.groups.borrow().iter() {
            for node in disks.iter().map(|disk| kernel.node(disk)) {
                if let Some(label) = fake_superblock::read(&node)? {
                    report += &format!("{group} {} {}\n", label.uuid, node.display());
                }
            }
        }
        Ok(report)
    }

    /// Forgets all that was built on these disks.
    pub fn lose(&self, kernel: &Kernel, disks: &[String]) -> Result<()> {
        let is_lost = |members: &[String]| members.iter().any(|member| disks.contains(member));
        self.show(kernel, false, |one| is_lost(&one.members))?;
        self.devices
            .borrow_mut()
            .retain(|one| !is_lost(&one.members));
        (self.groups.borrow_mut()).retain(|_, members| !is_lost(members));
        Ok(())
    }
}

fn name_in<'a>(group: &str, stacked: &'a Stacked) -> Option<&'a str> {
    stacked.title.strip_prefix(group)?.strip_prefix('/')
}
