//! Seeded mutation of every format, in every envelope.
//!
//! `NODEBOOT_FUZZ_SECONDS` sets how long it runs, and `NODEBOOT_FUZZ_SEED` where it starts.

use std::time::{Duration, Instant};

use fastrand::Rng;

use super::round_trip::conversion;
use super::*;

const SPLINTERS: [&str; 44] = [
    "\n",
    "\r\n",
    "\n\n",
    " ",
    "\t",
    "\0",
    "é",
    "\u{feff}",
    "\"",
    "'",
    "\\",
    ":",
    ": ",
    "- ",
    "---\n",
    "[",
    "]",
    "{",
    "}",
    ",",
    ";",
    "=",
    "/",
    "%",
    "%VG",
    "&a ",
    "*a",
    "<<: ",
    "!!",
    "|\n",
    "#",
    "#!",
    "${",
    "<<E\n",
    "--",
    "--b\n",
    "--b--\n",
    "=?utf-8?q?",
    "*0*=",
    "null",
    "-1",
    "0",
    "1e999",
    "9223372036854775807",
];

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

fn mutate(bytes: &mut Vec<u8>, rng: &mut Rng, donors: &[&str]) {
    let at = rng.usize(..=bytes.len());
    let end = bytes.len().min(at + rng.usize(..24));
    let line_end = (bytes[at..].iter().position(|byte| *byte == b'\n')).map_or(end, |n| at + n);
    let donor = rng.choice(donors).unwrap();
    let (range, new) = match rng.usize(..12) {
        0 => (at..end, Vec::new()),
        1 => (at..bytes.len(), Vec::new()),
        2 => (at..bytes.len().min(at + 1), vec![rng.u8(..)]),
        3 => (at..at, bytes[at..end].repeat(rng.usize(1..80))),
        4..=5 => {
            let line = donor
                .lines()
                .nth(rng.usize(..donor.lines().count()))
                .unwrap();
            (line_end..line_end, format!("\n{line}").into_bytes())
        }
        6..=8 => (at..line_end, rng.choice(SPLINTERS).unwrap().into()),
        _ => (at..at, rng.choice(SPLINTERS).unwrap().into()),
    };
    bytes.splice(range, new);
}

fn wrap(bytes: &[u8], rng: &mut Rng) -> Vec<u8> {
    let kinds = [
        "application/x-nodeboot",
        "application/node.eks.aws",
        "text/plain; charset=utf-8",
    ];
    let kind = rng.choice(kinds).unwrap();
    let part = |encoding: &str, body: &str| {
        let kind = format!("{kind}\nContent-Transfer-Encoding: {encoding}");
        multipart("b", &[("text/x-shellscript", "#!/bin/sh"), (&kind, body)]).into_bytes()
    };
    let text = String::from_utf8_lossy(bytes);
    match rng.usize(..5) {
        0 => gzip(bytes),
        1 => base64(bytes).into_bytes(),
        2 => part("base64", &base64(bytes)),
        3 => part("quoted-printable", &text.replace('=', "=3D")),
        _ => part("8bit", &text),
    }
}

fn input(seed: u64, fixtures: &[&str]) -> Vec<u8> {
    let rng = &mut Rng::with_seed(seed);
    let mut bytes = rng.choice(fixtures).unwrap().as_bytes().to_vec();
    for _ in 0..rng.usize(..4) {
        mutate(&mut bytes, rng, fixtures);
    }
    while rng.usize(..3) == 0 {
        bytes = wrap(&bytes, rng);
        if rng.bool() {
            mutate(&mut bytes, rng, fixtures);
        }
    }
    bytes
}

#[test]
fn no_input_panics_and_all_that_is_accepted_converts() {
    let length = Duration::from_secs(setting("NODEBOOT_FUZZ_SECONDS", 1));
    let (started, fixtures) = (Instant::now(), Vec::from_iter(every_fixture()));
    let (mut accepted, mut refused) = (0, 0);
    for seed in setting("NODEBOOT_FUZZ_SEED", 0).. {
        let outcome = std::panic::catch_unwind(|| {
            let loaded = load(&[input(seed, &fixtures)]);
            if loaded.problems.is_empty() {
                assert_eq!(problems(&load(&[conversion(&loaded)])), [""; 0]);
            }
            loaded.problems.is_empty()
        });
        match outcome {
            Ok(true) => accepted += 1,
            Ok(false) => refused += 1,
            Err(_) => panic!("NODEBOOT_FUZZ_SEED={seed} repeats this"),
        }
        if started.elapsed() > length && accepted + refused >= 100 {
            break;
        }
    }
    println!("{accepted} inputs were accepted and {refused} refused");
    assert!(accepted > 0 && refused > 0);
}
