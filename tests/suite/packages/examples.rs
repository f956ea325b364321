//! The Packer, Terraform and workflow files, against their own validators.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{checkout, run_in};
use crate::support::{CLUSTER, Ran, nodeboot, on_files};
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

/// Copies the Terraform files, and validates those in one folder of them, which it returns.
fn validated(copy: &TempDir, inside: &str) -> PathBuf {
    let (files, tofu) = (checkout("packaging/terraform/."), validator("bin/tofu"));
    run_in(copy.path(), "cp", &["-r", files.to_str().unwrap(), "."]);
    let folder = &copy.path().join(inside);
    run_in(folder, &tofu, &["fmt", "-check", "-diff"]);

    // The provider is filed under Terraform's name for its source, and OpenTofu has another.
    let plugins = folder.join("plugins");
    let source = validator("plugins").read_dir().unwrap().next().unwrap();
    fs::create_dir(&plugins).unwrap();
    run_in(folder, &tofu, &["get"]);
    let wanted = run_in(folder, &tofu, &["providers", "-no-color"]).stdout;
    let (_, address) = wanted.split_once("provider[").unwrap();
    let name = address.split('/').next().unwrap();
    let source = source.unwrap().path();
    run_in(&plugins, "cp", &["-rs", source.to_str().unwrap(), name]);
    run_in(folder, &tofu, &["init", "-plugin-dir=plugins"]);
    run_in(folder, &tofu, &["validate", "-no-color"]).says("The configuration is valid.");
    folder.clone()
}

/// The provider is OpenTofu's mock of it, which has the real one's schema and calls nobody.
#[test]
#[ignore = "needs OpenTofu; run tests/run --full"]
fn full_the_eks_example_plans_all_that_a_node_needs_to_join() {
    let copy = TempDir::new().unwrap();
    let folder = validated(&copy, "examples/eks");
    fs::write(
        folder.join("eks.tftest.hcl"),
        include_str!("eks.tftest.hcl"),
    )
    .unwrap();
    let log = run_in(
        &folder,
        validator("bin/tofu"),
        &["test", "-json", "-verbose"],
    )
    .stdout;
    let lines = log.lines().filter(|line| line.contains(r#""test_plan":"#));
    let plans = Vec::from_iter(lines.map(|line| serde_json::from_str::<Value>(line).unwrap()));
    let planned = |run: usize, kind: &str| {
        let changes = plans[run]["test_plan"]["resource_changes"]
            .as_array()
            .unwrap();
        let of_kind = changes.iter().filter(|change| change["type"] == kind);
        Vec::from_iter(of_kind.map(|change| change["change"]["after"].clone()))
    };

    let template = &planned(0, "aws_launch_template")[0];
    let tags = json!({ "kubernetes.io/cluster/prod": "owned" });
    assert_eq!(
        template["tag_specifications"][0],
        json!({ "resource_type": "instance", "tags": tags })
    );
    assert_eq!(planned(0, "aws_eks_access_entry")[0]["type"], "EC2_LINUX");
    let attached = json!(planned(0, "aws_iam_role_policy_attachment")).to_string();
    for policy in [
        "EKSWorkerNodePolicy",
        "EC2ContainerRegistryPullOnly",
        "EKS_CNI_Policy",
    ] {
        assert!(attached.contains(&format!("arn:aws:iam::aws:policy/Amazon{policy}")));
    }

    for (run, seconds, pools) in [(0, 300, 0), (1, 2400, 1)] {
        let group = &planned(run, "aws_autoscaling_group")[0];
        let mut hooks = group["initial_lifecycle_hook"].as_array().unwrap().iter();
        let launch = hooks.find(|hook| hook["name"] == "node-ready").unwrap();
        assert_eq!(launch["heartbeat_timeout"], seconds);
        assert_eq!(group["warm_pool"].as_array().unwrap().len(), pools);
        let template = &planned(run, "aws_launch_template")[0];
        let user_data = [template["user_data"].as_str().unwrap()];
        assert_eq!(on_files("check", &user_data).exits(0).stderr, "");
        (on_files("convert", &user_data).says(&format!("\"{seconds}s\"")))
            .says(&format!("warm-pool = {}", pools > 0));
        (on_files("rehearse --scenario terminate", &user_data).exits(0)).says("node-drain");
    }
}

#[test]
#[ignore = "needs OpenTofu; run tests/run --full"]
fn full_the_terraform_module_is_valid_and_its_user_data_boots_through_a_warm_pool() {
    let copy = TempDir::new().unwrap();
    let (folder, tofu) = (&validated(&copy, ""), validator("bin/tofu"));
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
