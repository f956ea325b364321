//! Masking what the user or the image wrote, and whose secrets nodeboot can only guess at.

pub mod log;

use serde_json::Value;

use super::file::HIDDEN;
use crate::document::{json, toml};

/// A value is masked if its key ends in one of these.
const SECRET_ENDINGS: [&str; 19] = [
    "password",
    "passwd",
    "pass",
    "passphrase",
    "pwd",
    "secret",
    "token",
    "auth",
    "authorization",
    "credential",
    "credentials",
    "_key",
    "-key",
    "-key-data",
    "accesskey",
    "accountkey",
    "apikey",
    "privatekey",
    "secretkey",
];

/// Keys under which containerd is given a registry's credentials.
const SECRET_TABLES: [&str; 3] = ["auths", "header", "headers"];

/// Tables whose keys are registries' names, which say nothing of what they hold.
const HOST_TABLES: [&str; 2] = ["mirrors", "configs"];

/// A TOML or JSON file that has secrets is laid out anew, since only its structure tells them all.
pub fn mask_file(path: &str, text: &str) -> Option<String> {
    let is_toml = path.ends_with(".toml");
    let document = if is_toml {
        toml::to_json(text)
    } else {
        serde_json::from_str(text).ok()
    };
    let masked = document.as_ref().map(mask_document);
    match masked.filter(|masked| Some(masked) != document.as_ref()) {
        Some(masked) if is_toml => toml::from_json(&masked).ok(),
        Some(masked) => Some(json::pretty(&masked)),
        None => mask(text),
    }
}

/// `None` if a secret may go on over several lines, since its end cannot be told.
fn mask(text: &str) -> Option<String> {
    if text.contains("PRIVATE KEY") {
        return None;
    }
    let lines = text
        .split('\n')
        .map(|line| Some(without_url_secrets(&without_value(line, |_, _| false)?)));
    Some(lines.collect::<Option<Vec<_>>>()?.join("\n"))
}

/// The same for a document. As in `[environment]`, every variable's value is masked.
pub fn mask_document(document: &Value) -> Value {
    match document {
        Value::Object(table) => {
            let fields = table
                .iter()
                .map(|(key, value)| (key, mask_field(key, value)));
            Value::from_iter(fields)
        }
        Value::Array(items) => {
            let mut follows_flag = false;
            Value::from_iter(items.iter().map(|item| {
                let is_flag = item.as_str().is_some_and(is_secret_flag);
                if std::mem::replace(&mut follows_flag, is_flag) {
                    return HIDDEN.into();
                }
                mask_document(item)
            }))
        }
        Value::String(text) if !is_secret_flag(text) => {
            mask(text).as_deref().unwrap_or(HIDDEN).into()
        }
        other => other.clone(),
    }
}

fn mask_field(key: &str, value: &Value) -> Value {
    let name_only = |variable: &Value| {
        let named = variable.as_str().and_then(|text| text.split_once('='));
        named.map_or(HIDDEN.to_owned(), |(name, _)| format!("{name}={HIDDEN}"))
    };
    // containerd reads keys in any case.
    let is_one_of = |names: &[&str]| names.iter().any(|name| name.eq_ignore_ascii_case(key));
    match value {
        Value::Bool(_) => value.clone(),
        Value::Object(table) if table.is_empty() => value.clone(),
        Value::String(text) if text.is_empty() => value.clone(),
        _ if is_secret_name(key) || is_one_of(&SECRET_TABLES) => HIDDEN.into(),
        Value::Object(hosts) if is_one_of(&HOST_TABLES) => {
            Value::from_iter(hosts.iter().map(|(host, it)| (host, mask_document(it))))
        }
        Value::Array(all) if is_one_of(&["env"]) => Value::from_iter(all.iter().map(name_only)),
        Value::Object(all) if is_one_of(&["env"]) => {
            Value::from_iter(all.keys().map(|it| (it, HIDDEN)))
        }
        _ => mask_document(value),
    }
}

pub fn is_secret_name(name: &str) -> bool {
    SECRET_ENDINGS.iter().any(|ending| {
        let end = name.get(name.len().saturating_sub(ending.len())..);
        end.is_some_and(|end| end.eq_ignore_ascii_case(ending))
    })
}

/// A flag such as `--token`, whose value is the next word.
fn is_secret_flag(word: &str) -> bool {
    word.starts_with('-') && !word.contains(['=', ':', ' ']) && is_secret_name(word)
}

/// `is_prose` may say, of the text before a colon and the rest, that they are no key and value.
fn without_value(line: &str, is_prose: fn(&str, &str) -> bool) -> Option<String> {
    for (at, sign) in line.match_indices(['=', ':', ' ', ',']) {
        let (key, rest) = line.split_at(at);
        // One look at a run of signs keeps the work linear.
        if key.ends_with(sign) {
            continue;
        }
        let name = key.trim_end_matches([' ', '\t', '"', '\'']);
        let value = rest.trim_start_matches(sign).trim();
        let has_secret = match sign {
            "=" => is_secret_name(name),
            ":" => is_secret_name(name) && !is_prose(key, rest),
            _ => (name.rsplit([' ', '\t', '"', '\'', '=', ',']).next()).is_some_and(is_secret_flag),
        };
        // The keys inside a table are judged for themselves.
        if value == "{" || !has_secret {
            continue;
        }
        let goes_on = value.is_empty()
            || ["\"\"\"", "'''", "|", ">"]
                .iter()
                .any(|start| value.starts_with(start))
            || (value.starts_with('[') && !value.contains(']'))
            || value.ends_with('\\');
        return (!goes_on).then(|| format!("{key}{} {HIDDEN}", sign.trim()));
    }
    let last = line
        .trim_end()
        .rsplit([' ', '\t'])
        .next()
        .unwrap_or_default();
    (!is_secret_flag(last.trim_matches(['"', '\'']))).then(|| line.to_owned())
}

fn without_url_secrets(line: &str) -> String {
    let mut parts = line.split("://");
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |text, rest| {
        let (url, after) = rest.split_at(rest.find([' ', '"']).unwrap_or(rest.len()));
        format!("{text}://{}{after}", without_user_and_query(url))
    })
}

/// `url` starts after its scheme.
fn without_user_and_query(url: &str) -> String {
    let authority = url.split(['/', '?']).next().unwrap_or_default();
    // What is no port is the start of a password with a bare `/` or `?` in it.
    let port = authority
        .rsplit([']', '@'])
        .next()
        .and_then(|it| it.split_once(':'));
    let is_cut = port.is_some_and(|(_, port)| port.parse::<u16>().is_err());
    let (user, rest) = match if is_cut { url } else { authority }.rfind('@') {
        Some(at) => (HIDDEN, url.split_at(at).1),
        None => ("", url),
    };
    match rest.split_once('?') {
        Some((path, _)) => format!("{user}{path}?{HIDDEN}"),
        None => format!("{user}{rest}"),
    }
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
            ("P=http://a:b/c@d/e f", Some("P=http://<hidden>@d/e f")),
            ("P=http://a:80/b@c", Some("P=http://a:80/b@c")),
            ("P=http://a/b?sig=c d", Some("P=http://a/b?<hidden> d")),
            (r#""auth": {"#, Some(r#""auth": {"#)),
            (r#""key": "dedicated","#, Some(r#""key": "dedicated","#)),
            ("secretAccessKey: a", Some("secretAccessKey: <hidden>")),
            (
                "Environment=DB_PASS=a",
                Some("Environment=DB_PASS= <hidden>"),
            ),
            (
                "ExecStart=x --token a",
                Some("ExecStart=x --token <hidden>"),
            ),
            (
                "args = ['--apikey', 'a']",
                Some("args = ['--apikey', <hidden>"),
            ),
            ("# The token is elsewhere", Some("# The token is elsewhere")),
            ("args = [\n  '--passwd',\n  'a',\n]", None),
            ("args:\n- --token\n- a", None),
            ("Authorization = [\n'Bearer a'\n]", None),
            ("password = '''\na'''", None),
            ("token: |\n  a", None),
            ("-----BEGIN EC PRIVATE KEY-----", None),
        ] {
            assert_eq!(super::mask(text).as_deref(), shown);
        }
    }

    #[test]
    fn a_documents_secrets_are_masked_and_the_rest_is_left() {
        let document = |secret: &str| {
            serde_json::json!({
                "endpoint": [format!("https://{secret}@mirror.example"), "https://b.example"],
                "process": { "env": [format!("DSN={secret}")], "args": ["--token", secret, "-v"] },
                "registry": { "Headers": secret, "auths": {}, "mirrors": { "a-auth": { "b": 1 } } },
                "plugin": { "env": { "A": secret }, "auth": secret, "needs_auth": true },
            })
        };
        assert_eq!(super::mask_document(&document("a:b")), document("<hidden>"));
    }
}
