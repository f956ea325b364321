//! An instance's life in its group: the state machine, and the hooks that mark its turns.

pub mod hooks;
pub mod state;
