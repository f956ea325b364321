//! TOML, YAML and JSON as trees whose values remember their line, and the problems found in them.
//! Shell scripts as lists of commands, and sorted texts as tables.

pub mod json;
pub mod problem;
pub mod shell;
pub mod sorted;
pub mod toml;
pub mod tree;
pub mod typed;
pub mod yaml;
