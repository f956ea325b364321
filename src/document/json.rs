//! Merging and writing JSON values.

use serde::Serialize;
use serde_json::Value;
use serde_json::ser::{PrettyFormatter, Serializer};

/// RFC 7386, as the kubelet merges its drop-ins: tables by key, null removes, the rest replaces.
pub fn merge_patch(base: &mut Value, patch: &Value) {
    match (base.as_object_mut(), patch.as_object()) {
        (Some(base), Some(patch)) => {
            for (key, value) in patch {
                if value.is_null() {
                    base.remove(key);
                } else {
                    merge_patch(base.entry(key).or_insert(serde_json::json!({})), value);
                }
            }
        }
        _ => base.clone_from(patch),
    }
}

/// Indented by four, as the scripts that edit these files with sed expect.
pub fn pretty(value: &Value) -> String {
    let mut writer = Serializer::with_formatter(Vec::new(), PrettyFormatter::with_indent(b"    "));
    // Writing a JSON value to memory cannot fail, and gives UTF-8.
    let _ = value.serialize(&mut writer);
    String::from_utf8(writer.into_inner()).unwrap_or_default() + "\n"
}
