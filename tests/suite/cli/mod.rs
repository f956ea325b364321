//! The commands, as an unprivileged user runs them.

mod configuration;
mod distributions;
mod hooks;
mod kubelet;
mod metadata;
mod rehearse;
mod scripts;
mod watch;
