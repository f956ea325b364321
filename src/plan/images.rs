//! `[images]`: which runtime to ask for them, and where the kubelet keeps its logins.

use super::flavor::{Setup, flag_values};
use super::inputs::Inputs;
use super::resource::{LoginSources, Pull};
use super::runtime;

const CRIO_SOCKET: &str = "/run/crio/crio.sock";

/// `None` if there is nothing to pull. `unit` runs the kubelet, or would on a node.
pub(super) fn pull(inputs: &Inputs, setup: &Setup, unit: &str) -> Option<Pull> {
    let wanted = Some(&inputs.spec.images).filter(|it| !it.pull.is_empty())?;
    let (kubelet, given) = (inputs.spec.node().unwrap_or_default(), &setup.given);
    let flag = |name| {
        let value = (kubelet.flag(name)).or_else(|| flag_values(&given.flags, &[name]).pop());
        value.filter(|it| !it.is_empty())
    };
    let configured = |key| (kubelet.config.get(key)?.as_str()).filter(|it| !it.is_empty());
    let usual = match setup.runtime_unit {
        Some("crio.service") => CRIO_SOCKET,
        _ => runtime::SOCKET,
    };
    let endpoint = flag("image-service-endpoint")
        .or(configured("imageServiceEndpoint"))
        .or(given.image_socket.as_deref())
        .or(flag("container-runtime-endpoint"))
        .or(configured("containerRuntimeEndpoint"))
        .or(given.runtime_socket.as_deref())
        .unwrap_or(usual);
    let providers = flag("image-credential-provider-config")
        .zip(flag("image-credential-provider-bin-dir"))
        .map(|(config, programs)| (config.to_owned(), programs.to_owned()));
    let own_folder = flag("root-dir").unwrap_or("/var/lib/kubelet");
    Some(Pull {
        images: wanted.distinct(),
        socket: endpoint.trim_start_matches("unix://").to_owned(),
        logins: LoginSources {
            providers,
            // A service starts in `/`, and has no home unless its unit names a user.
            docker_files: Vec::from(
                [own_folder, "", "/.docker"].map(|folder| format!("{folder}/config.json")),
            ),
            unit: unit.to_owned(),
        },
        parallel: wanted.parallel,
        timeout: wanted.timeout,
        // A node that has launched must come back from a reboot, whatever its registry does.
        is_required: wanted.wait && inputs.situation.owes_launch,
        metrics_file: inputs.spec.metrics.file.as_ref().map(ToString::to_string),
    })
}
