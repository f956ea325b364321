//! What a run would do: the same Plan, inspected instead of applied.

use anyhow::Result;

use super::failure::BootFailure;
use super::images;
use super::options::Options;
use super::resolve::{Planned, Resolver};
use crate::apply::inspection::Inspection;
use crate::host::progress::{self, Timeline};

pub struct Preview {
    pub planned: Planned,
    pub found: Inspection,
    pub warnings: Vec<String>,
}

impl Preview {
    pub async fn of(options: &Options) -> Result<Self> {
        let timeline = Timeline::default();
        let inspecting = timeline.record(async {
            let planned = Resolver::new(options)?.resolve(&|_| ()).await;
            let planned = planned.map_err(BootFailure::into_error)?;
            let mut found = (planned
                .instance
                .executor(&planned.life)
                .inspect(&planned.plan))
            .await?;
            if planned.plan.withdraws_pulls
                && let Some(change) = images::inspect_withdrawal(&options.host)
            {
                found.changes.insert(0, change);
            }
            (planned.plan.warnings.iter().chain(&found.warnings)).for_each(progress::warn);
            anyhow::Ok((planned, found))
        });
        let (planned, found) = Box::pin(inspecting).await?;
        Ok(Self {
            planned,
            found,
            warnings: timeline.warnings(),
        })
    }
}
