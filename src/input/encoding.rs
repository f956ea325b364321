//! Base64, and text as editors save it.

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};

pub const BYTE_ORDER_MARK: &str = "\u{feff}";

/// Padded base64, which may be wrapped. Spare bits are let through, as Go's decoder does.
pub fn from_base64(text: &[u8]) -> Option<Vec<u8>> {
    let config = GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true);
    let lines = text.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii);
    let packed: Vec<u8> = lines.flatten().copied().collect();
    let decoded = GeneralPurpose::new(&STANDARD, config).decode(packed).ok();
    decoded.filter(|bytes| !bytes.is_empty())
}

/// The bytes as text, if a person could have typed them.
pub fn as_text(bytes: &[u8]) -> Option<&str> {
    let is_binary = |c: char| c.is_control() && !"\t\n\r\x0c\x1b".contains(c);
    (str::from_utf8(bytes).ok()).filter(|text| !text.contains(is_binary))
}

pub fn without_mark(bytes: &[u8]) -> &[u8] {
    (bytes.strip_prefix(BYTE_ORDER_MARK.as_bytes())).unwrap_or(bytes)
}

/// Without byte-order mark, and with LF line ends. A lone CR is one only where there is no LF.
pub fn clean(text: &str) -> String {
    let line_end = if text.contains('\n') { "\r\n" } else { "\r" };
    (text.trim_start_matches(BYTE_ORDER_MARK)).replace(line_end, "\n")
}
