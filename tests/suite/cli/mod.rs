//! The commands, as an unprivileged user runs them.

mod azure;
mod cce;
mod clear;
mod compatibility;
mod configuration;
mod distributions;
mod eks;
mod examples;
mod golden;
mod hooks;
mod kubelet;
mod manual;
mod metadata;
mod platforms;
mod rehearse;
mod scripts;
mod watch;
