//! Against a real etcd and API server.

mod access;
mod diagnosis;
mod drain;

use nodeboot::testing::ec2::NODE_NAME;
use serde_json::json;

use crate::support::Machine;
use crate::testbed::control_plane::ControlPlane;

/// Once started, the machine's kubelet has a real node's certificate, and trusts `ca`.
fn joined(machine: &Machine, cluster: &ControlPlane, ca: &str) {
    const PEM: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";
    let identity = cluster.node_identity(NODE_NAME);
    machine.write(PEM, &(identity.certificate + &identity.key));
    machine.write("var/lib/kubelet/ca.crt", ca);
    machine.join_with(
        &json!({ "server": cluster.url(), "certificate-authority": "ca.crt" }),
        &json!({ "client-certificate": PEM, "client-key": PEM }),
    );
}
