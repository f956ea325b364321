//! Making a device blank, and the intents that let an interrupted attempt be done again.

use anyhow::Result;
use uuid::Uuid;

use super::decision::{Decision, FormatReason, Intent};
use super::ledger::intent_key;
use super::probe::ProbeResult;
use super::run::Run;
use crate::host::block::{Disk, access, sampling};
use crate::host::process::Program;
use crate::host::progress::tolerate;

/// Makes blank a device that is to be formatted, and notes the UUID that it is about to be given.
/// The caller commits the ledger.
pub async fn begin(run: &Run<'_>, found: &ProbeResult, uuid: Uuid) -> Result<()> {
    let (device, key) = (&found.device, intent_key(&found.device));
    match found.decision {
        // It is still due if this is cut short, and so needs no intent.
        Decision::Format(FormatReason::Wipe) => all(run, device).await?,
        Decision::Format(FormatReason::Factory) => {
            run.ledger.open_intent(&key, Intent::Erase);
            run.ledger.commit().await?;
            all(run, device).await?;
        }
        // wipefs would leave a superblock that no longer says whose it is.
        Decision::Format(FormatReason::Interrupted) => {
            access::zero_sampled(run.host, device).await?
        }
        _ => {}
    }
    let on_noise = found.is_noise && found.decision == Decision::Format(FormatReason::Blank);
    run.ledger
        .open_intent(&key, Intent::Make { uuid, on_noise });
    Ok(())
}

/// After a program has failed: if it wrote nothing, whatever comes later is someone else's.
pub async fn abandon(run: &Run<'_>, device: &Disk) {
    if sampling::sample(run.host, device)
        .await
        .is_ok_and(|it| it.is_blank())
    {
        run.ledger.close_intent(&intent_key(device));
        tolerate(run.ledger.commit().await);
    }
}

/// Only a [`Decision::Format`], or having just made the device, allows this.
pub async fn all(run: &Run<'_>, device: &Disk) -> Result<()> {
    run.tool(Program::new("wipefs").arg("--all").arg(&device.node))
        .await?;
    access::zero_sampled(run.host, device).await
}

/// The end of the message that refuses these disks: the cure, if a wipe would be one.
pub fn advice(refused: &[ProbeResult]) -> String {
    if !refused.iter().all(|found| found.can_be_wiped) {
        return String::new();
    }
    let names = Vec::from_iter(refused.iter().map(|found| found.device.to_string())).join(",");
    format!(". To give up the data and start afresh: nodeboot run --wipe-if-refused {names}")
}
