//! The shapes that a reply may have. A wrong one is worth another try, since it often passes.

use anyhow::anyhow;

use crate::host::retry::Failure::{self, Transient};

/// For an item that cannot be absent.
pub fn present<T>(found: Option<T>) -> Result<T, Failure> {
    found.ok_or_else(|| Transient(anyhow!("it is not there (HTTP 404)")))
}

/// For what a parser made of a reply.
pub fn shaped<T>(parsed: Option<T>) -> Result<T, Failure> {
    parsed.ok_or_else(|| Transient(anyhow!("the reply is empty or has the wrong shape")))
}

/// One line of text. An empty reply, or some other server's web page, is not one.
pub fn scalar(body: &[u8]) -> Option<String> {
    let text = str::from_utf8(body).ok()?.trim();
    let is_plain = !text.is_empty() && !text.starts_with('<') && !text.contains(char::is_control);
    is_plain.then(|| text.to_owned())
}

/// An id or a name of the cloud's own making.
pub fn word(body: &[u8]) -> Option<String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    scalar(body).filter(|text| text.chars().all(is_plain))
}

/// One item a line.
pub fn listing(body: &[u8]) -> Option<Vec<String>> {
    let lines = str::from_utf8(body).ok()?.lines();
    let lines = lines.filter(|line| !line.trim().is_empty());
    lines.map(|line| scalar(line.as_bytes())).collect()
}
