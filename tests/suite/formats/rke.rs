use nodeboot::testing::spec::{CloudConfig, Hidden, Secret, VmType};

use super::*;

const LEAST: &str = r#"azure_cloud_config {
  aad_client_id = "a"
  aad_client_secret = ""
  subscription_id = "b"
  tenant_id = "c"
}"#;

fn config(sources: &[&str]) -> CloudConfig {
    spec(sources).azure.cloud_config.unwrap()
}

#[test]
fn terraform_and_cluster_yml_agree_on_all_29_fields() {
    let read = config(&[TERRAFORM]);
    assert_eq!(read, config(&[CLUSTER_YML]));
    assert_eq!(
        read.aad_client_secret,
        Some(Secret::Inline(Hidden::new("canary-clé-${x}")))
    );
    assert_eq!(read.cloud_provider_backoff_retries, Some(7));
    assert_eq!(read.cloud_provider_rate_limit_qps, Some(3.0));
    let [all, none] = [read, CloudConfig::default()].map(|it| serde_json::to_value(it).unwrap());
    let set = (all.as_object().unwrap().iter()).filter(|(key, value)| none[key] != **value);
    assert_eq!(set.count(), 29);
    assert_eq!(
        unused(&load(&[TERRAFORM])),
        ["variable.nodes", "resource.rke_cluster.prod.cluster_name"]
    );
    assert_eq!(unused(&load(&[CLUSTER_YML])), ["nodes"]);
}

#[test]
fn what_is_left_out_stays_unset_and_never_hides_an_earlier_source() {
    let least = config(&[LEAST]);
    assert_eq!((least.load_balancer_sku, least.vm_type), (None, None));
    assert_eq!(least.aad_client_secret, None);
    assert_eq!(least, config(&[&edited(LEAST, "config {", "provider = {")]));
    let native = "[azure.cloud-config]\nvm-type = 'vmss'\naad-client-secret.file = '/s'";
    let layered = config(&[native, LEAST]);
    assert_eq!(layered.vm_type, Some(VmType::Vmss));
    assert!(matches!(
        layered.aad_client_secret,
        Some(Secret::File { .. })
    ));
}

#[test]
fn rkes_own_extra_fields_are_applied() {
    let extras = "azureCloudProvider: {securityGroupResourceGroup: g, userAssignedIdentityID: i, \
        excludeMasterFromStandardLB: false, tags: a=b}";
    let native = "azure.cloud-config = { security-group-resource-group = 'g', tags = 'a=b', \
        user-assigned-identity-id = 'i', exclude-master-from-standard-lb = false }";
    assert_eq!(config(&[extras]), config(&[native]));
}

#[test]
fn an_expression_is_named_without_its_text() {
    let key = "a:26: azure_cloud_provider.cloud_provider_rate_limit_bucket: ";
    for (expression, name) in [
        ("var.bucket", "var.bucket"),
        ("data.vault.x.data[\"canary\"]", "data.vault.x.data[…]"),
        ("\"canary-${local.n}\"", "${local.n}"),
        ("file(\"canary\")", "file(…)"),
        ("var.big ? \"canary\" : 1", "var.big ? … : …"),
    ] {
        let found = refusal(edited(TERRAFORM, "= 10", &format!("= {expression}")));
        assert!(
            found.starts_with(&format!("{key}{name} is not a literal")),
            "{found}"
        );
        assert!(!found.contains("canary"));
    }
}

#[test]
fn the_providers_rules_hold() {
    assert_refusals(
        TERRAFORM,
        &[
            ("= 148", "= 149", "from 0 to 148"),
            ("\"Standard\"", "\"premium\"", "basic, standard"),
            ("= 6", "= 1.5", "a fraction"),
            ("= 6", "= -6", "out of range"),
            ("tenant_id ", "# ", "`tenant_id` is missing"),
            ("vnet_name ", "vnet_nam ", "write `vnet_name`"),
            ("AzurePublicCloud", "AzurePublic", "unknown value"),
            ("name = \"azure\"", "name = \"aws\"", "unknown value"),
            (
                "azure_cloud_provider {",
                "dynamic \"azure_cloud_provider\" {",
                "no azure_cloud_provider block",
            ),
            ("\"canary-password\"", "canary password", "a:17: "),
        ],
    );
    assert_refusals(
        CLUSTER_YML,
        &[
            ("QPS", "Qps", "write `cloudProviderRateLimitQPS`"),
            (
                "azureCloudProvider",
                "awsCloudProvider",
                "`azureCloudProvider` is missing",
            ),
        ],
    );
}
