//! nodeboot's own units: reporting to the one that started it, and stopping them.

use std::cell::RefCell;

use anyhow::Result;
use sd_notify::NotifyState;

use crate::apply::inventory::Inventory;
use crate::apply::{Executor, cloud_init};
use crate::host::Host;
use crate::host::lock::{self, Lock};
use crate::plan::flavor::gated_units;
use crate::plan::gate;
use crate::plan::resource::{Resource, Unit};
use crate::plan::systemd::{RUN_UNIT, WATCH_UNIT};

/// A lock that keeps a unit waiting, and so all that is ordered after it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Hold {
    /// The stand-in for nodeadm-config.service, and so cloud-init's `bootcmd` and `write_files`.
    Config,
    /// nodeboot-files.service, and so cloud-init's scripts.
    Files,
    /// The stand-in for nodeadm-run.service, until the kubelet has started.
    Start,
}

impl Hold {
    const ALL: [Self; 3] = [Self::Config, Self::Files, Self::Start];

    fn lock(self, host: &Host) -> Result<Lock> {
        let name = match self {
            Self::Config => "config.lock",
            Self::Files => "files.lock",
            Self::Start => "start.lock",
        };
        Lock::named(host, name)
    }

    pub fn is_held(self, host: &Host) -> Result<bool> {
        Ok(self.lock(host)?.holder().is_some())
    }
}

#[derive(Default)]
pub struct Holds(RefCell<Vec<(Hold, Lock)>>);

impl Holds {
    pub fn release(&self, hold: Hold) {
        self.0.borrow_mut().retain(|(held, _)| *held != hold);
    }

    pub fn release_up_to(&self, last: Hold) {
        self.0.borrow_mut().retain(|(held, _)| *held > last);
    }
}

/// Later versions of cloud-init have a notify socket of their own, which its scripts inherit.
pub fn is_by_unit(host: &Host) -> bool {
    host.variables.get("NOTIFY_SOCKET").is_some() && !cloud_init::is_our_caller(host)
}

/// Lets the units ordered after ours go ahead, as soon as the gate is there to stop the kubelet.
/// From then on nothing in systemd waits for nodeboot, so no script can deadlock with it.
pub async fn report_started(host: &Host) -> Result<Holds> {
    if !is_by_unit(host) {
        return Ok(Holds::default());
    }
    let gate = gate::install(&Inventory::as_it_is(host), &gated_units());
    Executor::offline(host).apply(&gate).await?;
    let mut held = Vec::new();
    for hold in Hold::ALL {
        held.extend(hold.lock(host)?.try_take()?.map(|lock| (hold, lock)));
    }
    sd_notify::notify(&[NotifyState::Ready])?;
    Ok(Holds(RefCell::new(held)))
}

/// Whether one of nodeboot's units has the machine's lock, and so stopping them would free it.
pub fn holds_lock(host: &Host) -> bool {
    let holder = Lock::named(host, lock::MACHINE)
        .ok()
        .and_then(|it| it.holder());
    let groups = holder.and_then(|id| host.attribute(format!("/proc/{id}/cgroup")));
    groups.is_some_and(|groups| {
        [RUN_UNIT, WATCH_UNIT]
            .iter()
            .any(|unit| groups.contains(unit))
    })
}

/// Stops nodeboot's units and every kubelet for this boot. They stay enabled.
pub async fn stop_all(host: &Host) -> Result<()> {
    let own = [WATCH_UNIT, RUN_UNIT].map(|name| {
        Resource::Unit(Unit::Stop {
            name: name.to_owned(),
            unless: None,
        })
    });
    let all = own
        .into_iter()
        .chain(gated_units().into_iter().flat_map(gate::shut));
    Executor::offline(host).apply(&Vec::from_iter(all)).await
}
