//! Input past a limit is refused by name, in little memory.

use std::process::Command;

use super::*;

const MIB: usize = 1 << 20;

/// What `check` says when it may have only 128 MiB.
fn capped_refusal(input: &[u8]) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, input).unwrap();
    let output = Command::new("sh")
        .args(["-c", r#"ulimit -d 131072 && exec "$0" check "$1""#])
        .arg(env!("CARGO_BIN_EXE_nodeboot"))
        .arg(file.path())
        .output()
        .unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(2), "{said:.500}");
    said
}

#[track_caller]
fn assert_refused(input: impl AsRef<[u8]>, reason: &str) {
    let said = capped_refusal(input.as_ref());
    assert!(said.contains(reason), "wanted {reason}, got {said:.500}");
}

/// Just under 4 MiB of one piece, between a head and a tail.
fn filled(head: &str, piece: &str, tail: &str) -> String {
    [head, &piece.repeat((4 * MIB - 100) / piece.len()), tail].concat()
}

fn laughs(levels: usize) -> String {
    let level = |n| {
        format!(
            "l{}: &l{} [{}]\n",
            n + 1,
            n + 1,
            format!("*l{n},").repeat(9)
        )
    };
    "kind: Laughs\nl0: &l0 ha\n".to_owned() + &(0..levels).map(level).collect::<String>()
}

#[test]
fn four_mib_is_the_most_however_it_is_packed() {
    let comment = |bytes: usize| format!("version = 1\n#{}", "x".repeat(bytes - 13));
    assert!(load(&[gzip(comment(4 * MIB))]).validate().is_ok());
    assert_refused(comment(4 * MIB + 1), "larger than 4 MiB");
    let one = gzip(vec![b' '; MIB]);
    assert_refused(gzip(one.repeat(1024)), "larger than 4 MiB");
    let part = ("application/x-nodeboot", &*base64(one));
    assert_refused(multipart("b", &[part; 200]), "larger than 4 MiB");
}

#[test]
fn eight_levels_of_envelope_are_the_most() {
    let wrapped = |levels| (0..levels).fold(CLUSTER.into(), |inner: Vec<u8>, _| gzip(inner));
    assert_eq!(spec(&[wrapped(8)]), spec(&[CLUSTER]));
    assert_refused(wrapped(9), "more than 8 levels");
    let nested = (0..1000).fold(String::new(), |inner, n| {
        format!("Content-Type: multipart/mixed; boundary=b{n}\n\n--b{n}\n{inner}\n--b{n}--\n")
    });
    assert_refused(nested, "more than 8 levels");
}

#[test]
fn aliases_count_each_time_they_are_used_in_any_part() {
    assert_refused(laughs(30), "too many values");
    let long = format!("a: &a {}\nb: [{}]", "x".repeat(MIB), "*a,".repeat(1000));
    assert_refused(long, "too many values");
    let part = ("application/x-nodeboot", &*laughs(4));
    assert_refused(multipart("b", &[part; 200]), "too many values");
}

#[test]
fn deep_nesting_is_refused_in_every_language() {
    let deep = |open: &str, close: &str| open.repeat(10_000) + &close.repeat(10_000);
    assert_refused(format!("a: {}", deep("[", "]")), "recurs");
    assert_refused(deep("- ", ""), "nested more than 64");
    assert_refused(format!("a = {}", deep("[", "]")), "recurs");
    assert_refused(format!("{}a = 1", deep("a.", "")), "recurs");
    assert_refused(deep("a {\n", "}\n"), "nesting depth");
    assert_refused(
        format!("a {{\nb = {}1\n}}", deep("1+", "")),
        "at most 128 chained",
    );
}

#[test]
fn millions_of_small_values_are_refused_in_every_language() {
    for (head, piece, tail) in [
        ("a = [", "1,", "]"),
        ("", "[[a]]\n", ""),
        ("a = 1", "\n", ""),
        ("{\"a\": [", "1,", "]}"),
        ("{\"a\": [", "{a},", "]}"),
        ("{\"a\": [", "a #\n", "]}"),
        ("kubelet.flags = ['--register-with-taints=", "a,", "']"),
        ("", "- a: 1\n", ""),
        ("a {\nb = [", "1,", "]\n}"),
    ] {
        assert_refused(filled(head, piece, tail), "too many values");
    }
    assert_refused(filled("", "---\n{}\n", ""), "too many values");
    assert_refused("---\nversion: 1\n".repeat(257), "more than 256 documents");
    let head = "Content-Type: multipart/mixed; boundary=b\n\n";
    assert_refused(filled(head, "--b\n", "--b--"), "more than 256 parts");
}

#[test]
fn millions_of_mistakes_or_words_are_refused_too() {
    assert_refused(filled("a = \"", "\\q", "\""), "1 problem");
    let group = "kind: InstanceGroup\nspec:\n eks:\n  configuration:\n   bootstrapArguments: ";
    assert_refused(filled(group, "-a ", ""), "longer than 64 KiB");
}
