//! The commands, as an unprivileged user runs them.

mod azure;
mod cce;
mod clear;
mod compatibility;
mod configuration;
mod distributions;
mod doctor;
mod eks;
mod examples;
mod faults;
mod golden;
mod hooks;
mod joining;
mod kubelet;
mod managed_files;
mod manual;
mod metadata;
mod plan;
mod plan_matches_run;
mod platforms;
mod rehearse;
mod scripts;
mod status_wait;
mod supervisor;
mod support_bundle;
mod watch;
