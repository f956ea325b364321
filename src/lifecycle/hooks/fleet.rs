//! A fleet's launch on virtual time: the real heartbeat and retry code against one allowance.

use std::cell::Cell;

use anyhow::anyhow;
use async_trait::async_trait;
use tokio::task::LocalSet;
use tokio::time::sleep;

use super::*;

const HOOK_TIMEOUT: Duration = Duration::from_secs(300);

/// A token bucket that every call draws on.
struct Allowance {
    per_second: f64,
    burst: f64,
    tokens: Cell<f64>,
    filled: Cell<Instant>,
    attempts: Cell<u32>,
}

struct Instance {
    allowance: Rc<Allowance>,
    last_heard: Cell<Instant>,
}

impl Instance {
    async fn call(&self) -> Result<Answer, Failure> {
        sleep(Duration::from_millis(50)).await;
        let bucket = &self.allowance;
        bucket.attempts.set(bucket.attempts.get() + 1);
        let gained = bucket
            .filled
            .replace(Instant::now())
            .elapsed()
            .as_secs_f64()
            * bucket.per_second;
        bucket
            .tokens
            .set((bucket.tokens.get() + gained).min(bucket.burst));
        if bucket.tokens.get() < 1.0 {
            return Err(Failure::Transient(anyhow!("Throttling")));
        }
        bucket.tokens.set(bucket.tokens.get() - 1.0);
        assert!(self.last_heard.replace(Instant::now()).elapsed() < HOOK_TIMEOUT);
        Ok(Answer::Accepted)
    }
}

#[async_trait(?Send)]
impl Hooks for Instance {
    async fn heartbeat(&self, _: &str) -> Result<Answer, Failure> {
        self.call().await
    }

    async fn complete(&self, _: &str, _: HookResult) -> Result<Answer, Failure> {
        self.call().await
    }

    async fn state(&self, _: &str, _: Target) -> Result<HookState, Failure> {
        panic!("a Describe call on the default path")
    }
}

/// The time of the last completion, and the mean number of attempts a node.
async fn launch(nodes: u32, per_second: f64, burst: f64) -> (f64, f64) {
    fastrand::seed(7);
    let started = Instant::now();
    let allowance = Rc::new(Allowance {
        per_second,
        burst,
        tokens: Cell::new(burst),
        filled: Cell::new(started),
        attempts: Cell::new(0),
    });
    let hook: Hook = toml::from_str("name = 'ready'\non = 'launch'").unwrap();
    let fleet = LocalSet::new();
    let completed = Rc::new(Cell::new(0));
    for index in 0..nodes {
        let instance = Instance {
            allowance: allowance.clone(),
            last_heard: Cell::new(started),
        };
        let (hook, completed) = (hook.clone(), completed.clone());
        fleet.spawn_local(async move {
            let cloud: Rc<dyn Hooks> = Rc::new(instance);
            let pending = PendingHooks::new(&cloud, [hook].into_iter());
            let ready = sleep(Duration::from_secs(30) + Duration::from_secs(60) * index / nodes);
            let boot = async {
                tokio::join!(pending.probe(), ready).0.unwrap();
                pending.0[0]
                    .complete(HookResult::Continue, Target::InService)
                    .await
                    .unwrap();
            };
            tokio::select! {
                () = boot => {}
                never = pending.keep_alive(started) => match never {},
            }
            completed.set(completed.get() + 1);
        });
    }
    fleet.await;
    assert_eq!(completed.get(), nodes);
    (
        started.elapsed().as_secs_f64(),
        f64::from(allowance.attempts.get()) / f64::from(nodes),
    )
}

#[tokio::test(start_paused = true)]
async fn a_throttled_fleet_completes_every_hook_near_the_floor() {
    for (nodes, per_second, burst) in [(1_000, 10.0, 50.0), (10_000, 100.0, 500.0)] {
        let (seconds, attempts) = launch(nodes, per_second, burst).await;
        println!("{nodes} nodes: last hook at {seconds:.0} s, {attempts:.1} attempts a node");
        assert!((120.0..=190.0).contains(&seconds) && attempts <= 10.0);
    }
}
