//! The signatures that wipefs sees on a disk. With no option to erase, it only lists them.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::{OnceCell, RwLock, SetOnce};
use tokio::time::timeout;

use crate::host::Host;
use crate::host::block::Disk;
use crate::host::process::Program;

/// The longest that a batch waits for disks whose starts are still being read.
const GATHERING: Duration = Duration::from_millis(50);
/// The longest that a disk which hangs can hold up the others in its batch.
const BATCH_TIMEOUT: Duration = Duration::from_secs(2);
/// wipefs takes its disks one after another, and none goes on until it has ended.
const MOST_IN_A_BATCH: usize = 4;

/// As blkid names them.
pub type Kinds = BTreeSet<String>;

pub async fn of(host: &Host, disk: &Disk) -> Result<Kinds> {
    let rows = host.run(listing(std::slice::from_ref(&disk.node))).await?;
    Ok(kinds(&rows))
}

/// Disks whose starts read as blank at about the same time are listed together. That starts fewer
/// programs, and they then share one write of their intents too.
#[derive(Default)]
pub struct Batches {
    next: RefCell<Rc<Batch>>,
    /// Shared by the disks whose starts are still being read.
    expected: RwLock<()>,
}

#[derive(Default)]
struct Batch {
    nodes: RefCell<Vec<PathBuf>>,
    closed: SetOnce<()>,
    has_none: OnceCell<bool>,
}

impl Batches {
    /// Until the result is dropped, the next batch waits a little for this disk.
    pub fn expect_disk(&self) -> impl Sized {
        self.expected.try_read()
    }

    /// For a disk that is likely to have no signature. A listing does not say whose each row is,
    /// so after any row or any failure, each disk of the batch is asked about alone.
    pub async fn of(&self, host: &Host, disk: &Disk) -> Result<Kinds> {
        let batch = self.next.borrow().clone();
        batch.nodes.borrow_mut().push(disk.node.clone());
        if batch.nodes.borrow().len() == MOST_IN_A_BATCH {
            self.close(&batch);
        }
        let look = async || {
            tokio::select! {
                biased;
                _ = batch.closed.wait() => {}
                _ = timeout(GATHERING, self.expected.write()) => self.close(&batch),
            }
            let nodes = batch.nodes.borrow().clone();
            let rows = host.run(listing(&nodes).timeout(BATCH_TIMEOUT)).await;
            rows.is_ok_and(|rows| kinds(&rows).is_empty())
        };
        if *batch.has_none.get_or_init(look).await {
            return Ok(BTreeSet::new());
        }
        of(host, disk).await
    }

    /// No disk may join a batch whose listing has begun.
    fn close(&self, batch: &Batch) {
        if batch.closed.set(()).is_ok() {
            self.next.take();
        }
    }
}

/// Before util-linux 2.31, wipefs has no other format.
fn listing(nodes: &[PathBuf]) -> Program {
    let mut wipefs = Program::new("wipefs").arg("--parsable").args(nodes);
    // glibc then keeps one disk's buffers for the next, which saves a third of the time.
    (wipefs.variables).push(("MALLOC_TOP_PAD_".to_owned(), (4 << 20).to_string()));
    wipefs
}

/// The last column of each line but an older version's heading. A label before it may hold commas.
/// A line of any other shape still counts as a signature, so it cannot pass for a blank disk.
fn kinds(listing: &str) -> Kinds {
    let is_row = |line: &&str| !["", "# offset,uuid,label,type"].contains(line);
    let rows = listing.lines().map(str::trim).filter(is_row);
    let last = rows.filter_map(|row| row.rsplit(',').next());
    last.map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use async_trait::async_trait;
    use futures_util::future::join_all;
    use tokio::time::sleep;

    use super::*;
    use crate::host::process::script::Script;
    use crate::host::process::{Output, Runner};

    const RUN_TIME: Duration = Duration::from_millis(10);

    /// Notes each command, and sees a signature on the disk called `signed`.
    #[derive(Default)]
    struct Wipefs(RefCell<Vec<String>>);

    #[async_trait(?Send)]
    impl Runner for Wipefs {
        async fn run(&self, program: Program) -> Result<Output> {
            let line = program.to_string().replace("wipefs --parsable ", "");
            let stdout = "0x0,,,xfs\n".repeat(line.matches("signed").count());
            self.0.borrow_mut().push(line);
            sleep(RUN_TIME).await;
            Ok(Output {
                stdout,
                ..Output::default()
            })
        }

        fn start_script(&self, _: &str, _: Program, _: &Path) -> Result<Box<dyn Script>> {
            unreachable!()
        }
    }

    /// How many signatures each disk has, and the calls, given how long each takes to be read.
    async fn list(disks: &[(&str, u64)]) -> (Vec<usize>, Vec<String>) {
        let (wipefs, batches) = (Rc::new(Wipefs::default()), Batches::default());
        let mut host = Host::new("/");
        host.programs = wipefs.clone();
        let found = join_all(disks.iter().map(async |(name, milliseconds)| {
            let expected = batches.expect_disk();
            sleep(Duration::from_millis(*milliseconds)).await;
            drop(expected);
            let disk = Disk {
                node: name.into(),
                ..Disk::default()
            };
            batches.of(&host, &disk).await.unwrap().len()
        }));
        (found.await, wipefs.0.take())
    }

    #[tokio::test(start_paused = true)]
    async fn a_batch_waits_only_a_little_and_takes_no_disk_once_it_is_being_listed() {
        let disks = [
            ("a", 1),
            ("b", 2),
            ("c", 3),
            ("d", 4),
            ("e", 40),
            ("signed", 95),
        ];
        let (found, calls) = list(&disks).await;
        assert_eq!(found, [0, 0, 0, 0, 0, 1]);
        assert_eq!(calls, ["a b c d", "e", "signed", "signed"]);
    }

    #[tokio::test(start_paused = true)]
    async fn disks_that_come_at_one_moment_are_each_listed_once() {
        let (_, calls) = list(&["a", "b", "c", "d", "e", "f"].map(|name| (name, 1))).await;
        let mut listed = Vec::from_iter(calls.iter().flat_map(|it| it.split(' ')));
        listed.sort_unstable();
        assert_eq!((calls.len(), &*listed.concat()), (2, "abcdef"));
    }

    #[tokio::test(start_paused = true)]
    async fn a_signature_in_a_batch_counts_against_its_own_disk_alone() {
        let (found, calls) = list(&[("a", 1), ("signed", 2), ("b", 3)]).await;
        assert_eq!(found, [0, 1, 0]);
        assert_eq!(calls, ["a signed b", "a", "signed", "b"]);
    }

    #[test]
    fn signatures_are_read_from_old_and_new_wipefs_and_nothing_else_is_blank() {
        let rows = "0x438,0b7c,a,b\\x20c,ext4\n0x1fe,,,dos\n";
        for heading in ["", "# offset,uuid,label,type\n"] {
            let found = kinds(&format!("{heading}{rows}"));
            assert_eq!(Vec::from_iter(found), ["dos", "ext4"]);
        }
        assert!(kinds("").is_empty());
        for odd in ["0x0,,,\n", "# something new\n", "a warning\n"] {
            assert!(!kinds(odd).is_empty(), "{odd}");
        }
    }
}
