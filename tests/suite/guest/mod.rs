//! Whole boots of the static binary under systemd, with a real kubelet and control plane.

mod boot;
mod formats;
mod kubeadm;
mod site;
mod storage;
