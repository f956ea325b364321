//! Spec and Facts in, Plan out. No I/O.

pub mod expect;
