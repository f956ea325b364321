//! `[images]`: the container images to fetch before any pod asks for them.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::text::checked_text;
use super::{KeyProblem, Span, ValueProblem};

const MOST_IMAGES: usize = 100;
const MOST_AT_ONCE: usize = 16;
const DOCKER_HUB: &str = "docker.io";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Images {
    /// Begun in this order. One that the runtime already has is left as it is.
    pub pull: Vec<ImageName>,
    /// Whether a launch is complete only once the runtime has them all.
    pub wait: bool,
    /// How many are fetched at a time from each registry.
    pub parallel: usize,
    /// For all of them together.
    pub timeout: Span,
}

impl Default for Images {
    fn default() -> Self {
        Self {
            pull: Vec::new(),
            wait: false,
            parallel: 3,
            timeout: Span::seconds(600),
        }
    }
}

impl Images {
    /// Each image once, under the first of its spellings.
    pub fn distinct(&self) -> Vec<ImageName> {
        let mut seen = BTreeSet::new();
        let is_new = |image: &&ImageName| seen.insert(image.in_full());
        self.pull.iter().filter(is_new).cloned().collect()
    }

    pub fn problems(&self) -> Vec<KeyProblem> {
        let mut problems = Vec::new();
        let mut refuse = |key, message: String, fix: &str| {
            problems.push(ValueProblem::new(message, fix).at(&["images", key]));
        };
        if self.distinct().len() > MOST_IMAGES {
            let message = format!("there are more than {MOST_IMAGES} images");
            refuse("pull", message, "build the rest into the machine's image");
        }
        if !(1..=MOST_AT_ONCE).contains(&self.parallel) {
            let message = format!("this is not between 1 and {MOST_AT_ONCE}");
            refuse("parallel", message, "leave it out to fetch 3 at a time");
        }
        if self.timeout.duration().is_zero() {
            let message = "no image could be pulled in no time".to_owned();
            refuse("timeout", message, r#"write a longer one, such as "10m""#);
        }
        problems
    }
}

checked_text!(
    /// An image as a pod names it, such as `registry.example/team/app:4`.
    ImageName,
    |text| {
        let fix = "write it as a pod does, such as registry.example/team/app:4";
        match Parts::of(text).fault() {
            Some(message) => Err(ValueProblem::new(message, fix)),
            None => Ok(()),
        }
    }
);

impl ImageName {
    /// With its registry, and with no tag or digest. The kubelet looks credentials up by this.
    pub fn repository(&self) -> String {
        Parts::of(&self.0).repository()
    }

    pub fn registry(&self) -> String {
        let repository = self.repository();
        repository.split('/').next().unwrap_or_default().to_owned()
    }

    /// The same for every spelling of one image. A digest makes a tag mere decoration.
    pub fn in_full(&self) -> String {
        let parts = Parts::of(&self.0);
        match (parts.repository(), parts.digest) {
            (repository, Some(digest)) => format!("{repository}@{digest}"),
            (repository, None) => format!("{repository}:{}", parts.tag.unwrap_or("latest")),
        }
    }
}

/// `[host/]path[:tag][@digest]`, by the grammar of the OCI distribution project.
struct Parts<'a> {
    host: Option<&'a str>,
    path: &'a str,
    tag: Option<&'a str>,
    digest: Option<&'a str>,
}

impl<'a> Parts<'a> {
    fn of(text: &'a str) -> Self {
        let cut = |whole, found: Option<(&'a str, &'a str)>| {
            found.map_or((whole, None), |(head, tail)| (head, Some(tail)))
        };
        let (rest, digest) = cut(text, text.split_once('@'));
        let (name, tag) = cut(rest, rest.rsplit_once(':').filter(|it| !it.1.contains('/')));
        let is_host = |word: &str| {
            word == "localhost" || word.contains(|c: char| ".:".contains(c) || c.is_uppercase())
        };
        let hosted = name.split_once('/').filter(|(first, _)| is_host(first));
        Self {
            host: hosted.map(|it| it.0),
            path: hosted.map_or(name, |it| it.1),
            tag,
            digest,
        }
    }

    fn repository(&self) -> String {
        let host = self.host.filter(|it| *it != "index.docker.io");
        match (host.unwrap_or(DOCKER_HUB), self.path) {
            (DOCKER_HUB, path) if !path.contains('/') => format!("{DOCKER_HUB}/library/{path}"),
            (host, path) => format!("{host}/{path}"),
        }
    }

    fn fault(&self) -> Option<&'static str> {
        let id = match (self.host, self.path, self.tag, self.digest) {
            (None, "sha256", Some(id), None) | (None, id, None, None) => id,
            _ => "",
        };
        Some(if self.path.starts_with('/') && self.host.is_some() {
            "an image's name has no scheme, such as https://"
        } else if self.path.contains(char::is_uppercase) {
            "an image's repository is in lower case"
        } else if self.digest.is_some_and(|it| !is_digest(it)) {
            "what follows @ is not a whole digest, such as sha256: and 64 hex digits"
        } else if self.tag.is_some_and(|it| !is_tag(it)) {
            "a tag is 1 to 128 letters, digits and _ . -, with no . or - first"
        } else if is_hex(id, 64) {
            "an image's ID names no registry to pull it from"
        } else if self.host.is_some_and(|it| !is_host(it))
            || !self.path.split('/').all(is_path_step)
            || self.repository().len() > 255
        {
            "this cannot name an image"
        } else {
            return None;
        })
    }
}

fn is_hex(text: &str, length: usize) -> bool {
    text.len() == length && text.chars().all(|c| matches!(c, '0'..='9' | 'a'..='f'))
}

fn is_digest(text: &str) -> bool {
    let lengths = [("sha256:", 64), ("sha384:", 96), ("sha512:", 128)];
    (lengths.iter()).any(|(kind, length)| {
        text.strip_prefix(kind)
            .is_some_and(|it| is_hex(it, *length))
    })
}

fn is_tag(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
    (1..=128).contains(&text.len()) && text.chars().all(is_plain) && !text.starts_with(['.', '-'])
}

fn is_host(text: &str) -> bool {
    let is_port = |port: &str| !port.starts_with('+') && port.parse::<u16>().is_ok();
    let name = (text.rsplit_once(':').filter(|it| is_port(it.1))).map_or(text, |it| it.0);
    if let Some(address) = name.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
        return !address.contains('.') && address.parse::<std::net::Ipv6Addr>().is_ok();
    }
    name.split('.').all(|label| {
        let is_plain = label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        is_plain && !label.is_empty() && label.trim_matches('-') == label
    })
}

/// Letters and digits, joined by a dot, one or two underscores, or any number of dashes.
fn is_path_step(step: &str) -> bool {
    let is_plain = |c: char| matches!(c, 'a'..='z' | '0'..='9');
    let is_joint = |it: &str| [".", "_", "__"].contains(&it) || it.chars().all(|c| c == '-');
    step.starts_with(is_plain) && step.ends_with(is_plain) && step.split(is_plain).all(is_joint)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_completed_as_a_runtime_completes_it() {
        let digest = format!("sha256:{}", "a".repeat(64));
        for (written, in_full) in [
            ("nginx", "docker.io/library/nginx:latest"),
            ("index.docker.io/nginx:1", "docker.io/library/nginx:1"),
            ("corp/app:V_1.0-a", "docker.io/corp/app:V_1.0-a"),
            ("localhost/app", "localhost/app:latest"),
            ("localhost:5000", "docker.io/library/localhost:5000"),
            ("Cache:5000/a__b/c--d.e", "Cache:5000/a__b/c--d.e:latest"),
            ("[fd00::1]:5000/app", "[fd00::1]:5000/app:latest"),
            (
                &format!("r.example/app:4@{digest}"),
                &format!("r.example/app@{digest}"),
            ),
            (
                &format!("{}@{digest}", "b".repeat(64)),
                &format!("docker.io/library/{}@{digest}", "b".repeat(64)),
            ),
        ] {
            assert_eq!(written.parse::<ImageName>().unwrap().in_full(), in_full);
        }
    }

    #[test]
    fn what_a_runtime_would_refuse_is_refused() {
        for text in [
            "",
            " nginx",
            "nginx:",
            "nginx:-1",
            "Nginx",
            "nginx@sha256:abc",
            "https://r.example/app",
            "user:password@r.example/app",
            "r.example/",
            "r.example//app",
            "r.example:port/app",
            "-r.example/app",
            "r.example/a..b",
            "r.example/a___b",
            "r.example/{instance.region}",
            "r.example/é",
            &"a".repeat(64),
            &format!("sha256:{}", "a".repeat(64)),
            &format!("r.example/{}", "x".repeat(250)),
        ] {
            assert!(text.parse::<ImageName>().is_err(), "{text}");
        }
    }
}
