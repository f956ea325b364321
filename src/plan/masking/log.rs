//! Masking a log or a script's output, where most words before a colon only lead up to a cause.

use super::{without_url_secrets, without_value};
use crate::plan::file::HIDDEN;

/// More than an RSA key of 8,192 bits has.
const LONGEST_KEY: usize = 120;
const SCHEMES: [&str; 2] = ["bearer", "basic"];

/// Hides private keys, and the values of keys and flags that are named like secrets. Each line
/// stays a line.
pub fn mask(text: &str) -> String {
    let (mut shown, mut key_lines_left, mut is_value_due) = (String::new(), 0, false);
    for line in text.lines() {
        let is_base64 = |c: char| c.is_ascii_alphanumeric() || "+/=".contains(c);
        let may_be_key = line
            .split_whitespace()
            .last()
            .unwrap_or_default()
            .chars()
            .all(is_base64);
        let is_marker = line.contains("PRIVATE KEY");
        let is_hidden = is_value_due || is_marker || (key_lines_left > 0 && may_be_key);
        key_lines_left = match (is_marker, line.contains("-----END")) {
            (true, false) => LONGEST_KEY,
            (true, true) => 0,
            _ => key_lines_left.saturating_sub(1),
        };
        let masked = mask_line(line);
        is_value_due = masked.is_none();
        shown.extend([
            masked.as_deref().filter(|_| !is_hidden).unwrap_or(HIDDEN),
            "\n",
        ]);
    }
    shown
}

/// The first word that [`mask`] would hide in a line, other than a scheme such as `Bearer`.
pub fn secret_in(line: &str) -> Option<&str> {
    let masked = without_value(line, is_prose)?;
    let key = masked.strip_suffix(HIDDEN)?.trim_end();
    let words = line
        .get(key.len()..)?
        .split([' ', '\t', '"', '\'', '[', ']', ',', ';']);
    words
        .into_iter()
        .find(|word| !word.is_empty() && !is_scheme(word))
}

/// `None` if a secret follows on the next line.
fn mask_line(line: &str) -> Option<String> {
    Some(without_url_secrets(&without_value(line, is_prose)?))
}

/// As in `failed to get token: 403 Forbidden`: several words, and the first is unlike a secret.
fn is_prose(before: &str, rest: &str) -> bool {
    let mut words = rest
        .strip_prefix(": ")
        .unwrap_or_default()
        .split_whitespace();
    let (Some(first), Some(_)) = (words.next(), words.next()) else {
        return false;
    };
    let word = first.trim_end_matches([':', ',']);
    let is_plain = word.chars().all(char::is_alphabetic) || word.parse::<u16>().is_ok();
    is_plain && word.len() < 24 && !is_scheme(word) && !before.ends_with(['"', '\''])
}

fn is_scheme(word: &str) -> bool {
    SCHEMES.iter().any(|it| it.eq_ignore_ascii_case(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn causes_are_left_and_values_are_hidden() {
        for cause in [
            "getting credentials: exec: executable aws failed",
            "failed to fetch anonymous token: 403 Forbidden",
            "open /etc/passwd: permission denied",
        ] {
            assert_eq!(mask(cause).trim_end(), cause);
        }
        for (text, shown) in [
            ("password: hunter", "password: <hidden>"),
            ("with token: a1b2 for me", "with token: <hidden>"),
            ("Authorization: Bearer abc", "Authorization: <hidden>"),
            ("password:\n  a b\nnext", "<hidden>\n<hidden>\nnext"),
            (
                "-----BEGIN PRIVATE KEY-----\nk: YWJj\nno key.\n-----END PRIVATE KEY-----\nnext",
                "<hidden>\n<hidden>\nno key.\n<hidden>\nnext",
            ),
        ] {
            assert_eq!(mask(text).trim_end(), shown);
        }
    }

    #[test]
    fn a_key_that_never_ends_does_not_take_the_whole_log() {
        let log = format!("-----BEGIN PRIVATE KEY-----\n{}", "word\n".repeat(200));
        assert!(mask(&log).ends_with("word\n"));
    }

    #[test]
    fn the_secret_in_a_line_is_its_values_first_word() {
        for line in [
            "export DB_PASS='abc' # x",
            "login --token abc --name x",
            "Authorization: Bearer abc",
        ] {
            assert_eq!(secret_in(line), Some("abc"), "{line}");
        }
        assert_eq!(secret_in("name=abc"), None);
    }
}
