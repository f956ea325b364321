//! What the tests, the benchmark and the packaging use. Items are named one by one, so that the
//! dead-code lint sees everything else.

pub use crate::cli::Cli;
pub use crate::cli::offline::schema;
pub use crate::plan::flavor::eks::CREDENTIAL_PROVIDER;

pub mod azure {
    pub use crate::rehearsal::clouds::azure::{ASSET_TAG, Azure, PROVIDER_ID, VM_NAME};
}

pub mod capacity {
    pub use crate::platform::aws::capacity::{InstanceType, work_out};
}

pub mod cce {
    pub use crate::rehearsal::clouds::cce::{Cce, GROUP_ID, SERVER_ID, api_error};
}

pub mod clouds {
    pub use crate::rehearsal::clouds::{CloudEvent, Scenario, SimulatedCloud};
}

pub mod cluster {
    pub use crate::rehearsal::cluster::{Cluster, Pod};
}

pub mod ec2 {
    pub use crate::rehearsal::clouds::ec2::{
        Call, Ec2, INSTANCE_ID, NODE_NAME, api_error, ec2_error, eks_error,
    };
}

pub mod faults {
    pub use crate::rehearsal::fault::replies::{BadReply, Service};
    pub use crate::rehearsal::fault::{Fault, Trouble};
}

pub mod input {
    pub use crate::document::tree::Origin;
    pub use crate::document::yaml::documents as yaml_documents;
    pub use crate::input::emit::to_toml;
    pub use crate::input::envelope::compose;
    pub use crate::input::{BadConfiguration, Loaded, Source};
    pub use crate::plan::load;
}

pub mod programs {
    pub use crate::host::process::script::{ProcessId, Script};
    pub use crate::host::process::{Output, Program, Runner};
}

pub mod server {
    pub use crate::rehearsal::server::{Model, Reply, Request, Server};
}

pub mod simulation {
    pub use crate::rehearsal::configuration::Configuration;
    pub use crate::rehearsal::shape::Request;
    pub use crate::rehearsal::simulation::Simulation;
}

pub mod spec {
    pub use crate::spec::azure::{CloudConfig, LoadBalancerSku, VmType};
    pub use crate::spec::kubelet::PodNetwork;
    pub use crate::spec::volume::{Selector, Size};
    pub use crate::spec::{
        Cloud, Fact, Facts, FlavorName, Hidden, MaxPods, Secret, Spec, Transition, word,
    };
}
