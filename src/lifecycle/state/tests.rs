//! The state machine, driven through seeded orders of group moves, notices, reboots and kills.

use super::*;
use crate::spec::Transition;

const POOL: Target = Target::Pool { hibernated: false };

/// A group, a node and a nodeboot that may be killed between any two effects.
struct World {
    rng: fastrand::Rng,
    kills: bool,
    life: LifecycleState,
    notices: Notices,
    open: Option<Transition>,
    kubelet_runs: bool,
    cordoned: bool,
    has_pods: bool,
}

impl World {
    fn survives(&mut self) -> Option<()> {
        (!self.kills || self.rng.u8(..5) > 0).then_some(())
    }

    fn complete(&mut self, kind: Transition) -> Option<()> {
        if !self.life.completed.contains("hook") {
            match self.open.take() {
                Some(open) => assert_eq!(open, kind, "the wrong hook was completed"),
                None => assert!(self.kills, "a hook was completed twice"),
            }
            match self.notices.target {
                Some(Target::InService) => assert!(self.kubelet_runs, "CONTINUE without Ready"),
                Some(POOL) => assert!(!self.kubelet_runs && !self.has_pods, "pods in the pool"),
                _ => assert!(!self.has_pods, "terminated without a drain"),
            }
            self.survives()?;
            self.life.completed.insert("hook".to_owned());
        }
        self.survives()
    }

    fn run(&mut self) -> Option<()> {
        let mode = self.life.begin(self.notices.target);
        self.survives()?;
        if matches!(mode, BootMode::Launch | BootMode::Rejoin) {
            assert_eq!(
                self.notices.target,
                Some(Target::InService),
                "a kubelet in the pool"
            );
            self.kubelet_runs = true;
            self.cordoned &= !self.life.answered.is_empty();
            self.has_pods |= !self.cordoned;
            self.survives()?;
        }
        if matches!(mode, BootMode::Launch | BootMode::Warm { .. }) && self.life.owes_launch() {
            self.complete(Transition::Launch)?;
            self.life.arrive();
        }
        Some(())
    }

    fn next(&self) -> Option<Action> {
        let policy = Lifecycle {
            rebalance: Response::Cordon,
            ..Lifecycle::default()
        };
        self.life
            .next(&self.notices, &policy, SystemTime::UNIX_EPOCH)
    }

    fn watch(&mut self) -> Option<()> {
        match self.next()? {
            Action::Launch => self.run()?,
            Action::Depart { target, .. } => {
                self.life.depart(target, SystemTime::UNIX_EPOCH, None);
                self.survives()?;
                (self.cordoned, self.has_pods) = (true, false);
                self.kubelet_runs &= target == Target::Terminated;
                self.survives()?;
                self.complete(Transition::Terminate)?;
                self.life.departed();
            }
            Action::Answer(notice, response) => {
                self.cordoned = true;
                self.has_pods &= response != Response::Drain;
                self.survives()?;
                self.life.answered.insert(notice.id, notice.kind);
            }
            Action::Release => {
                self.cordoned = false;
                self.survives()?;
                self.life.release();
            }
        }
        Some(())
    }

    /// The group moves on only once its hook is done, except that it may always terminate.
    fn move_group(&mut self) {
        let settled = self.open.is_none() && self.next().is_none() && !self.life.owes_launch();
        let (target, hook) = match self.notices.target {
            Some(Target::Terminated) => return,
            _ if self.rng.u8(..8) == 0 => (Target::Terminated, Transition::Terminate),
            Some(POOL) if self.open.is_none() => (Target::InService, Transition::Launch),
            Some(Target::InService) if settled => (POOL, Transition::Terminate),
            _ => return,
        };
        (self.notices.target, self.open) = (Some(target), Some(hook));
    }

    fn toggle_notice(&mut self) {
        let kind = [Kind::Spot, Kind::Rebalance, Kind::Maintenance][self.rng.usize(..3)];
        let notice = Notice {
            kind,
            id: format!("{kind:?}"),
            at: None,
        };
        match self
            .notices
            .active
            .iter()
            .position(|other| *other == notice)
        {
            Some(index) => drop(self.notices.active.remove(index)),
            None => self.notices.active.push(notice),
        }
    }
}

#[test]
fn any_order_of_events_ends_settled_with_each_hook_completed_rightly() {
    for seed in 0..3000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let target = Some(if rng.bool() { POOL } else { Target::InService });
        let mut world = World {
            kills: rng.bool(),
            rng,
            life: LifecycleState::default(),
            notices: Notices {
                target,
                ..Notices::default()
            },
            open: Some(Transition::Launch),
            kubelet_runs: false,
            cordoned: false,
            has_pods: false,
        };
        for _ in 0..40 {
            match world.rng.u8(..7) {
                0 => world.move_group(),
                1 => world.toggle_notice(),
                2 => drop(world.run()),
                3 => {
                    world.kubelet_runs = false;
                    world.run();
                }
                _ => drop(world.watch()),
            }
            world.life = serde_json::from_value(serde_json::json!(world.life)).unwrap();
        }
        world.notices.active.clear();
        while world.run().is_none() {}
        for _ in 0..200 {
            world.watch();
        }
        assert_eq!((world.next(), world.open), (None, None), "seed {seed}");
        let (phase, serves) = match world.notices.target {
            Some(Target::InService) => (Phase::InService, true),
            Some(POOL) => (Phase::Warm, false),
            _ => (Phase::Terminated, false),
        };
        assert_eq!(world.life.phase, phase, "seed {seed}");
        assert_eq!(world.kubelet_runs && !world.cordoned, serves, "seed {seed}");
    }
}

#[test]
fn a_look_that_failed_lifts_no_cordon() {
    let answered = BTreeMap::from([("spot".to_owned(), Kind::Spot)]);
    let life = LifecycleState {
        phase: Phase::InService,
        answered,
        ..LifecycleState::default()
    };
    let next = |error| {
        let notices = Notices {
            error,
            ..Notices::default()
        };
        life.next(&notices, &Lifecycle::default(), SystemTime::now())
    };
    assert_eq!(next(Some("timed out".to_owned())), None);
    assert_eq!(next(None), Some(Action::Release));
}

#[test]
fn maintenance_is_answered_only_when_it_is_near() {
    let now = SystemTime::now();
    let response = |minutes: u64| {
        let at = Some(now + Duration::from_secs(minutes * 60));
        let notice = Notice {
            kind: Kind::Maintenance,
            id: String::new(),
            at,
        };
        response_to(&notice, &Lifecycle::default(), now)
    };
    assert_eq!(
        (response(16), response(14)),
        (Response::Ignore, Response::Drain)
    );
}
