//! Setting the stage: a cloud, a cluster and a machine that suit the user's configuration.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Result, bail};

use super::cluster::Cluster;
use super::disks::SimulatedDisks;
use super::ec2::Ec2;
use super::machine::Machine;
use super::server::Server;
use super::{Request, Scenario};
use crate::boot::Options;
use crate::host::{Host, files};
use crate::input::{self, BadConfiguration, Loaded, Source};
use crate::plan::{self, expect};
use crate::platform::{Cloud, Endpoints};
use crate::spec::{Fact, Secret, Spec};

/// Shaped like a certificate, and never used: the simulated cluster speaks plain HTTP.
const AUTHORITY: &str = r"-----BEGIN CERTIFICATE-----\nc2ltdWxhdGVk\n-----END CERTIFICATE-----";

pub struct Stage {
    pub options: Options,
    pub cloud: Server<Ec2>,
    pub machine: Rc<Machine>,
}

impl Stage {
    pub fn set(request: &Request, root: &Path) -> Result<Self> {
        if request.cloud != Cloud::Aws {
            bail!(BadConfiguration::new("this version can rehearse only EC2"));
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
        files::write(&unit, b"[Unit]\n", files::PUBLIC)?;
        let cloud = Server::start(ec2_for(&loaded.spec, request))?;
        let options = Options {
            host: Host::with_runner(root, machine.clone()),
            cloud: request.cloud,
            endpoints: Endpoints {
                metadata: Some(cloud.url.clone()),
                api: Some(cloud.url.clone()),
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
            pretend_scripts: !request.run_scripts,
        };
        Ok(Self {
            options,
            cloud,
            machine,
        })
    }
}

fn ec2_for(spec: &Spec, request: &Request) -> Ec2 {
    let mut ec2 = Ec2::default();
    for tag in plan::needs(spec)
        .into_iter()
        .filter(|fact| matches!(fact, Fact::Tag(_)))
    {
        ec2.set(tag, "example");
    }
    // Only where a label names them, since they would otherwise add labels of their own.
    let templates = spec
        .kubelet
        .iter()
        .flat_map(|kubelet| kubelet.labels.values());
    for fact in templates.flat_map(|template| template.facts()) {
        match fact {
            Fact::PlacementGroup => ec2.set(fact.clone(), "example"),
            Fact::PlacementPartition => ec2.set(fact.clone(), "1"),
            _ => {}
        }
    }
    for (fact, value) in expect::wished_facts(spec).iter() {
        ec2.set(fact.clone(), value);
    }
    if let Some(instance_type) = &request.instance_type {
        ec2.set(Fact::Type, instance_type);
    }
    if request.scenario == Scenario::Spot {
        ec2.set(Fact::CapacityType, "spot");
    }
    let lifecycle = spec.lifecycle.clone().unwrap_or_default();
    ec2.group.hooks = lifecycle
        .hooks
        .iter()
        .map(|hook| (hook.name.to_string(), hook.on))
        .collect();
    if let Some(group) = lifecycle.group {
        ec2.group.name = group.to_string();
    }
    ec2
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
