//! The Packer, Terraform and workflow files, against their own validators.

use std::fs;
use std::path::PathBuf;

use serde_json::json;
use tempfile::TempDir;

use super::{checkout, run_in};
use crate::support::{CLUSTER, Ran, nodeboot};
use crate::testbed::provided;

fn validator(path: &str) -> PathBuf {
    provided("NODEBOOT_VALIDATORS").join(path)
}

/// A full `validate` needs each cloud's plugin, which only a download provides.
#[test]
#[ignore = "needs Packer; run tests/run --full"]
fn full_the_packer_templates_are_well_formed() {
    let (folder, packer) = (checkout("packaging/packer"), validator("bin/packer"));
    run_in(
        &folder,
        &packer,
        &["fmt", "-check", "-diff", "-recursive", "."],
    );
    for cloud in ["aws", "azure"] {
        run_in(&folder, &packer, &["validate", "-syntax-only", cloud]);
    }
}

#[test]
#[ignore = "needs OpenTofu; run tests/run --full"]
fn full_the_terraform_module_is_valid_and_its_user_data_boots_through_a_warm_pool() {
    let module = TempDir::new().unwrap();
    let (folder, tofu) = (module.path(), validator("bin/tofu"));
    for file in checkout("packaging/terraform").read_dir().unwrap() {
        let file = file.unwrap();
        fs::copy(file.path(), folder.join(file.file_name())).unwrap();
    }
    run_in(folder, &tofu, &["fmt", "-check", "-diff"]);

    // The provider is filed under Terraform's name for its source, and OpenTofu has another.
    let plugins = folder.join("plugins");
    let source = validator("plugins").read_dir().unwrap().next().unwrap();
    fs::create_dir(&plugins).unwrap();
    let wanted = run_in(folder, &tofu, &["providers", "-no-color"]).stdout;
    let (_, address) = wanted.split_once("provider[").unwrap();
    let name = address.split('/').next().unwrap();
    let source = source.unwrap().path();
    run_in(&plugins, "cp", &["-rs", source.to_str().unwrap(), name]);
    run_in(folder, &tofu, &["init", "-plugin-dir=plugins"]);
    run_in(folder, &tofu, &["validate", "-no-color"]).says("The configuration is valid.");

    let variables = json!({
        "name": "workers",
        "image_id": "ami-0aa11bb22cc33dd44",
        "node_config": CLUSTER,
        "subnet_ids": ["subnet-1"],
        "security_group_ids": ["sg-1"],
    });
    fs::write(folder.join("terraform.tfvars.json"), variables.to_string()).unwrap();
    let render = "echo 'base64encode(nonsensitive(local.user_data))' |
                  AWS_EC2_METADATA_DISABLED=true \"$0\" console |
                  tr -d '\"' | base64 -d >user-data";
    run_in(folder, "sh", &["-c", render, tofu.to_str().unwrap()]);
    let on_user_data = |args: &[&str]| Ran::of(nodeboot().args(args).arg(folder.join("user-data")));
    assert_eq!(on_user_data(&["check"]).exits(0).stderr, "");
    on_user_data(&["rehearse", "--scenario", "warm-pool"])
        .exits(0)
        .says("node-ready");
}

#[test]
#[ignore = "needs actionlint; run tests/run --full"]
fn full_the_workflow_passes_actionlint() {
    let workflow = [".github/workflows/release.yml"];
    run_in(&checkout(""), validator("bin/actionlint"), &workflow);
}
