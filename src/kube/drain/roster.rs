//! The pods of one drain: which are to be evicted next, and which are still awaited. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use super::pod::Pod;

/// A pod that outstays its grace period by this long has no kubelet, or has a finalizer.
const LONGEST_OVERSTAY: Duration = Duration::from_secs(60);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// kubectl too asks for a refused eviction at this interval.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const CONFIRMATION_TIMEOUT: Duration = Duration::from_secs(30);
/// Beyond any drain, and far from where adding it to an instant would overflow.
const LONGEST_GRACE: Duration = Duration::from_secs(365 * 86_400);

#[derive(Default)]
pub struct Roster {
    /// By UID, those that must go and have not.
    leaving: BTreeMap<String, Entry>,
    /// By UID, how many volumes each of the others may keep attached.
    staying: BTreeMap<String, usize>,
    /// How many have gone.
    pub gone: usize,
    /// Whether any that had to go had a volume.
    pub had_claims: bool,
}

struct Entry {
    eviction: Eviction,
    is_critical: bool,
    claims: usize,
    state: State,
}

#[derive(Clone)]
pub struct Eviction {
    pub uid: String,
    pub namespace: String,
    pub name: String,
    pub grace: Duration,
}

enum State {
    Running {
        ask_at: Instant,
        /// The pause after the next refusal.
        pause: Duration,
        refusal: Option<String>,
    },
    Stopping {
        overdue_at: Instant,
    },
}

impl Entry {
    fn is_overdue(&self, now: Instant) -> bool {
        matches!(self.state, State::Stopping { overdue_at } if overdue_at <= now)
    }
}

impl Roster {
    /// Notes a pod as it now is. A new one is left alone unless the roster `is_open`. `server_time`
    /// is the API server's at `now`, since this machine's clock may be wrong.
    pub fn see(&mut self, pod: &Pod, is_open: bool, now: Instant, server_time: SystemTime) {
        let (metadata, uid) = (&pod.metadata, &pod.metadata.uid);
        let is_new = !self.leaving.contains_key(uid);
        if !pod.must_go() || (is_new && !is_open) {
            self.remove(uid);
            self.staying.insert(uid.clone(), pod.claims());
            return;
        }
        self.staying.remove(uid);
        self.had_claims |= pod.claims() > 0;
        let entry = self.leaving.entry(uid.clone()).or_insert_with(|| Entry {
            eviction: Eviction {
                uid: uid.clone(),
                namespace: metadata.namespace.clone(),
                name: metadata.name.clone(),
                grace: Duration::from_secs(pod.grace_seconds()).min(LONGEST_GRACE),
            },
            is_critical: pod.is_critical(),
            claims: pod.claims(),
            state: State::Running {
                ask_at: now,
                pause: FIRST_PAUSE,
                refusal: None,
            },
        });
        if let Some(time) = &metadata.deletion_timestamp {
            let due = humantime::parse_rfc3339_weak(time).unwrap_or(server_time);
            let left = (due + LONGEST_OVERSTAY).duration_since(server_time);
            let overdue_at = now + left.unwrap_or_default().min(LONGEST_GRACE);
            entry.state = State::Stopping { overdue_at };
            // Only a finalizer keeps it, and nothing of it runs.
            if pod.is_finished() && overdue_at <= now {
                self.remove(uid);
            }
        }
    }

    pub fn remove(&mut self, uid: &str) {
        self.staying.remove(uid);
        self.gone += usize::from(self.leaving.remove(uid).is_some());
    }

    /// After a fresh list, which shows no deletion.
    pub fn keep_only(&mut self, listed: &BTreeSet<String>) {
        let before = self.leaving.len();
        self.leaving.retain(|uid, _| listed.contains(uid));
        self.staying.retain(|uid, _| listed.contains(uid));
        self.gone += before - self.leaving.len();
    }

    /// Critical pods wait for the rest, which may need them to stop cleanly, until
    /// `is_last_moment` says that a pod with this grace period can wait no longer.
    pub fn due(&self, now: Instant, is_last_moment: impl Fn(Duration) -> bool) -> Vec<Eviction> {
        let is_their_turn = (self.leaving.values()).all(|it| it.is_critical || it.is_overdue(now));
        let is_due = |entry: &&Entry| {
            matches!(entry.state, State::Running { ask_at, .. } if ask_at <= now)
                && (!entry.is_critical || is_their_turn || is_last_moment(entry.eviction.grace))
        };
        let due = self.leaving.values().filter(is_due);
        due.map(|entry| entry.eviction.clone()).collect()
    }

    /// Only the pod's deletion time shows that an eviction took effect, so it is asked for again
    /// if that does not come.
    pub fn accepted(&mut self, uid: &str, now: Instant) {
        let state = self.leaving.get_mut(uid).map(|entry| &mut entry.state);
        if let Some(State::Running {
            ask_at, refusal, ..
        }) = state
        {
            (*ask_at, *refusal) = (now + CONFIRMATION_TIMEOUT, None);
        }
    }

    pub fn refused(&mut self, uid: &str, why: String, now: Instant) {
        let state = self.leaving.get_mut(uid).map(|entry| &mut entry.state);
        if let Some(State::Running {
            ask_at,
            pause,
            refusal,
        }) = state
        {
            (*ask_at, *refusal) = (now + *pause, Some(why));
            *pause = (*pause * 2).min(LONGEST_PAUSE);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.leaving.is_empty()
    }

    /// Whether none is left that is worth waiting for.
    pub fn is_settled(&self, now: Instant) -> bool {
        self.leaving.values().all(|entry| entry.is_overdue(now))
    }

    /// How many volumes the pods that are still there may keep attached.
    pub fn lasting_claims(&self) -> usize {
        let stuck = self.leaving.values().map(|entry| &entry.claims);
        self.staying.values().chain(stuck).sum()
    }

    /// The pods that are left, those that are held up first.
    pub fn describe(&self, now: Instant) -> String {
        let explained = self.leaving.values().map(|entry| {
            let (rank, why) = match &entry.state {
                State::Running {
                    refusal: Some(why), ..
                } => (0, why.as_str()),
                _ if entry.is_overdue(now) => {
                    (1, "long past its grace period; is the kubelet running?")
                }
                State::Stopping { .. } => (2, "stopping"),
                State::Running { .. } if entry.is_critical => (3, "critical, so it goes last"),
                State::Running { .. } => (3, "not yet stopping"),
            };
            (rank, &entry.eviction, why)
        });
        let ranked =
            (0..4).flat_map(|wanted| explained.clone().filter(move |(rank, ..)| *rank == wanted));
        let named = ranked.map(|(_, pod, why)| format!("{}/{} ({why})", pod.namespace, pod.name));
        let named = Vec::from_iter(named.take(5)).join(", ");
        format!("{} pod(s): {named}", self.leaving.len())
    }
}
