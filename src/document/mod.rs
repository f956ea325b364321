//! TOML, YAML and JSON as trees whose values remember their line, and the problems found in them.

pub mod json;
pub mod problem;
pub mod toml;
pub mod tree;
pub mod typed;
pub mod yaml;
