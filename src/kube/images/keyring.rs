//! Which logins suit an image, by the rules of the kubelet's keyring.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use serde_json::Value;

use super::cri::Login;

/// Logins, each with the pattern of the repositories that it is for.
#[derive(Clone, Default)]
pub struct Keyring(Vec<(String, Login)>);

impl Keyring {
    /// From a provider's `auth`, or the `auths` of Docker's `config.json`.
    pub fn of(table: &Value) -> Self {
        let entries = table.as_object().into_iter().flatten();
        Self(Vec::from_iter(
            entries.map(|(address, entry)| (pattern(address), login(entry))),
        ))
    }

    pub fn extend(&mut self, other: &Self) {
        self.0.extend_from_slice(&other.0);
    }

    /// In the order in which to try them: the longer of two paths comes first.
    pub fn logins(&self, repository: &str) -> Vec<Login> {
        let mut found = Vec::from_iter(self.0.iter().filter(|it| matches(&it.0, repository)));
        if found.is_empty() && repository.starts_with("docker.io/") {
            found.extend(self.0.iter().filter(|it| it.0 == "index.docker.io"));
        }
        found.sort_by(|one, other| other.0.cmp(&one.0));
        found.into_iter().map(|it| it.1.clone()).collect()
    }
}

/// Docker saves `https://host/v1/` for what images call `host`.
fn pattern(address: &str) -> String {
    let schemes = ["https://", "http://"].iter();
    let bare = (schemes.filter_map(|it| address.strip_prefix(it)).next()).unwrap_or(address);
    let (host, path) = bare.split_once('/').unwrap_or((bare, ""));
    match (path.strip_prefix("v1/").or(path.strip_prefix("v2/"))).unwrap_or(path) {
        "" => host.to_owned(),
        path => format!("{host}/{path}"),
    }
}

/// `auth` is `username:password` in base64, and beats the two keys.
fn login(entry: &Value) -> Login {
    let text = |key: &str| entry[key].as_str().unwrap_or_default();
    let both = STANDARD_PAD_INDIFFERENT.decode(text("auth").replace(['\r', '\n'], ""));
    let both = String::from_utf8(both.unwrap_or_default()).unwrap_or_default();
    let (username, password) =
        (both.split_once(':')).unwrap_or((text("username"), text("password")));
    Login {
        username: username.to_owned(),
        password: password.to_owned(),
    }
}

/// A `*` stays within one part of the host's name. The ports are equal, and the path is a prefix.
pub fn matches(pattern: &str, repository: &str) -> bool {
    fn split(text: &str) -> (Vec<&str>, &str, &str) {
        let (authority, path) = text.split_once('/').unwrap_or((text, ""));
        let with_port = authority.rsplit_once(':').filter(|it| !it.1.ends_with(']'));
        let (host, port) = with_port.unwrap_or((authority, ""));
        (host.split('.').collect(), port, path)
    }
    let ((globs, port, prefix), (labels, own_port, path)) = (split(pattern), split(repository));
    let is_alike = |(glob, label): (&&str, &&str)| glob_matches(glob, label);
    globs.len() == labels.len()
        && globs.iter().zip(&labels).all(is_alike)
        && port == own_port
        && path.starts_with(prefix)
}

fn glob_matches(glob: &str, label: &str) -> bool {
    let Some((head, rest)) = glob.split_once('*') else {
        return glob == label;
    };
    let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = (label.strip_prefix(head)).and_then(|it| it.strip_suffix(tail));
    let past = |left: &'_ str, piece| Some(left.split_once(piece)?.1.to_owned());
    let mut pieces = middle.split('*');
    between.is_some_and(|it| (pieces.try_fold(it.to_owned(), |left, it| past(&left, it))).is_some())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pattern_matches_by_each_part_of_the_host_the_port_and_the_start_of_the_path() {
        for (pattern, repository, is_match) in [
            (
                "*.dkr.ecr.*.amazonaws.com",
                "1.dkr.ecr.eu-west-1.amazonaws.com/a",
                true,
            ),
            (
                "*.dkr.ecr.*.amazonaws.com",
                "1.dkr.ecr.x.amazonaws.com.evil.example/a",
                false,
            ),
            ("*.example", "a.b.example/app", false),
            ("app*.k8s.io", "apps.k8s.io/a", true),
            ("a*b*c.io", "axbyc.io/a", true),
            ("a*b*c.io", "ac.io/a", false),
            ("ab*ba.io", "aba.io/a", false),
            ("r.example", "r.example:5000/a", false),
            ("r.example:5000/team", "r.example:5000/team/a", true),
            ("r.example:5000/team", "r.example:5000/other/a", false),
            ("[fd00::1]", "[fd00::1]/a", true),
        ] {
            assert_eq!(
                matches(pattern, repository),
                is_match,
                "{pattern} {repository}"
            );
        }
    }

    #[test]
    fn the_closest_login_comes_first_and_docker_hubs_old_address_serves_its_images() {
        let keyring = Keyring::of(&json!({
            "https://r.example/v2/": { "username": "host", "password": "p" },
            "r.example/team": { "username": "team", "password": "p" },
            "https://index.docker.io/v1/": { "auth": "aHViOnA6cQ" },
        }));
        let users = |repository| {
            let logins = keyring.logins(repository).into_iter();
            Vec::from_iter(logins.map(|it| format!("{} {}", it.username, it.password)))
        };
        assert_eq!(users("r.example/team/app"), ["team p", "host p"]);
        assert_eq!(users("docker.io/library/nginx"), ["hub p:q"]);
        assert!(users("other.example/app").is_empty());
    }
}
