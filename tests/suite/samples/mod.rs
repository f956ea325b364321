//! Other projects' definitions and samples, from the folder that `NODEBOOT_SAMPLES` names.

mod azure;
mod cce;
mod definitions;
mod documents;
mod eks;

use std::path::PathBuf;

/// These clouds' metadata does not give it, so it is this machine's.
const ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") {
    "arm64"
} else {
    "x86_64"
};

fn sample(path: &str) -> PathBuf {
    PathBuf::from(std::env::var("NODEBOOT_SAMPLES").expect("run tests/run samples")).join(path)
}
