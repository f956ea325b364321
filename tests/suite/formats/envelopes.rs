use super::*;
use crate::support::script_pairs;

const OURS: &str = "application/x-nodeboot";
const SCRIPT: (&str, &str) = (
    "text/x-shellscript; charset=\"us-ascii\"",
    "#!/bin/sh\necho canary",
);
const LABEL: &str = "kubelet.labels.a = 'b'";

fn encoded(kind: &str, encoding: &str) -> String {
    format!("{kind}\nContent-Transfer-Encoding: {encoding}")
}

#[test]
fn a_mark_or_crlf_gives_the_clean_result_with_a_notice() {
    let as_mime = multipart("b", &[(OURS, GROUP)]);
    for text in every_fixture().chain([as_mime.as_str()]) {
        let crlf = text.replace('\n', "\r\n");
        for saved in [
            format!("\u{feff}{text}"),
            format!("\u{feff}{crlf}"),
            crlf.clone(),
        ] {
            assert_eq!(spec(&[&saved]), spec(&[text]));
            assert_eq!(spec(&[gzip(&saved)]), spec(&[text]));
        }
        assert!(load(&[crlf]).warnings.concat().contains("CRLF"));
    }
}

#[test]
fn what_old_editors_and_pasting_do_is_undone_or_named() {
    for text in every_fixture() {
        assert_eq!(spec(&[text.replace('\n', "\r")]), spec(&[text]));
    }
    assert!(refusal(edited(GROUP, "minSize: 2", "minSize:\u{a0}2")).contains("no-break spaces"));
    assert!(refusal(GROUP.replace("\n  ", "\n\t")).contains("not tabs"));
    assert!(refusal("\n\nversion = 1\0").starts_with("a:3: this has a NUL byte"));
}

#[test]
fn what_cloud_init_will_trip_over_is_warned_of() {
    let script = "\u{feff}#!/bin/sh\r\n";
    let loaded = load(&[script]);
    assert!(loaded.warnings.concat().contains("byte-order mark"));
    assert_eq!(loaded.others_parts[0].body, script.as_bytes());

    for (user_data, words) in script_pairs::all() {
        let warnings = load(&[&user_data]).warnings;
        assert_eq!(warnings.len(), usize::from(words.is_some()), "{user_data}");
        assert!(warnings.concat().contains(words.unwrap_or_default()));
    }
}

#[test]
fn what_would_hide_parts_from_cloud_init_is_no_flaw_if_none_is_for_it() {
    let user_data = format!("\n{}", multipart("b", &[(OURS, LABEL)]));
    assert!(load(&[user_data]).warnings.is_empty());
}

#[test]
fn binary_parts_are_left_alone() {
    let stored = {
        let mut packed = Vec::new();
        let text = b"[kubelet]\r\nlabels.a = 'b'\r\n";
        let mut encoder = flate2::bufread::GzEncoder::new(&text[..], flate2::Compression::none());
        encoder.read_to_end(&mut packed).unwrap();
        packed
    };
    let frame = multipart("b", &[(&encoded(OURS, "binary"), "HERE")]).replace('\n', "\r\n");
    let (head, tail) = frame.split_once("HERE").unwrap();
    assert_eq!(
        spec(&[[head.as_bytes(), &stored, tail.as_bytes()].concat()]),
        spec(&[LABEL])
    );
}

#[test]
fn empty_documents_and_comments_change_nothing() {
    for text in YAML_FIXTURES {
        let padded = format!("\n---\n# é\n---\n{text}\n---\n\n---\n...\n");
        assert_eq!(spec(&[padded]), spec(&[text]));
    }
    for text in [TERRAFORM, CLUSTER] {
        let parts = multipart(
            "b",
            &[(OURS, ""), (OURS, &format!("\n# é\n{text}")), (OURS, "---")],
        );
        assert_eq!(spec(&[parts]), spec(&[text]));
    }
    for nothing in ["", "\n", "# é\n", "---\n---\n", "\u{feff}"] {
        let loaded = load(&[nothing]);
        assert!(loaded.problems.is_empty() && !loaded.found, "{nothing:?}");
    }
}

#[test]
fn text_in_another_encoding_is_refused_by_name() {
    let latin = Vec::from_iter("\n# é\nversion = 1".chars().map(|c| c as u8));
    assert!(refusal(latin).starts_with("a:2: this is not UTF-8"));
    let wide = Vec::from_iter(
        "\u{feff}version = 1"
            .encode_utf16()
            .flat_map(u16::to_le_bytes),
    );
    assert!(refusal(wide).contains("save it as UTF-8"));
}

#[test]
fn every_layer_is_decoded() {
    for text in every_fixture() {
        let packed = base64(gzip(text));
        let mime = |kind: &str, body: &str| multipart("b", &[SCRIPT, (kind, body)]).into_bytes();
        for wrapped in [
            gzip(text),
            [gzip(text), b"\n".to_vec()].concat(),
            base64(text).into_bytes(),
            base64(base64(&packed)).into_bytes(),
            mime(OURS, &packed),
            mime(&encoded(OURS, "BASE64"), &packed),
            mime(&encoded("application/gzip", "base64"), &packed),
            base64(gzip(mime(OURS, text))).into_bytes(),
            format!("Content-Type: {OURS}\n\n{text}").into_bytes(),
        ] {
            assert_eq!(spec(&[wrapped]), spec(&[text]));
        }
    }
    let printable = [(
        &*encoded(OURS, "quoted-printable"),
        "kubelet.labels=\n.a =3D 'b'",
    )];
    assert_eq!(spec(&[multipart("b", &printable)]), spec(&[LABEL]));
}

#[test]
fn what_is_unrecognised_or_cut_short_is_an_error() {
    let packed = gzip(GROUP);
    for end in 2..packed.len() {
        assert!(
            refusal(&packed[..end]).contains("gzip data is damaged"),
            "{end}"
        );
    }
    assert!(refusal(&base64(&packed)[..99]).contains("check that base64 is whole"));
    assert!(refusal("echo canary").starts_with("a:1: this is not TOML"));
    assert!(refusal("ignition: {version: 3}").contains("in no format"));
    let part = [SCRIPT, (&*encoded(OURS, "base64"), "a3ViZWxldC")];
    assert!(refusal(multipart("b", &part)).starts_with("a (part 2):13: the base64 is damaged"));
}

#[test]
fn nested_parts_are_entered_and_foreign_ones_skipped() {
    let inner = multipart("in", &[("application/x-other", "x: ["), (OURS, GROUP)]);
    let outer = multipart("out", &[(OURS, CLUSTER), ("HERE", "")]);
    let nested = edited(&outer, "Content-Type: HERE\n\n", &inner);
    assert_eq!(spec(&[&nested]), spec(&[CLUSTER, GROUP]));
    let loaded = load(&[&nested]);
    assert!(!loaded.has_cloud_init_parts);
    assert!(loaded.warnings[0].starts_with("a (part 2.1):"));

    let wrong = edited(&nested, "XFS", "zfs");
    let line = 1 + wrong.lines().position(|line| line.contains("zfs")).unwrap();
    assert!(refusal(wrong).starts_with(&format!("a (part 2.2):{line}: ")));
}

#[test]
fn damage_names_its_part_line_and_fix_and_yields_nothing() {
    let whole = multipart(
        "//",
        &[
            (OURS, LABEL),
            (OURS, "apiVersion: v1\nkind: List\nitems: []"),
        ],
    );
    assert_eq!(spec(&[&whole]), spec(&[LABEL]));
    for (from, to, start, fix) in [
        (
            "\n\napiVersion",
            "\napiVersion",
            "a (part 2):10: ",
            "put a blank line",
        ),
        ("1.0\n\n", "1.0\n", "a:3: ", "put a blank line"),
        (
            "--//--",
            "--//-",
            "a (part 2):14: ",
            "end with the line --//--",
        ),
        (
            "--//--\n",
            "",
            "a (part 2):13: ",
            "end with the line --//--",
        ),
        (
            "'b'\n--//",
            "'b'\n--//--\n--//",
            "a:9: ",
            "take the final --",
        ),
        (
            "\"//\"",
            "other",
            "a:4: ",
            "start each part with the line --other",
        ),
        ("; boundary=\"//\"", "", "a:1: ", "add ; boundary"),
    ] {
        let damaged = edited(&whole, from, to);
        let found = refusal(&damaged);
        assert!(found.starts_with(start) && found.contains(fix), "{found}");
        assert!(!load(&[damaged]).found);
    }
    for end in 1..whole.trim_end().len() {
        assert!(load(&[CLUSTER, &whole[..end]]).validate().is_err(), "{end}");
    }
}

#[test]
fn cloud_inits_parts_are_left_to_it() {
    let mime = multipart("b", &[SCRIPT, ("text/cloud-config", "runcmd: [")]);
    let retyped = multipart("b", &[("text/plain", "#!/bin/sh\nx = [")]);
    let bare = [
        "#!/bin/sh\nMIME-Version: 1.0",
        "#cloud-config\nx: [",
        "#include\nhttp://x",
        "## template: jinja\n{{",
    ];
    for text in bare.into_iter().chain([&*mime, &retyped]) {
        for bytes in [
            text.into(),
            gzip(text),
            [text.as_bytes(), b"\n# \xe9"].concat(),
        ] {
            let loaded = load(&[CLUSTER.as_bytes(), &bytes]);
            assert!(
                loaded.validate().is_ok() && loaded.has_cloud_init_parts,
                "{text}"
            );
        }
    }
    let node_config =
        "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec: {cluster: {name: c}}";
    let idle = [
        ("application/node.eks.aws", node_config),
        ("text/cloud-config", "#cloud-config\n"),
    ];
    let loaded = load(&[multipart("b", &idle)]);
    assert!(loaded.found && !loaded.has_cloud_init_parts);
    assert!(!load(&["#included by hand\nversion = 1"]).has_cloud_init_parts);
}

#[test]
fn documents_lists_and_json_layer_like_sources() {
    let expected = spec(&[GROUP, PLACEMENT, POOL]);
    let items = [GROUP, PLACEMENT, POOL].map(json);
    let list = serde_json::json!({ "apiVersion": "v1", "kind": "List", "items": items });
    let bystander = "apiVersion: v1\nkind: Namespace\n";
    for text in [
        [bystander, GROUP, PLACEMENT, POOL].join("---\n"),
        format!("{list:#}").replace("  ", "\t"),
        list["items"].to_string(),
    ] {
        assert_eq!(spec(&[text]), expected);
    }
    assert_eq!(
        spec(&[r#"{"kubelet": {"labels": {"a": "b"}}}"#]),
        spec(&[LABEL])
    );
    assert!(refusal(bystander).contains("(Namespace)"));
    assert!(refusal([GROUP, MIXED_GROUP].join("---\n")).contains("a second InstanceGroup"));
}

#[test]
fn yaml_is_read_as_kubernetes_reads_it() {
    let text = r#"
        base: &base {a: 1, b: 2}
        merged: {b: 3, <<: *base}
        scalars: [0644, 0x1F, -7, 1.5, 1e3, "1", !!str 2, ~, inf, 1.2.3, 10Gi]
    "#;
    let read = json(text);
    assert_eq!(read["merged"], serde_json::json!({ "a": 1, "b": 3 }));
    let scalars = r#"[420,31,-7,1.5,1000.0,"1","2",null,"inf","1.2.3","10Gi"]"#;
    assert_eq!(read["scalars"].to_string(), scalars);
    let escaped = json(r#"["\ud83d\ude00\/\u00e9\u00e9", "\\ud83d\\ude00"]"#);
    assert_eq!(escaped, serde_json::json!(["😀/éé", r"\ud83d\ude00"]));
    let joined = format!("\u{feff}{POOL}---\n\u{feff}{GROUP}");
    assert_eq!(spec(&[joined]), spec(&[POOL, GROUP]));
    assert!(refusal("type: !Ref Size").contains("YAML tag"));
    assert!(refusal("type: {{ .Size }}").contains("render it first"));
}

#[test]
fn no_message_quotes_a_secret() {
    let scripted = edited(GROUP, "déjà prêt", "canary");
    let mime = multipart("b", &[SCRIPT, (OURS, CLUSTER)]);
    for text in [
        CLUSTER,
        TERRAFORM,
        CLUSTER_YML,
        INSTALL_CONFIG,
        &scripted,
        &mime,
    ] {
        for damage in [
            "\"", "'", "[", "{", "\\q", ": ", "${", "\t", "\u{1}", "*", "&", "!", "@",
        ] {
            for (from, to) in [
                ("canary", format!("{damage}canary")),
                ("canary", format!("canary{damage}")),
            ] {
                let loaded = load(&[text.replace(from, &to)]);
                let said = format!(
                    "{:?}{:?}{:?}",
                    problems(&loaded),
                    loaded.warnings,
                    loaded.unused
                );
                assert!(!said.contains("canary"), "{to}: {said}");
            }
        }
    }
}
