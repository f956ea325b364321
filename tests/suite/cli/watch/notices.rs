//! Spot, rebalance and maintenance notices.

use std::time::{Duration, SystemTime};

use nodeboot::testing::cluster::Pod;
use serde_json::{Value, json};

use super::{REBALANCE, is_cordoned, launched, lets_watch_poll, pods, reaches};
use crate::support::{eventually, tracer};

#[test]
fn a_spot_notice_breaks_into_a_slow_drain_fits_it_to_the_notice_and_is_undone_on_return() {
    let machine = launched(
        &("rebalance = 'drain'\n".to_owned() + &tracer("bye", "pre-terminate")),
        "InService",
    );
    machine.cluster.model().pods = vec![Pod {
        is_protected: true,
        ..Pod::named("db")
    }];
    machine.cloud.model().items.insert(
        REBALANCE.to_owned(),
        json!({ "noticeTime": "2027-01-01T00:00:00Z" }).to_string(),
    );
    let watch = machine.start("watch");
    watch.wait_for_log("held by a disruption budget");
    let grace = || {
        let last = machine
            .cluster
            .requests()
            .into_iter()
            .rfind(|request| request.path.ends_with("eviction"));
        serde_json::from_slice::<Value>(&last.unwrap().body).unwrap()["deleteOptions"]["gracePeriodSeconds"].as_u64()
    };
    assert_eq!(grace(), None);
    machine
        .cloud
        .model()
        .give_spot_notice(Duration::from_secs(35));
    eventually("a shortened grace period", || {
        grace().is_some_and(|seconds| seconds < 30)
    });
    machine.cluster.model().pods[0].is_protected = false;
    eventually("both notices answered", || {
        machine.status()["lifecycle"]["notices"]
            .as_array()
            .unwrap()
            .len()
            == 2
    });
    assert_eq!(machine.trace(), "bye");

    machine.cloud.model().items.clear();
    eventually("the uncordon", || !is_cordoned(&machine));
    machine
        .cloud
        .model()
        .give_spot_notice(Duration::from_secs(120));
    eventually("the second interruption", || machine.trace() == "bye bye");
    machine.move_to("Terminated");
    reaches(&machine, "terminated");
    assert_eq!(
        (machine.trace().as_str(), machine.completions().len()),
        ("bye bye", 2)
    );
}

#[test]
fn maintenance_is_ignored_cordoned_or_drained_and_only_our_own_cordon_is_undone() {
    let soon = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(300));
    let event = |state| {
        json!([{ "Code": "system-reboot", "State": state, "NotBefore": &soon[5..] }]).to_string()
    };
    for (response, was_cordoned) in [
        ("ignore", false),
        ("cordon", false),
        ("drain", false),
        ("drain", true),
    ] {
        let machine = launched(&format!("maintenance = '{response}'"), "InService");
        machine.cluster.model().pods = vec![Pod::named("web")];
        machine
            .cluster
            .model()
            .patch(&json!({ "spec": { "unschedulable": was_cordoned } }));
        let notices = |state, count| {
            machine
                .cloud
                .model()
                .items
                .insert("events/maintenance/scheduled".to_owned(), event(state));
            lets_watch_poll(&machine);
            eventually("the answer", || {
                machine.status()["lifecycle"]["notices"]
                    .as_array()
                    .unwrap()
                    .len()
                    == count
            });
        };
        let _watch = machine.start("watch");
        notices("active", usize::from(response != "ignore"));
        assert_eq!(
            (is_cordoned(&machine), pods(&machine).is_empty()),
            (response != "ignore", response == "drain")
        );
        machine.reboot();
        machine.nodeboot("run").exits(0);
        assert_eq!(is_cordoned(&machine), response != "ignore");
        notices("completed", 0);
        assert_eq!(is_cordoned(&machine), was_cordoned);
    }
}
