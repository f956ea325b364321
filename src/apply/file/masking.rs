//! Masking text that nodeboot did not write, and whose secrets it can only guess at.

use crate::plan::file::HIDDEN;

/// A value is masked if its key ends in one of these.
const SECRET_ENDINGS: [&str; 10] = [
    "password",
    "secret",
    "token",
    "auth",
    "authorization",
    "credential",
    "credentials",
    "_key",
    "-key",
    "-key-data",
];

/// `None` if a secret may go on over several lines, since its end cannot be told.
pub fn mask(text: &str) -> Option<String> {
    if text.contains("PRIVATE KEY") {
        return None;
    }
    let lines = text
        .split('\n')
        .map(|line| Some(without_users(&without_value(line)?)));
    Some(lines.collect::<Option<Vec<_>>>()?.join("\n"))
}

fn without_value(line: &str) -> Option<String> {
    for (at, sign) in line.match_indices(['=', ':']) {
        let (key, rest) = line.split_at(at);
        let name = key.trim_end_matches([' ', '\t', '"', '\'']).to_lowercase();
        let value = rest.trim_start_matches(sign).trim();
        // The keys inside a table are judged for themselves.
        if value == "{" || !SECRET_ENDINGS.iter().any(|ending| name.ends_with(ending)) {
            continue;
        }
        let goes_on = value.is_empty()
            || ["\"\"\"", "'''", "|", ">"]
                .iter()
                .any(|start| value.starts_with(start))
            || (value.starts_with('[') && !value.contains(']'))
            || value.ends_with('\\');
        return (!goes_on).then(|| format!("{key}{sign} {HIDDEN}"));
    }
    Some(line.to_owned())
}

/// The line without the user and password of any URL.
fn without_users(line: &str) -> String {
    let without_user = |rest: &str| {
        let authority = rest.split([' ', '/', '"']).next().unwrap_or_default();
        (authority.rfind('@')).map_or(rest.to_owned(), |at| {
            format!("{HIDDEN}{}", rest.split_at(at).1)
        })
    };
    let mut parts = line.split("://");
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |text, rest| {
        format!("{text}://{}", without_user(rest))
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn what_looks_like_a_secret_is_masked_or_its_whole_text_withheld() {
        for (text, shown) in [
            ("  password = 'a b'\n", Some("  password = <hidden>\n")),
            (
                r#""identitytoken": "a","#,
                Some(r#""identitytoken": <hidden>"#),
            ),
            ("X-Api-Key = ['a']", Some("X-Api-Key = <hidden>")),
            ("P=http://a:b@c/d@e", Some("P=http://<hidden>@c/d@e")),
            (r#""auth": {"#, Some(r#""auth": {"#)),
            (r#""key": "dedicated","#, Some(r#""key": "dedicated","#)),
            ("Authorization = [\n'Bearer a'\n]", None),
            ("password = '''\na'''", None),
            ("token: |\n  a", None),
            ("-----BEGIN EC PRIVATE KEY-----", None),
        ] {
            assert_eq!(super::mask(text).as_deref(), shown);
        }
    }
}
