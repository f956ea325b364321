//! The binary that `cargo install --git` made from the last commit.

use super::{assert_rehearses, checkout};
use crate::testbed::provided;

#[test]
#[ignore = "needs a build from git; run tests/run --full"]
fn full_it_rehearses_outside_the_checkout() {
    let program = provided("NODEBOOT_CARGO_ROOT").join("bin/nodeboot");
    assert_rehearses(&[&program], &checkout("config.example.toml"));
}
