//! Why a node did not join: the link that broke, and the kubelet's last errors.

use std::time::Duration;

use serde::de::IgnoredAny;

use crate::host::process::Program;
use crate::host::{Host, systemd};
use crate::kube::ApiError;
use crate::kube::kubeconfig::Access;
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
    let unit = &plan.kubelet.unit;
    match systemd::active_state(&access.host, unit).await {
        Ok(state) if state != "active" => {
            lines.push(format!("{unit} is not running: it is {state}"))
        }
        _ => {}
    }
    let errors = last_errors(&journal(&access.host, unit).await);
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

/// The last few distinct errors, oldest first, without klog's header.
fn last_errors(journal: &str) -> Vec<String> {
    let mut errors: Vec<String> = Vec::new();
    for line in journal.lines().rev() {
        let is_klog = line
            .strip_prefix(['E', 'F'])
            .is_some_and(|rest| rest.starts_with(char::is_numeric));
        let message = match line.split_once("] ") {
            Some((_, message)) if is_klog => message,
            _ if line.starts_with("Error")
                || line.contains("level=fatal")
                || line.contains("Failed at step") =>
            {
                line
            }
            _ => continue,
        };
        let message: String = message.chars().take(300).collect();
        if errors.len() < 5 && !errors.contains(&message) {
            errors.insert(0, message);
        }
    }
    errors
}

#[cfg(test)]
mod tests {
    #[test]
    fn errors_are_picked_out_once_each() {
        let journal = "I0101 10:00:00.1 7 server.go:1] starting\n\
                       E0101 10:00:01.1 7 run.go:72] no CNI\n\
                       Error: unknown flag: --nope\n\
                       E0101 10:00:02.1 7 run.go:72] no CNI\n\
                       Exiting\n";
        assert_eq!(
            super::last_errors(journal),
            ["Error: unknown flag: --nope", "no CNI"]
        );
    }
}
