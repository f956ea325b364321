//! The commands, as an unprivileged user runs them.
