//! How far a cloud API's clock is from ours.

use std::time::{Duration, SystemTime};

/// A difference between clocks that is worth correcting.
pub const TOLERANCE: Duration = Duration::from_secs(120);

pub fn apart(one: SystemTime, other: SystemTime) -> Duration {
    one.duration_since(other)
        .unwrap_or_else(|later| later.duration())
}
