//! Whole lives of the real `run` and `watch` under seeded faults, with the promises checked after.
//!
//! `NODEBOOT_SEED=7` plays that seed alone, and prints its schedule and history.

mod declared;
mod history;
mod machine;
mod promises;
mod schedule;
mod witness;
mod world;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;

use history::History;
use schedule::Schedule;
use tempfile::TempDir;

fn live(schedule: &Schedule) -> History {
    // In memory where there is such a folder, since a life makes hundreds of durable writes.
    let root = TempDir::new_in("/dev/shm")
        .or_else(|_| TempDir::new())
        .unwrap();
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().start_paused(true);
    #[cfg(tokio_unstable)]
    runtime.rng_seed(tokio::runtime::RngSeed::from_bytes(
        &schedule.seed.to_le_bytes(),
    ));
    fastrand::seed(schedule.seed);
    let root_path = root.path().canonicalize().unwrap();
    runtime
        .build()
        .unwrap()
        .block_on(world::live(schedule, &root_path))
}

fn verdict(schedule: &Schedule) -> Result<(), String> {
    let history = catch_unwind(AssertUnwindSafe(|| live(schedule)));
    promises::check(&schedule.setup, &history.map_err(|_| "it panicked")?)
}

fn keep_the_promises(seeds: Range<u64>) {
    if let Ok(seed) = std::env::var("NODEBOOT_SEED") {
        let schedule = Schedule::new(seed.parse().unwrap());
        let history = live(&schedule);
        println!("{schedule}{history}");
        return promises::check(&schedule.setup, &history).unwrap();
    }
    let (seeds, failures) = (Mutex::new(seeds), Mutex::new(Vec::new()));
    let next = || seeds.lock().unwrap().next();
    let work = || {
        while let Some(schedule) = next().map(Schedule::new) {
            if let Err(broken) = verdict(&schedule) {
                failures
                    .lock()
                    .unwrap()
                    .push(format!("{broken}\n{schedule}"));
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(work);
        }
    });
    let failures = failures.into_inner().unwrap();
    assert!(
        failures.is_empty(),
        "{} seed(s) failed. Set NODEBOOT_SEED to replay one.\n{}",
        failures.len(),
        failures.join("\n")
    );
}

#[test]
fn the_promises_hold_through_lives_of_mixed_faults() {
    let is_full = std::env::var_os("NODEBOOT_FULL").is_some();
    keep_the_promises(if is_full { 0..10_000 } else { 0..200 });
}

#[test]
fn a_start_of_cces_kubelet_that_hangs_does_not_hold_up_a_termination() {
    for schedule in [8193, 8750].map(Schedule::new) {
        let text = schedule.to_string();
        assert!(
            schedule.setup.is_cces && text.contains(r#""systemctl", Hangs"#),
            "{text}"
        );
        assert_eq!(verdict(&schedule), Ok(()), "{text}");
    }
}

#[test]
fn a_seed_replays_the_same_life() {
    let outline = |history: History| {
        let entries = history.entries.into_iter();
        Vec::from_iter(entries.map(|it| (it.at, std::mem::discriminant(&it.event), it.sight)))
    };
    for schedule in (0..20).map(Schedule::new) {
        assert!(
            outline(live(&schedule)) == outline(live(&schedule)),
            "it differs; does RUSTFLAGS override .cargo/config.toml?\n{schedule}"
        );
    }
}
