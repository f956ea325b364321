//! The group's target state, spot notices and scheduled events, all from instance metadata.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::SystemTime;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;

use super::imds::{Imds, scalar};
use crate::host::progress;
use crate::host::retry::Failure;
use crate::platform::notice::{Kind, Notice, Notices, Target};
use crate::spec::{Lifecycle, Response};

const TARGET: [&str; 3] = ["meta-data", "autoscaling", "target-lifecycle-state"];
const SPOT: [&str; 3] = ["meta-data", "spot", "instance-action"];
const REBALANCE: [&str; 4] = ["meta-data", "events", "recommendations", "rebalance"];
const MAINTENANCE: [&str; 4] = ["meta-data", "events", "maintenance", "scheduled"];

/// The target states that AWS documents.
const KNOWN_STATES: [&str; 8] = [
    "InService",
    "Terminated",
    "Detached",
    "Standby",
    "Warmed:Hibernated",
    "Warmed:Running",
    "Warmed:Stopped",
    "Warmed:Terminated",
];

/// Reads the group's target state.
pub struct Targets {
    imds: Rc<Imds>,
    /// So that a state which stays is logged once, and not at every poll.
    last_state: RefCell<String>,
}

impl Targets {
    pub fn new(imds: Rc<Imds>) -> Self {
        let last_state = RefCell::default();
        Self { imds, last_state }
    }

    /// A 404 cannot tell "no group" from "not written yet", so the configuration decides.
    pub async fn read(&self, has_warm_pool: bool) -> Result<Option<Target>> {
        let parse = |body: &[u8]| self.parse(body);
        if has_warm_pool {
            let target = self.imds.required(&TARGET, parse).await;
            return target.context("warm-pool is set, so the group's target state must be known");
        }
        Ok(self.imds.optional(&TARGET, parse).await?.flatten())
    }

    fn parse(&self, body: &[u8]) -> Option<Option<Target>> {
        let (state, target) = (scalar(body)?, parse_target(body)?);
        if self.last_state.replace(state.clone()) != state && !KNOWN_STATES.contains(&&*state) {
            let response = target.map_or("ignored", |_| "taken for a warm pool");
            progress::warn(format!(
                "the group's target state {state:.64} is unknown, and is {response}"
            ));
        }
        Some(target)
    }
}

pub async fn read_all(targets: &Targets, lifecycle: &Lifecycle) -> Notices {
    let imds = &targets.imds;
    type Shape<'a> = &'a dyn Fn(&[u8]) -> Option<Vec<Notice>>;
    let booted = || imds.host.now().checked_sub(imds.host.uptime()?);
    let maintenance = |body: &[u8]| parse_maintenance(body, booted());
    let read = async |response: Response, path: &[&str], shape: Shape<'_>| match response {
        Response::Ignore => Ok(None),
        _ => imds.once(path, shape).await,
    };
    // In turn, so that a resident watcher keeps one connection open instead of four.
    let target = imds.once(&TARGET, |body| targets.parse(body)).await;
    let lists = [
        read(lifecycle.spot, &SPOT, &parse_spot).await,
        read(lifecycle.rebalance, &REBALANCE, &parse_rebalance).await,
        read(lifecycle.maintenance, &MAINTENANCE, &maintenance).await,
    ];
    let mut notices = Notices::default();
    let explain = |failure: Failure| Some(format!("{:#}", failure.into_error()));
    match target {
        Ok(target) => notices.target = target.flatten(),
        Err(failure) => notices.error = explain(failure),
    }
    for list in lists {
        match list {
            Ok(list) => notices.active.extend(list.into_iter().flatten()),
            Err(failure) => notices.error = explain(failure),
        }
    }
    notices
}

/// Standby, Detached and states yet to be invented fire no hook and ask nothing of the node.
fn parse_target(body: &[u8]) -> Option<Option<Target>> {
    Some(match scalar(body)?.as_str() {
        "InService" => Some(Target::InService),
        "Terminated" | "Warmed:Terminated" => Some(Target::Terminated),
        state => state.strip_prefix("Warmed:").map(|pool| Target::Pool {
            hibernated: pool == "Hibernated",
        }),
    })
}

fn text_field(body: &[u8], key: &str) -> Option<String> {
    let document: Value = serde_json::from_slice(body).ok()?;
    scalar(document.get(key)?.as_str()?.as_bytes())
}

fn parse_spot(body: &[u8]) -> Option<Vec<Notice>> {
    let (action, time) = (
        text_field(body, "action")?,
        text_field(body, "time").unwrap_or_default(),
    );
    Some(vec![Notice {
        kind: Kind::Spot,
        id: format!("spot interruption ({action})"),
        at: humantime::parse_rfc3339_weak(&time).ok(),
    }])
}

fn parse_rebalance(body: &[u8]) -> Option<Vec<Notice>> {
    text_field(body, "noticeTime")?;
    Some(vec![Notice {
        kind: Kind::Rebalance,
        id: "rebalance recommendation".to_owned(),
        at: None,
    }])
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Event {
    event_id: Option<String>,
    code: String,
    state: Option<String>,
    not_before: String,
}

/// A reboot stays listed for a while after it is done, so one whose window opened before `booted`
/// is over. A stop or a retirement stands for as long as it is listed.
fn parse_maintenance(body: &[u8], booted: Option<SystemTime>) -> Option<Vec<Notice>> {
    let (events, mut notices): (Vec<Event>, _) = (serde_json::from_slice(body).ok()?, Vec::new());
    for event in events {
        if event.state.is_some_and(|state| state != "active") {
            continue;
        }
        let at = parse_event_time(&event.not_before)?;
        if !(event.code.ends_with("-reboot") && booted.is_some_and(|booted| at < booted)) {
            let id = event
                .event_id
                .map(|id| format!(" ({id})"))
                .unwrap_or_default();
            notices.push(Notice {
                kind: Kind::Maintenance,
                at: Some(at),
                id: format!("scheduled {}{id}", event.code),
            });
        }
    }
    Some(notices)
}

/// `5 Feb 2026 09:00:00 GMT`: an HTTP date without its weekday or its leading zero.
fn parse_event_time(text: &str) -> Option<SystemTime> {
    let (day, rest) = text.split_once(' ')?;
    (["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"].iter())
        .find_map(|weekday| httpdate::parse_http_date(&format!("{weekday}, {day:0>2} {rest}")).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_active_events_count_and_a_day_may_have_one_digit() {
        let body = br#"[
            {"EventId":"e-1","Code":"system-reboot","State":"active","NotBefore":"5 Feb 2027 09:00:00 GMT"},
            {"EventId":"e-2","Code":"instance-stop","State":"canceled","NotBefore":"15 Feb 2027 09:00:00 GMT"}]"#;
        let notices = parse_maintenance(body, None).unwrap();
        assert_eq!(notices.len(), 1);
        assert_eq!(notices[0].id, "scheduled system-reboot (e-1)");
        assert_eq!(
            notices[0].at,
            humantime::parse_rfc3339("2027-02-05T09:00:00Z").ok()
        );
    }

    #[test]
    fn a_web_page_is_no_notice_and_no_target() {
        let page = b"<html>Terminated</html>";
        assert!(parse_target(page).is_none());
        assert!(parse_spot(page).is_none() && parse_maintenance(page, None).is_none());
        assert_eq!(parse_target(b"Standby"), Some(None));
        assert_eq!(
            parse_target(b"Warmed:Terminated"),
            Some(Some(Target::Terminated))
        );
    }
}
