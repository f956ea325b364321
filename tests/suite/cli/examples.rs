//! The cloud-init examples. cloud-init's own verdict on them is in the guest tier.

use crate::support::{Ran, nodeboot};

const RUNCMD: &str = include_str!("../../../packaging/cloud-init/runcmd.yaml");
const MULTIPART: &str = include_str!("../../../packaging/cloud-init/multipart.txt");

fn passes(command: &str, text: &str) -> Ran {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    Ran::of(nodeboot().arg(command).arg(file.path())).exits(0)
}

#[test]
fn the_cloud_init_examples_are_valid_and_boot() {
    let (_, block) = RUNCMD.split_once("content: |\n").unwrap();
    let (written, _) = block.split_once("\nruncmd:").unwrap();
    passes("check", RUNCMD).says("nothing was read");
    for text in [written, MULTIPART] {
        assert_eq!(passes("check", text).stderr, "");
        passes("rehearse", text).says("team=search");
    }
}
