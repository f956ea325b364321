//! Scheduled Events: what is about to happen to this VM, and telling Azure to go ahead.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use anyhow::anyhow;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Mutex;
use tokio::time::timeout;

use crate::host::progress;
use crate::host::retry::Failure;
use crate::platform::metadata::{Service, present, shaped, word};
use crate::platform::notice::{Kind, Notice, Notices};
use crate::spec::Lifecycle;

const PATH: [&str; 1] = ["scheduledevents"];
/// The first request switches the feature on, and may take two minutes to be answered.
const ACTIVATION: Duration = Duration::from_secs(150);
const LOOK: Duration = Duration::from_secs(3);
/// An event stays `Started` until some minutes after the VM is back, and never for this long.
const LONGEST_STARTED: Duration = Duration::from_secs(20 * 60);

type Reading = LocalBoxFuture<'static, Result<Option<Vec<u8>>, Failure>>;

pub struct Events {
    imds: Rc<Service>,
    /// A slow request outlives the look that made it, and the next look takes it up.
    pending: Mutex<Option<Reading>>,
    is_active: Cell<bool>,
    /// By id, whether each event that is listed was over when it was first seen.
    was_over: RefCell<BTreeMap<String, bool>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Document {
    events: Vec<Event>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Event {
    event_id: String,
    event_type: String,
    event_status: String,
    resources: Vec<String>,
    #[serde(default)]
    not_before: String,
    #[serde(default)]
    event_source: String,
}

impl Event {
    fn is_only_for(&self, name: &str) -> bool {
        (self.resources.iter()).all(|vm| vm.eq_ignore_ascii_case(name))
    }

    /// A VM also sees its neighbours' events. A Freeze lasts seconds, and loses nothing.
    fn notice_for(&self, name: &str, now: SystemTime) -> Option<Notice> {
        let kind = match self.event_type.as_str() {
            "Terminate" => Kind::Termination,
            "Preempt" => Kind::Spot,
            "Reboot" | "Redeploy" => Kind::Maintenance,
            _ => return None,
        };
        let id = word(self.event_id.as_bytes())?;
        let has_started = self.event_status == "Started";
        let at = httpdate::parse_http_date(&self.not_before).ok();
        (self
            .resources
            .iter()
            .any(|vm| vm.eq_ignore_ascii_case(name)))
        .then(|| Notice {
            kind,
            id: format!("scheduled {} ({id})", self.event_type),
            at: at.or(has_started.then_some(now)),
        })
    }
}

impl Events {
    pub fn new(imds: Rc<Service>) -> Self {
        Self {
            imds,
            pending: Mutex::new(None),
            is_active: Cell::new(false),
            was_over: RefCell::default(),
        }
    }

    pub async fn notices(&self, name: &str, lifecycle: &Lifecycle) -> Result<Notices, Failure> {
        let events = self.list().await?;
        let (host, mut was_over) = (&self.imds.host, self.was_over.borrow_mut());
        was_over.retain(|id, _| events.iter().any(|event| event.event_id == *id));
        let mut notices = Notices::default();
        for event in &events {
            let Some(mut notice) = event.notice_for(name, host.now()) else {
                continue;
            };
            // After a host has failed, its VM comes back to find the reboot already started.
            let brought_this_boot = || {
                notice.kind == Kind::Maintenance
                    && event.event_status == "Started"
                    && host.uptime().is_some_and(|uptime| uptime < LONGEST_STARTED)
            };
            let is_over = was_over
                .entry(event.event_id.clone())
                .or_insert_with(brought_this_boot);
            if *is_over {
                continue;
            }
            let is_awaited = notice.kind == Kind::Maintenance
                && (&*event.event_source, &*event.event_status) == ("User", "Scheduled");
            if lifecycle.approve_user_events && is_awaited && event.is_only_for(name) {
                // Someone is waiting for it, so it is due whatever `maintenance-lead` says.
                notice.at = None;
                notices.to_approve.push(notice.id.clone());
            }
            notices.active.push(notice);
        }
        Ok(notices)
    }

    /// An acknowledgement starts the event for every VM that it names, drained or not.
    pub async fn acknowledge(&self, name: &str, notice: &Notice) -> Result<(), Failure> {
        let is_it = |event: &Event| {
            event
                .notice_for(name, self.imds.host.now())
                .is_some_and(|own| own.id == notice.id)
        };
        let event = self.list().await?.into_iter().find(is_it);
        let Some(event) = event.filter(|event| event.event_status == "Scheduled") else {
            progress::skipped("the event has started, or was cancelled");
            return Ok(());
        };
        if !event.is_only_for(name) {
            progress::skipped("the event names other VMs too, so it starts at its own time");
            return Ok(());
        }
        let request = json!({ "StartRequests": [{ "EventId": event.event_id }] });
        self.imds.post(&PATH, request.to_string()).await?;
        progress::note(&notice.id);
        Ok(())
    }

    async fn list(&self) -> Result<Vec<Event>, Failure> {
        let mut pending = self.pending.lock().await;
        let reading = pending.get_or_insert_with(|| {
            let imds = self.imds.clone();
            let limit = if self.is_active.get() {
                LOOK
            } else {
                ACTIVATION
            };
            async move { imds.read(&PATH, limit).await }.boxed_local()
        });
        let Ok(read) = timeout(LOOK * 2, reading).await else {
            let why = "Scheduled Events has not answered yet; switching it on can take 2 minutes";
            return Err(Failure::Transient(anyhow!(why)));
        };
        *pending = None;
        let document: Document = shaped(serde_json::from_slice(&present(read?)?).ok())?;
        self.is_active.set(true);
        Ok(document.events)
    }
}
