//! `[images]` in `check`, `convert`, `diff` and `rehearse`.

use serde_json::{Value, json};

use super::PULL_APP;
use crate::support::{CLUSTER, LIFECYCLE, on_files};

fn rehearse(flags: &str, config: &str, code: i32) -> Value {
    let ran = on_files(
        &format!("rehearse --json {flags}"),
        &[config, CLUSTER, LIFECYCLE],
    )
    .exits(code);
    serde_json::from_str::<Value>(&ran.stdout).unwrap()["rehearsals"][0]["runs"].take()
}

#[test]
fn check_names_what_is_wrong() {
    let many = Vec::from_iter((0..101).map(|it| format!("a:{it}")));
    for (key, words) in [
        ("pull = ['https://r.example/app']", "has no scheme"),
        ("pull = ['r.example/App']", "lower case"),
        ("pull = ['app@sha256:0']", "not a whole digest"),
        ("pull = ['app:']", "a tag is"),
        (&format!("pull = {many:?}"), "more than 100 images"),
        ("parallel = 300", "between 1 and 16"),
        ("timeout = '0s'", "in no time"),
    ] {
        on_files("check", &[&format!("[images]\n{key}")])
            .exits(2)
            .says(words);
    }
    let with_login = on_files("check", &["images.pull = ['u:canary@r.example/app']"]);
    with_login.exits(2).never_says("canary");
}

#[test]
fn the_images_of_every_source_are_kept() {
    let converted = on_files(
        "convert",
        &["images.pull = ['a']", "images:\n  pull: [b]\n"],
    )
    .exits(0);
    let document: Value = toml::from_str(&converted.stdout).unwrap();
    assert_eq!(document["images"]["pull"], json!(["a", "b"]));
}

#[test]
fn diff_shows_only_the_image_that_is_new() {
    let [old, new] =
        ["['a']", "['a:latest', 'b']"].map(|it| format!("images.pull = {it}\n{CLUSTER}"));
    on_files("diff", &[&old, &new])
        .says("pull b")
        .never_says("pull a");
}

#[test]
fn diff_tells_of_pulls_that_stop_only_when_the_list_is_emptied() {
    let listed = format!("images.pull = ['a']\n{CLUSTER}");
    on_files("diff", &[&listed, CLUSTER]).says("stop any pulls");
    for same in [&listed, CLUSTER] {
        on_files("diff", &[same, same]).never_says("stop any pulls");
    }
}

#[test]
fn a_rehearsed_pool_pulls_while_warming_and_again_only_off_instance_store() {
    let local = "[[volumes]]\ninstance-store = true\nmount = '/var/lib/containerd'\n";
    for (volume, second) in [("", "skipped"), (local, "done")] {
        let runs = rehearse("--scenario warm-pool", &format!("{PULL_APP}{volume}"), 0);
        let outcomes = [0, 1].map(|it| &runs[it]["images"]["steps"][0]["outcome"]);
        assert_eq!(outcomes, ["done", second], "{runs:#}");
        assert_eq!(runs[0]["images"]["steps"][0]["simulated"], true);
    }
}

#[test]
fn a_registry_that_is_down_or_slow_costs_a_rehearsed_launch_no_time_unless_it_is_waited_for() {
    let took = |runs: &Value| runs[0]["report"]["duration_ms"].as_f64().unwrap();
    // Any fault puts a rehearsal on virtual time, and this one strikes only after the launch.
    let usual = took(&rehearse("--fault damaged-state", "", 0));
    for fault in ["--fault registry-down", "--fault slow-registry"] {
        let runs = rehearse(fault, PULL_APP, 0);
        assert_eq!(runs[0]["hooks"][0]["result"], "CONTINUE");
        assert_eq!(runs[0]["images"]["result"], "incomplete");
        let cause = runs[0]["images"]["warnings"][0].as_str().unwrap();
        assert!(
            cause.ends_with("is down") || cause.ends_with("still fetching it"),
            "{cause}"
        );
        assert!(took(&runs) <= usual * 1.05, "{} {usual}", took(&runs));

        let runs = rehearse(fault, &format!("{PULL_APP}images.wait = true"), 1);
        assert_eq!(runs[0]["hooks"][0]["result"], Value::Null);
        assert!(
            runs[0]["hooks"][0]["heartbeats"].as_u64().unwrap() > 1,
            "{runs:#}"
        );
        assert!((600e3..610e3).contains(&took(&runs)), "{runs:#}");
    }
}
