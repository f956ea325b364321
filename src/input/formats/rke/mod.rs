//! RKE's Azure cloud provider, from Terraform or `cluster.yml`.

mod hcl;

use super::field::Field;
use super::shape::Shape::{self, AnyCase, Closed, Flag, Open, Required, Text, Whole};
use super::shape::{COUNT, REQUIRED_TEXT};
use super::{convert, copy};
use crate::document::tree::{Node, Origin};
use crate::input::notes::Notes;
use crate::spec::azure::CLOUDS;

const SKU: Shape = AnyCase(&["", "basic", "standard"]);
const VM_TYPE: Shape = AnyCase(&["", "standard", "vmss", "vmssflex"]);
const RULE_COUNT: Shape = Whole(0, 148);
const NAME: (&str, Shape) = ("name", AnyCase(&["", "azure", "external"]));

const TERRAFORM_FLAGS: &str = "cloud_provider_backoff cloud_provider_rate_limit \
    use_instance_metadata use_managed_identity_extension";
const TERRAFORM_COUNTS: &str = "cloud_provider_backoff_duration cloud_provider_backoff_exponent \
    cloud_provider_backoff_jitter cloud_provider_backoff_retries \
    cloud_provider_rate_limit_bucket cloud_provider_rate_limit_qps";
const TERRAFORM_RULE_COUNT: &str = "maximum_load_balancer_rule_count";

const TERRAFORM_BLOCK: Shape = Closed(&[
    ("aad_client_id aad_client_secret", REQUIRED_TEXT),
    ("subscription_id tenant_id", REQUIRED_TEXT),
    ("aad_client_cert_password aad_client_cert_path", Text),
    ("location resource_group route_table_name", Text),
    ("security_group_name subnet_name", Text),
    ("vnet_name vnet_resource_group", Text),
    ("primary_availability_set_name primary_scale_set_name", Text),
    ("cloud", AnyCase(&CLOUDS)),
    ("load_balancer_sku", SKU),
    ("vm_type", VM_TYPE),
    (TERRAFORM_RULE_COUNT, RULE_COUNT),
    (TERRAFORM_FLAGS, Flag),
    (TERRAFORM_COUNTS, COUNT),
]);

const CLUSTER_YML_BLOCK: Shape = Closed(&[
    ("aadClientId aadClientSecret subscriptionId tenantId", Text),
    ("aadClientCertPassword aadClientCertPath", Text),
    ("location resourceGroup routeTableName", Text),
    (
        "securityGroupName subnetName vnetName vnetResourceGroup",
        Text,
    ),
    ("primaryAvailabilitySetName primaryScaleSetName", Text),
    ("cloud", AnyCase(&CLOUDS)),
    ("loadBalancerSku", SKU),
    ("vmType", VM_TYPE),
    ("maximumLoadBalancerRuleCount", RULE_COUNT),
    ("cloudProviderBackoff cloudProviderRateLimit", Flag),
    ("useInstanceMetadata useManagedIdentityExtension", Flag),
    (
        "cloudProviderBackoffDuration cloudProviderBackoffRetries",
        COUNT,
    ),
    (
        "cloudProviderBackoffExponent cloudProviderBackoffJitter",
        COUNT,
    ),
    (
        "cloudProviderRateLimitBucket cloudProviderRateLimitQPS",
        COUNT,
    ),
    // RKE has these, and its Terraform provider does not.
    (
        "securityGroupResourceGroup userAssignedIdentityID tags",
        Text,
    ),
    ("excludeMasterFromStandardLB", Flag),
]);

const PROVIDER: Shape = Open(&[NAME, ("azureCloudProvider", Required(&CLUSTER_YML_BLOCK))]);
const CLUSTER_YML: Shape = Open(&[("cloud_provider", PROVIDER)]);
const TERRAFORM: Shape = Open(&[
    NAME,
    ("azure_cloud_provider azure_cloud_config", TERRAFORM_BLOCK),
]);

pub fn claims(document: &Node) -> bool {
    (["cloud_provider", "azureCloudProvider"].iter()).any(|key| document.child(key).is_some())
}

/// From a whole `cluster.yml`, or from what it has under `cloud_provider`.
pub fn layer(document: Node, notes: &mut Notes) -> Node {
    let is_whole = document.child("cloud_provider").is_some();
    let shape = if is_whole { &CLUSTER_YML } else { &PROVIDER };
    convert(document, shape, notes, |root, layer, _| {
        let provider = if is_whole {
            root.at("cloud_provider")
        } else {
            root.clone()
        };
        fill(&provider, "azureCloudProvider", layer);
    })
}

pub fn terraform_layer(text: &str, origin: &Origin, notes: &mut Notes) -> Option<Node> {
    let (provider, block) = hcl::provider(text, origin, notes)?;
    Some(convert(provider, &TERRAFORM, notes, |root, layer, _| {
        fill(root, block, layer)
    }))
}

fn fill(provider: &Field<'_>, block: &str, layer: &mut Node) {
    provider.at("name").touch();
    let block = provider.at(block);
    let mut config = Node::table([], block.touch().origin);
    for (name, field) in block.entries() {
        copy(&field, &mut config, &[&native_key(name)]);
    }
    layer.put(&["azure", "cloud-config"], config);
}

/// `rate_limit_qps` and `rateLimitQPS` are both `rate-limit-qps`.
fn native_key(name: &str) -> String {
    let mut key = String::new();
    let mut after_small = false;
    for letter in name.chars() {
        key.extend((after_small && letter.is_ascii_uppercase()).then_some('-'));
        key.push(if letter == '_' {
            '-'
        } else {
            letter.to_ascii_lowercase()
        });
        after_small = letter.is_ascii_lowercase();
    }
    key
}
