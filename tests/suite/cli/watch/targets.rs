//! Target states that ask nothing of the node.

use super::{is_cordoned, launched, lets_watch_poll, phase};

#[test]
fn an_unknown_target_state_is_logged_once_and_changes_nothing() {
    let machine = launched("", "InService");
    let watch = machine.start("watch");
    for state in ["Standby", "RootVolumeReplaced"] {
        machine.cloud.model().group.target = Some(state.to_owned());
        lets_watch_poll(&machine);
    }
    watch.wait_for_log("target state RootVolumeReplaced is unknown, and is ignored");
    lets_watch_poll(&machine);
    assert_eq!(watch.log().matches("is unknown").count(), 1);
    assert!(!is_cordoned(&machine) && phase(&machine) == "in-service");
}
