//! The files that are rehearsed, and what stands in for all that they leave to a real machine.

use anyhow::{Result, bail};

use super::references;
use super::shape::Request;
use crate::agent::offline;
use crate::agent::sources::{self, NamedFile};
use crate::input::{BadConfiguration, Branches, Loaded, Source};
use crate::plan::{self, rules::Installed};
use crate::spec::{Cloud, DerivedFact, Facts, Fetched, Secret};

/// Shaped like a certificate, and never used: the simulated network has no TLS.
const AUTHORITY: &str = r"-----BEGIN CERTIFICATE-----\nc2ltdWxhdGVk\n-----END CERTIFICATE-----";

/// Files that are valid as far as they go.
pub struct Configuration {
    pub(super) files: Vec<NamedFile>,
    pub(super) sources: Vec<Source>,
    pub loaded: Loaded,
    /// What its includes and references are taken to give.
    pub(super) given: Fetched,
}

impl Configuration {
    /// Its includes and references are left to be fetched from the simulated cloud.
    pub fn read(files: Vec<NamedFile>) -> Result<Self> {
        Self::read_with(files, Fetched::default(), Installed::default())
    }

    pub(super) fn read_with(
        files: Vec<NamedFile>,
        given: Fetched,
        versions: Installed,
    ) -> Result<Self> {
        let sources = sources::named(&files);
        let loaded = offline::check(&sources, &given, Some(versions)).loaded;
        if !loaded.problems.is_empty() {
            bail!(BadConfiguration::of(&loaded.problems));
        }
        if !loaded.found && !loaded.has_cloud_init_parts {
            let names = Vec::from_iter(sources.iter().map(|it| it.name.as_str())).join(", ");
            bail!(BadConfiguration::new(format!(
                "no configuration was found in {names}"
            )));
        }
        Ok(Self {
            files,
            sources,
            loaded,
            given,
        })
    }

    /// Takes the overrides that a machine with these facts would, and leaves nothing to fetch.
    pub(super) fn settle(&mut self, facts: Option<&Facts>) -> Result<()> {
        if let Some(facts) = facts {
            let doubts = std::mem::take(&mut self.loaded.doubts);
            self.loaded = offline::load(&self.sources, Branches::Of(facts), &self.given);
            self.loaded.doubts = doubts;
        }
        if !self.loaded.problems.is_empty() {
            bail!(BadConfiguration::of(&self.loaded.problems));
        }
        references::make_up(&self.loaded.spec, &mut self.given);
        Ok(())
    }

    /// A last layer, in TOML.
    pub(super) fn stand_ins(&self) -> String {
        let lines = self.missing_keys().into_iter();
        lines
            .map(|(key, value)| format!("{key} = \"{value}\"\n"))
            .collect()
    }

    /// What the files leave to the real machine and its cluster.
    pub(super) fn made_up(&self, request: &Request) -> Vec<String> {
        let spec = &self.loaded.spec;
        let keys = Vec::from_iter(self.missing_keys().into_iter().map(|it| it.0));
        let is_described = request.cloud == Cloud::Aws
            && plan::needs(spec).contains(&DerivedFact::ClusterEndpoint.into());
        let is_asked = request
            .facts
            .derived(DerivedFact::ClusterServiceCidr)
            .is_some();
        let has_owners = spec.files.iter().any(|it| it.owner.is_some());
        let has_units = spec.units.iter().any(|it| it.content.is_none())
            || spec.files.iter().any(|it| !it.restart.is_empty());
        let system = &spec.system;
        let has_kernel = !(system.sysctls.is_empty()
            && system.modules.is_empty()
            && system.hugepages.is_empty());
        let things = [
            (!keys.is_empty(), keys.join(", ")),
            (
                is_described,
                format!(
                    "the cluster that EKS describes{}",
                    if is_asked { ", but for its range" } else { "" }
                ),
            ),
            (
                spec.references().next().is_some(),
                "the values of references".to_owned(),
            ),
            (
                !spec.volumes.is_empty(),
                "a blank disk for each volume that names one".to_owned(),
            ),
            (has_owners, "the files' owners".to_owned()),
            (
                has_units,
                "the units that are named and not given".to_owned(),
            ),
            (has_kernel, "a kernel that takes all of [system]".to_owned()),
            (
                self.loaded.has_cloud_init_parts,
                "the success of cloud-init's parts".to_owned(),
            ),
        ];
        things
            .into_iter()
            .filter(|it| it.0)
            .map(|it| it.1)
            .collect()
    }

    fn missing_keys(&self) -> Vec<(&'static str, &'static str)> {
        let Loaded { gaps, spec, .. } = &self.loaded;
        let is_elsewhere = |secret: &Option<Secret>| secret.iter().any(|it| it.inline().is_none());
        let token = "cluster.bootstrap-token";
        let mut keys = vec![
            ("cluster.name", "rehearsal"),
            ("cluster.endpoint", "https://cluster.invalid"),
            ("cluster.ca", AUTHORITY),
            ("cluster.service-cidr", "10.100.0.0/16"),
            (token, "abcdef.0123456789abcdef"),
        ];
        let has_far_token = spec
            .cluster
            .iter()
            .any(|it| is_elsewhere(&it.bootstrap_token));
        keys.retain(|(key, _)| {
            gaps.iter().any(|it| it.key == *key) || (*key == token && has_far_token)
        });
        let provider = spec.azure.cloud_config.clone().unwrap_or_default();
        let secrets = [
            ("azure.cloud-config.tenant-id", provider.tenant_id),
            (
                "azure.cloud-config.subscription-id",
                provider.subscription_id,
            ),
            ("azure.cloud-config.aad-client-id", provider.aad_client_id),
            (
                "azure.cloud-config.aad-client-secret",
                provider.aad_client_secret,
            ),
            (
                "azure.cloud-config.aad-client-cert-password",
                provider.aad_client_cert_password,
            ),
        ];
        keys.extend(
            secrets
                .iter()
                .filter(|it| is_elsewhere(&it.1))
                .map(|it| (it.0, "simulated")),
        );
        keys
    }
}
