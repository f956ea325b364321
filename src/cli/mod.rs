//! Arguments, commands and terminal output.

pub mod offline;
