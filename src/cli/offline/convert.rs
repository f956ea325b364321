//! `convert`: the merged sources as native TOML, bare or as MIME user data.

use anyhow::Result;

use super::{remarks, size};
use crate::input::{Loaded, Source, emit, envelope};
use crate::plan;
use crate::spec::Spec;

pub fn execute(loaded: &Loaded, as_mime: bool) -> Result<String> {
    for remark in remarks(loaded) {
        tracing::info!("{remark}");
    }
    let native = emit::to_toml(loaded)?;
    let read_back = plan::load(&[Source::user_data(native.clone().into_bytes())]).spec;
    let version = loaded.spec.version;
    if (Spec {
        version,
        ..read_back
    }) != loaded.spec
    {
        tracing::warn!("the conversion is not exact: TOML cannot write a null that the input has");
    }
    if as_mime {
        let user_data = envelope::compose(&native, &loaded.others_parts);
        size::warn(&user_data);
        return Ok(user_data);
    }
    if !loaded.others_parts.is_empty() {
        tracing::warn!("the parts for other programs are left out; --mime keeps them");
    }
    Ok(native)
}
