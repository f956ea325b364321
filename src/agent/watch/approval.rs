//! Letting a restart that someone asked for go ahead, on a node that is not drained for it.

use std::collections::BTreeMap;

use crate::agent::instance::Instance;
use crate::lifecycle::state::LifecycleState;
use crate::platform::notice::Notices;
use crate::spec::Response;

/// By notice, whether the cloud took the approval. One that it did not is tried at each poll.
#[derive(Default)]
pub struct Approvals(BTreeMap<String, bool>);

impl Approvals {
    pub async fn give(&mut self, instance: &Instance, life: &LifecycleState, notices: &Notices) {
        self.0.retain(|id, _| notices.to_approve.contains(id));
        let (Some(lifecycle), Some(cloud)) = (
            &instance.spec.lifecycle,
            instance.platform.acknowledgements(),
        ) else {
            return;
        };
        for notice in &notices.active {
            let id = &notice.id;
            let is_prepared = match lifecycle.maintenance {
                Response::Ignore => true,
                Response::Cordon => life.has_answered(id),
                // A drain gives its own approval, and only once the node is empty.
                Response::Drain => false,
            };
            if !is_prepared || !notices.to_approve.contains(id) || self.0.get(id) == Some(&true) {
                continue;
            }
            let outcome = cloud.acknowledge(notice).await;
            match (self.0.insert(id.clone(), outcome.is_ok()), outcome) {
                (_, Ok(())) => tracing::info!("approved {id} without a drain"),
                (None, Err(why)) => tracing::warn!("cannot approve {id}: {:#}", why.into_error()),
                (Some(_), Err(_)) => {}
            }
        }
    }
}
