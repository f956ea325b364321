//! A real control plane and a real node to test on. `tests/run` installs what they need.
#![allow(dead_code)]
