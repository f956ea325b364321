//! Getting images as the kubelet does: from the runtime's CRI socket, with the kubelet's logins.

pub mod cri;
mod keyring;
pub mod logins;
