//! Whether user data fits each cloud.

use std::io::Read;

use clap::ValueEnum;
use flate2::Compression;
use flate2::bufread::GzEncoder;

use crate::spec::Cloud;

pub fn warning(user_data: &str) -> Option<String> {
    let limits = passed(user_data.len())?;
    let mut packed = Vec::new();
    let mut encoder = GzEncoder::new(user_data.as_bytes(), Compression::default());
    let packed = encoder.read_to_end(&mut packed).unwrap_or(user_data.len());
    let outcome = passed(packed).map_or("which fits".to_owned(), |limits| format!("past {limits}"));
    Some(format!(
        "as MIME user data this is {} bytes, past the limit of {limits}; \
         with gzip it is about {packed} bytes, {outcome}",
        user_data.len()
    ))
}

fn passed(bytes: usize) -> Option<String> {
    let mut limits = Vec::from_iter(
        Cloud::value_variants()
            .iter()
            .map(|it| it.user_data_limit()),
    );
    limits.sort_by_key(|(_, kib)| *kib);
    let passed: Vec<String> = (limits.iter())
        .filter(|(_, kib)| bytes > kib << 10)
        .map(|(cloud, kib)| format!("{cloud} ({kib} KiB)"))
        .collect();
    (!passed.is_empty()).then(|| passed.join(", "))
}
