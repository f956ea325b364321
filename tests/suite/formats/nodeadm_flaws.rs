//! Flawed user data that nodeadm boots from. Go's own MIME and YAML readers take each of these.

use super::*;

const NODEADM: &str = "application/node.eks.aws";
const SCRIPT: (&str, &str) = ("text/x-shellscript", "#!/bin/sh\ntrue");
const CONFIG: &str =
    "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec:\n  cluster:\n    name: prod\n";

/// The one warning of a source that reads as `clean` does.
#[track_caller]
fn warning(flawed: &str, clean: &str) -> String {
    assert_eq!(spec(&[flawed]), spec(&[clean]));
    let (mut flawed, clean) = (load(&[flawed]), load(&[clean]));
    let bodies = |it: &Loaded| Vec::from_iter(it.others_parts.iter().map(|it| it.body.clone()));
    assert_eq!(bodies(&flawed), bodies(&clean));
    flawed.warnings.retain(|it| !clean.warnings.contains(it));
    assert_eq!(flawed.warnings.len(), 1, "{:?}", flawed.warnings);
    flawed.warnings.remove(0)
}

#[test]
fn mime_that_ends_on_an_opening_boundary_is_read_with_a_warning() {
    for parts in [
        &[SCRIPT, (NODEADM, CONFIG)][..],
        &[(NODEADM, CONFIG), SCRIPT],
        &[SCRIPT],
    ] {
        for line_end in ["\n", "\r\n"] {
            let whole = multipart("//", parts).replace('\n', line_end);
            let words = warning(&edited(&whole, "--//--", "--//"), &whole);
            assert!(words.contains("end with the line --//--"), "{words}");
        }
    }
}

#[test]
fn mime_that_is_cut_anywhere_else_is_refused() {
    let whole = multipart("//", &[(NODEADM, CONFIG), SCRIPT]);
    let taken =
        (1..whole.trim_end().len()).filter(|end| load(&[&whole[..*end]]).validate().is_ok());
    let second_part = whole.find("Content-Type: text/x-sh").unwrap();
    assert_eq!(Vec::from_iter(taken), [second_part]);
}

#[test]
fn what_follows_the_closing_boundary_is_skipped_with_a_warning() {
    let whole = multipart("b", &[(NODEADM, CONFIG)]);
    let late = |kind: &str| {
        let config = CONFIG.replace("prod", "other");
        format!("{whole}--b\nContent-Type: {kind}\n\n{config}--b--\n")
    };
    assert!(warning(&late(NODEADM), &whole).contains("after the closing boundary"));
    assert!(refusal(late("application/x-nodeboot")).contains("after the closing boundary"));
}

#[test]
fn a_transfer_encoding_that_does_not_apply_is_warned_of() {
    let whole = multipart("b", &[SCRIPT, (NODEADM, CONFIG)]);
    let declaring = |text: &str, kind: &str, encoding: &str| {
        edited(
            text,
            kind,
            &format!("{kind}\nContent-Transfer-Encoding: {encoding}"),
        )
    };
    assert!(warning(&declaring(&whole, SCRIPT.0, "utf-8"), &whole).contains("is unknown"));
    assert!(warning(&declaring(&whole, NODEADM, "base64"), &whole).contains("not in base64"));
    let cut = multipart("b", &[(NODEADM, &base64(CONFIG)[..41])]);
    assert!(refusal(declaring(&cut, NODEADM, "base64")).contains("cut short"));
}

#[test]
fn the_last_of_a_repeated_key_counts_only_in_a_node_config() {
    let flags = "  kubelet:\n    flags: [--v=2]\n";
    let twice = format!("{CONFIG}  kubelet:\n    config: {{maxPods: 9}}\n{flags}");
    let once = format!("{CONFIG}{flags}");
    assert!(warning(&twice, &once).starts_with("a:8: the key `kubelet` is given twice"));
    warning(&multipart("b", &[(NODEADM, &twice)]), &once);

    let beside = format!("{twice}---\nkubelet: {{}}\nkubelet: {{}}\n");
    assert!(refusal(beside).starts_with("a:12: the key `kubelet` is given twice"));
    let combined = r#"{"kind": "NodeConfig", "spec": {"cluster": {}}, "spec": {"kubelet": {}}}"#;
    assert!(refusal(combined).contains("`spec` is given twice"));
    assert!(refusal(format!("{CONFIG}  <<: {{}}\n  <<: {{}}\n")).contains("`<<` is given twice"));
}
