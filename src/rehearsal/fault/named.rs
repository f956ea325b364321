//! The faults that `rehearse --fault` offers: what each is, when it strikes, and for how long.

use std::time::Duration;

use super::replies::{BadReply, Service};
use super::{Fault, Trouble};
use crate::input::Loaded;
use crate::plan::resource::Volumes;
use crate::rehearsal::clouds::{Scenario, has_api};
use crate::spec::{Cloud, Spec, Stage};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum NamedFault {
    /// The data disks are attached 20 seconds late
    LateDisk,
    /// The data disks never come
    MissingDisk,
    /// The first data disk holds someone's data
    OccupiedDisk,
    /// mkfs exits with an error
    FailingMkfs,
    /// Your scripts exit with an error, except the `failed` ones
    FailingScript,
    /// Your scripts never end, except the `failed` ones
    HangingScript,
    /// The cloud's API throttles every call for 45 seconds; on Azure, metadata does
    Throttling,
    /// The cloud's API denies every call (EC2, CCE)
    DeniedPermission,
    /// The metadata service is down at the launch
    MetadataDown,
    /// The node launches, and then reboots with the metadata service down
    MetadataDownOnReboot,
    /// The node launches, and then reboots with the record of its life damaged
    DamagedState,
    /// The API server cannot be reached
    UnreachableApiServer,
    /// The Node registers, and never turns Ready
    NeverReady,
    /// A disruption budget lets no pod go
    BlockingBudget,
    /// Every pull of an image fails
    RegistryDown,
    /// No pull of an image ever ends
    SlowRegistry,
    /// The root disk takes no write
    StalledDisk,
    /// The machine's clock is an hour ahead
    ClockStep,
}

/// The parts of a scenario.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Launch,
    /// It is played only for a fault that strikes in it.
    Reboot,
    Notice,
}

impl NamedFault {
    pub fn name(self) -> String {
        let value = clap::ValueEnum::to_possible_value(&self);
        value.map(|it| it.get_name().to_owned()).unwrap_or_default()
    }

    pub fn fault(self, cloud: Cloud) -> Fault {
        let always = |service, reply| Fault::Replies(service, reply, 100);
        match self {
            Self::LateDisk | Self::MissingDisk => Fault::AbsentDisks,
            Self::OccupiedDisk => Fault::OccupiedDisk,
            Self::FailingMkfs => Fault::Tool("mk", Trouble::Fails),
            Self::FailingScript => Fault::Scripts(Trouble::Fails),
            Self::HangingScript => Fault::Scripts(Trouble::Hangs),
            Self::Throttling if !has_api(cloud) => always(Service::Metadata, BadReply::Throttled),
            Self::Throttling => always(Service::CloudApi, BadReply::Throttled),
            Self::DeniedPermission => always(Service::CloudApi, BadReply::Denied),
            Self::MetadataDown | Self::MetadataDownOnReboot => {
                always(Service::Metadata, BadReply::Unreachable)
            }
            Self::DamagedState => Fault::DamagedRecord("lifecycle"),
            Self::UnreachableApiServer => always(Service::ApiServer, BadReply::Unreachable),
            Self::NeverReady => Fault::NotReady,
            Self::BlockingBudget => Fault::DisruptionBudget,
            Self::RegistryDown => Fault::Registry(Trouble::Fails),
            Self::SlowRegistry => Fault::Registry(Trouble::Hangs),
            Self::StalledDisk => Fault::StalledDisk,
            Self::ClockStep => Fault::ClockStep(3600),
        }
    }

    pub fn lasts(self) -> Duration {
        match self {
            Self::LateDisk => Duration::from_secs(20),
            Self::Throttling => Duration::from_secs(45),
            _ => Duration::MAX,
        }
    }

    /// One that could strike at either end of a life waits for the notice, if there is to be one.
    pub fn part(self, cloud: Cloud, scenario: Scenario, spec: &Spec) -> Part {
        let has_parting_script = (spec.scripts.iter()).any(|it| it.stage == Stage::PreTerminate);
        match self {
            Self::MetadataDownOnReboot | Self::DamagedState => Part::Reboot,
            Self::LateDisk
            | Self::MissingDisk
            | Self::OccupiedDisk
            | Self::FailingMkfs
            | Self::MetadataDown
            | Self::RegistryDown
            | Self::SlowRegistry
            | Self::NeverReady => Part::Launch,
            Self::FailingScript | Self::HangingScript if !has_parting_script => Part::Launch,
            // Only a termination hook calls the cloud's API on the way out.
            Self::Throttling | Self::DeniedPermission
                if has_api(cloud) && scenario != Scenario::Terminate =>
            {
                Part::Launch
            }
            _ if scenario.notice().is_some() => Part::Notice,
            _ => Part::Launch,
        }
    }

    /// What is missing for it to strike, if anything. A rehearsal must not pass for want of it.
    pub fn lacks(self, cloud: Cloud, scenario: Scenario, loaded: &Loaded) -> Option<&'static str> {
        let (spec, has_notice) = (&loaded.spec, scenario.notice().is_some());
        let would_run =
            |stage| stage != Stage::Failed && (has_notice || stage != Stage::PreTerminate);
        match self.fault(cloud) {
            _ if self.part(cloud, scenario, spec) == Part::Notice && spec.lifecycle.is_none() => {
                Some("a [lifecycle], without which nothing is done about a notice")
            }
            Fault::AbsentDisks | Fault::OccupiedDisk | Fault::Tool(..) => {
                (Volumes::of(spec, None).selectors().is_empty()).then_some("a volume")
            }
            Fault::Scripts(_) if loaded.has_early_scripts() => None,
            Fault::Scripts(_) => (!spec.scripts.iter().any(|it| would_run(it.stage)))
                .then_some("a script that runs in this scenario"),
            Fault::Replies(Service::CloudApi, ..) => {
                (!has_api(cloud)).then_some("a cloud whose API nodeboot calls")
            }
            Fault::Registry(_) => spec.images.pull.is_empty().then_some("an image to pull"),
            Fault::DisruptionBudget if !has_notice => Some("a scenario with a drain"),
            Fault::Replies(Service::ApiServer, ..) | Fault::NotReady | Fault::DisruptionBudget => {
                spec.node().is_none().then_some("a kubelet")
            }
            _ => None,
        }
    }
}
