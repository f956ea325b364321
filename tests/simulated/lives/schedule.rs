//! What a seed stands for: a configuration, the stages of a life, and what goes wrong in each.

use std::fmt;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use fastrand::Rng;
use nodeboot::testing::faults::{BadReply, Fault, Service, Trouble};
use nodeboot::testing::spec::Cloud;

use super::declared;

pub const HOOK_TIMEOUT: Duration = Duration::from_secs(60);
pub const DRAIN_TIMEOUT: Duration = Duration::from_secs(90);
/// Longer than a hook lasts without heartbeats.
pub const CLOUD_INIT_TAKES: Duration = Duration::from_secs(70);
pub const MOUNT_POINT: &str = "/var/lib/data";
/// It is in every secret.
pub const CANARY: &str = "canary";

thread_local! {
    /// It is a real socket, and a life that found it taken would not replay.
    static HEALTH_PORT: u16 = {
        static NEXT: AtomicU16 = AtomicU16::new(21_000);
        NEXT.fetch_add(1, Ordering::Relaxed)
    };
}

pub struct Schedule {
    pub seed: u64,
    pub setup: Setup,
    pub stages: Vec<Stage>,
}

#[derive(Debug)]
pub struct Setup {
    pub cloud: Cloud,
    pub source: Source,
    /// CCE has installed the kubelet.
    pub is_cces: bool,
    pub has_lifecycle: bool,
    pub has_pool: bool,
    pub has_volume: bool,
    pub has_scripts: bool,
    /// It has system settings, files, units and references.
    pub declares: bool,
    pub names_group: bool,
    pub holds: bool,
    pub default_result: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    Files,
    UserData,
    /// The files lack `[cluster]`, which a script in the user data supplies.
    CloudInit,
}

pub struct Stage {
    pub kind: Kind,
    /// Each with its time from the stage's start.
    pub mishaps: Vec<(Duration, Mishap)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Warm,
    /// Out of a pool, the machine may have been stopped.
    Launch {
        was_stopped: bool,
    },
    /// `nodeboot run` by hand, on a node that is in service.
    Repeat,
    Reboot,
    /// It is withdrawn once the node is drained, or else after this long.
    Maintenance {
        stands: Duration,
    },
    ReturnToPool,
    ScaleIn,
    Spot,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mishap {
    Fault(Fault, Duration),
    /// Both `run` and `watch` are killed, and systemd starts them again.
    Kill,
    Reboot,
    NoticeMoves,
}

impl Stage {
    /// From its start, when all its mishaps are over.
    pub fn calm_after(&self) -> Duration {
        let ends = self.mishaps.iter().map(|(at, mishap)| match mishap {
            Mishap::Fault(_, lasts) => *at + *lasts,
            _ => *at,
        });
        ends.max().unwrap_or_default()
    }
}

impl Schedule {
    pub fn new(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let cloud = pick(rng, &[Cloud::Aws, Cloud::Aws, Cloud::Azure, Cloud::Cce]);
        let has_lifecycle = rng.u8(..8) > 0;
        let mut setup = Setup {
            cloud,
            is_cces: false,
            source: match rng.u8(..10) {
                0 => Source::CloudInit,
                1..5 => Source::UserData,
                _ => Source::Files,
            },
            has_lifecycle,
            has_pool: has_lifecycle && cloud == Cloud::Aws && rng.u8(..3) == 0,
            has_volume: rng.u8(..3) == 0,
            has_scripts: rng.bool(),
            // Not drawn, so that each seed keeps its schedule.
            declares: seed % 3 == 1,
            names_group: rng.bool(),
            holds: rng.u8(..5) == 0,
            default_result: pick(rng, &["ABANDON", "CONTINUE"]),
        };
        setup.is_cces =
            cloud == Cloud::Cce && setup.source == Source::Files && !seed.is_multiple_of(4);
        let stages = kinds(rng, &setup).into_iter().enumerate();
        let stages = stages.map(|(index, kind)| Stage {
            kind,
            mishaps: mishaps(rng, &setup, kind, index == 0),
        });
        Self {
            seed,
            stages: stages.collect(),
            setup,
        }
    }
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// Up to one of `longest`, so that short times are as likely as long ones.
fn span(rng: &mut Rng, longest: &[u64]) -> Duration {
    let longest = pick(rng, longest) * 1000;
    Duration::from_millis(rng.u64(..=longest))
}

fn kinds(rng: &mut Rng, setup: &Setup) -> Vec<Kind> {
    let launch = |rng: &mut Rng| Kind::Launch {
        was_stopped: rng.bool(),
    };
    let mut kinds = Vec::from_iter(setup.has_pool.then_some(Kind::Warm));
    kinds.push(launch(rng));
    kinds.extend((rng.u8(..4) == 0).then_some(Kind::Repeat));
    kinds.extend((rng.u8(..3) == 0).then_some(Kind::Reboot));
    if !setup.has_lifecycle {
        return kinds;
    }
    if setup.cloud != Cloud::Cce && rng.u8(..3) == 0 {
        let stands = span(rng, &[20, 500]);
        kinds.push(Kind::Maintenance { stands });
    }
    if setup.has_pool && rng.bool() {
        kinds.extend([Kind::ReturnToPool, launch(rng)]);
    }
    kinds.push(pick(rng, &[Kind::ScaleIn, Kind::ScaleIn, Kind::Spot]));
    kinds
}

fn mishaps(rng: &mut Rng, setup: &Setup, kind: Kind, is_first: bool) -> Vec<(Duration, Mishap)> {
    let mut all = Vec::new();
    if kind == Kind::Repeat {
        return all;
    }
    if is_first && setup.has_volume && rng.u8(..3) == 0 {
        let fault = pick(
            rng,
            &[Fault::AbsentDisks, Fault::AbsentDisks, Fault::OccupiedDisk],
        );
        all.push((Duration::ZERO, Mishap::Fault(fault, span(rng, &[30]))));
    }
    // So that the stage lasts long enough for the other mishaps to meet it.
    let delay = match kind {
        Kind::Warm => None,
        Kind::Launch { .. } | Kind::Reboot => Some(Fault::NotReady),
        _ => Some(Fault::DisruptionBudget),
    };
    let lasts = span(rng, &[0, 15, 15, 130]);
    all.extend(delay.map(|fault| (Duration::ZERO, Mishap::Fault(fault, lasts))));
    for _ in 0..rng.u8(..5) {
        // Much happens as the delay ends: Ready, or the last eviction, and then the hook's answer.
        let from = pick(rng, &[Duration::ZERO, Duration::ZERO, lasts]);
        let at = from + span(rng, &[0, 0, 1, 8, 8, 40]);
        let mishap = match rng.u8(..20) {
            0..3 => Mishap::Kill,
            3 => Mishap::Reboot,
            4 if matches!(kind, Kind::Maintenance { .. }) => Mishap::NoticeMoves,
            _ => Mishap::Fault(fault(rng), span(rng, &[3, 30, 30, 130])),
        };
        all.push((at, mishap));
    }
    all
}

fn fault(rng: &mut Rng) -> Fault {
    let trouble = pick(rng, &[Trouble::Fails, Trouble::Hangs]);
    let records = [
        "files",
        "kubelet",
        "last-good",
        "lifecycle",
        "lifecycle",
        "restarts",
        "scripts",
        "volumes",
    ];
    match rng.u8(..20) {
        0 => Fault::Scripts(trouble),
        1 => Fault::Tool(
            pick(rng, &["systemctl", "mkfs", "mount", "wipefs"]),
            trouble,
        ),
        2 | 3 => Fault::DamagedRecord(pick(rng, &records)),
        4 => Fault::FullDisk,
        5 => Fault::StalledDisk,
        6 => Fault::ClockStep(pick(rng, &[-86_400, -3600, -200, 200, 3600, 86_400])),
        _ => {
            let service = pick(
                rng,
                &[Service::Metadata, Service::CloudApi, Service::ApiServer],
            );
            let status = pick(rng, &[200, 400, 401, 403, 404, 410, 429, 500, 502, 503]);
            let replies = [
                BadReply::Unreachable,
                BadReply::Hang,
                BadReply::Cut,
                BadReply::Throttled,
                BadReply::Denied,
                BadReply::Status(status),
                BadReply::Status(status),
            ];
            Fault::Replies(service, pick(rng, &replies), pick(rng, &[30, 70, 100, 100]))
        }
    }
}

impl Setup {
    pub fn has_hooks(&self) -> bool {
        self.has_lifecycle && self.cloud != Cloud::Azure
    }

    /// All but `[cluster]`.
    pub fn configuration(&self) -> String {
        let flavor = if self.is_cces { "cce" } else { "generic" };
        let mut text = format!(
            "metadata.timeout = '45s'
             kubelet = {{ flavor = '{flavor}', ready-timeout = '50s', annotations = {{ owner = 'search' }} }}
             environment.kubelet.API_KEY = '{CANARY}-variable'\n"
        );
        if self.has_volume {
            text += &format!(
                "volumes = [{{ size = '400MiB', mount = '{MOUNT_POINT}', wait = '15s' }}]\n"
            );
        }
        if self.has_lifecycle {
            let (drain, pool) = (DRAIN_TIMEOUT.as_secs(), self.has_pool);
            text += &format!(
                "[lifecycle]\npoll-interval = '3s'\ndrain-timeout = '{drain}s'\nwarm-pool = {pool}\n"
            );
            if self.cloud == Cloud::Azure {
                text += &format!("health-port = {}\n", HEALTH_PORT.with(|port| *port));
            }
            text.extend(self.names_group.then_some("group = 'workers'\n"));
        }
        let (timeout, then) = (
            HOOK_TIMEOUT.as_secs(),
            if self.holds { "hold" } else { "abandon" },
        );
        if self.has_hooks() {
            text += &format!(
                "hooks = [
                   {{ name = 'ready', on = 'launch', heartbeat-timeout = '{timeout}s', on-failure = '{then}' }},
                   {{ name = 'drain', on = 'terminate', heartbeat-timeout = '{timeout}s' }},
                 ]\n"
            );
        }
        let stages = [
            "pre-bootstrap",
            "pre-kubelet",
            "post-ready",
            "pre-terminate",
            "failed",
        ];
        for stage in stages.iter().filter(|_| self.has_scripts) {
            text += &format!(
                "[[scripts]]\nname = '{stage}'\nstage = '{stage}'\ntimeout = '20s'\nrun = 'echo {CANARY}'\n"
            );
        }
        text + &declared::tables(self)
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "seed {}: {:?}", self.seed, self.setup)?;
        for Stage { kind, mishaps } in &self.stages {
            writeln!(f, "  {kind:?}")?;
            for (at, mishap) in mishaps {
                writeln!(f, "    after {at:?}: {mishap:?}")?;
            }
        }
        Ok(())
    }
}
