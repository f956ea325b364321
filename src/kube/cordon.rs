//! Cordoning the Node, taking it out of load balancers, and undoing only what nodeboot did.

use serde_json::{Value, json};

use super::node::{self, Node};
use super::{Api, ApiError};

/// Marks a cordon as nodeboot's own, and says why.
const ANNOTATION: &str = "nodeboot/cordoned";
/// Service controllers leave out a Node that has this, with any value that does not mean false.
const EXCLUSION: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// The label's value, and the name that the API server takes from nodeboot's user agent.
const OWNER: &str = "nodeboot";

/// Says whether there is a Node at all.
pub async fn cordon(api: &Api, name: &str, reason: &str) -> Result<bool, ApiError> {
    change(api, name, &|node| {
        let annotations = json!({ "annotations": { ANNOTATION: reason } });
        let patch = json!({ "metadata": annotations, "spec": { "unschedulable": true } });
        (!node.spec.unschedulable).then_some(patch)
    })
    .await
    .map(|seen| seen.is_some())
}

pub async fn leave_load_balancers(api: &Api, name: &str) -> Result<(), ApiError> {
    change(api, name, &|node| {
        let patch = json!({ "metadata": { "labels": { EXCLUSION: OWNER } } });
        (!node.metadata.labels.contains_key(EXCLUSION)).then_some(patch)
    })
    .await
    .map(drop)
}

/// Takes nodeboot's marks off the Node. Says whether a cordon of its own was among them.
pub async fn uncordon(api: &Api, name: &str) -> Result<bool, ApiError> {
    let seen = change(api, name, &|node| {
        let mut patch = json!({ "metadata": { "annotations": { ANNOTATION: null } } });
        if has_own_exclusion(node) {
            patch["metadata"]["labels"] = json!({ EXCLUSION: null });
        }
        if has_own_cordon(node) {
            patch["spec"] = json!({ "unschedulable": null });
        }
        has_marks(node).then_some(patch)
    });
    Ok(seen.await?.is_some_and(|node| has_own_cordon(&node)))
}

pub fn has_marks(node: &Node) -> bool {
    node.metadata.annotations.contains_key(ANNOTATION) || has_own_exclusion(node)
}

fn has_own_exclusion(node: &Node) -> bool {
    (node.metadata.labels.get(EXCLUSION)).is_some_and(|value| value == OWNER)
}

/// The annotation outlasts an operator's uncordon, so it matters too who set the field last.
fn has_own_cordon(node: &Node) -> bool {
    node.spec.unschedulable
        && node.metadata.annotations.contains_key(ANNOTATION)
        && node.cordoners().all(|manager| manager == OWNER)
}

/// Sends the patch that suits the Node, if there is one, and gives the Node as it was. Its version
/// makes the patch fail if anyone else's change came in between.
async fn change(
    api: &Api,
    name: &str,
    patch_for: &dyn Fn(&Node) -> Option<Value>,
) -> Result<Option<Node>, ApiError> {
    let Some(node) = node::get(api, name).await? else {
        return Ok(None);
    };
    if let Some(mut patch) = patch_for(&node) {
        patch["metadata"]["resourceVersion"] = node.metadata.resource_version.as_str().into();
        api.patch(&["nodes", name], &patch).await?;
    }
    Ok(Some(node))
}
