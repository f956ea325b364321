//! Two shell parts, in the ways that users save them. Some make cloud-init lose one or both.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

const SCRIPT: &str = "Content-Type: text/x-shellscript";

fn pair(first_headers: &str, first_body: &str, second_headers: &str) -> String {
    format!(
        "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=B\n\n\
         --B\n{first_headers}\n\n{first_body}\n--B\n{second_headers}\n\n#!/bin/sh\nls\n--B--\n"
    )
}

/// Each user data, with words of the warning if cloud-init loses a script of it.
pub fn all() -> Vec<(String, Option<&'static str>)> {
    let inline = |text| pair(SCRIPT, &format!("#!/bin/sh\n{text}"), SCRIPT);
    let encoded = |text: &[u8]| {
        let headers = format!("{SCRIPT}\nContent-Transfer-Encoding: base64");
        let body = STANDARD.encode([b"#!/bin/sh\n", text].concat());
        pair(&headers, &body, SCRIPT)
    };
    let named = |name| format!("{SCRIPT}\nContent-Disposition: attachment; filename=\"{name}\"");
    let beside_ab = |headers: &str| pair(headers, "#!/bin/sh\npwd", &named("ab.sh"));
    let boothook = named("ab.sh").replace("x-shellscript", "cloud-boothook");
    let with_boothook = format!("--B\n{boothook}\n\n#!/bin/sh\nid\n--B--");
    let before_unnamed = |name| pair(&named(name), "#!/bin/sh\npwd", SCRIPT);
    let (plain, overwritten) = (inline("pwd"), Some("over an earlier one"));
    vec![
        (plain.clone(), None),
        (plain.replace('\n', "\r\n"), None),
        (plain.replace("MIME-Version", "mime-version"), None),
        (format!("\u{feff}{plain}"), Some("byte-order mark")),
        (format!("\n{plain}"), Some("blank first line")),
        (plain.replace("MIME-Version: 1.0\n", ""), Some("no version")),
        (inline("# \u{2014}"), None),
        (inline("# café"), Some("a character such as")),
        (encoded("# café".as_bytes()), None),
        (encoded(b"# caf\xe9"), Some("not UTF-8")),
        (beside_ab(&named("a.sh")), None),
        (beside_ab(&named("ab.sh")), overwritten),
        (beside_ab(&named("a b.sh")), overwritten),
        (beside_ab(&format!("{SCRIPT}; name=ab.sh")), overwritten),
        (beside_ab("Content-Type: text/plain; name=ab.sh"), None),
        (beside_ab(SCRIPT).replace("--B--", &with_boothook), None),
        (before_unnamed("part-001"), None),
        (before_unnamed("part-002"), overwritten),
        (
            pair(SCRIPT, "#!/bin/sh\npwd", &named("part-001")),
            overwritten,
        ),
    ]
}
