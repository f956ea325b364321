//! The budgets, as ratios taken in one run: `cargo bench [-- ROW...]`.
//!
//! It measures the binary that `NODEBOOT_BINARY` names, or else the static one. It needs root or
//! sudo, and runs with only loopback and with mounts of its own. To add a row, add a file that
//! yields [`Figure`]s, and list it in [`ROWS`].

mod boot;
mod check;
mod eks;
mod files;
mod lifecycle;
mod measure;
#[path = "../../tests/suite/testbed/mod.rs"]
#[allow(dead_code, reason = "only its guests are needed here")]
mod testbed;
mod volumes;

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};

use measure::Figure;

type Row = fn(binary: &Path) -> Result<Vec<Figure>>;

const ROWS: &[(&str, Row)] = &[
    ("eks", eks::figures),
    ("volumes", volumes::figures),
    ("check", check::figures),
    ("files", files::figures),
    ("lifecycle", lifecycle::figures),
    ("boot", boot::figures),
];

const ISOLATED: &str = "NODEBOOT_BENCH_ISOLATED";
const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");

fn main() -> Result<ExitCode> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    // `cargo test --all-targets` starts this too, without the flag.
    if !args.iter().any(|arg| arg == "--bench") {
        println!("nothing was measured; run `cargo bench`");
        return Ok(ExitCode::SUCCESS);
    }
    let usual = Path::new(CHECKOUT).join("target/x86_64-unknown-linux-musl/release/nodeboot");
    let binary = std::env::var_os("NODEBOOT_BINARY").map_or(usual, PathBuf::from);
    let binary = binary.canonicalize().with_context(|| {
        format!(
            "there is no {}; run packaging/build-static",
            binary.display()
        )
    })?;
    let wanted: Vec<&String> = args.iter().filter(|arg| !arg.starts_with('-')).collect();
    let is_wanted = |name: &str| wanted.is_empty() || wanted.iter().any(|one| *one == name);
    if std::env::var_os(ISOLATED).is_none() {
        let mut offline = Command::new(Path::new(CHECKOUT).join("tests/testbed/offline"));
        offline
            .arg("root")
            .arg(std::env::current_exe()?)
            .args(&args);
        // Cargo's folders would slow the start of each program that a row is compared with.
        offline.env_remove("LD_LIBRARY_PATH");
        if is_wanted("boot") {
            offline.envs(boot::environment(&binary)?);
        }
        return Err(offline.env(ISOLATED, "1").exec().into());
    }

    let is_row = |word: &&String| ROWS.iter().any(|(name, _)| name == word);
    anyhow::ensure!(wanted.iter().all(is_row), "no row has that name");
    println!("{}\n", binary.display());
    let mut all_hold = true;
    for (name, row) in ROWS.iter().filter(|(name, _)| is_wanted(name)) {
        let figures = row(&binary).with_context(|| format!("cannot measure {name}"))?;
        // At once, since the boots take over an hour.
        println!("{}", measure::table(&figures));
        all_hold &= figures.iter().all(Figure::holds);
    }
    Ok(ExitCode::from(u8::from(!all_hold)))
}
