//! Which journals go into a bundle, and which of their lines.

use crate::plan::flavor::gated_units;
use crate::plan::masking::log;

#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Nodeboot,
    Kubelet,
    Runtime,
    CloudInit,
    Kernel,
}

#[derive(Clone, Copy, PartialEq)]
enum Author {
    /// It logs no secret, and guessing would only hide its causes.
    Nodeboot,
    Script,
    Other,
}

impl Source {
    pub const ALL: [Self; 5] = [
        Self::Nodeboot,
        Self::Kubelet,
        Self::Runtime,
        Self::CloudInit,
        Self::Kernel,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Nodeboot => "nodeboot",
            Self::Kubelet => "kubelet",
            Self::Runtime => "runtime",
            Self::CloudInit => "cloud-init",
            Self::Kernel => "kernel",
        }
    }

    /// For this boot's last lines.
    pub fn command(self, lines: usize) -> String {
        let units = match self {
            Self::Nodeboot => vec!["nodeboot", "nodeboot-watch", "nodeboot-files"],
            Self::Kubelet => gated_units(),
            Self::Runtime => vec!["containerd", "crio", "soci-snapshotter"],
            Self::CloudInit => vec![
                "cloud-init-local",
                "cloud-init",
                "cloud-init-main",
                "cloud-init-network",
                "cloud-config",
                "cloud-final",
            ],
            Self::Kernel => Vec::new(),
        };
        let mut command = format!("journalctl -b -q --no-pager -o short-precise -n {lines}");
        command.extend(units.iter().map(|unit| format!(" -u {unit}")));
        command.extend(units.is_empty().then_some(" -k"));
        command
    }

    /// The lines that may be shown, with whatever looks like a secret hidden.
    pub fn sift(self, journal: &str, has_script_output: bool) -> String {
        let (mut kept, mut author) = (String::new(), Author::Script);
        // Neighbours are judged together, since a key may go on over several lines.
        let mut others = String::new();
        for line in journal.lines() {
            // A message's later lines are indented.
            if !line.starts_with(' ') {
                author = self.author_of(line);
            }
            match author {
                Author::Nodeboot => {
                    kept += &log::mask(&std::mem::take(&mut others));
                    kept.extend([line, "\n"]);
                }
                Author::Script if !has_script_output => {}
                _ => others.extend([line, "\n"]),
            }
        }
        kept + &log::mask(&others)
    }

    /// A line reads `Dec 29 10:00:00.000000 host program[1]: message`.
    fn author_of(self, line: &str) -> Author {
        let (head, message) = line.split_once(": ").unwrap_or_default();
        let program = head.rsplit(' ').next().and_then(|it| it.split('[').next());
        let is_cloud_inits_own = message.starts_with("Cloud-init v.") || message.contains(".py[");
        match (self, program) {
            (Self::Kubelet | Self::Runtime | Self::Kernel, _) | (_, Some("systemd")) => {
                Author::Other
            }
            // nodeboot relays a script's output as `name| line`.
            (_, Some("nodeboot")) if !message.contains("| ") => Author::Nodeboot,
            (Self::CloudInit, _) if is_cloud_inits_own => Author::Other,
            _ => Author::Script,
        }
    }
}
