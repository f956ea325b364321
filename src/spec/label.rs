//! Labels, taints, annotations and node names, by Kubernetes' rules and the kubelet's.

use std::fmt;
use std::str::FromStr;

use super::ValueProblem;
use super::text::{checked_text, written_as_text};
use crate::document::problem::nearest;

checked_text!(
    /// A label key that a kubelet may give its own node.
    LabelKey,
    |key| check_key(key).and_then(|()| check_kubelet_may_set(key))
);
checked_text!(LabelValue, check_value);
checked_text!(TaintKey, check_key);
checked_text!(AnnotationKey, |key| check_key(&key.to_ascii_lowercase()));
checked_text!(NodeName, |name| {
    if is_subdomain(name) {
        return Ok(());
    }
    Err(ValueProblem::new(
        format!("{} is not a valid node name", quoted(name)),
        "use up to 253 lower-case letters, digits, - and ., with a letter or digit at both ends",
    ))
});

const NAME_RULE: &str = "letters, digits, -, _ and ., with a letter or digit at both ends";

/// Keys under Kubernetes' own domains that a kubelet may still set.
const WELL_KNOWN: [&str; 10] = [
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "kubernetes.io/arch",
    "beta.kubernetes.io/os",
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/instance-type",
    "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region",
];

fn quoted(text: &str) -> String {
    format!("{:?}", text.chars().take(100).collect::<String>())
}

fn is_made_of(text: &str, edge: fn(char) -> bool, between: &str) -> bool {
    text.starts_with(edge)
        && text.ends_with(edge)
        && text.chars().all(|c| edge(c) || between.contains(c))
}

fn is_name(text: &str) -> bool {
    text.len() <= 63 && is_made_of(text, |c| c.is_ascii_alphanumeric(), "-_.")
}

fn is_subdomain(text: &str) -> bool {
    let edge = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.len() <= 253 && text.split('.').all(|piece| is_made_of(piece, edge, "-"))
}

fn check_key(key: &str) -> Result<(), ValueProblem> {
    let (prefix, name) = match key.split_once('/') {
        Some((prefix, name)) => (Some(prefix), name),
        None => (None, key),
    };
    let fix = if !prefix.is_none_or(is_subdomain) {
        "make the part before the / a lower-case domain name, such as example.com".to_owned()
    } else if !is_name(name) {
        format!("after an optional domain and /, use 1 to 63 {NAME_RULE}")
    } else {
        return Ok(());
    };
    Err(ValueProblem::new(
        format!("{} is not a valid key", quoted(key)),
        fix,
    ))
}

fn check_kubelet_may_set(key: &str) -> Result<(), ValueProblem> {
    let Some((prefix, name)) = key.split_once('/') else {
        return Ok(());
    };
    let under = |domain: &str| {
        let above = prefix.strip_suffix(domain);
        above.is_some_and(|above| above.is_empty() || above.ends_with('.'))
    };
    let reserved = under("kubernetes.io") || under("k8s.io");
    let allowed = under("node.kubernetes.io") || under("kubelet.kubernetes.io");
    if !reserved || allowed || WELL_KNOWN.contains(&key) {
        return Ok(());
    }
    Err(ValueProblem::new(
        format!("the kubelet refuses to start with the label {key}"),
        format!("use node.kubernetes.io/{name} or a domain of your own"),
    ))
}

fn check_value(value: &str) -> Result<(), ValueProblem> {
    if value.is_empty() || is_name(value) {
        return Ok(());
    }
    let problem = match value.len() {
        length @ 64.. => format!("is {length} characters long"),
        _ => "is not a valid value".to_owned(),
    };
    Err(ValueProblem::new(
        format!("{} {problem}", quoted(value)),
        format!("use at most 63 {NAME_RULE}"),
    ))
}

/// `key=value:Effect` or `key:Effect`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Taint {
    pub key: TaintKey,
    pub value: LabelValue,
    pub effect: Effect,
}

checked_text!(Effect, |effect| {
    const EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];
    if EFFECTS.contains(&effect) {
        return Ok(());
    }
    let meant = nearest(effect, EFFECTS).unwrap_or("NoSchedule, PreferNoSchedule or NoExecute");
    let message = format!("{} is not a taint effect", quoted(effect));
    Err(ValueProblem::new(message, format!("write {meant}")))
});

impl Taint {
    /// What makes two taints the same one.
    pub fn identity(&self) -> String {
        format!("{}:{}", self.key, self.effect)
    }
}

impl FromStr for Taint {
    type Err = ValueProblem;

    fn from_str(text: &str) -> Result<Self, ValueProblem> {
        if text.contains(',') {
            let message = format!("{} has a comma in it", quoted(text));
            return Err(ValueProblem::new(
                message,
                "give each taint as an item of its own",
            ));
        }
        let (pair, effect) = text.rsplit_once(':').ok_or_else(|| {
            let message = format!("the taint {} has no effect", quoted(text));
            ValueProblem::new(message, "write key=value:NoSchedule or key:NoSchedule")
        })?;
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        Ok(Self {
            key: key.parse()?,
            value: value.parse()?,
            effect: effect.parse()?,
        })
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.value.as_str() {
            "" => write!(f, "{}:{}", self.key, self.effect),
            value => write!(f, "{}={value}:{}", self.key, self.effect),
        }
    }
}

written_as_text!(Taint, "A taint: key=value:Effect or key:Effect");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_kubelets_own_list_is_allowed_under_reserved_domains() {
        for refused in [
            "node-role.kubernetes.io/worker",
            "node-restriction.kubernetes.io/team",
            "kubernetes.io/role",
            "topology.k8s.io/rack",
            "mynode.kubernetes.io/x",
        ] {
            let problem = refused.parse::<LabelKey>().unwrap_err();
            assert!(problem.message.contains(refused));
            assert!(problem.fix.contains("node.kubernetes.io/"));
        }
        for allowed in [
            "Team",
            "node.kubernetes.io/role",
            "a.kubelet.kubernetes.io/x",
            "topology.kubernetes.io/zone",
            "topology.k8s.aws/zone-id",
            "notkubernetes.io/x",
        ] {
            assert!(allowed.parse::<LabelKey>().is_ok(), "{allowed}");
        }
    }

    #[test]
    fn keys_and_values_follow_the_api_servers_rules() {
        for key in [
            "",
            "/a",
            "a/",
            "a/b/c",
            "Example.com/a",
            "a..b/c",
            "-a",
            "é",
        ] {
            assert!(key.parse::<LabelKey>().is_err(), "{key}");
        }
        for value in [&"a".repeat(64), "a/b", "a,b", "a b", "a-", "a=b"] {
            assert!(value.parse::<LabelValue>().is_err(), "{value}");
        }
        for value in [&"a".repeat(63), "", "A_b.c-1"] {
            assert!(value.parse::<LabelValue>().is_ok(), "{value}");
        }
        assert!("Example.com/A".parse::<AnnotationKey>().is_ok());
    }

    #[test]
    fn taints_have_one_canonical_form() {
        for (typed, canonical) in [
            ("k:NoSchedule", "k:NoSchedule"),
            ("k=:NoSchedule", "k:NoSchedule"),
            ("a.b/k=v:NoExecute", "a.b/k=v:NoExecute"),
        ] {
            assert_eq!(typed.parse::<Taint>().unwrap().to_string(), canonical);
        }
        let shouted = "k=v:NO_SCHEDULE".parse::<Taint>().unwrap_err();
        assert_eq!(shouted.fix, "write NoSchedule");
        for typed in ["k=v", "k:NoSchedule,", "k:NoSchedule-", ":NoSchedule", ""] {
            assert!(typed.parse::<Taint>().is_err(), "{typed}");
        }
    }
}
