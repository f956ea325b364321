//! `convert`: the merged sources as native TOML, bare or as MIME user data.

use anyhow::Result;

use super::{remarks, size};
use crate::input::{Loaded, Source, emit, envelope};
use crate::plan;

pub fn execute(loaded: &Loaded, as_mime: bool) -> Result<String> {
    for remark in remarks(loaded) {
        tracing::info!("{remark}");
    }
    let native = emit::to_toml(loaded)?;
    let mut read_back = plan::load(&[Source::user_data(native.clone().into_bytes())]).spec;
    read_back.version = loaded.spec.version;
    // Those that `write_files` adds are found again wherever that part goes.
    (read_back.cloud_init.writes).clone_from(&loaded.spec.cloud_init.writes);
    if read_back != loaded.spec {
        tracing::warn!("the conversion is not exact: TOML cannot write a null that the input has");
    }
    if loaded.choices.is_order_lost {
        tracing::warn!(
            "the conversion may not be exact: as one source, its includes go beneath all of the \
             sources, and its overrides above them all"
        );
    }
    if as_mime {
        if loaded.foreseen_call.is_some() {
            tracing::warn!("the script keeps its call, whose settings win; take the call out");
        }
        let user_data = envelope::compose(&native, &loaded.others_parts);
        size::warning(&user_data).inspect(|it| tracing::warn!("{it}"));
        return Ok(user_data);
    }
    if !loaded.others_parts.is_empty() {
        tracing::warn!("the parts for other programs are left out; --mime keeps them");
    }
    Ok(native)
}
