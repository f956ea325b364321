//! `[images]` in a warm pool, with containerd 2, a real registry and a credential provider.

use nodeboot::testing::CREDENTIAL_PROVIDER;
use serde_json::json;

use super::eks_site::{EksSite, NAME, packer_image};
use super::site::finished_run;
use crate::testbed::control_plane::{SERVICE_CIDR, Version};
use crate::testbed::guest::{PATIENCE, sleeping_pod};
use crate::testbed::registry::{PASSWORD, Registry, USERNAME};
use crate::testbed::wait::wait_until;

/// The image's provider serves only such names. It is never contacted: a mirror takes its place.
const ECR: &str = "111122223333.dkr.ecr.eu-west-1.amazonaws.com";

fn provider() -> String {
    let reply = json!({
        "apiVersion": "credentialprovider.kubelet.k8s.io/v1",
        "kind": "CredentialProviderResponse",
        "cacheKeyType": "Registry",
        "auth": { ECR: { "username": USERNAME, "password": PASSWORD } },
    });
    format!("#!/bin/sh\ncat >> /var/log/provider-requests\ncat <<'END'\n{reply}\nEND\n")
}

#[test]
#[ignore = "needs QEMU and Kubernetes; run tests/run --full"]
fn full_a_pod_starts_out_of_a_warm_pool_with_no_request_for_a_layer() {
    let (eks, registry) = (EksSite::new(Version::Newest), Registry::start());
    let (site, host, image) = (&eks.site, registry.host(), format!("{ECR}/corp/app:warm"));
    registry.push("corp/app", "warm");
    let user_data = format!(
        "kubelet.flavor = 'eks'
         images.pull = ['{image}', '{ECR}/corp/app:missing']
         lifecycle = {{ group = 'workers', hooks = [{{ name = 'ready', on = 'launch' }}] }}
         registries.'{ECR}' = {{ mirrors = ['https://{host}'], fallback = false }}
         registries.'{host}'.ca = '''{}'''
         cluster = {{ name = 'prod', endpoint = '{}', ca = '{}', service-cidr = '{SERVICE_CIDR}' }}\n",
        registry.ca_pem,
        site.cluster.guest_url(),
        eks.authority(),
    );
    // It is launched into the pool, and does not return there.
    site.cloud.model().group.target = None;
    site.move_to("Warmed:Stopped");
    let machine = packer_image().executable(CREDENTIAL_PROVIDER, provider());
    let mut guest = eks.instance(machine, &user_data).boot();
    let status = finished_run(&guest);
    assert_eq!(status["result"], "parked", "{status:#}");
    let [pulled, missing] = [0, 1].map(|it| &status["images"]["steps"][it]);
    assert_eq!(pulled["outcome"], "done", "{status:#}");
    assert!(
        missing["detail"].to_string().contains("not found"),
        "{missing}"
    );
    assert_eq!(guest.sh("systemctl show kubelet -P MainPID"), "0");
    assert_eq!(site.completions(), ["ready CONTINUE"]);
    let asked = registry.blob_requests();
    assert!(asked >= 2, "{asked}");

    guest.shutdown();
    site.move_to("InService");
    guest.boot();
    let status = finished_run(&guest);
    assert_eq!(status["result"], "in-service", "{status:#}");
    let mut pod = sleeping_pod("app", NAME);
    pod["spec"]["containers"] = json!([{ "name": "app", "image": image }]);
    site.cluster.apply(&pod);
    wait_until("the pod", PATIENCE, || {
        site.pod("app")["status"]["phase"] == "Running"
    });
    assert_eq!(registry.blob_requests(), asked);
    let shown = guest.sh("journalctl --all --output=cat; nodeboot status --json");
    assert!(!shown.contains("canary4f1b"));
}
