//! Telling which parts are cloud-init's.

use crate::input::encoding::without_mark;

/// How cloud-init types a text by its first word.
const MARKERS: [(&str, &str); 8] = [
    ("#cloud-config", "text/cloud-config"),
    ("#cloud-config-archive", "text/cloud-config-archive"),
    ("#cloud-config-jsonp", "text/cloud-config-jsonp"),
    ("#cloud-boothook", "text/cloud-boothook"),
    ("#include", "text/x-include-url"),
    ("#include-once", "text/x-include-once-url"),
    ("#part-handler", "text/part-handler"),
    ("#upstart-job", "text/upstart-job"),
];
pub const SCRIPT_TYPE: &str = "text/x-shellscript";
const TEMPLATE_TYPE: &str = "text/jinja2";

pub fn handles(content_type: &str) -> bool {
    content_type.starts_with(SCRIPT_TYPE)
        || content_type == TEMPLATE_TYPE
        || MARKERS.iter().any(|(_, known)| *known == content_type)
}

pub fn names_script(header: &str) -> bool {
    header.to_ascii_lowercase().contains(SCRIPT_TYPE)
}

pub fn type_of(body: &[u8]) -> Option<&'static str> {
    let start = without_mark(body).trim_ascii_start();
    let starts_with = |marker: &str| {
        (start.get(..marker.len())).is_some_and(|head| head.eq_ignore_ascii_case(marker.as_bytes()))
    };
    if starts_with("#!") {
        return Some(SCRIPT_TYPE);
    }
    if starts_with("## template: jinja") || starts_with("## template:jinja") {
        return Some(TEMPLATE_TYPE);
    }
    let word = start.split(u8::is_ascii_whitespace).next()?;
    let found = (MARKERS.iter()).find(|(marker, _)| word.eq_ignore_ascii_case(marker.as_bytes()));
    found.map(|(_, content_type)| *content_type)
}

/// Whether there is nothing to run or apply, and so no reason to wait for cloud-init.
pub fn is_empty(body: &[u8]) -> bool {
    let rest = without_mark(body).trim_ascii();
    let rest = rest.strip_prefix(b"#cloud-config").unwrap_or(rest);
    matches!(rest.trim_ascii(), b"" | b"{}")
}
