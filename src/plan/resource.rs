//! What a Plan is made of: steps in fixed phases, each a list of resources.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::file::File;
use super::identity::Identity;
use super::restarts::Restarts;
use crate::spec::images::ImageName;
use crate::spec::script::OnFailure;
use crate::spec::system::{PageSize, SysctlName};
use crate::spec::text::Scalar;
use crate::spec::volume::{DiskChoice, Selector};
use crate::spec::{Script, Span, Spec, TaintKey, Volume, VolumeGroup};

/// The order of a boot, which is a promise to scripts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// nodeboot's own units are enabled, if none of them started this run.
    Enable,
    PreBootstrap,
    Volumes,
    Files,
    /// cloud-init and the image's own units have their turn. It holds nothing but waits.
    CloudInit,
    PreKubelet,
    /// Nothing can add a source any more, so what has left the configuration is removed.
    Cleanup,
    Start,
    PostBootstrap,
    Ready,
    /// The wait for `[images]`, whose pulls began with the runtime.
    Images,
    PostReady,
}

/// Whose fault a failure is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blame {
    /// The launch is abandoned.
    Node,
    /// The control plane's or the cloud's, perhaps. The launch is left undecided.
    Outside,
    /// It is only a warning.
    Nobody,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub phase: Phase,
    /// Its row in the report. A step with no name has none, or lets its resources add theirs.
    pub name: Option<String>,
    pub blame: Blame,
    pub resources: Vec<Resource>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Resource {
    /// Written together.
    Files(Vec<File>),
    Cleanup(Cleanup),
    Unit(Unit),
    Command(Command),
    Kernel(Kernel),
    TrustStore(TrustStore),
    Script(Script),
    Volumes(Volumes),
    CloudInit(CloudInitStage),
    ShellParts(ShellParts),
    EksImage(EksImageWait),
    /// Its files. It becomes this instance's own, and loses the credentials of any other.
    Kubelet(Box<Node>, Vec<File>),
    /// Waits for the Node to be Ready, and gives it its labels and annotations.
    Ready(Box<Node>),
    /// Begins to pull images, and does not wait.
    Pull(Box<Pull>),
    /// Waits for those, which have this long from their beginning.
    Pulled(Span),
}

/// What the running kernel is to have, in this order.
#[derive(Clone, Debug, PartialEq)]
pub struct Kernel {
    pub modules: Vec<String>,
    pub sysctls: BTreeMap<SysctlName, Scalar>,
    pub hugepages: BTreeMap<PageSize, u32>,
    /// It counts hugepages only as it starts.
    pub kubelet_unit: Option<String>,
}

/// Rebuilt if nodeboot's certificates in its folder have changed.
#[derive(Clone, Debug, PartialEq)]
pub struct TrustStore {
    pub folder: &'static str,
    pub command: &'static str,
    /// The unit to restart then.
    pub reader: String,
}

impl TrustStore {
    /// How the names of nodeboot's certificates begin.
    pub const PREFIX: &str = "nodeboot-";
}

/// Undoes what has left the configuration: all but what is listed here.
#[derive(Clone, Debug, PartialEq)]
pub struct Cleanup {
    pub files: Vec<File>,
    /// Files that the flavor's own programs write, where another flavor has nodeboot do so.
    pub adopted_paths: Vec<String>,
    /// Those of `[[units]]` that are to run.
    pub started_units: Vec<String>,
    pub kubelet_unit: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Unit {
    /// Reloads systemd if a unit's files have changed.
    Reload,
    /// Puts changes to systemd's own settings and to other services' files into effect.
    ApplySettings(Restarts),
    /// Starts it, or restarts it if its files have changed.
    Start { name: String, waits: bool },
    /// The same for one of `[[units]]`. A oneshot service runs only once in a boot.
    StartDeclared {
        name: String,
        wait: Option<Duration>,
        is_oneshot: bool,
    },
    /// Stops it, if it is installed and no kubelet has joined with this kubeconfig.
    Stop {
        name: String,
        unless: Option<String>,
    },
    /// Fails for this reason unless it is installed, which a script may see to first.
    Require { name: String, why: String },
    /// Calls `systemctl` with these words.
    Call(Vec<&'static str>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Command {
    /// Shown in place of the arguments, which may hold a token.
    pub summary: &'static str,
    pub program: &'static str,
    pub arguments: Vec<String>,
    pub timeout: Duration,
    pub condition: Condition,
}

/// When a command runs.
#[derive(Clone, Debug, PartialEq)]
pub enum Condition {
    /// The kubeconfig at this path gives no credential that is whole and current.
    NotJoined(String),
    /// This kubelet unit is about to start or restart.
    BeforeStartOf(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pull {
    pub images: Vec<ImageName>,
    /// The runtime's CRI socket.
    pub socket: String,
    pub logins: LoginSources,
    pub parallel: usize,
    pub timeout: Span,
    /// The launch depends on them, so each is tried until the time is up.
    pub is_required: bool,
    pub metrics_file: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LoginSources {
    /// The credential providers' configuration, and the folder of their programs.
    pub providers: Option<(String, String)>,
    /// Where Docker's `config.json` may be.
    pub docker_files: Vec<String>,
    /// The unit whose variables the providers get.
    pub unit: String,
}

/// Disks are judged under their locks just before acting, so this holds only what is wanted.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Volumes {
    pub volumes: Vec<Volume>,
    pub volume_groups: Vec<VolumeGroup>,
    /// The units that must not run ahead of any mount, the container runtime first.
    pub consumers: Vec<String>,
    /// A unit that is to start even if a volume is missing.
    pub unguarded: Option<String>,
    /// These are all that the machine is to have, so any other has left the configuration.
    pub is_complete: bool,
    /// Devices to start afresh if they would be refused for what they hold.
    pub wipe_if_refused: Vec<String>,
}

impl Volumes {
    /// On a plain VM nodeboot starts no units, so it holds back only those in their usual folders.
    pub fn of(spec: &Spec, kubelet: Option<&Kubelet>) -> Self {
        Self {
            volumes: spec.volumes.clone(),
            volume_groups: spec.volume_groups.clone(),
            consumers: kubelet.map(Kubelet::units).unwrap_or_default(),
            unguarded: kubelet
                .filter(|_| spec.kubelet.iter().any(|it| it.outlasts_failure()))
                .map(|kubelet| kubelet.unit.clone()),
            ..Self::default()
        }
    }

    pub fn selectors(&self) -> Vec<Selector> {
        let of_groups = self
            .volume_groups
            .iter()
            .flat_map(|group| group.disks.clone());
        let choices = Vec::from_iter(self.volumes.iter().map(Volume::choice).chain(of_groups));
        choices.iter().flat_map(DiskChoice::selectors).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CloudInitStage {
    /// It has provisioned the machine, and taken any local disk that it wants.
    Provisioned,
    /// It has grown the root filesystem, if there is room to. The kubelet measures that only once.
    RootGrown,
    /// It has run the user data's other parts.
    Finished(OnFailure),
}

/// The user data's shell parts, where nodeboot runs them in cloud-init's place.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ShellParts {
    /// Takes them over, if that is safe, once cloud-init has provisioned the machine.
    Take,
    /// Lets cloud-init finish, unless they are sure to be nodeboot's.
    Settle(OnFailure),
    /// Runs any that nodeboot has taken over, on this boot or an earlier one, and still owes.
    Run(OnFailure),
}

/// What the EKS image has done by the time that nodeadm would start the kubelet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EksImageWait {
    /// The units that come before nodeadm's have ended.
    Units,
    /// Its network helper has said who manages each interface.
    Interfaces,
}

/// All that it takes to drain the node and stop its kubelet. It is saved, so that needs no Plan.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Kubelet {
    pub node_name: String,
    pub unit: String,
    /// The container runtime's unit, where nodeboot starts it.
    pub runtime_unit: Option<String>,
    /// Where the kubelet keeps the credential that nodeboot borrows.
    pub kubeconfig: String,
    /// What the configuration adds to its environment, such as a proxy.
    pub variables: BTreeMap<String, String>,
}

impl Kubelet {
    /// In the order in which they start.
    pub fn units(&self) -> Vec<String> {
        Vec::from_iter(self.runtime_unit.iter().chain([&self.unit]).cloned())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub identity: Identity,
    pub kubelet: Kubelet,
    pub bootstrap_kubeconfig: Option<String>,
    /// Credentials that the kubelet makes, and that an image must not pass on.
    pub credential_files: Vec<String>,
    pub ready_timeout: Span,
    pub ready_without_taints: Vec<TaintKey>,
}
