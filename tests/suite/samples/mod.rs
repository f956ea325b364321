//! Other projects' definitions and samples, from the folder that `NODEBOOT_SAMPLES` names.
