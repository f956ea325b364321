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
    /// Every pull of an image.
    Registry(Trouble),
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
pub struct Faults {
    all: watch::Sender<Vec<Fault>>,
    struck: watch::Sender<Vec<Fault>>,
}

impl Faults {
    pub fn begin(&self, fault: Fault) {
        self.all.send_modify(|all| all.push(fault));
    }

    /// Another of the same kind may still be in force.
    pub fn end(&self, fault: Fault) {
        self.all.send_modify(|all| {
            if let Some(index) = all.iter().position(|it| *it == fault) {
                all.remove(index);
            }
        });
    }

    pub fn has(&self, fault: Fault) -> bool {
        self.all.borrow().contains(&fault)
    }

    /// The first fault that `pick` takes up, which has then struck.
    pub fn find<T>(&self, mut pick: impl FnMut(Fault) -> Option<T>) -> Option<T> {
        let (fault, found) = (self.all.borrow().iter()).find_map(|it| Some((*it, pick(*it)?)))?;
        if !self.has_struck(fault) {
            self.struck.send_modify(|all| all.push(fault));
        }
        Some(found)
    }

    fn has_struck(&self, fault: Fault) -> bool {
        self.struck.borrow().contains(&fault)
    }

    /// Whether it needed a call or a program to strike at, and met none.
    pub fn has_missed(&self, fault: Fault) -> bool {
        matches!(
            fault,
            Fault::Replies(..) | Fault::Scripts(_) | Fault::Tool(..) | Fault::Registry(_)
        ) && !self.has_struck(fault)
    }

    pub async fn until(&self, is_met: impl Fn(&[Fault]) -> bool) {
        let _ = self.all.subscribe().wait_for(|all| is_met(all)).await;
    }
}
