//! Whole boots in a virtual machine, with real systemd, containerd and kubelet.
