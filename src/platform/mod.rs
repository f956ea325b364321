//! All that differs between clouds, behind one small interface.

pub mod aws;
pub mod disk;
mod facts;

pub use facts::Facts;
