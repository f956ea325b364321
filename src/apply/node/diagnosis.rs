//! Why a node did not join: the link that broke, and the kubelet's last errors.

use std::time::Duration;

use serde::de::IgnoredAny;

use crate::host::process::Program;
use crate::host::{Host, systemd};
use crate::kube::ApiError;
use crate::kube::kubeconfig::{Access, Standing, standing};
use crate::plan::resource::Node;

/// What stands between this machine and a Ready Node.
#[derive(Clone, Debug, PartialEq)]
pub enum NotReadyReason {
    Api(ApiError),
    Unregistered,
    /// The Node's status is from an earlier boot, or from before the kubelet was stopped.
    Stale,
    NotReady(String),
    Tainted(String),
}

impl std::fmt::Display for NotReadyReason {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Api(error) => error.fmt(f),
            Self::Unregistered => f.write_str("registration: there is no such Node"),
            Self::Stale => {
                f.write_str("registration: the Node's status is not from this start of the kubelet")
            }
            Self::NotReady(why) if why.to_lowercase().contains("network") => {
                write!(f, "network plugin: {why}")
            }
            Self::NotReady(why) => write!(f, "the Node is not Ready: {why}"),
            Self::Tainted(key) => write!(f, "the taint {key} has not been lifted"),
        }
    }
}

pub async fn explain(access: &Access, plan: &Node, reason: NotReadyReason) -> String {
    let mut lines = vec![match (&reason, &plan.bootstrap_kubeconfig) {
        (NotReadyReason::Api(ApiError::NoCredential(_)), Some(kubeconfig)) => {
            let kubeconfig = kubeconfig.clone();
            bootstrap_link(&Access {
                kubeconfig,
                ..access.clone()
            })
            .await
        }
        _ => reason.to_string(),
    }];
    if let Standing::Expired(end) = standing(&access.host, &access.kubeconfig) {
        let end = humantime::format_rfc3339_seconds(end);
        lines.push(format!("the kubelet's certificate expired at {end}"));
    }
    let unit = &plan.kubelet.unit;
    match systemd::active_state(&access.host, unit).await {
        Ok(state) if state != "active" => {
            lines.push(format!("{unit} is not running: it is {state}"))
        }
        _ => {}
    }
    let errors = last_words(&journal(&access.host, unit).await);
    lines.extend(errors.iter().map(|error| format!("{unit}: {error}")));
    lines.join("\n  ")
}

/// Walks the kubelet's own first steps with its bootstrap token.
async fn bootstrap_link(access: &Access) -> String {
    let tried = async { access.open()?.get::<IgnoredAny>(&[], &[]).await };
    match tried.await {
        Err(ApiError::Refused(401, _)) => {
            "authentication: the API server rejects the bootstrap token; has it expired?".to_owned()
        }
        Ok(_) | Err(ApiError::Refused(403, _)) => {
            "certificate approval: the bootstrap token works, but the kubelet has been given no \
             certificate; look at `kubectl get csr`"
                .to_owned()
        }
        Err(error) => error.to_string(),
    }
}

async fn journal(host: &Host, unit: &str) -> String {
    let program =
        Program::new("journalctl").args(["--boot", "--unit", unit, "--lines=400", "--output=cat"]);
    host.run(program.timeout(Duration::from_secs(10)))
        .await
        .unwrap_or_default()
}

/// The last few distinct errors, oldest first. k3s and RKE2 tell what they are waiting for at any
/// level, so their last other lines count too. So do anyone's, where no line is an error.
fn last_words(journal: &str) -> Vec<String> {
    let lines = Vec::from_iter(journal.lines().filter_map(Line::of));
    let has_errors = lines.iter().any(|line| line.is_error);
    let (mut chosen, mut room) = (Vec::new(), [3_u8, 5]);
    for line in lines.into_iter().rev() {
        let left = &mut room[usize::from(line.is_error)];
        let is_wanted = line.is_error || line.is_agents || !has_errors;
        if is_wanted && *left > 0 && !chosen.contains(&line.message) {
            *left -= 1;
            chosen.insert(0, line.message);
        }
    }
    chosen
}

struct Line {
    /// Without its time, so that a repeat is the same.
    message: String,
    is_error: bool,
    /// It is from k3s or RKE2 itself, and not from the kubelet within.
    is_agents: bool,
}

impl Line {
    fn of(line: &str) -> Option<Self> {
        let is_klog = (line.strip_prefix(['I', 'W', 'E', 'F']))
            .is_some_and(|rest| rest.starts_with(char::is_numeric));
        let level = line.find("level=").filter(|_| !is_klog);
        let (message, is_error) = match (line.split_once("] "), level) {
            (Some((_, message)), _) if is_klog => (message, line.starts_with(['E', 'F'])),
            (_, Some(at)) => {
                let message = line.get(at..)?;
                let levels = ["level=error", "level=fatal", "level=panic"];
                (message, levels.iter().any(|it| message.starts_with(it)))
            }
            _ => {
                let is_error = line.starts_with("Error") || line.starts_with("panic:");
                (line, is_error || line.contains("Failed at step"))
            }
        };
        // journalctl's own remarks, such as that there are no entries, begin so.
        (!message.trim().is_empty() && !message.starts_with("-- ")).then(|| Self {
            message: message.chars().take(300).collect(),
            is_error,
            is_agents: level.is_some(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::last_words;

    #[test]
    fn errors_are_picked_out_once_each() {
        let journal = "I0101 10:00:00.1 7 server.go:1] starting\n\
                       E0101 10:00:01.1 7 run.go:72] no CNI\n\
                       Error: unknown flag: --nope\n\
                       E0101 10:00:02.1 7 run.go:72] no CNI\n\
                       Exiting\n";
        assert_eq!(
            last_words(journal),
            ["Error: unknown flag: --nope", "no CNI"]
        );
    }

    #[test]
    fn with_no_error_the_last_lines_are_shown() {
        assert_eq!(last_words("a\nb\nc\nd\nc\n\n"), ["b", "d", "c"]);
        assert!(last_words("-- No entries --\n").is_empty());
    }
}
