//! `status` on the whole boot, from what systemd says of it.

use serde_json::{Value, json};

use crate::support::Machine;

const SYSTEMCTL: &str =
    "#!/bin/sh\ncase $* in *Id*) n=units ;; *) n=manager ;; esac\ncat ${0%/bin/*}/$n";

/// A run that began 3 s after the kernel, and has these steps, one after the other.
fn booted(finish_s: u64, steps: &[(&str, f64, &str)], units: &[(&str, f64, f64)]) -> Machine {
    let (machine, mut elapsed) = (Machine::new(""), 0.0);
    let steps = Vec::from_iter(steps.iter().map(|(name, seconds, detail)| {
        let start = elapsed;
        elapsed += seconds * 1e3;
        json!({ "name": name, "start_ms": start, "duration_ms": seconds * 1e3, "outcome": "done",
                "detail": detail, "simulated": false })
    }));
    let report = json!({ "result": "in-service", "uptime_ms": 3000, "duration_ms": elapsed, "steps": steps });
    machine.write("run/nodeboot/boot.json", &report.to_string());
    machine.write("run/systemd/system/.keep", "");
    let manager = "InitRDTimestampMonotonic=500000\nUserspaceTimestampMonotonic=800000";
    machine.write(
        "testbed/manager",
        &format!("{manager}\nFinishTimestampMonotonic={finish_s}000000\n"),
    );
    let units = units.iter().map(|(name, start, end)| {
        let [start, end] = [start, end].map(|it| (it * 1e6) as u64);
        format!("Id={name}\nInactiveExitTimestampMonotonic={start}\nActiveEnterTimestampMonotonic={end}\n\n")
    });
    machine.write("testbed/units", &String::from_iter(units));
    machine.program("systemctl", SYSTEMCTL);
    machine
}

fn rows(machine: &Machine) -> Vec<String> {
    let shown = machine.nodeboot("status").exits(0).stdout;
    let names = shown
        .lines()
        .filter_map(|line| Some(line.split_once('│')?.0.trim().to_owned()));
    names.collect()
}

#[test]
fn what_came_before_the_run_and_beside_it_is_drawn_from_the_kernels_start() {
    let units = [
        ("cloud-final.service", 6.0, 0.0),
        ("slow.service", 1.0, 2.0),
        ("quick.service", 1.0, 1.1),
        ("never.service", 0.0, 0.0),
        ("later.service", 60.0, 90.0),
        ("nodeboot-files.service", 3.0, 6.0),
    ];
    let machine = booted(0, &[("configuration", 2.0, ""), ("start", 5.0, "")], &units);
    let expected = "· kernel, · initrd, · systemd, · slow.service, ✓ configuration, ✓ start, · cloud-final.service";
    assert_eq!(rows(&machine).join(", "), expected);
    machine
        .nodeboot("status")
        .says("in service after 10.0 s from the kernel's start");
    let status = machine.status();
    assert_eq!(status["duration_ms"], 7000.0);
    assert_eq!(status["steps"][0]["start_ms"], 0.0);
    assert_eq!(status["startup"][4]["duration_ms"], 4000.0);
    assert_eq!(status["advice"], Value::Null);
}

#[test]
fn a_later_run_or_a_silent_systemd_leaves_the_run_to_be_drawn_alone() {
    let later = booted(2, &[("start", 1.0, "")], &[]);
    let silent = booted(0, &[("start", 1.0, "")], &[]);
    silent.program("systemctl", "#!/bin/sh\nexit 1");
    for machine in [later, silent] {
        assert_eq!(rows(&machine), ["✓ start"]);
        machine.nodeboot("status").says("in service after 1.0 s\n");
    }
}

#[test]
fn the_usual_units_are_still_drawn_where_systemd_is_too_slow_to_list_them_all() {
    let machine = booted(
        0,
        &[("start", 1.0, "")],
        &[("containerd.service", 3.1, 3.2)],
    );
    let slow = SYSTEMCTL.replace("case $* in", "case $* in *'*'*) exec sleep 600 ;;");
    machine.program("systemctl", &slow);
    assert_eq!(rows(&machine).last().unwrap(), "· containerd.service");
}

#[test]
fn one_thing_that_holds_the_boot_up_gets_advice() {
    let awaited = "awaited all the same, because it has reported an error";
    let late = [("cloud-init.service", 0.9, 2.95)];
    for (step, units, words) in [
        (
            ("cloud-init", 7.0, ""),
            &[][..],
            Some("cloud-init took 7.0 s of 10.0 s"),
        ),
        (("cloud-init", 7.0, ""), &late, Some("early-scripts = true")),
        (("cloud-init", 7.0, awaited), &[], Some("Its row says")),
        (
            ("pre-kubelet tune", 7.0, ""),
            &[],
            Some("when the image is built"),
        ),
        (("pre-kubelet tune", 1.5, ""), &[], None),
        (
            ("start", 1.0, ""),
            &[("extra.service", 0.9, 2.95)],
            Some("mask it"),
        ),
        (("start", 1.0, ""), &[("var.mount", 0.9, 2.95)], None),
        (
            ("start", 1.0, ""),
            &[("systemd-fsck-root.service", 0.9, 2.95)],
            None,
        ),
        (("start", 1.0, ""), &late, Some("Before=sysinit.target")),
    ] {
        let machine = booted(0, &[step], units);
        match words {
            Some(words) => drop(machine.nodeboot("status").says("advice: ").says(words)),
            None => drop(machine.nodeboot("status").never_says("advice")),
        }
    }
}
