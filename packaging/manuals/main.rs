//! Writes the man pages, shell completions and JSON Schema into a folder that stands for
//! `/usr/share`. It is an example target so that the generators stay out of the binary.

mod configuration;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;
use nodeboot::testing::{Cli, schema};

const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/nodeboot"),
    (Shell::Zsh, "zsh/site-functions/_nodeboot"),
    (Shell::Fish, "fish/vendor_completions.d/nodeboot.fish"),
];

fn main() -> Result<()> {
    let share = std::env::args_os().nth(1).context("usage: manuals DIR")?;
    let share = PathBuf::from(share);

    let pages = share.join("man/man1");
    fs::create_dir_all(&pages)?;
    clap_mangen::generate_to(Cli::command(), pages)?;
    for (shell, path) in COMPLETIONS {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Cli::command(), "nodeboot", &mut script);
        write(&share.join(path), &script)?;
    }
    let schema = schema()?;
    let page = configuration::page(&serde_json::from_str(&schema)?);
    write(&share.join("man/man5/nodeboot.toml.5"), page.as_bytes())?;
    write(&share.join("nodeboot/schema.json"), schema.as_bytes())
}

fn write(path: &Path, content: &[u8]) -> Result<()> {
    fs::create_dir_all(path.parent().context("no folder")?)?;
    Ok(fs::write(path, content)?)
}
