//! Setting the stage: a cloud, a cluster and a machine that suit the user's configuration.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Result, bail};

use super::clouds::SimulatedCloud;
use super::cluster::Cluster;
use super::disks::SimulatedDisks;
use super::ec2::{INSTANCE_TYPE, install_eks_image};
use super::machine::Machine;
use super::server::Server;
use super::{Request, Scenario};
use crate::boot::Options;
use crate::host::{Host, block, files};
use crate::input::{self, BadConfiguration, Loaded, Source};
use crate::plan::{self, expect};
use crate::platform::aws::disks::Ec2Disks;
use crate::platform::disk::DiskNamer;
use crate::platform::{Cloud, Endpoints, Facts};
use crate::spec::{Fact, Flavor, Secret, Spec, word};

/// Shaped like a certificate, and never used: the simulated cluster speaks plain HTTP.
const AUTHORITY: &str = r"-----BEGIN CERTIFICATE-----\nc2ltdWxhdGVk\n-----END CERTIFICATE-----";

pub struct Simulation {
    pub options: Options,
    pub cloud: SimulatedCloud,
    pub machine: Rc<Machine>,
}

impl Simulation {
    pub fn set(request: &Request, root: &Path) -> Result<Self> {
        if !request.scenario.can_happen_on(request.cloud) {
            let cloud = word(&request.cloud);
            bail!(BadConfiguration::new(format!(
                "that scenario cannot happen on {cloud}; --help says where each can"
            )));
        }
        let sources: Vec<Source> = request
            .files
            .iter()
            .map(|path| Source::file(path))
            .collect();
        let loaded = input::load(&sources);
        if !loaded.problems.is_empty() {
            bail!(BadConfiguration::of(&loaded.problems));
        }
        let machine = Rc::new(Machine {
            files: Host::new(root),
            disks: SimulatedDisks::attach(root, &loaded.spec)?,
            cluster: Rc::new(Server::start(Cluster::default())?),
            kubelet_started: tokio::sync::Notify::new(),
        });
        std::fs::create_dir_all(root.join("sys"))?;
        let unit = root.join("usr/lib/systemd/system/kubelet.service");
        files::write(&unit, kubelet_unit(&loaded.spec).as_bytes(), files::PUBLIC)?;
        if request.cloud == Cloud::Azure {
            brand_local_disks(&machine.files, "Microsoft NVMe Direct Disk v2")?;
        }
        let facts = facts_for(&loaded.spec, request);
        if loaded
            .spec
            .node()
            .is_some_and(|kubelet| kubelet.flavor == Flavor::Eks)
        {
            install_eks_image(
                &machine.files,
                facts.get(&Fact::Type).unwrap_or(INSTANCE_TYPE),
            )?;
        }
        let cloud = SimulatedCloud::start(
            request.cloud,
            &facts,
            &loaded.spec.lifecycle.clone().unwrap_or_default(),
        )?;
        let options = Options {
            host: Host::with_runner(root, machine.clone()),
            cloud: request.cloud,
            endpoints: Endpoints {
                metadata: Some(cloud.url().clone()),
                api: Some(cloud.url().clone()),
            },
            config: request
                .files
                .iter()
                .cloned()
                .chain(stand_ins(&loaded, request.scenario, root)?)
                .collect(),
            user_data: true,
            skip: Vec::new(),
            cluster_stand_in: Some(machine.cluster.url.clone()),
            is_by_unit: true,
            pretend_scripts: !request.run_scripts,
        };
        Ok(Self {
            options,
            cloud,
            machine,
        })
    }
}

/// CCE's installer is taken to have done its part.
fn kubelet_unit(spec: &Spec) -> &'static str {
    match spec.node().map(|kubelet| kubelet.flavor) {
        Some(Flavor::Cce) => "[Service]\nExecStart=kubelet --hostname-override=10.0.0.5\n",
        _ => "[Unit]\n",
    }
}

/// The simulated disks are made with EC2's model names.
fn brand_local_disks(host: &Host, model: &str) -> Result<()> {
    for disk in block::list(host)? {
        if Ec2Disks.identify(host, &disk)?.instance_store {
            std::fs::write(disk.sys.join("device/model"), model)?;
        }
    }
    Ok(())
}

/// What the machine must be for the configuration to fit it.
fn facts_for(spec: &Spec, request: &Request) -> Facts {
    let mut facts = Facts::default();
    let mut set = |fact, value: &str| facts.extend([(fact, value.to_owned())]);
    for tag in plan::needs(spec)
        .into_iter()
        .filter(|fact| matches!(fact, Fact::Tag(_)))
    {
        set(tag, "example");
    }
    // Only where a label names them, since they would otherwise add labels of their own.
    let templates = spec
        .kubelet
        .iter()
        .flat_map(|kubelet| kubelet.labels.values());
    for fact in templates.flat_map(|template| template.facts()) {
        match fact {
            Fact::PlacementGroup => set(fact.clone(), "example"),
            Fact::PlacementPartition => set(fact.clone(), "1"),
            _ => {}
        }
    }
    let range = spec
        .cluster
        .as_ref()
        .and_then(|cluster| cluster.service_cidr);
    if range.is_some_and(|range| range.is_ipv6()) {
        set(Fact::Ipv6, "2001:db8::5");
    }
    for (fact, value) in expect::expected_facts(spec).iter() {
        set(fact.clone(), value);
    }
    if let Some(instance_type) = &request.instance_type {
        set(Fact::Type, instance_type);
    }
    if request.scenario == Scenario::Spot {
        set(Fact::CapacityType, "spot");
    }
    facts
}

/// A last layer that supplies what the files leave to the real machine.
fn stand_ins(loaded: &Loaded, scenario: Scenario, root: &Path) -> Result<Option<PathBuf>> {
    let lacks = |key: &str| {
        loaded
            .gaps
            .iter()
            .any(|gap| gap.key == format!("cluster.{key}"))
    };
    let token = loaded
        .spec
        .cluster
        .as_ref()
        .and_then(|cluster| cluster.bootstrap_token.as_ref());
    let is_elsewhere = token.is_some_and(|token| !matches!(token, Secret::Inline(_)));
    let mut layer = String::new();
    for (key, value, is_needed) in [
        ("name", "rehearsal", lacks("name")),
        ("endpoint", "https://cluster.invalid", lacks("endpoint")),
        ("ca", AUTHORITY, lacks("ca")),
        ("service-cidr", "10.100.0.0/16", lacks("service-cidr")),
        (
            "bootstrap-token",
            "abcdef.0123456789abcdef",
            lacks("bootstrap-token") || is_elsewhere,
        ),
    ] {
        layer.extend(is_needed.then(|| format!("cluster.{key} = \"{value}\"\n")));
    }
    let provider = loaded.spec.azure.cloud_config.clone().unwrap_or_default();
    for (key, secret) in [
        ("tenant-id", provider.tenant_id),
        ("subscription-id", provider.subscription_id),
        ("aad-client-id", provider.aad_client_id),
        ("aad-client-secret", provider.aad_client_secret),
        (
            "aad-client-cert-password",
            provider.aad_client_cert_password,
        ),
    ] {
        let is_elsewhere = secret.is_some_and(|secret| !matches!(secret, Secret::Inline(_)));
        layer.extend(is_elsewhere.then(|| format!("azure.cloud-config.{key} = \"simulated\"\n")));
    }
    if scenario != Scenario::Boot && loaded.spec.lifecycle.is_none() {
        layer += "[lifecycle]\n";
    }
    if layer.is_empty() {
        return Ok(None);
    }
    let path = root.join("stand-ins.toml");
    files::write(&path, layer.as_bytes(), files::PRIVATE)?;
    Ok(Some(path))
}
