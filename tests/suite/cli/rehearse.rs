//! `rehearse`, on the example that ships.

use std::fs;

use crate::support::{CLUSTER, Ran, nodeboot, on_files, script};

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

fn with_faults(config: &str, words: &str) -> Ran {
    on_files(&format!("rehearse {words}"), &[config])
}

#[test]
fn each_fault_shows_its_step_the_console_and_what_the_hook_got() {
    let example = fs::read_to_string(EXAMPLE).unwrap();
    let (undecided, abandoned) = ("its default result decides", "and ABANDON.");
    for (fault, code, console, hook) in [
        (
            "late-disk",
            0,
            "Launch: in service after 2",
            "and CONTINUE.",
        ),
        (
            "missing-disk",
            1,
            "error: volume /var/lib/containerd: a disk with device",
            abandoned,
        ),
        (
            "occupied-disk",
            1,
            "error: volume /var/lib/containerd: /dev/nvme101n1 holds data",
            abandoned,
        ),
        ("failing-mkfs", 1, "a simulated failure", abandoned),
        (
            "failing-script",
            1,
            "nodeboot: error: pre-bootstrap tune: it exited with status 1",
            abandoned,
        ),
        (
            "hanging-script",
            1,
            "nodeboot: error: pre-bootstrap tune: it did not finish within 10m",
            abandoned,
        ),
        (
            "throttling",
            0,
            "nodeboot: warning: a heartbeat for node-ready failed",
            "and CONTINUE.",
        ),
        (
            "denied-permission",
            1,
            "nodeboot: error: hook node-ready: the instance role may not",
            undecided,
        ),
        (
            "metadata-down",
            1,
            "nodeboot: error: configuration: gave up on",
            undecided,
        ),
        (
            "metadata-down-on-reboot",
            0,
            "nodeboot: warning: using the last good",
            "Rebooted: in service",
        ),
        (
            "damaged-state",
            0,
            "lifecycle.json is damaged",
            "Rebooted: in service",
        ),
        (
            "unreachable-api-server",
            1,
            "not Ready within 15m: endpoint: ",
            undecided,
        ),
        (
            "never-ready",
            1,
            "not Ready within 15m: network plugin: ",
            undecided,
        ),
        (
            "blocking-budget",
            0,
            "held by a disruption budget",
            "The hook node-drain got ",
        ),
        (
            "stalled-disk",
            1,
            "the root disk has taken no write",
            abandoned,
        ),
        (
            "clock-step",
            0,
            "nodeboot: warning: clock skew",
            "and CONTINUE.",
        ),
    ] {
        let ran = with_faults(&example, &format!("--fault {fault}")).exits(code);
        let is_shown = [console, hook, "The console shows"].map(|it| ran.stdout.contains(it));
        assert_eq!(is_shown, [true; 3], "{fault}:\n{}", ran.stdout);
    }
}

#[test]
fn faults_mix_and_wait_for_the_notice_on_every_cloud() {
    let config = [
        CLUSTER,
        "[lifecycle]\nhooks = [{ name = 'drain', on = 'terminate' }]",
    ]
    .concat();
    for cloud in ["aws", "azure", "cce"] {
        let faults = "--fault throttling --fault unreachable-api-server";
        let ran = with_faults(
            &config,
            &format!("--platform {cloud} --scenario terminate {faults}"),
        );
        (ran.says("Launch: in service").says("Scale-in: ")).says("no route to host");
    }
    with_faults(&config, "--scenario terminate --fault denied-permission")
        .exits(1)
        .says("the termination hook timed out")
        .says("The hook drain got 0 heartbeat(s), and no result");
    let unheard = "--platform cce --scenario terminate --fault denied-permission";
    (with_faults(&config, unheard).exits(1)).says("did not hear of the scale-in");
}

#[test]
fn a_fault_that_could_not_strike_is_refused() {
    for (words, lacking) in [
        ("--fault late-disk", "needs a volume"),
        ("--fault throttling", "met nothing that it could strike"),
        ("--fault failing-script", "needs a script"),
        (
            "--fault blocking-budget --scenario boot",
            "needs a scenario with a drain",
        ),
        (
            "--fault denied-permission --platform azure",
            "needs a cloud whose API",
        ),
    ] {
        with_faults(CLUSTER, words).exits(2).says(lacking);
    }
}

#[test]
fn a_real_script_gets_its_real_time_while_other_waits_are_skipped() {
    let slow = script("slow", "pre-kubelet", "sleep 0.3; echo slept");
    let failed = script("tell", "failed", "echo \"told: $NODEBOOT_ERROR\"");
    with_faults(
        &[CLUSTER, &slow, &failed].concat(),
        "--run-scripts --fault never-ready",
    )
    .exits(1)
    .says("slow| slept")
    .says("tell| told: node ready");
}

#[test]
fn a_wait_of_two_days_is_rehearsed_to_its_end() {
    let config = format!("kubelet.ready-timeout = '48h'{CLUSTER}[lifecycle]");
    with_faults(&config, "--fault never-ready")
        .exits(1)
        .says("not Ready within 2d");
}
