//! Other projects' definitions and samples, from the folder that `NODEBOOT_SAMPLES` names.

mod azure;
mod cce;
mod definitions;
mod documents;
mod eks;

use std::path::PathBuf;

fn sample(path: &str) -> PathBuf {
    PathBuf::from(std::env::var("NODEBOOT_SAMPLES").expect("run tests/run samples")).join(path)
}
