//! The images that `tests/testbed/guest-image` builds.

use std::path::PathBuf;

use crate::testbed::provided;

#[derive(Clone, Copy, PartialEq)]
pub enum System {
    /// Debian 12, with containerd 1 and the oldest kubelet, both enabled.
    Debian12,
    /// Debian 13, with containerd 2 and the newest kubelet, and its units as on the EKS image.
    Eks,
    /// Debian 13 for arm64, with neither Kubernetes nor cloud-init.
    Arm64,
}

impl System {
    pub(super) fn kernel(self) -> PathBuf {
        self.folder().join("kernel")
    }

    pub(super) fn root(self) -> PathBuf {
        self.folder().join("root.img")
    }

    pub(super) fn nodeboot(self) -> PathBuf {
        provided(match self {
            Self::Debian12 | Self::Eks => "NODEBOOT_BINARY",
            Self::Arm64 => "NODEBOOT_ARM64_BINARY",
        })
    }

    fn folder(self) -> PathBuf {
        provided(match self {
            Self::Debian12 => "NODEBOOT_GUEST_IMAGE",
            Self::Eks => "NODEBOOT_EKS_IMAGE",
            Self::Arm64 => "NODEBOOT_ARM64_IMAGE",
        })
    }
}
