//! The input formats and their envelopes.

mod cce;
mod commands;
mod envelopes;
mod fuzz;
mod instance_group;
mod limits;
mod machines;
mod nodeadm_flaws;
mod rke;
mod round_trip;

use std::io::Read;

use base64::Engine;
use nodeboot::testing::input::{self, Loaded, Source};
use nodeboot::testing::spec::Spec;

pub const CLUSTER: &str = include_str!("fixtures/cluster.toml");
pub const GROUP: &str = include_str!("fixtures/instance-group.yaml");
pub const SPOT_GROUP: &str = include_str!("fixtures/instance-group-spot.yaml");
pub const MIXED_GROUP: &str = include_str!("fixtures/instance-group-mixed.yaml");
pub const MANAGED_GROUP: &str = include_str!("fixtures/instance-group-managed.yaml");
pub const POOL: &str = include_str!("fixtures/machine-pool.yaml");
pub const INSTALL_CONFIG: &str = include_str!("fixtures/install-config.yaml");
pub const PLACEMENT: &str = include_str!("fixtures/placement-group.yaml");
pub const CCE_NODE: &str = include_str!("fixtures/cce-node.yaml");
pub const TERRAFORM: &str = include_str!("fixtures/rke.tf");
pub const CLUSTER_YML: &str = include_str!("fixtures/cluster.yml");

const YAML_FIXTURES: [&str; 9] = [
    GROUP,
    SPOT_GROUP,
    MIXED_GROUP,
    MANAGED_GROUP,
    POOL,
    INSTALL_CONFIG,
    PLACEMENT,
    CCE_NODE,
    CLUSTER_YML,
];

fn every_fixture<'a>() -> impl Iterator<Item = &'a str> {
    YAML_FIXTURES.into_iter().chain([TERRAFORM, CLUSTER])
}

/// Layers sources called `a`, `b` and so on.
pub fn load(sources: &[impl AsRef<[u8]>]) -> Loaded {
    let source = |(name, bytes): (char, &_)| Source {
        name: name.to_string(),
        bytes: Ok(AsRef::<[u8]>::as_ref(bytes).to_vec()),
    };
    input::load(&Vec::from_iter(('a'..).zip(sources).map(source)))
}

pub fn problems(loaded: &Loaded) -> Vec<String> {
    loaded.problems.iter().map(ToString::to_string).collect()
}

#[track_caller]
fn spec(sources: &[impl AsRef<[u8]>]) -> Spec {
    let loaded = load(sources);
    assert_eq!(problems(&loaded), [""; 0]);
    loaded.spec
}

/// The one problem of a source.
#[track_caller]
fn refusal(source: impl AsRef<[u8]>) -> String {
    let mut found = problems(&load(&[source]));
    assert_eq!(found.len(), 1, "{found:#?}");
    found.remove(0)
}

#[track_caller]
pub fn edited(text: &str, from: &str, to: &str) -> String {
    assert!(text.contains(from), "{from} is not in the fixture");
    text.replacen(from, to, 1)
}

/// Each edit must give one problem, which holds these words.
#[track_caller]
fn assert_refusals(text: &str, cases: &[(&str, &str, &str)]) {
    for (from, to, words) in cases {
        let found = problems(&load(&[edited(text, from, to)]));
        let is_as_expected = matches!(&found[..], [one] if one.contains(words));
        assert!(is_as_expected, "{to}: wanted {words:?}, got {found:#?}");
    }
}

pub fn unused(loaded: &Loaded) -> Vec<&str> {
    loaded
        .unused
        .iter()
        .map(|field| field.key.as_str())
        .collect()
}

pub fn json(yaml: &str) -> serde_json::Value {
    let documents = input::yaml_documents(yaml, &Default::default()).unwrap();
    serde::Deserialize::deserialize(&documents[0]).unwrap()
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut packed = Vec::new();
    let mut encoder = flate2::bufread::GzEncoder::new(bytes.as_ref(), flate2::Compression::fast());
    encoder.read_to_end(&mut packed).unwrap();
    packed
}

fn base64(bytes: impl AsRef<[u8]>) -> String {
    let rows = bytes.as_ref().chunks(57);
    rows.map(|row| base64::prelude::BASE64_STANDARD.encode(row) + "\n")
        .collect()
}

/// Each part is what follows `Content-Type: `, and a body.
fn multipart(boundary: &str, parts: &[(&str, &str)]) -> String {
    let part =
        |(kind, body): &(&str, &str)| format!("--{boundary}\nContent-Type: {kind}\n\n{body}\n");
    let parts: String = parts.iter().map(part).collect();
    let head = format!("Content-Type: multipart/mixed; boundary=\"{boundary}\"\nMIME-Version: 1.0");
    format!("{head}\n\n{parts}--{boundary}--\n")
}
