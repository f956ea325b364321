//! The commands that need only files.

mod check;
mod convert;
mod size;

use anyhow::Result;

use crate::agent::offline::{self, Checked};
use crate::agent::sources::{self, NamedFile};
use crate::input::{self, BadConfiguration, Loaded};
use crate::plan::rules;
use crate::spec::{Fetched, Spec};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Validate configuration offline, reporting every problem with its file, line and fix
    Check(check::Check),
    /// Print any accepted input as native TOML, and on stderr the fields that have no effect
    Convert {
        /// Layered in the order given; - is stdin
        #[arg(required = true, value_hint = clap::ValueHint::AnyPath)]
        files: Vec<NamedFile>,
        /// Print MIME user data, which also keeps any parts for cloud-init
        #[arg(long)]
        mime: bool,
    },
    /// Print the JSON Schema of the native format, for editors
    Schema,
}

impl Command {
    /// Returns what goes to stdout. Notes for the user go through `tracing`.
    pub fn execute(self) -> Result<String> {
        match self {
            Self::Check(check) => check.execute(),
            Self::Convert { files, mime } => {
                convert::execute(&load(&files, &Fetched::default())?.loaded, mime)
            }
            Self::Schema => schema(),
        }
    }
}

/// Configuration that is valid as far as it goes. Its programs' rules are left to the caller.
pub(super) fn load(files: &[NamedFile], given: &Fetched) -> Result<Checked> {
    let checked = sound(&sources::named(files), given)?;
    require_found(&checked.loaded)?;
    Ok(checked)
}

/// The same, of sources that may hold nothing.
pub(super) fn sound(sources: &[input::Source], given: &Fetched) -> Result<Checked> {
    let checked = offline::check(sources, given, None);
    checked
        .warnings()
        .iter()
        .for_each(|it| tracing::warn!("{it}"));
    require_sound(&checked.loaded)?;
    Ok(checked)
}

fn require_sound(loaded: &Loaded) -> Result<(), BadConfiguration> {
    (loaded.problems.is_empty().then_some(())).ok_or_else(|| BadConfiguration::of(&loaded.problems))
}

fn require_found(loaded: &Loaded) -> Result<(), BadConfiguration> {
    let has_any = loaded.found || loaded.has_cloud_init_parts;
    (has_any.then_some(())).ok_or(BadConfiguration::new(
        "no configuration was found in these files",
    ))
}

/// What the user should know of a valid configuration, a line for each thing.
fn remarks(loaded: &Loaded) -> Vec<String> {
    let mut unused: Vec<_> = loaded.unused.iter().collect();
    unused.sort();
    let unused = (unused.into_iter())
        .map(|field| format!("{}: {} has no effect on a node", field.origin, field.key));
    let fate = if loaded.has_early_scripts() {
        "run early by nodeboot, if the image's cloud-init allows"
    } else {
        "left to cloud-init"
    };
    let left = (loaded.others_parts.iter())
        .filter(|part| part.recipient == input::envelope::Recipient::CloudInit)
        .map(|part| format!("{}: {fate}", part.origin.below(1)));
    let is_wanted = |_: &&String| loaded.spec.cloud_init.early_scripts;
    let hindrance = (loaded.hindrance.iter().filter(is_wanted))
        .map(|why| format!("cloud-init.early-scripts has no effect, because {why}"));
    let gaps = (loaded.gaps.iter()).map(|gap| format!("another source must supply {}", gap.key));
    let nothing = (!loaded.found).then(|| "another source must configure nodeboot".to_owned());
    let said = unused
        .chain(left)
        .chain(hindrance)
        .chain(loaded.remarks.iter().cloned());
    said.chain(gaps).chain(nothing).collect()
}

/// Draft 7 is the one that TOML editors know.
pub fn schema() -> Result<String> {
    let settings = schemars::generate::SchemaSettings::draft07();
    let mut schema = settings.into_generator().into_root_schema_for::<Spec>();
    schema.insert("title".to_owned(), "nodeboot configuration".into());
    if let Some(config) = schema.pointer_mut("/definitions/Kubelet/properties/config") {
        config["properties"] = rules::kubelet::schema::properties();
    }
    Ok(serde_json::to_string_pretty(&schema)? + "\n")
}
