//! `rehearse`, on the example that ships.

use std::fs;

use crate::support::{Ran, nodeboot, script};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/config.example.toml");

#[test]
fn the_example_is_complete_and_plays_in_every_scenario() {
    Ran::of(nodeboot().args(["check", EXAMPLE]))
        .exits(0)
        .never_says("must supply");
    for (scenario, words) in [
        ("boot", "Launch: in service"),
        ("warm-pool", "Warming: parked"),
        ("terminate", "Scale-in: terminated"),
        ("spot", "2 pod(s) evicted"),
    ] {
        let arguments = [
            "rehearse",
            EXAMPLE,
            "--instance-type",
            "c7g.xlarge",
            "--scenario",
            scenario,
        ];
        (Ran::of(nodeboot().args(arguments)).exits(0).says(words))
            .says("volume /var/lib/containerd")
            .says("[simulated] CONTINUE")
            .says("Wrote /etc/fstab")
            .says("example.com/size=c7g.xlarge")
            .never_says("warning");
    }
}

#[test]
fn scripts_and_secret_commands_do_not_run_unasked_and_nothing_is_left_behind() {
    let folder = tempfile::tempdir().unwrap();
    let [config, mark, temporary] =
        ["config.toml", "mark", "tmp"].map(|name| folder.path().join(name));
    let secret = format!(
        "cluster.bootstrap-token.command = ['touch', '{}']",
        mark.display()
    );
    fs::write(
        &config,
        secret
            + &script(
                "mark",
                "pre-bootstrap",
                &format!("touch '{}'", mark.display()),
            ),
    )
    .unwrap();
    fs::create_dir(&temporary).unwrap();
    let rehearse = |more: &[&str]| {
        Ran::of(
            nodeboot()
                .env("TMPDIR", &temporary)
                .arg("rehearse")
                .arg(&config)
                .args(more),
        )
    };

    rehearse(&[]).exits(0).says("[simulated] not run");
    assert!(!mark.exists() && temporary.read_dir().unwrap().next().is_none());
    rehearse(&["--run-scripts"]).exits(0);
    assert!(mark.exists());
    rehearse(&["--scratch", folder.path().to_str().unwrap()])
        .exits(2)
        .says("is not empty");
}

#[test]
fn a_workstations_aws_settings_hold_for_real_commands_and_not_for_a_rehearsal() {
    let on_workstation = |args: &[&str]| {
        let settings = [
            ("AWS_EC2_METADATA_DISABLED", "true"),
            ("AWS_REGION", "us-east-2"),
            ("AWS_ACCESS_KEY_ID", "theirs"),
            ("AWS_SECRET_ACCESS_KEY", "theirs"),
            ("HTTP_PROXY", "http://127.0.0.1:1"),
        ];
        Ran::of(nodeboot().envs(settings).args(args))
    };
    on_workstation(&["rehearse", EXAMPLE])
        .exits(0)
        .says("CONTINUE");
    on_workstation(&["facts", "--platform", "aws"])
        .exits(1)
        .says("AWS_EC2_METADATA_DISABLED forbids");
}
