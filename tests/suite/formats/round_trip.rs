//! A conversion means what its original does.

use fastrand::Rng;
use nodeboot::testing::input;
use serde_json::json;

use super::*;

pub fn conversion(loaded: &Loaded) -> String {
    input::to_toml(loaded).unwrap()
}

fn unversioned(sources: &[&str]) -> Spec {
    Spec {
        version: None,
        ..spec(sources)
    }
}

#[test]
fn every_format_converts_and_layers_as_its_original_does() {
    let other = "kubelet = { labels.team = 'other', taints = ['dedicated=x:NoSchedule'] }";
    for text in every_fixture() {
        let converted = conversion(&load(&[text]));
        assert_eq!(unversioned(&[&converted]), spec(&[text]));
        for layer in [CLUSTER, other] {
            assert_eq!(unversioned(&[layer, &converted]), spec(&[layer, text]));
            assert_eq!(unversioned(&[&converted, layer]), spec(&[text, layer]));
        }
    }
}

#[test]
fn a_spec_is_saved_without_loss() {
    for text in every_fixture() {
        let spec = spec(&[text]);
        let saved = serde_json::to_string(&spec).unwrap();
        assert_eq!(serde_json::from_str::<Spec>(&saved).unwrap(), spec);
    }
}

fn awkward_text(rng: &mut Rng) -> String {
    let pieces = [
        "a",
        "é",
        "😀",
        " ",
        "\n",
        "\r\n",
        "\r",
        "\t",
        "\"",
        "'",
        "\"\"\"",
        "'''",
        "\\",
        "#",
        "=",
        "[x]",
        "\u{feff}",
        "\u{1b}",
        "\u{7f}",
        "#!/bin/sh",
        "\n--nodeboot-boundary\n",
        "MIME-Version: 1.0",
    ];
    (0..rng.usize(..8))
        .map(|_| rng.choice(pieces).unwrap())
        .collect()
}

fn free_form(rng: &mut Rng, depth: usize) -> serde_json::Value {
    match rng.usize(..if depth == 0 { 4 } else { 6 }) {
        0 => json!(rng.bool()),
        1 => json!(rng.i64(..)),
        2 => json!(f64::from(rng.i32(..)) / 8.0),
        3 => json!(awkward_text(rng)),
        4 => (0..rng.usize(..3))
            .map(|_| free_form(rng, depth - 1))
            .collect(),
        _ => (0..rng.usize(..3))
            .map(|_| (awkward_text(rng), free_form(rng, depth - 1)))
            .collect(),
    }
}

fn random_native(rng: &mut Rng) -> String {
    let stages = ["pre-bootstrap", "pre-kubelet", "post-ready", "failed"];
    let scripts = Vec::from_iter((0..rng.usize(..3)).map(|n| {
        json!({ "name": format!("s{n}"), "stage": rng.choice(stages), "run": awkward_text(rng) })
    }));
    let volumes = Vec::from_iter((0..rng.usize(..3)).map(|n| {
        json!({ "lun": n, "mount": format!("/d é{n}"), "persist": rng.bool(), "wait": format!("{}s", rng.u16(..)) })
    }));
    let sections = [
        ("scripts", json!(scripts)),
        ("volumes", json!(volumes)),
        (
            "cluster",
            json!({ "bootstrap-token": { "command": [awkward_text(rng)] } }),
        ),
        ("lifecycle", json!({})),
        (
            "expect",
            json!({ "root-size": format!("{}MiB", rng.u32(1..)), "on-mismatch": "fail" }),
        ),
        (
            "azure",
            json!({ "cloud-config": { "tenant-id": awkward_text(rng), "cloud-provider-backoff-jitter": rng.f64() } }),
        ),
        (
            "kubelet",
            json!({
                "max-pods": rng.choice([json!("auto"), json!(17)]),
                "labels": { "name": "a", "run": "{instance.zone}", "a.b/c": "" },
                "flags": ["--register-with-taints=k=v:NoSchedule", format!("--x={}", awkward_text(rng))],
                "annotations": { "a.b/note": awkward_text(rng) },
                "config": { "free": free_form(rng, 3) },
            }),
        ),
    ];
    let chosen = sections.into_iter().filter(|_| rng.bool());
    toml::to_string(&serde_json::Value::from_iter(chosen)).unwrap()
}

#[test]
fn native_toml_round_trips() {
    for seed in 0..500 {
        let native = random_native(&mut Rng::with_seed(seed));
        let converted = conversion(&load(&[&native]));
        let direct: Spec = toml::from_str(&converted).unwrap();
        assert_eq!(
            Spec {
                version: None,
                ..direct
            },
            spec(&[&native]),
            "seed {seed}"
        );
        assert_eq!(conversion(&load(&[&converted])), converted, "seed {seed}");
        let mime = input::compose(&converted, &[]);
        assert_eq!(unversioned(&[&mime]), spec(&[&native]), "seed {seed}");
    }
}
