//! From sources to a Spec: read each into a layer, merge the layers, and check the whole.

mod hoist;
mod merge;
mod native;
mod problem;
pub mod source;
pub mod tree;
pub mod typed;
pub mod yaml;

pub use problem::{BadConfiguration, Problem};
pub use source::Source;

use crate::spec::{Flaw, Spec};
use tree::{Node, Origin, Table, Value};

pub struct Loaded {
    /// All that was sound. Act on it only if [`Loaded::verdict`] allows.
    pub spec: Spec,
    /// The merged layers, in the native format's shape.
    pub tree: Node,
    pub problems: Vec<Problem>,
    /// What a boot needs that no source gave.
    pub gaps: Vec<Problem>,
    /// Doubtful things that stop nothing.
    pub warnings: Vec<String>,
    /// Whether any source spoke to nodeboot at all.
    pub found: bool,
    /// Whether there are parts for cloud-init to run.
    pub has_cloud_init_parts: bool,
}

pub fn load(sources: &[Source]) -> Loaded {
    let mut loaded = Loaded {
        spec: Spec::default(),
        tree: Node::new(Value::Table(Table::new()), &Origin::whole("configuration")),
        problems: Vec::new(),
        gaps: Vec::new(),
        warnings: Vec::new(),
        found: false,
        has_cloud_init_parts: false,
    };
    for source in sources {
        if let Some(mut layer) = loaded.layer_of(source) {
            loaded.found = true;
            hoist::hoist(&mut layer);
            merge::merge(&mut loaded.tree, layer);
        }
    }
    let every_source_was_read = loaded.problems.is_empty();
    loaded.spec = typed::read(&mut loaded.tree, &mut loaded.problems).unwrap_or_default();
    loaded.problems.extend(loaded.located(loaded.spec.flaws()));
    if every_source_was_read {
        loaded.gaps = loaded.located(loaded.spec.gaps());
    }
    let rank = |origin: &Origin| {
        sources
            .iter()
            .position(|source| *source.name == *origin.source)
    };
    (loaded.problems).sort_by_key(|problem| (rank(&problem.origin), problem.origin.line));
    loaded
}

impl Loaded {
    /// Whether a node may boot from this.
    pub fn verdict(&self) -> Result<(), BadConfiguration> {
        if !self.problems.is_empty() || !self.gaps.is_empty() {
            return Err(BadConfiguration::of(self.problems.iter().chain(&self.gaps)));
        }
        if !self.found {
            return Err(BadConfiguration::new(
                "no configuration was found in /etc/nodeboot, --config or user data",
            ));
        }
        Ok(())
    }

    /// Whether a top-level section was read without a fault, whatever else is wrong.
    pub fn is_sound(&self, section: &str) -> bool {
        let faulty = (self.problems.iter()).any(|problem| problem.key.starts_with(section));
        !faulty && self.tree.child(section).is_some()
    }

    /// Gives flaws their file and line, leaving out those that only follow from a rejection.
    pub fn located(&self, flaws: Vec<Flaw>) -> Vec<Problem> {
        (flaws.into_iter())
            .filter(|flaw| !self.tree.nearest(&flaw.path).holds_rejected())
            .map(|flaw| Problem::locate(&self.tree, flaw))
            .collect()
    }

    fn layer_of(&mut self, source: &Source) -> Option<Node> {
        let origin = Origin::whole(&source.name);
        let text = match &source.bytes {
            Err(error) => Err((
                format!("cannot be read: {error}"),
                "check the path and its mode",
            )),
            Ok(bytes) if bytes.len() > source::SIZE_LIMIT => {
                Err(("is larger than 4 MiB".to_owned(), "move bulk out of it"))
            }
            Ok(bytes) => (str::from_utf8(bytes))
                .map_err(|_| ("is not UTF-8 text".to_owned(), "save it as UTF-8")),
        };
        let text = match text {
            Ok(text) => text.trim_start_matches('\u{feff}').replace("\r\n", "\n"),
            Err((message, fix)) => {
                self.problems.push(Problem::new(&origin, message, fix));
                return None;
            }
        };
        if text.starts_with("#!") || text.starts_with("#cloud-config") {
            self.has_cloud_init_parts = true;
            return None;
        }
        if text.trim().is_empty() {
            return None;
        }
        native::parse(&text, &origin, &mut self.problems)
    }
}
