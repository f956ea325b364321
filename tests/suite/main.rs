//! Every test that drives nodeboot from outside, in one binary so that it links once.
//!
//! `samples`, `services`, `programs`, `disks`, `cluster`, `guest` and `packages` are tiers.
//! Their tests carry `#[ignore = "needs …; run tests/run"]`, so that `cargo test` alone needs
//! nothing. A test whose name starts with `full_` runs only under `tests/run --full`.

mod support;
mod testbed;

mod cli;
mod formats;
mod layers;

mod cluster;
mod disks;
mod guest;
mod packages;
mod programs;
mod samples;
mod services;
