//! Configuration that a script hands over by calling `nodeadm init` or `bootstrap.sh`.
//!
//! A stand-in saves the call and leaves a request. The run that sees the request plans again, and
//! answers once it has written the kubelet's files.

pub mod requests;
pub mod stand_in;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::host::Host;
use crate::host::state::{INSTANCE_FOLDER, Record, State};
use crate::input::call::Call;

/// The last call that had settings. Scripts run once, so it is kept for later boots.
#[derive(Serialize, Deserialize)]
pub struct HandedOver(pub Call);

impl Record for HandedOver {
    const FOLDER: &'static str = INSTANCE_FOLDER;
    const NAME: &'static str = "handed-over";
    // Without it the node could join with only a part of its settings.
    const CURE: Option<&'static str> = Some("the node cannot do without it");
}

/// The saved call, with the id of the instance on which it was made.
pub fn saved(host: &Host) -> Result<Option<(String, Call)>> {
    let Some(state) = State::of_last_writer::<HandedOver>(host)? else {
        return Ok(None);
    };
    let call = state.find::<HandedOver>()?;
    Ok(call.map(|HandedOver(call)| (state.instance, call)))
}

/// `None` removes it.
async fn save(state: &State, call: Option<&Call>) -> Result<()> {
    match call {
        Some(call) => state.save(&HandedOver(call.clone())).await,
        None => state.remove::<HandedOver>().await,
    }
}
