//! systemd's syntax: unit files, the words of a line, variables and environment files.

use std::collections::BTreeMap;
use std::str::Chars;

/// The keys and values of a section, in order. Comments go first, even from within a continued line.
pub fn settings(text: &str, section: &str) -> Vec<(String, String)> {
    let lines = text.trim_start_matches('\u{feff}').lines();
    let lines = lines.filter(|line| !line.trim_start().starts_with(['#', ';']));
    let (mut found, mut whole, mut is_inside) = (Vec::new(), String::new(), false);
    for line in lines.chain([""]) {
        whole += line;
        if (line.len() - line.trim_end_matches('\\').len()) % 2 == 1 {
            whole.pop();
            whole.push(' ');
            continue;
        }
        let line = std::mem::take(&mut whole);
        if let Some(name) = line.trim().strip_prefix('[') {
            is_inside = name.strip_suffix(']') == Some(section);
        } else if let Some((key, value)) = line.split_once('=').filter(|_| is_inside) {
            found.push((key.trim().to_owned(), value.trim().to_owned()));
        }
    }
    found
}

/// The words of a setting, which may have C's escapes.
pub fn words(text: &str) -> Vec<String> {
    split(text, unescape)
}

/// The words of a variable's value, where a backslash only protects the next character.
pub fn value_words(text: &str) -> Vec<String> {
    split(text, |rest, word| word.extend(rest.next()))
}

fn split(text: &str, escape: fn(&mut Chars, &mut String)) -> Vec<String> {
    let (mut rest, mut found) = (text.chars(), Vec::new());
    let (mut word, mut quote) = (None::<String>, None);
    while let Some(character) = rest.next() {
        if quote.is_none() && character.is_ascii_whitespace() {
            found.extend(word.take());
            continue;
        }
        let word = word.get_or_insert_default();
        match character {
            '\\' => escape(&mut rest, word),
            '"' | '\'' if quote.is_none() => quote = Some(character),
            _ if quote == Some(character) => quote = None,
            _ => word.push(character),
        }
    }
    found.extend(word);
    found
}

/// An escape that systemd does not know stays as it is written.
fn unescape(rest: &mut Chars, word: &mut String) {
    let text = rest.as_str();
    let number = |start: usize, end: usize, radix| {
        let code = u32::from_str_radix(text.get(start..end)?, radix).ok()?;
        Some((char::from_u32(code)?, end))
    };
    let known = match text.chars().next() {
        Some('x') => number(1, 3, 16),
        Some('u') => number(1, 5, 16),
        Some('U') => number(1, 9, 16),
        Some('0'..='7') => number(0, 3, 8),
        letter => letter.and_then(|letter| {
            let at = "abfnrtvs\\\"'".find(letter)?;
            Some(("\x07\x08\x0c\n\r\t\x0b \\\"'".chars().nth(at)?, 1))
        }),
    };
    match known {
        Some((character, length)) => {
            word.push(character);
            rest.nth(length - 1);
        }
        None => word.extend(['\\'].into_iter().chain(rest.next())),
    }
}

/// What one word of a command becomes. `$NAME` alone is split into words, and `${NAME}` never is.
pub fn expand(word: &str, variables: &BTreeMap<String, String>) -> Vec<String> {
    let value = |name: &str| variables.get(name).map_or("", String::as_str);
    if let Some(name) = (word.strip_prefix('$')).filter(|name| !name.starts_with(['{', '$'])) {
        return value_words(value(name));
    }
    let (mut expanded, mut rest) = (String::new(), word);
    while let Some((before, after)) = rest.split_once('$') {
        let braced = after.strip_prefix('{').and_then(|it| it.split_once('}'));
        let filling;
        (filling, rest) = match braced.filter(|(name, _)| !name.contains(':')) {
            Some((name, after)) => (value(name), after),
            None => ("$", after.strip_prefix('$').unwrap_or(after)),
        };
        expanded.extend([before, filling]);
    }
    vec![expanded + rest]
}

/// The assignments of an `EnvironmentFile=`. Before systemd 254 a comment too could be continued.
pub fn assignments(text: &str, continues_comments: bool) -> Vec<(String, String)> {
    let (mut rest, mut found) = (text.trim_start(), Vec::new());
    while !rest.is_empty() {
        let (line, after) = rest.split_once(['\n', '\r']).unwrap_or((rest, ""));
        let is_comment = line.starts_with(['#', ';']);
        let mut next = after.chars();
        match rest.split_once('=') {
            Some((name, value)) if !is_comment && line.contains('=') => {
                next = value.chars();
                found.push((name.trim_end().to_owned(), file_value(&mut next)));
            }
            _ if is_comment && continues_comments && line.ends_with('\\') => {
                let mut lines = after.split_inclusive('\n');
                let _ = lines.find(|line| !line.ends_with("\\\n"));
                let left: usize = lines.map(str::len).sum();
                next = after.get(after.len() - left..).unwrap_or("").chars();
            }
            _ => {}
        }
        rest = next.as_str().trim_start();
    }
    found
}

/// Quotes count only at the start of a value, or straight after other quotes.
fn file_value(rest: &mut Chars) -> String {
    let (mut value, mut kept, mut is_bare) = (String::new(), 0, false);
    while let Some(character) = rest.next() {
        match character {
            '\n' | '\r' => break,
            ' ' | '\t' => {
                value.extend(is_bare.then_some(character));
                continue;
            }
            '\'' if !is_bare => value.extend(rest.take_while(|it| *it != '\'')),
            '"' if !is_bare => double_quoted(rest, &mut value),
            '\\' => {
                is_bare = true;
                value.extend(rest.next().filter(|it| !matches!(it, '\n' | '\r')));
            }
            _ => {
                is_bare = true;
                value.push(character);
            }
        }
        kept = value.len();
    }
    value.truncate(kept);
    value
}

fn double_quoted(rest: &mut Chars, value: &mut String) {
    while let Some(character) = rest.next().filter(|it| *it != '"') {
        match (character == '\\').then(|| rest.next()) {
            None => value.push(character),
            Some(None | Some('\n')) => {}
            Some(Some(special @ ('"' | '\\' | '`' | '$'))) => value.push(special),
            Some(Some(other)) => value.extend(['\\', other]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_makes_a_reader_panic() {
        let pieces = [
            "\\", "x", "u", "7", "é", "\"", "'", "$", "{", "}", "=", "#", " ", "\n", "\r", "[", "+",
        ];
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let text = String::from_iter((0..12).map(|_| pieces[rng.usize(..pieces.len())]));
            let counts = [
                settings(&text, "x").len(),
                words(&text).len(),
                expand(&text, &BTreeMap::new()).len(),
                assignments(&text, true).len(),
            ];
            assert!(counts.iter().all(|count| *count <= 12), "{text:?}");
        }
    }

    #[test]
    fn a_backslash_continues_a_comment_only_under_an_older_systemd() {
        let text = "# A=1 \\\nB=2 \\\n3\nC=4\n";
        assert_eq!(assignments(text, true), [("C".into(), "4".into())]);
        assert_eq!(assignments(text, false)[0], ("B".into(), "2 3".into()));
    }
}
