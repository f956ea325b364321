//! The agent: it resolves a configuration to a Plan, boots under the supervisor, and then
//! watches for notices.

pub mod boot;
pub mod bundle;
pub mod derived_facts;
pub mod doctor;
mod drain;
pub mod failure;
mod fetch;
pub mod handover;
pub mod hardware;
pub mod images;
pub mod instance;
mod last_good;
mod life;
mod metrics;
pub mod offline;
pub mod options;
pub mod preview;
mod provisioning;
pub mod recorder;
pub mod report;
pub mod resolve;
mod script_syntax;
pub mod sources;
pub mod startup;
pub mod supervisor;
pub mod units;
pub mod watch;
