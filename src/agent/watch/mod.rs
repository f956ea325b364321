//! The resident half: polls the metadata service, and does what the state machine says. It
//! needs only the instance and `[lifecycle]`, so a node that could not boot answers its hooks too.

mod actions;
mod approval;
mod budget;
mod health;

use std::mem::discriminant;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::boot;
use super::failure::BootFailure;
use super::images;
use super::instance::Instance;
use super::last_good::LastGood;
use super::life;
use super::options::Options;
use super::recorder::{REFRESH, Recorder, Reported};
use super::report::{self, Report, RunResult};
use super::resolve::Resolver;
use super::supervisor::await_notice;
use super::units::Holds;
use crate::apply::cloud_init;
use crate::apply::node::{self, registration};
use crate::host::lock::{self, Lock};
use crate::host::progress::{self, tolerate};
use crate::host::retry::{self, Backoff};
use crate::host::{Host, files};
use crate::lifecycle::state::{Action, LaunchFailure, LifecycleState, Phase};
use crate::plan::systemd::WATCH_EXITED;
use crate::platform::notice::{Notices, Target};
use crate::spec::{Stage, Transition};
use approval::Approvals;
use health::Endpoint;

/// For look-ups that a drain or its scripts could use, and that a hook must not wait long for.
const LOOK_UP_TIMEOUT: Duration = Duration::from_secs(10);

/// How long user data may hold up the hooks that the machine's own files declare.
const USER_DATA_GRACE: Duration = Duration::from_secs(3);

/// No notice is seen during a look at the Node.
const READY_CHECK_TIMEOUT: Duration = Duration::from_secs(3);

/// After this long, the configuration is read again whether the boot has ended or not.
const BOOT_TIMEOUT: Duration = Duration::from_secs(60);

/// Watches for as long as there is anything to watch for.
pub async fn run(options: &Options) -> Result<()> {
    images::beside(options, async |options| {
        watch(options).await?;
        images::finish(options).await;
        Ok(())
    })
    .await
}

async fn watch(options: &Options) -> Result<()> {
    let marker = options.host.path(WATCH_EXITED);
    let health = Endpoint::as_last_known(options);
    let watching = async {
        let watcher = loop {
            match Watcher::new(options).await {
                // A boot may have been given a better answer than we were.
                Err(_) if outlast_boot(&options.host).await => {}
                watcher => break watcher,
            }
        };
        let Some(watcher) = watcher? else {
            tracing::info!("there is no [lifecycle], and so nothing to watch for");
            return Ok(());
        };
        tracing::info!("watching for notices");
        let _ = files::remove(&marker);
        watcher.poll(&health).await;
        Ok(())
    };
    let outcome = tokio::select! {
        biased;
        never = health.serve() => match never {},
        outcome = watching => outcome,
    };
    let _ = files::write(&marker, b"", files::PUBLIC);
    outcome
}

/// Waits for a boot that is under way, and says whether there was one.
async fn outlast_boot(host: &Host) -> bool {
    let is_under_way = || {
        let report = Report::read(host, report::BOOT).ok().flatten();
        report.is_some_and(|it| it.result == RunResult::Running)
    };
    // A boot that has only just begun has no report yet.
    sleep(REFRESH * 2).await;
    if !is_under_way() {
        return false;
    }
    let has_ended = async || Ok((!is_under_way()).then_some(()));
    let _ = retry::poll(REFRESH * 5, BOOT_TIMEOUT, has_ended).await;
    true
}

pub struct Watcher {
    resolver: Resolver,
    instance: Instance,
    /// When to read the configuration again, if a source is missing or cloud-init may add one.
    reread_due: Option<Instant>,
    /// Logged when it changes, not at every poll.
    error: Option<String>,
    /// The hooks of a held instance have closed.
    has_hold_ended: bool,
    /// What failed last, and when it may be tried again. Notices are read meanwhile.
    setback: Option<(Action, Instant)>,
    backoff: Backoff,
    /// When next to look for a late Ready, and when to try a disk that took no write.
    ready_check_due: Instant,
    flush_due: Instant,
    approvals: Approvals,
}

impl Watcher {
    /// `None` where there is nothing to watch for.
    pub async fn new(options: &Options) -> Result<Option<Self>> {
        let mut resolver = Resolver::unattended(options)?;
        let mut instance = configure(&mut resolver).await;
        if resolver.may_be_mended() {
            resolver.reload();
            instance = configure(&mut resolver).await;
        }
        let has_lifecycle = instance
            .as_ref()
            .is_ok_and(|it| it.spec.lifecycle.is_some());
        if !has_lifecycle && resolver.awaits_source() {
            cloud_init::finished(&options.host).await?;
            resolver.reload();
            instance = configure(&mut resolver).await;
        }
        let instance = instance?;
        let is_partial =
            (has_lifecycle && resolver.awaits_source()) || lacks_user_data(&resolver, &instance);
        Ok(has_work(&instance).then(|| Self {
            reread_due: is_partial.then(Instant::now),
            resolver,
            instance,
            error: None,
            has_hold_ended: false,
            setback: None,
            backoff: new_backoff(),
            ready_check_due: Instant::now(),
            flush_due: Instant::now(),
            approvals: Approvals::default(),
        }))
    }

    /// Returns only without `[lifecycle]`, once a late launch has been finished.
    async fn poll(mut self, health: &Endpoint) {
        while has_work(&self.instance) {
            health.follow(&self.instance);
            match self.turn().await {
                Ok(Some(_)) => continue,
                Err(error) if !error.is::<Reported>() => tracing::error!("{error:#}"),
                _ => {}
            }
            sleep(self.instance.poll_interval()).await;
        }
    }

    /// One poll, and the action that it calls for, if any.
    pub async fn turn(&mut self) -> Result<Option<RunResult>> {
        if self.is_reread_due() {
            Box::pin(self.reread()).await;
        }
        let notices = self.read_notices().await;
        let life = life::load(&self.instance.state);
        let next = match self.next(&life, &notices) {
            None => Box::pin(self.is_ready_at_last(&life))
                .await
                .then_some(Action::Launch),
            next => next.filter(|action| !self.is_put_off(action)),
        };
        let Some(action) = next else {
            Box::pin(self.approvals.give(&self.instance, &life, &notices)).await;
            Box::pin(self.mend_record(&life)).await?;
            Box::pin(self.hold(&life)).await;
            return Ok(None);
        };
        // A boot that holds the lock either does what is needed, or sees the notice and stops.
        let lock = self.lock()?;
        if lock.is_none() || life::load(&self.instance.state) != life {
            return Ok(None);
        }
        let outcome = match &action {
            Action::Launch => Box::pin(self.launch()).await,
            action => Box::pin(self.act(action, &life)).await,
        };
        // Where nothing could be recorded, the same action comes up again, and must not spin.
        if outcome.is_ok() && life::load(&self.instance.state) != life {
            (self.setback, self.backoff) = (None, new_backoff());
        } else {
            self.setback = Some((action, Instant::now() + self.backoff.next_pause()));
        }
        outcome.map(Some)
    }

    fn lock(&self) -> Result<Option<Lock>> {
        Lock::named(&self.instance.options.host, lock::MACHINE)?.try_take()
    }

    /// Only what has just failed waits. Anything else, such as a termination, is done at once.
    fn is_put_off(&self, action: &Action) -> bool {
        self.setback.as_ref().is_some_and(|(failed, until)| {
            discriminant(failed) == discriminant(action)
                && action.urgency() <= failed.urgency()
                && Instant::now() < *until
        })
    }

    /// Whether the Node has turned Ready since its launch gave up waiting.
    async fn is_ready_at_last(&mut self, life: &LifecycleState) -> bool {
        if !life.awaits_ready || Instant::now() < self.ready_check_due {
            return false;
        }
        // A whole fleet may be asking a control plane that has only just come back.
        self.ready_check_due = Instant::now() + self.instance.poll_interval() * 5;
        let Instance {
            state,
            spec,
            platform,
            ..
        } = &self.instance;
        let Some(kubelet) = registration::kubelet(state) else {
            return false;
        };
        let taints = spec.node().unwrap_or_default().ready_without_taints;
        let access = node::access(&state.host, platform, &kubelet);
        let look = node::is_ready(&access, state, &kubelet.node_name, &taints);
        matches!(timeout(READY_CHECK_TIMEOUT, look).await, Ok(Ok(true)))
    }

    /// Replaces a damaged record of the instance's life, and saves one that is only in memory.
    async fn mend_record(&mut self, life: &LifecycleState) -> Result<()> {
        let state = &self.instance.state;
        let is_flush_due = self.flush_due <= Instant::now() && state.is_unsaved::<LifecycleState>();
        let is_damaged = || state.try_find::<LifecycleState>().is_err();
        if !(is_flush_due || is_damaged()) {
            return Ok(());
        }
        let Some(_lock) = self.lock()? else {
            return Ok(());
        };
        if is_damaged() {
            life::save(state, life).await;
        } else {
            self.flush_due = Instant::now() + Duration::from_secs(60);
            tolerate(state.flush::<LifecycleState>().await);
        }
        Ok(())
    }

    fn is_reread_due(&self) -> bool {
        self.reread_due.is_some_and(|due| due <= Instant::now())
            && !self.resolver.is_cloud_init_busy()
    }

    /// Brief and rare, since no notice is seen meanwhile.
    async fn reread(&mut self) {
        self.resolver.reload();
        let later = timeout(USER_DATA_GRACE, configure(&mut self.resolver)).await;
        if let Ok(Ok(later)) = later
            && later.spec.lifecycle.is_some()
        {
            self.instance = later;
        }
        let is_partial = lacks_user_data(&self.resolver, &self.instance);
        self.reread_due = is_partial.then(|| Instant::now() + Duration::from_secs(60));
    }

    async fn read_notices(&mut self) -> Notices {
        let Some(lifecycle) = &self.instance.spec.lifecycle else {
            return Notices::default();
        };
        let notices = self.instance.platform.notices(lifecycle).await;
        if notices.error != self.error {
            match &notices.error {
                Some(why) => tracing::warn!("cannot read notices: {why}"),
                None => tracing::info!("notices can be read again"),
            }
            self.error.clone_from(&notices.error);
        }
        notices
    }

    fn next(&self, life: &LifecycleState, notices: &Notices) -> Option<Action> {
        life.next(
            notices,
            &self.instance.lifecycle(),
            self.instance.options.host.now(),
        )
    }

    async fn launch(&self) -> Result<RunResult> {
        let result = boot::run(&self.instance.options, &Holds::default()).await?;
        if result == RunResult::Rebooting {
            sleep(Duration::from_secs(60)).await;
        } else if life::load(&self.instance.state).phase != Phase::InService {
            // A boot that could not read the target may stop short, and must not spin the loop.
            bail!("the launch is not complete, and will be tried again");
        }
        Ok(result)
    }

    async fn act(&self, action: &Action, life: &LifecycleState) -> Result<RunResult> {
        let host = &self.instance.options.host;
        // The node is as its last boot left it, which may be later than our own start.
        let saved = tolerate(LastGood::of_this_machine(host)).flatten();
        let saved = saved.filter(|saved| saved.spec.lifecycle.is_some());
        let saved = saved.and_then(|saved| self.resolver.restore(saved));
        let has_facts = saved.is_some();
        let instance = saved.unwrap_or_else(|| Instance {
            kubelet: registration::kubelet(&self.instance.state),
            ..self.instance.clone()
        });
        let recorder = Recorder::new(host, report::NOTICE);
        let completed = async {
            let instance = self.complete(instance.clone(), has_facts).await;
            recorder.describe(&instance);
            instance
        };
        recorder.describe(&instance);
        recorder
            .keep(actions::perform(&instance, action, completed, &|| {
                Box::pin(self.overtaken(life, action))
            }))
            .await
    }

    /// Adds what a drain and its scripts need, where no boot has saved it and it can be had.
    async fn complete(&self, mut instance: Instance, has_facts: bool) -> Instance {
        let lacks_kubelet = instance.kubelet.is_none() && instance.spec.node().is_some();
        let has_scripts =
            (instance.spec.scripts.iter()).any(|script| script.stage == Stage::PreTerminate);
        if !has_facts && (lacks_kubelet || has_scripts) {
            let found = timeout(
                LOOK_UP_TIMEOUT,
                self.resolver.look_up(instance.clone(), &|_| ()),
            )
            .await;
            match found.map(|found| found.map_err(BootFailure::into_error)) {
                Ok(found) => instance = tolerate(found).unwrap_or(instance),
                Err(_) => progress::warn("going on without the facts, which are slow to come"),
            }
        }
        if lacks_kubelet {
            let planned = self
                .resolver
                .plan(instance.clone())
                .map_err(BootFailure::into_error);
            instance.kubelet = tolerate(planned).and_then(|planned| planned.instance.kubelet);
        }
        instance
    }

    /// Returns when something more urgent than `action` comes up, or its cause has gone.
    async fn overtaken(&self, life: &LifecycleState, action: &Action) {
        await_notice(&self.instance, |notices| {
            let is_withdrawn = match action {
                Action::Answer(notice, _) => notices.lack(notice),
                Action::Depart {
                    target: Target::Pool { .. },
                    ..
                } => notices.target == Some(Target::InService),
                _ => false,
            };
            let next = self.next(life, &notices);
            (is_withdrawn || next.is_some_and(|next| next.urgency() > action.urgency()))
                .then_some(())
        })
        .await;
    }

    /// Keeps a failed instance alive for inspection, until the group's own limit ends it or there
    /// is something else to do.
    async fn hold(&mut self, life: &LifecycleState) {
        let is_held = life.failure == Some(LaunchFailure::Held);
        self.has_hold_ended &= is_held;
        if !is_held || self.has_hold_ended {
            return;
        }
        let pending = self.instance.pending(Transition::Launch, life);
        let other_work = await_notice(&self.instance, |notices| {
            let is_same = life::load(&self.instance.state) == *life;
            (!is_same || self.next(life, &notices).is_some() || self.is_reread_due()).then_some(())
        });
        self.has_hold_ended = tokio::select! {
            () = pending.hold_open() => true,
            () = other_work => false,
        };
    }
}

fn has_work(instance: &Instance) -> bool {
    instance.spec.lifecycle.is_some() || life::load(&instance.state).awaits_ready
}

fn new_backoff() -> Backoff {
    Backoff::new(Duration::from_secs(1), Duration::from_secs(60))
}

fn lacks_user_data(resolver: &Resolver, instance: &Instance) -> bool {
    instance.fallback_reason.is_none() && !resolver.has_read_user_data()
}

/// Today's configuration, or the last good one, or else what is sound of today's.
async fn configure(resolver: &mut Resolver) -> Result<Instance> {
    let (known, has_last_good) = (watch::Sender::default(), resolver.has_last_good());
    let listener = |instance: &Instance| drop(known.send_replace(Some(instance.clone())));
    let configured = tokio::select! {
        configured = resolver.configure(&listener) => configured,
        Some(instance) = after_grace(known.subscribe()), if !has_last_good => return Ok(instance),
    };
    let failure = match configured.and_then(|instance| resolver.validate().map(|()| instance)) {
        Ok(instance) => return Ok(instance),
        Err(failure) => failure,
    };
    let sound = (known.send_replace(None)).filter(|instance| instance.spec.lifecycle.is_some());
    (resolver.fall_back(failure).await).or_else(|failure| sound.ok_or_else(|| failure.into_error()))
}

/// The instance as its own files have it, once they name hooks and user data has had its time.
async fn after_grace(mut known: watch::Receiver<Option<Instance>>) -> Option<Instance> {
    let has_hooks = |it: &Instance| it.hooks().is_some() && !it.lifecycle().hooks.is_empty();
    let found = known.wait_for(|it| it.as_ref().is_some_and(has_hooks));
    let instance = found.await.ok()?.clone();
    sleep(USER_DATA_GRACE).await;
    progress::warn("user data is slow to come, so the machine's own files are used until it does");
    instance
}
