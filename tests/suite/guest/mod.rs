//! Whole boots of the static binary under systemd, with a real kubelet and control plane.

mod arm64;
mod azure;
mod boot;
mod cce;
mod declared;
mod early_scripts;
mod eks;
mod eks_image;
mod eks_site;
mod formats;
mod images;
mod kubeadm;
mod package;
mod rpm;
mod site;
mod storage;
mod units;
