//! An API server that knows one Node and its pods: as much as nodeboot asks of a real one.

use std::time::Duration;

use futures_util::stream::{self, Stream, StreamExt};
use hyper::body::Bytes;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::server::{Model, Reply, Request};
use crate::document::json::merge_patch;

#[derive(Default)]
pub struct Cluster {
    /// Null until the kubelet registers.
    node: watch::Sender<Value>,
    heartbeats: u32,
    pub pods: Vec<Pod>,
    /// It protects every pod.
    pub has_blocking_budget: bool,
    /// The pods that have gone, in order. Its length is the pods' resource version.
    evicted: watch::Sender<Vec<Pod>>,
    /// As `Reason: message`.
    pub events: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Pod {
    pub name: String,
    pub is_daemon: bool,
    /// By a disruption budget.
    pub is_protected: bool,
    /// Bytes that a drain has no use for, of which a real pod has thousands.
    pub padding: usize,
}

impl Pod {
    pub fn named(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            ..Self::default()
        }
    }

    fn to_json(&self, version: usize) -> Value {
        let kind = if self.is_daemon {
            "DaemonSet"
        } else {
            "ReplicaSet"
        };
        let owners = [json!({ "kind": kind, "controller": true })];
        let metadata = json!({
            "name": self.name,
            "namespace": "default",
            "uid": self.name,
            "resourceVersion": version.to_string(),
            "ownerReferences": owners,
        });
        json!({ "metadata": metadata, "spec": { "hostname": "x".repeat(self.padding) } })
    }
}

impl Cluster {
    pub fn node(&self) -> Value {
        self.node.borrow().clone()
    }

    /// What the kubelet does: registers the Node if it is not there, and reports on it.
    pub fn report(&mut self, boot_id: &str, is_ready: bool) {
        self.heartbeats += 1;
        let condition = json!({
            "type": "Ready",
            "status": if is_ready { "True" } else { "False" },
            "message": if is_ready { "" } else { "container runtime network not ready" },
            "lastHeartbeatTime": self.heartbeats.to_string(),
        });
        self.patch(
            &json!({ "status": { "conditions": [condition], "nodeInfo": { "bootID": boot_id } } }),
        );
    }

    pub fn patch(&mut self, patch: &Value) {
        self.node.send_modify(|node| merge_patch(node, patch));
    }

    fn watch(&self, request: &Request) -> Reply {
        let mut versions = self.node.subscribe();
        if !versions.borrow().is_null() {
            versions.mark_changed();
        }
        watch_reply(
            request,
            stream::unfold(versions, |mut versions| async move {
                versions.changed().await.ok()?;
                let event = json!({ "type": "MODIFIED", "object": *versions.borrow_and_update() });
                Some((format!("{event}\n").into(), versions))
            }),
        )
    }

    fn list_pods(&self, request: &Request) -> Reply {
        let number = |key| request.parameter(key)?.parse::<usize>().ok();
        let (start, version) = (number("continue").unwrap_or(0), self.evicted.borrow().len());
        let page = self
            .pods
            .iter()
            .skip(start)
            .take(number("limit").unwrap_or(usize::MAX));
        let items = Vec::from_iter(page.map(|pod| pod.to_json(version)));
        let end = start + items.len();
        let next = if end < self.pods.len() {
            end.to_string()
        } else {
            String::new()
        };
        let metadata = json!({ "resourceVersion": version.to_string(), "continue": next });
        Reply::json(200, &json!({ "metadata": metadata, "items": items }))
    }

    fn watch_pods(&self, request: &Request) -> Reply {
        let seen = request
            .parameter("resourceVersion")
            .and_then(|it| it.parse().ok());
        let start = (self.evicted.subscribe(), seen.unwrap_or(0));
        watch_reply(
            request,
            stream::unfold(start, |(mut evicted, seen)| async move {
                let pod = evicted
                    .wait_for(|all| all.len() > seen)
                    .await
                    .ok()?
                    .get(seen)?
                    .to_json(seen + 1);
                let event = json!({ "type": "DELETED", "object": pod });
                Some((format!("{event}\n").into(), (evicted, seen + 1)))
            }),
        )
    }

    fn evict(&mut self, name: &str) -> Reply {
        if self
            .pods
            .iter()
            .any(|pod| pod.name == name && (pod.is_protected || self.has_blocking_budget))
        {
            return refusal(429, "that would violate the pod's disruption budget");
        }
        let gone = self.pods.extract_if(.., |pod| pod.name == name);
        self.evicted.send_modify(|evicted| evicted.extend(gone));
        Reply::json(201, &json!({}))
    }
}

impl Model for Cluster {
    fn answer(&mut self, request: &Request) -> Reply {
        let body: Value = serde_json::from_slice(&request.body).unwrap_or_default();
        let path: Vec<&str> = request.path.split('/').skip(3).collect();
        let is_registered = !self.node.borrow().is_null();
        match (request.method.as_str(), path.as_slice()) {
            ("GET", ["nodes"]) => self.watch(request),
            ("GET", ["nodes", _]) if is_registered => Reply::json(200, &self.node()),
            ("PATCH", ["nodes", _]) if is_registered => {
                self.patch(&body);
                Reply::json(200, &self.node())
            }
            ("GET", ["pods"]) if request.parameter("watch").is_some() => self.watch_pods(request),
            ("GET", ["pods"]) => self.list_pods(request),
            ("POST", ["namespaces", _, "pods", name, "eviction"]) => self.evict(name),
            ("POST", ["namespaces", _, "events"]) => {
                let text = |key: &str| body[key].as_str().unwrap_or_default();
                self.events
                    .push(format!("{}: {}", text("reason"), text("message")));
                Reply::json(201, &body)
            }
            _ => refusal(404, "not found"),
        }
    }
}

/// The server ends a watch at the time that its client asked for.
fn watch_reply(request: &Request, events: impl Stream<Item = Bytes> + Send + 'static) -> Reply {
    let seconds = request
        .parameter("timeoutSeconds")
        .and_then(|it| it.parse().ok());
    let limit = seconds.map_or(Duration::MAX, Duration::from_secs);
    Reply::stream(events.take_until(tokio::time::sleep(limit)))
}

pub(super) fn refusal(status: u16, message: &str) -> Reply {
    Reply::json(status, &json!({ "kind": "Status", "message": message }))
}
