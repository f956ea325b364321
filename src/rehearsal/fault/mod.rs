//! What can go wrong on a simulated machine. `rehearse --fault` and the tests share these.

pub mod named;
pub mod replies;

use tokio::sync::watch;

use replies::{BadReply, Service};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// This many requests in a hundred get the reply.
    Replies(Service, BadReply, u8),
    /// The Node registers, and stays NotReady.
    NotReady,
    /// No pod may be evicted.
    DisruptionBudget,
    /// The kernel has not yet seen any disk but the root disk.
    AbsentDisks,
    /// The first data disk is given someone's data, which stays.
    OccupiedDisk,
    /// Every script but the `failed` ones.
    Scripts(Trouble),
    /// The programs whose names start with this.
    Tool(&'static str, Trouble),
    /// The record of this name is overwritten, and stays so.
    DamagedRecord(&'static str),
    /// No record can be saved.
    FullDisk,
    /// Writes to the root disk wait.
    StalledDisk,
    /// The machine's clock is ahead by this many seconds.
    ClockStep(i32),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    Fails,
    Hangs,
}

/// The faults that are in force.
#[derive(Clone, Default)]
pub struct Faults(watch::Sender<Vec<Fault>>);

impl Faults {
    pub fn begin(&self, fault: Fault) {
        self.0.send_modify(|all| all.push(fault));
    }

    /// Another of the same kind may still be in force.
    pub fn end(&self, fault: Fault) {
        self.0.send_modify(|all| {
            if let Some(index) = all.iter().position(|it| *it == fault) {
                all.remove(index);
            }
        });
    }

    pub fn has(&self, fault: Fault) -> bool {
        self.0.borrow().contains(&fault)
    }

    pub fn find<T>(&self, pick: impl FnMut(Fault) -> Option<T>) -> Option<T> {
        self.0.borrow().iter().copied().find_map(pick)
    }

    pub async fn until(&self, is_met: impl Fn(&[Fault]) -> bool) {
        let _ = self.0.subscribe().wait_for(|all| is_met(all)).await;
    }
}
