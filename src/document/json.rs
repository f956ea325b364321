//! Merging JSON values.

use serde_json::Value;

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
