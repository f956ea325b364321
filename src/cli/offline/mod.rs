//! The commands that need only files.

use std::path::PathBuf;

use anyhow::Result;

use crate::input::{self, BadConfiguration, Source};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Validate configuration offline, reporting every problem with its file, line and fix
    Check {
        /// Layered in the order given
        #[arg(required = true)]
        files: Vec<PathBuf>,
    },
}

impl Command {
    /// Returns what goes to stdout. Notes for the user go through `tracing`.
    pub fn execute(self) -> Result<String> {
        let Self::Check { files } = self;
        let sources: Vec<Source> = files.iter().map(|path| Source::file(path)).collect();
        let loaded = input::load(&sources);
        if !loaded.problems.is_empty() {
            return Err(BadConfiguration::of(&loaded.problems).into());
        }
        let gaps = loaded
            .gaps
            .iter()
            .map(|gap| format!("another source must supply {}\n", gap.key));
        Ok(gaps.collect::<String>() + "valid\n")
    }
}
