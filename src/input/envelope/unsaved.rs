//! What nodeboot can read, but cloud-init loses without failing the boot.

use crate::input::encoding::BYTE_ORDER_MARK;

/// How far cloud-init looks for the header that tells it of MIME.
const SNIFFED: usize = 4096;

/// A cause, and its fix.
type Loss = (&'static str, &'static str);

/// Why cloud-init would find no part in this MIME text.
pub fn of_envelope(text: &[u8]) -> Option<Loss> {
    let head = String::from_utf8_lossy(text.get(..SNIFFED).unwrap_or(text));
    if head.starts_with(BYTE_ORDER_MARK) {
        let cause = "a byte-order mark hides every part from cloud-init";
        Some((cause, "save it without one"))
    } else if head.starts_with(['\r', '\n']) {
        let cause = "a blank first line hides every part from cloud-init";
        Some((cause, "start with the MIME headers"))
    } else if !head.to_ascii_lowercase().contains("mime-version:") {
        let cause = "cloud-init finds no part in MIME that names no version";
        Some((cause, "add the header MIME-Version: 1.0"))
    } else {
        None
    }
}

/// Why it would not run this part. `is_inline` is for a MIME part with no transfer encoding, which
/// Python's mail library hands to cloud-init as Latin-1.
pub fn of_part(body: &[u8], is_inline: bool) -> Option<Loss> {
    let Ok(text) = str::from_utf8(body) else {
        let cause = "cloud-init drops this part, because it is not UTF-8";
        return Some((cause, "save it as UTF-8"));
    };
    if text.starts_with(BYTE_ORDER_MARK) {
        let cause = "a byte-order mark hides this part's first line from cloud-init";
        Some((cause, "save it without one"))
    } else if is_inline && text.contains(|it| matches!(it, '\u{80}'..='\u{ff}')) {
        let cause = "cloud-init drops this part, for a character such as é or a no-break space";
        Some((cause, "keep to ASCII, or encode the part in base64"))
    } else {
        None
    }
}

/// The name under which it saves a script that has this `filename`.
pub fn file_name(filename: &str) -> String {
    let is_dropped = |it: char| !it.is_ascii_alphanumeric() && !"_-.()".contains(it);
    filename.replace('/', "_").replace(is_dropped, "")
}
