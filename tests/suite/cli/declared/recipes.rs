//! The manual's recipes, rehearsed as they are printed.

use serde_json::Value;

use super::among;
use crate::support::{Ran, on_files};

const PAGE: &str = include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/recipes.md"));

fn blocks<'a>(section: &'a str, language: &str) -> Vec<&'a str> {
    let blocks = section.split("```").skip(1).step_by(2);
    blocks.filter_map(|it| it.strip_prefix(language)).collect()
}

fn recipe(title: &str) -> Vec<&'static str> {
    let section = PAGE.split("\n## ").find(|it| it.starts_with(title));
    blocks(section.expect(title), "toml\n")
}

#[track_caller]
fn in_service(ran: Ran) -> Ran {
    ran.exits(0)
        .says("Launch: in service")
        .never_says("warning")
}

#[test]
fn the_gpu_recipe_taints_and_prepares_only_a_node_with_a_gpu() {
    let on = |kind: &str| {
        let words = format!("rehearse --instance-type {kind}");
        in_service(on_files(&words, &recipe("A GPU node")))
    };
    (on("g5.xlarge").says("example.com/family=g5"))
        .says("example.com/gpu=true")
        .says("nvidia.com/gpu")
        .says("gpu-persistence.service");
    (on("m5.large").says("example.com/family=m5")).never_says("gpu");
}

#[test]
fn the_proxy_recipe_gives_the_runtime_its_proxy_mirror_and_ca() {
    in_service(on_files("rehearse", &recipe("A proxy")))
        .says("/etc/systemd/system.conf.d/environment.conf (0600)")
        .says("/etc/containerd/certs.d/docker.io/hosts.toml")
        .says("/etc/containerd/config.toml (0600)")
        .says(".crt");
}

#[test]
fn the_database_recipe_writes_its_file_on_the_volume() {
    let words = "rehearse --instance-type i4i.xlarge";
    in_service(on_files(words, &recipe("A database node")))
        .says("volume /mnt/database")
        .says("/etc/sysctl.d/zz-nodeboot.conf")
        .says("/mnt/database/node.conf")
        .says("zone = eu-west-1b");
}

#[test]
fn the_shared_recipe_boots_from_its_two_files() {
    let both = recipe("Shared configuration");
    let files = [("user-data.toml", both[0]), ("base.toml", both[1])];
    let arguments = "user-data.toml --include s3://corp-nodes/base.toml=base.toml";
    (among(&files, &format!("check {arguments}")).exits(0)).never_says("warning");
    in_service(among(&files, &format!("rehearse {arguments}")))
        .says("team=search")
        .says("log-shipper.service.d/secrets.env (0600)");
}

#[test]
fn each_recipes_policy_allows_just_the_services_that_it_uses() {
    let sections = Vec::from_iter(PAGE.split("\n## ").skip(1));
    assert_eq!(sections.len(), 5, "a new recipe needs a test");
    for section in sections {
        let config = blocks(section, "toml\n").concat();
        let policy: Value = serde_json::from_str(blocks(section, "json\n")[0]).unwrap();
        let statements = policy["Statement"].as_array().unwrap();
        for (used, action) in [
            ("s3://", "s3:GetObject"),
            ("ssm =", "ssm:GetParameter"),
            ("secrets-manager =", "secretsmanager:GetSecretValue"),
        ] {
            let is_allowed = statements.iter().any(|it| it["Action"] == action);
            assert_eq!(is_allowed, config.contains(used), "{action}: {config}");
        }
    }
}

#[test]
fn the_recipe_for_a_quick_pod_pulls_its_images_and_runs_a_shell_part_early() {
    let files = [recipe("The quickest way"), vec!["#!/bin/sh\ntrue"]].concat();
    let played = in_service(on_files("rehearse", &files));
    played.says("Images: pulled").says("user-data/part-001");
}
