//! Evicting this node's pods, within their disruption budgets, and waiting for them to go.
//!
//! The pods are listed once and then watched, so the calls grow only with the evictions.

mod pod;
mod roster;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures_util::stream::{self, StreamExt};
use serde::Deserialize;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout_at};

use super::watch::{Event, Kind, Pacing, Watch};
use super::{Api, ApiError, node};
use crate::host::{progress, retry};
use pod::Pod;
use roster::{Eviction, Roster};

const EVICTIONS_AT_ONCE: usize = 16;
const PODS_A_PAGE: u32 = 100;
const TICK: Duration = Duration::from_millis(100);
/// A pod may be bound just as the cordon lands. One that comes later than this tolerates cordons,
/// and would be replaced as fast as it was evicted.
const LATE_BINDING: Duration = Duration::from_secs(3);
/// The kubelet reports every ten seconds, and a disk takes some more to detach.
const VOLUME_TIMEOUT: Duration = Duration::from_secs(90);

#[derive(Clone, Copy)]
pub struct Deadline {
    pub at: Instant,
    /// The machine stops then, so grace periods are cut to fit.
    pub is_final: bool,
}

impl Deadline {
    pub fn within(limit: Duration) -> Self {
        Self {
            at: Instant::now() + limit,
            is_final: false,
        }
    }

    pub fn left(&self) -> Duration {
        self.at.saturating_duration_since(Instant::now())
    }
}

#[derive(Deserialize)]
struct Page {
    #[serde(default)]
    metadata: PageMetadata,
    items: Vec<Pod>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PageMetadata {
    resource_version: String,
    #[serde(rename = "continue")]
    next: String,
}

pub struct Drain<'a> {
    api: &'a Api,
    node: &'a str,
    deadline: Deadline,
    roster: RefCell<Roster>,
    /// Why the roster is not up to date, if it is not.
    trouble: RefCell<Option<String>>,
    has_listed: Cell<bool>,
    cordoned_at: Cell<Option<Instant>>,
}

impl<'a> Drain<'a> {
    pub fn new(api: &'a Api, node: &'a str, deadline: Deadline) -> Self {
        Self {
            api,
            node,
            deadline,
            roster: RefCell::default(),
            trouble: RefCell::default(),
            has_listed: Cell::new(false),
            cordoned_at: Cell::new(None),
        }
    }

    /// Until this is called, pods that arrive are evicted too.
    pub fn note_cordon(&self) {
        self.cordoned_at.set(Some(Instant::now()));
    }

    /// Returns how many pods went. Only the deadline, or pods that will never stop, make it fail.
    pub async fn run(&self) -> Result<usize> {
        self.has_listed.set(false);
        self.trouble.replace(Some("no answer yet".to_owned()));
        let work = async {
            tokio::select! {
                never = self.follow_pods() => match never {},
                never = self.keep_evicting() => match never {},
                () = self.settled() => {}
            }
        };
        if timeout_at(self.deadline.at, work).await.is_err() {
            bail!("out of time, still waiting for {}", self.holding_up());
        }
        self.await_volumes().await;
        let roster = self.roster.borrow();
        ensure!(
            roster.is_empty(),
            "gave up on {}",
            roster.describe(Instant::now())
        );
        Ok(roster.gone)
    }

    /// A volume that is still in use when its machine goes cannot be attached elsewhere for six
    /// minutes.
    async fn await_volumes(&self) {
        let (began, claims) = (Instant::now(), self.roster.borrow().lasting_claims());
        let had_claims = self.roster.borrow().had_claims;
        let mut holding_up = "the Node".to_owned();
        let check = async || {
            // Those claims may be for volumes that a Node does not list, such as NFS.
            let is_early = had_claims && began.elapsed() < VOLUME_TIMEOUT / 3;
            let lasting = if is_early { 0 } else { claims };
            holding_up = match node::get(self.api, self.node).await {
                Ok(node) => match node.map_or(0, |it| it.volumes()).saturating_sub(lasting) {
                    0 => return Ok(Some(())),
                    count => format!("{count} volume(s) to be released"),
                },
                Err(error) => format!("the Node's volumes: {error}"),
            };
            progress::waiting(&holding_up);
            Ok(None)
        };
        let polling = retry::poll(Duration::from_secs(2), VOLUME_TIMEOUT, check);
        if !matches!(
            timeout_at(self.deadline.at, polling).await,
            Ok(Ok(Some(())))
        ) {
            progress::warn(format!("gave up waiting for {holding_up}"));
        }
    }

    fn holding_up(&self) -> String {
        match &*self.trouble.borrow() {
            Some(why) => format!("the list of pods: {why}"),
            None => self.roster.borrow().describe(Instant::now()),
        }
    }

    async fn settled(&self) {
        while self.trouble.borrow().is_some() || !self.roster.borrow().is_settled(Instant::now()) {
            sleep(TICK).await;
            // A drain that is over at once has nothing to say.
            if self.trouble.borrow().is_some() || !self.roster.borrow().is_empty() {
                progress::waiting(&self.holding_up());
            }
        }
    }

    /// Keeps the roster up to date. A failed watch is followed by a fresh list.
    async fn follow_pods(&self) -> Infallible {
        let selector = format!("spec.nodeName={}", self.node);
        let (mut pacing, mut version) = (Pacing::default(), None);
        loop {
            let following = async {
                let known = match version.take() {
                    Some(known) => known,
                    None => self.list(&selector).await?,
                };
                // The list stands even where no watch is allowed, until the next one.
                self.trouble.take();
                Ok::<_, ApiError>(self.watch(&selector, known).await.ok())
            };
            match following.await {
                Ok(reached) => version = reached,
                Err(error) => drop(self.trouble.replace(Some(error.to_string()))),
            }
            pacing.pause(version.is_none()).await;
        }
    }

    /// Gives the list's resource version.
    async fn list(&self, selector: &str) -> Result<String, ApiError> {
        let (mut listed, mut next, mut limit) = (BTreeSet::new(), String::new(), PODS_A_PAGE);
        loop {
            let query = [
                ("fieldSelector", selector),
                ("limit", &limit.to_string()),
                ("continue", &next),
            ];
            let page: Page = match self.api.get(&["pods"], &query).await {
                Err(ApiError::TooLarge) if limit > 1 => {
                    limit = limit.div_ceil(4);
                    continue;
                }
                page => page?,
            };
            for pod in page.items {
                self.see(&pod);
                listed.insert(pod.metadata.uid);
            }
            next = page.metadata.next;
            if next.is_empty() {
                self.roster.borrow_mut().keep_only(&listed);
                self.has_listed.set(true);
                return Ok(page.metadata.resource_version);
            }
        }
    }

    /// Gives the resource version that it reached.
    async fn watch(&self, selector: &str, mut version: String) -> Result<String, ApiError> {
        let mut watch = Watch::open(self.api, "pods", selector, &version).await?;
        while let Some(Event::<Pod> { kind, object }) = watch.next().await? {
            match kind {
                Kind::Added | Kind::Modified => self.see(&object),
                Kind::Deleted => self.roster.borrow_mut().remove(&object.metadata.uid),
                Kind::Bookmark | Kind::Error => {}
            }
            version = object.metadata.resource_version;
        }
        Ok(version)
    }

    fn see(&self, pod: &Pod) {
        let is_open = !self.has_listed.get()
            || (self.cordoned_at.get()).is_none_or(|at| at.elapsed() < LATE_BINDING);
        (self.roster.borrow_mut()).see(pod, is_open, Instant::now(), self.api.server_time());
    }

    async fn keep_evicting(&self) -> Infallible {
        let half = self.deadline.left() / 2;
        loop {
            // Until the list is whole, a critical pod could seem to be the last.
            if self.has_listed.get() {
                let is_last_moment =
                    |grace: Duration| self.deadline.left() <= (grace + TICK * 50).min(half);
                let due = self.roster.borrow().due(Instant::now(), is_last_moment);
                (stream::iter(due).for_each_concurrent(EVICTIONS_AT_ONCE, |pod| self.evict(pod)))
                    .await;
            }
            sleep(TICK).await;
        }
    }

    async fn evict(
        &self,
        Eviction {
            uid,
            namespace,
            name,
            grace,
        }: Eviction,
    ) {
        let mut options = json!({ "preconditions": { "uid": uid } });
        let left = Duration::from_secs(self.deadline.left().as_secs().max(1));
        if self.deadline.is_final && grace > left {
            options["gracePeriodSeconds"] = left.as_secs().into();
        }
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": { "name": name, "namespace": namespace },
            "deleteOptions": options,
        });
        let path = ["namespaces", &namespace, "pods", &name, "eviction"];
        let asked = self.api.post(&path, &eviction).await;
        let (mut roster, now) = (self.roster.borrow_mut(), Instant::now());
        match asked {
            Ok(()) => roster.accepted(&uid, now),
            Err(error) if error.is_disruption_budget() => {
                roster.refused(&uid, "held by a disruption budget".to_owned(), now);
            }
            // Even after a 404, which a proxy may have given, only the watch says that it has gone.
            Err(error) => roster.refused(&uid, error.to_string(), now),
        }
    }
}
