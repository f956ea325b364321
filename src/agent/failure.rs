//! Why a boot stopped, and whose fault that is.

use anyhow::Error;

use crate::host::retry::GaveUp;
use crate::plan::resource::Blame;

/// There is no conversion from [`Error`], so each step has to choose.
pub enum BootFailure {
    /// The node's fault: the launch is abandoned.
    Node(Error),
    /// Perhaps the control plane's or the cloud's: the launch is left undecided.
    Outside(Error),
    /// The boot was turned down before it began, as for a bad configuration. Nothing on the node
    /// changes, and only a launch that has not started its kubelet is abandoned.
    Refused(Error),
}

impl BootFailure {
    pub fn of_step(blame: Blame, error: Error) -> Self {
        match blame {
            Blame::Node => Self::Node(error),
            Blame::Outside | Blame::Nobody => Self::Outside(error),
        }
    }

    /// An outage is the cloud's fault. A refusal, or an answer that will not do, is the node's.
    pub fn of_look_up(error: Error) -> Self {
        if error.is::<GaveUp>() {
            Self::Outside(error)
        } else {
            Self::Node(error)
        }
    }

    pub fn error(&self) -> &Error {
        let (Self::Node(error) | Self::Outside(error) | Self::Refused(error)) = self;
        error
    }

    pub fn into_error(self) -> Error {
        let (Self::Node(error) | Self::Outside(error) | Self::Refused(error)) = self;
        error
    }
}
