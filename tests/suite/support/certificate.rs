//! A kubelet's client certificate, made without any program.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::rand::SystemRandom;
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::json;

use super::Machine;

fn element(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let content = parts.concat();
    let length = match u16::try_from(content.len()).unwrap().to_be_bytes() {
        [0, short @ 0..0x80] => vec![short],
        [0, low] => vec![0x81, low],
        [high, low] => vec![0x82, high, low],
    };
    [vec![tag], length, content].concat()
}

/// A self-signed certificate for a Node that lasts until a year begins, and then its key.
pub fn certificate(node: &str, until: u32) -> String {
    let sequence = |parts: &[&[u8]]| element(0x30, parts);
    let secret = Ed25519KeyPair::generate_pkcs8(&SystemRandom::new()).unwrap();
    let key = Ed25519KeyPair::from_pkcs8(secret.as_ref()).unwrap();
    let algorithm = sequence(&[&[6, 3, 43, 101, 112]]);
    let attribute = |kind: u8, value: &str| {
        let pair = sequence(&[&[6, 3, 0x55, 4, kind], &element(12, &[value.as_bytes()])]);
        element(0x31, &[&pair])
    };
    let name = sequence(&[
        &attribute(10, "system:nodes"),
        &attribute(3, &format!("system:node:{node}")),
    ]);
    let time = |year: u32| match year {
        ..2050 => element(0x17, &[format!("{:02}0101000000Z", year % 100).as_bytes()]),
        _ => element(0x18, &[format!("{year}0101000000Z").as_bytes()]),
    };
    let signed = sequence(&[
        &[0xa0, 3, 2, 1, 2, 2, 1, 1],
        &algorithm,
        &sequence(&[&attribute(3, "system:node:the-issuer")]),
        &sequence(&[&time(2010), &time(until)]),
        &name,
        &sequence(&[&algorithm, &element(3, &[&[0], key.public_key().as_ref()])]),
    ]);
    let signature = element(3, &[&[0], key.sign(&signed).as_ref()]);
    let pem = |kind: &str, der: &[u8]| {
        let text = STANDARD.encode(der);
        format!("-----BEGIN {kind}-----\n{text}\n-----END {kind}-----\n")
    };
    pem("CERTIFICATE", &sequence(&[&signed, &algorithm, &signature]))
        + &pem("PRIVATE KEY", secret.as_ref())
}

impl Machine {
    /// What a kubelet writes before it has the certificate, which is to be `client.pem` beside it.
    pub fn write_kubeconfig(&self, path: &str) {
        self.join_with(
            &json!({ "server": self.cluster.url.as_str() }),
            &json!({ "client-certificate": "client.pem", "client-key": "client.pem" }),
        );
        self.write(path, &self.read("testbed/kubeconfig"));
    }

    /// The kubeconfig and the certificate of a kubelet that has joined as `node`.
    pub fn certify(&self, kubeconfig: &str, node: &str) {
        self.write_kubeconfig(kubeconfig);
        let (folder, _) = kubeconfig.rsplit_once('/').unwrap();
        self.write(&format!("{folder}/client.pem"), &certificate(node, 2099));
    }
}
