//! A file that a Plan puts in place.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::spec::Secret;
use crate::spec::system::certificates;
use crate::spec::volume::Owner;

/// Stands for a secret in whatever is shown.
pub const HIDDEN: &str = "<hidden>";

#[derive(Clone, Debug, PartialEq)]
pub struct File {
    pub path: String,
    pub content: Content,
    /// The unit to restart if the file changes.
    pub read_by: Option<String>,
    /// Units that the configuration has asked to restart too, whoever started them.
    pub restarts: Vec<String>,
    pub tracking: Tracking,
    /// The default follows from whether the content is private.
    pub mode: Option<u32>,
    pub owner: Option<Owner>,
    /// Its content was made from the file's own, which another program writes.
    pub is_amended: bool,
    /// Where such a file gets registries' credentials, as JSON pointers.
    pub logins: BTreeSet<String>,
    /// The configuration asks for it outright, so it may be anywhere. What was there before is
    /// always kept, and the folders that are made for it go when it does.
    pub is_declared: bool,
    /// Earlier files of nodeboot's that are in its way are removed for it.
    pub may_displace: bool,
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
    /// Text around secrets, which are read only when they are needed, and what to show for it.
    Template {
        pieces: Vec<Piece>,
        masked: String,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    Text(String),
    Secret(Secret, Encoding),
}

/// How a secret is written into its file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Encoding {
    Bytes,
    /// As PEM.
    Certificates,
    /// As a string of TOML, JSON or YAML.
    Quoted,
    /// As a value in systemd's `EnvironmentFile=`.
    Variable,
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
            restarts: Vec::new(),
            tracking: Tracking::Managed,
            mode: None,
            owner: None,
            is_amended: false,
            logins: BTreeSet::new(),
            is_declared: false,
            may_displace: false,
        }
    }

    /// One that the configuration asks for outright.
    pub fn declared(path: &str, content: Content, restarts: Vec<String>) -> Self {
        Self {
            restarts,
            is_declared: true,
            ..Self::new(path, content, None)
        }
    }

    /// A certificate is no secret, wherever it comes from.
    pub fn certificate(path: &str, authority: &Secret) -> Self {
        let given = authority
            .inline()
            .and_then(|it| certificates(it.as_bytes()).ok());
        let content = given.map_or_else(
            || Content::Template {
                pieces: vec![Piece::Secret(authority.clone(), Encoding::Certificates)],
                masked: HIDDEN.to_owned(),
            },
            Content::Text,
        );
        Self {
            mode: Some(0o644),
            ..Self::declared(path, content, Vec::new())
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
        matches!(
            self,
            Self::Private { .. } | Self::Json { .. } | Self::Template { .. }
        )
    }

    /// The whole text, where the Plan has it.
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text) | Self::Private { text, .. } => Some(text),
            _ => None,
        }
    }

    /// The text, fit to show.
    pub fn masked(&self) -> String {
        match self {
            Self::Absent => String::new(),
            Self::Text(text)
            | Self::Private { masked: text, .. }
            | Self::Template { masked: text, .. } => text.clone(),
            Self::Lines(lines) => lines.join("\n") + "\n",
            Self::Json { masked, .. } => format!("{masked:#}\n"),
        }
    }
}
