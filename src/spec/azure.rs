//! `[azure]`: what only a node on Azure has.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::text::checked_text;
use super::{KeyProblem, Secret, ValueProblem};

/// The most rules that RKE lets a load balancer be given.
const MOST_RULES: u8 = 148;

/// Empty means the public cloud.
pub const CLOUDS: [&str; 8] = [
    "",
    "AzurePublicCloud",
    "AzureCloud",
    "AzureChinaCloud",
    "AzureUSGovernmentCloud",
    "AzureUSGovernment",
    "AzureGermanCloud",
    "AzureStackCloud",
];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Azure {
    /// The settings of Kubernetes' Azure cloud provider, for `azure.json`.
    pub cloud_config: Option<CloudConfig>,
}

/// The keys are those of RKE's Terraform provider, with `-` for `_`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct CloudConfig {
    pub cloud: Option<Cloud>,
    pub tenant_id: Option<Secret>,
    pub subscription_id: Option<Secret>,
    pub aad_client_id: Option<Secret>,
    pub aad_client_secret: Option<Secret>,
    pub aad_client_cert_path: Option<String>,
    pub aad_client_cert_password: Option<Secret>,
    pub use_managed_identity_extension: bool,
    pub user_assigned_identity_id: Option<String>,
    pub use_instance_metadata: bool,

    pub location: Option<String>,
    pub resource_group: Option<String>,
    /// The default is what this machine is: in a Uniform set, in a Flexible one, or in none.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "VmType")]
    pub vm_type: Option<VmType>,
    pub primary_availability_set_name: Option<String>,
    pub primary_scale_set_name: Option<String>,
    /// For the resources that the provider makes, written `a=b,c=d`.
    pub tags: Option<String>,

    pub vnet_name: Option<String>,
    pub vnet_resource_group: Option<String>,
    pub subnet_name: Option<String>,
    pub route_table_name: Option<String>,
    pub security_group_name: Option<String>,
    pub security_group_resource_group: Option<String>,
    /// If it is unset, the provider takes `standard`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "LoadBalancerSku")]
    pub load_balancer_sku: Option<LoadBalancerSku>,
    /// Up to 148. With 0, the provider chooses.
    #[schemars(range(max = MOST_RULES))]
    pub maximum_load_balancer_rule_count: u8,
    pub exclude_master_from_standard_lb: Option<bool>,

    pub cloud_provider_backoff: bool,
    /// In seconds.
    pub cloud_provider_backoff_duration: Option<u32>,
    pub cloud_provider_backoff_exponent: Option<f64>,
    pub cloud_provider_backoff_jitter: Option<f64>,
    pub cloud_provider_backoff_retries: Option<u32>,
    pub cloud_provider_rate_limit: bool,
    pub cloud_provider_rate_limit_bucket: Option<u32>,
    pub cloud_provider_rate_limit_qps: Option<f64>,
}

impl Azure {
    pub fn problems(&self) -> Vec<KeyProblem> {
        let Some(config) = &self.cloud_config else {
            return Vec::new();
        };
        let out_of_range = |key: &str, fix: &str| {
            ValueProblem::new("this is out of range", fix).at(&["azure", "cloud-config", key])
        };
        let fractions = [
            (
                "cloud-provider-backoff-exponent",
                config.cloud_provider_backoff_exponent,
            ),
            (
                "cloud-provider-backoff-jitter",
                config.cloud_provider_backoff_jitter,
            ),
            (
                "cloud-provider-rate-limit-qps",
                config.cloud_provider_rate_limit_qps,
            ),
        ];
        let mut problems: Vec<KeyProblem> = (fractions.into_iter())
            .filter(|(_, value)| value.is_some_and(|value| value < 0.0))
            .map(|(key, _)| out_of_range(key, "write a number from 0 up"))
            .collect();
        if config.maximum_load_balancer_rule_count > MOST_RULES {
            let fix = "write a whole number from 0 to 148";
            problems.push(out_of_range("maximum-load-balancer-rule-count", fix));
        }
        problems
    }

    /// What is taken, and is unlikely to work.
    pub fn doubts(&self) -> Vec<KeyProblem> {
        let sku = (self.cloud_config.as_ref()).and_then(|config| config.load_balancer_sku);
        Vec::from_iter((sku == Some(LoadBalancerSku::Basic)).then(|| {
            let message = "Azure retired the Basic load balancer in 2025";
            let problem = ValueProblem::new(message, "write standard, or leave it out");
            problem.at(&["azure", "cloud-config", "load-balancer-sku"])
        }))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LoadBalancerSku {
    Basic,
    Standard,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum VmType {
    Standard,
    Vmss,
    VmssFlex,
}

checked_text!(
    /// One of Azure's clouds, such as AzurePublicCloud.
    Cloud,
    |text| {
        if CLOUDS.iter().any(|cloud| cloud.eq_ignore_ascii_case(text)) {
            return Ok(());
        }
        let fix = "write AzurePublicCloud, AzureChinaCloud or AzureUSGovernmentCloud";
        Err(ValueProblem::new("Azure has no such cloud", fix))
    }
);
