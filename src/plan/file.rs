//! A file that a Plan puts in place.

use serde_json::Value;

use crate::spec::Secret;

/// Stands for a secret in whatever is shown.
pub const HIDDEN: &str = "<hidden>";

#[derive(Clone, Debug, PartialEq)]
pub struct File {
    pub path: String,
    pub content: Content,
    /// The unit to restart if the file changes.
    pub read_by: Option<String>,
    pub tracking: Tracking,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tracking {
    /// In the manifest, and so removed when it leaves the configuration.
    Managed,
    /// The same, and rewritten only when its plan changes. A script that edits it may run only
    /// once, and a repeat or a reboot must still give the same node.
    Editable,
    /// Not in the manifest, because it ends with the boot or another record accounts for it.
    Untracked,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    Absent,
    Text(String),
    /// Text that was made from the file's own, which another program writes.
    Amended(String),
    /// Text that holds secrets, and the same without them.
    Private {
        text: String,
        masked: String,
    },
    /// Lines that someone else's file must have, beside those that it has.
    Lines(Vec<String>),
    /// JSON whose secrets are read only when they are needed. Their places hold [`HIDDEN`].
    Json {
        masked: Value,
        secrets: Vec<JsonSecret>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct JsonSecret {
    /// Its place in the document, as a JSON pointer.
    pub pointer: String,
    pub secret: Secret,
    pub kind: SecretKind,
}

#[derive(Clone, Debug, PartialEq)]
pub enum SecretKind {
    /// Not fetched again once the kubelet has this kubeconfig.
    BootstrapToken { kubeconfig: String },
    /// If it cannot be fetched, the file stays as it is: a vault that is down must not keep a
    /// node from coming back.
    Credential,
}

impl File {
    pub fn new(path: impl Into<String>, content: Content, read_by: Option<&str>) -> Self {
        Self {
            path: path.into(),
            content,
            read_by: read_by.map(str::to_owned),
            tracking: Tracking::Managed,
        }
    }

    pub fn text(path: impl Into<String>, text: impl Into<String>, read_by: &str) -> Self {
        Self::new(path, Content::Text(text.into()), Some(read_by))
    }

    pub fn untracked(path: impl Into<String>, content: Content) -> Self {
        Self {
            tracking: Tracking::Untracked,
            ..Self::new(path, content, None)
        }
    }
}

impl Content {
    pub fn is_private(&self) -> bool {
        matches!(self, Self::Private { .. } | Self::Json { .. })
    }

    /// The text, fit to show.
    pub fn masked(&self) -> String {
        match self {
            Self::Absent => String::new(),
            Self::Text(text) | Self::Amended(text) | Self::Private { masked: text, .. } => {
                text.clone()
            }
            Self::Lines(lines) => lines.join("\n") + "\n",
            Self::Json { masked, .. } => format!("{masked:#}\n"),
        }
    }
}
