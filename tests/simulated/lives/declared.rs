//! The system settings, files and units that some lives have, and what their references lead to.

use nodeboot::testing::clouds::SimulatedCloud;
use nodeboot::testing::simulation::Simulation;
use nodeboot::testing::spec::Cloud;
use ring::digest::{SHA256, digest};

use super::schedule::{CANARY, Setup};

pub const FILE: &str = "/etc/agent/license.key";
const LOCAL_SECRET: &str = "/opt/license";
const INCLUDED: &str = "kubelet.labels = { team = 'search' }\n";

/// What every reference gives.
pub fn secret() -> String {
    format!("{CANARY}-license")
}

/// A line for the top of the configuration. Without the digest, a fault's empty 200 would pass.
pub fn include(setup: &Setup) -> String {
    if !setup.declares || setup.cloud != Cloud::Aws {
        return String::new();
    }
    let sum = hex::encode(digest(&SHA256, INCLUDED.as_bytes()));
    format!("include = [{{ url = 's3://corp-nodes/base.toml', sha256 = '{sum}' }}]\n")
}

pub fn tables(setup: &Setup) -> String {
    if !setup.declares {
        return String::new();
    }
    let reference = match setup.cloud {
        Cloud::Aws => "{ ssm = '/prod/license' }".to_owned(),
        Cloud::Azure => "{ key-vault = 'https://corp.vault.azure.net/secrets/license' }".to_owned(),
        Cloud::Cce => format!("{{ file = '{LOCAL_SECRET}' }}"),
    };
    let mut text = format!(
        r#"[system]
           modules = ["br_netfilter"]
           sysctls = {{ "vm.max_map_count" = 262144 }}
           hugepages = {{ "2Mi" = 16 }}
           [[files]]
           path = "{FILE}"
           content = {reference}
           [[units]]
           name = "prepare.service"
           content = "[Service]\nType=oneshot\nExecStart=/bin/true\n"
           before-kubelet = true
           timeout = "20s"
           [[units]]
           name = "agent.service"
           content = "[Service]\nExecStart=/bin/sleep infinity\n"
           state = "started"
           [environment.agent]
           LICENSE = {reference}
           [[overrides]]
           if = {{ "instance.type" = "*" }}
           kubelet.annotations = {{ overridden = "yes" }}
        "#
    );
    // CCE's installer has the runtime's configuration.
    if !setup.is_cces {
        text += &format!(
            "[registries.'origin.invalid']
             mirrors = ['https://mirror.invalid']
             [registries.'mirror.invalid']
             credentials = {{ username = 'nodes', password = {reference} }}\n"
        );
    }
    text
}

pub fn stock(simulation: &Simulation) {
    match &simulation.cloud {
        SimulatedCloud::Ec2(server) => {
            let mut ec2 = server.model();
            (ec2.stored.objects).insert("corp-nodes/base.toml".into(), INCLUDED.into());
            (ec2.stored.parameters).insert("/prod/license".into(), secret());
        }
        SimulatedCloud::Azure(server) => {
            let mut azure = server.model();
            azure.vault.token = format!("{CANARY}-bearer");
            azure.vault.secrets.insert("license".into(), secret());
        }
        SimulatedCloud::Cce(_) => simulation.machine.write(LOCAL_SECRET, &secret()).unwrap(),
    }
}
