//! Volumes on loop devices, with the real tools. Needs root.
