//! From sources to a Spec: read each into a layer, merge the layers, and check the whole.

pub mod call;
mod dispatch;
pub mod emit;
mod encoding;
pub mod envelope;
mod flags;
mod formats;
mod layering;
mod merge;
mod native;
mod nodeconfig;
mod normalize;
mod notes;
mod scripts;
pub mod source;
mod syntax;
mod yaml;

pub use crate::document::problem::{BadConfiguration, Problem};
pub use layering::{Branches, Choices};
pub use notes::Unused;
pub use source::Source;

use crate::document::tree::{Budget, Node, Origin, Table, Value};
use crate::document::{problem, typed};
use crate::spec::{Fetched, FlavorName, KeyProblem, Spec};
use call::{Call, Tool};
use envelope::{Part, Recipient};
use layering::Layering;
use notes::Notes;
use scripts::Scripts;

/// Where the call of `nodeadm init` or `bootstrap.sh` comes from, which is the last source.
#[derive(Clone, Copy)]
pub enum Handover<'a> {
    /// On a node: what a stand-in has saved, if anything.
    Saved(Option<&'a Call>),
    /// Before launch: what the scripts among the sources would do.
    Foreseen,
}

/// All that sources are read with.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub handover: Handover<'a>,
    pub branches: Branches<'a>,
    /// It has what includes gave.
    pub fetched: Option<&'a Fetched>,
}

impl<'a> From<Handover<'a>> for Context<'a> {
    fn from(handover: Handover<'a>) -> Self {
        Self {
            handover,
            branches: Branches::None,
            fetched: None,
        }
    }
}

/// The rules that depend on what nodeboot does with a Spec.
pub struct Rules {
    pub problems: fn(&Spec) -> Vec<KeyProblem>,
    /// What a boot needs that a Spec lacks.
    pub gaps: fn(&Spec) -> Vec<KeyProblem>,
}

pub struct Loaded {
    /// All that was sound. Act on it only if [`Loaded::validate`] allows.
    pub spec: Spec,
    /// The merged layers in the native format's shape, with includes and overrides as written.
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
    /// Why nodeboot could not run those in its place.
    pub hindrance: Option<String>,
    /// The parts that are cloud-init's, or some other program's.
    pub others_parts: Vec<Part>,
    /// Fields that have no effect on a node.
    pub unused: Vec<Unused>,
    /// What `check` says of a configuration that is neither wrong nor doubtful.
    pub remarks: Vec<String>,
    /// The call that was foreseen in a script.
    pub foreseen_call: Option<Call>,
    /// Warnings that are given only before launch, such as of a call that cannot be foreseen.
    pub doubts: Vec<String>,
    pub choices: Choices,
    /// No include or override could mend the problems.
    pub has_unreadable_source: bool,
}

pub fn load(sources: &[Source], context: Context, rules: &Rules) -> Loaded {
    let (handover, mut layering) = (
        context.handover,
        Layering::new(context.branches, context.fetched),
    );
    let mut loaded = Loaded {
        spec: Spec::default(),
        tree: Node::new(Value::Table(Table::new()), &Origin::whole("configuration")),
        problems: Vec::new(),
        gaps: Vec::new(),
        warnings: Vec::new(),
        found: false,
        has_cloud_init_parts: false,
        hindrance: None,
        others_parts: Vec::new(),
        unused: Vec::new(),
        remarks: Vec::new(),
        foreseen_call: None,
        doubts: Vec::new(),
        choices: Choices::default(),
        has_unreadable_source: false,
    };
    let mut notes = Notes::default();
    for source in sources {
        notes.budget = Budget::default();
        let (layers, others_parts) = layers_of(source, &mut notes);
        loaded.lay(layering.arrange(layers, &mut notes), &mut notes);
        for part in others_parts {
            loaded.leave(part, &mut notes);
        }
    }
    let scripts = Scripts::read(&loaded.others_parts, &mut notes);
    let call = match handover {
        Handover::Saved(call) => call.map(|call| {
            let origin = Origin::whole(&format!("the call of {}", call.tool));
            (origin, call.clone())
        }),
        Handover::Foreseen => scripts.call(&mut loaded.doubts),
    };
    if let Some((origin, call)) = call {
        let layers = layers_of_call(&call, &origin, &mut notes);
        loaded.lay(layering.arrange(layers, &mut notes), &mut notes);
        loaded.foreseen_call = matches!(handover, Handover::Foreseen).then_some(call);
    }
    loaded.hindrance.clone_from(&scripts.hindrance);
    notes.settle_hooks(&mut loaded.tree);
    loaded.remarks = std::mem::take(&mut notes.remarks);
    loaded.problems = std::mem::take(&mut notes.problems);
    loaded.has_unreadable_source = !loaded.problems.is_empty();
    loaded.spec = typed::read(&mut loaded.tree, &mut loaded.problems).unwrap_or_default();
    let kubelet = loaded.tree.child("kubelet");
    if kubelet.is_none_or(|kubelet| kubelet.child("flavor").is_none()) {
        loaded.spec.apply_default_flavor();
    }
    loaded.problems.extend(notes.settle_disks(&loaded.spec));
    (loaded.spec.cloud_init.writes).extend(scripts.written_paths());
    // CCE's kubelet does not wait for cloud-init.
    if (loaded.spec.kubelet.iter()).all(|kubelet| kubelet.flavor != FlavorName::Cce) {
        scripts.warn_of_waits(&mut notes);
    }
    match handover {
        Handover::Foreseen => loaded.problems.append(&mut notes.mistakes),
        Handover::Saved(_) => {
            (notes.warnings).extend(notes.mistakes.iter().map(Problem::to_string))
        }
    }
    (loaded.warnings, loaded.unused) = (notes.warnings, notes.unused);
    loaded
        .problems
        .extend(loaded.located(loaded.spec.problems()));
    let doubts = loaded.located(loaded.spec.azure.doubts());
    (loaded.warnings).extend(doubts.iter().map(Problem::to_string));
    let problems = loaded.located((rules.problems)(&loaded.spec));
    loaded.problems.extend(problems);
    if !loaded.has_unreadable_source {
        loaded.gaps = loaded.located((rules.gaps)(&loaded.spec));
    }
    for (key, entry) in layering.written {
        loaded.tree.push(&[key], entry);
    }
    loaded.choices = layering.choices;
    let rank = |origin: &Origin| {
        sources
            .iter()
            .rposition(|source| origin.source.starts_with(&source.name))
    };
    (loaded.problems).sort_by_key(|problem| (rank(&problem.origin), problem.origin.line));
    loaded
}

/// Also gives the parts that are not nodeboot's.
fn layers_of(source: &Source, notes: &mut Notes) -> (Vec<Node>, Vec<Part>) {
    let parts = match &source.bytes {
        Ok(bytes) => envelope::open(&source.name, bytes, &mut notes.warnings),
        Err(error) => Err(Problem::new(
            &Origin::whole(&source.name),
            format!("cannot be read: {error}"),
            "check the path and its mode",
        )),
    };
    let (mut reader, mut others) = (dispatch::Reader::default(), Vec::new());
    for part in notes.accept(parts).unwrap_or_default() {
        match part.recipient {
            Recipient::CloudInit | Recipient::Unknown => others.push(part),
            _ => reader.read(&part, notes),
        }
    }
    (reader.finish(notes), others)
}

fn layers_of_call(call: &Call, origin: &Origin, notes: &mut Notes) -> Vec<Node> {
    notes.budget = Budget::default();
    if call.tool == Tool::Bootstrap && !call.is_unknown {
        return Vec::from_iter(call::bootstrap::layer(call, origin, notes));
    }
    let mut layers = vec![call::nodeadm::layer(&call.arguments, origin, notes)];
    for file in &call.files {
        let source = Source {
            name: origin.within(&file.path).to_string(),
            bytes: file.text.clone().map(String::into_bytes),
        };
        notes.budget = Budget::default();
        // Nobody runs the scripts in such a file.
        layers.extend(layers_of(&source, notes).0);
    }
    layers
}

/// These sections pass through to other programs, so no type says which words are booleans.
fn resolve_booleans(layer: &mut Node) {
    for (section, key) in [
        ("kubelet", "config"),
        ("containerd", "config"),
        ("containerd", "base-runtime-spec"),
    ] {
        if let Some(node) = layer.child_mut(section).and_then(|it| it.child_mut(key)) {
            node.resolve_booleans();
        }
    }
}

impl Loaded {
    /// Whether a node may boot from this.
    pub fn validate(&self) -> Result<(), BadConfiguration> {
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

    /// Whether nodeboot is to run cloud-init's parts, for all that the sources say.
    pub fn has_early_scripts(&self) -> bool {
        self.spec.cloud_init.early_scripts && self.has_cloud_init_parts && self.hindrance.is_none()
    }

    /// Whether it has problems, whatever its includes and overrides may turn out to give.
    pub fn is_beyond_mending(&self) -> bool {
        let is_whole = self.choices.missing.is_empty() && self.choices.override_count == 0;
        !self.problems.is_empty() && (is_whole || self.has_unreadable_source)
    }

    /// Whether a top-level section was read without a problem, whatever else is wrong.
    pub fn is_sound(&self, section: &str) -> bool {
        let has_problem = (self.problems.iter()).any(|problem| problem.key.starts_with(section));
        !has_problem && self.tree.child(section).is_some()
    }

    /// Gives problems their file and line, leaving out those that only follow from a rejection.
    pub fn located(&self, problems: Vec<KeyProblem>) -> Vec<Problem> {
        (problems.into_iter())
            .take(problem::MOST_PROBLEMS)
            .filter(|problem| !self.tree.nearest(&problem.path).holds_rejected())
            .map(|problem| Problem::locate(&self.tree, problem))
            .collect()
    }

    fn lay(&mut self, layers: Vec<Node>, notes: &mut Notes) {
        for mut layer in layers {
            self.found = true;
            normalize::normalize_kubelet_flags(&mut layer, notes);
            resolve_booleans(&mut layer);
            let sysctls = layer
                .child_mut("system")
                .and_then(|it| it.child_mut("sysctls"));
            sysctls.into_iter().for_each(Node::join_dotted_keys);
            notes.count_hooks(&layer);
            merge::merge(&mut self.tree, layer);
        }
    }

    fn leave(&mut self, part: Part, notes: &mut Notes) {
        if part.recipient == Recipient::Unknown {
            let message = "neither nodeboot nor cloud-init knows this part's Content-Type";
            notes.warn(&part.origin, format!("skipped: {message}"));
        } else {
            self.has_cloud_init_parts = true;
        }
        self.others_parts.push(part);
    }
}
