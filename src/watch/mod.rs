//! The resident half: polls the metadata service, and does what the state machine says.

mod actions;
mod budget;
mod health;

use std::convert::Infallible;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use tokio::time::{Instant, sleep};

use crate::boot::report::{self, Recorder, Reported, RunResult};
use crate::boot::{self, Context, Options, Unresolved, cloud_init, tolerate};
use crate::host::lock::Lock;
use crate::host::retry::Backoff;
use crate::lifecycle::state::{Action, LaunchFailure, LifecycleState, Phase};
use crate::platform::notice::Notices;
use crate::spec::{Lifecycle, Transition};

pub struct Watcher {
    context: Context,
    lifecycle: Lifecycle,
    /// Logged when it changes, not at every poll.
    error: Option<String>,
    /// When a held instance's hooks next need a heartbeat. `None` once they have closed.
    hold_due: Option<Instant>,
}

impl Watcher {
    /// `None` where there is no `[lifecycle]`, and so nothing to watch for.
    pub async fn new(options: &Options) -> Result<Option<Self>> {
        let mut resolved = boot::resolve(options, true).await;
        let may_gain_lifecycle = match &resolved {
            Ok(context) => context.has_cloud_init_parts && context.spec.lifecycle.is_none(),
            Err(unresolved) => unresolved.awaits_cloud_init,
        };
        if may_gain_lifecycle && cloud_init::is_at_work(&options.host) {
            cloud_init::finished(&options.host).await?;
            resolved = boot::resolve(options, true).await;
        }
        let context = match resolved {
            Ok(context) => context,
            // A node that could not boot must still answer its termination hook.
            Err(Unresolved { error, salvage, .. }) => match salvage {
                Some(context) => *context,
                None => bail!(error),
            },
        };
        Ok(context.spec.lifecycle.clone().map(|lifecycle| Self {
            context,
            lifecycle,
            error: None,
            hold_due: Some(Instant::now()),
        }))
    }

    pub async fn run(self) -> Infallible {
        let Some(health) = health::Endpoint::of(&self.context) else {
            return self.poll().await;
        };
        tokio::select! {
            never = health.serve() => never,
            never = self.poll() => never,
        }
    }

    async fn poll(mut self) -> Infallible {
        let new_backoff = || Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
        let mut backoff = new_backoff();
        loop {
            match self.turn().await {
                Ok(None) => sleep(self.context.poll_interval()).await,
                Ok(Some(_)) => backoff = new_backoff(),
                Err(error) => {
                    if !error.is::<Reported>() {
                        tracing::error!("{error:#}");
                    }
                    backoff.pause().await;
                }
            }
        }
    }

    /// One look, and the action that it calls for, if any.
    pub async fn turn(&mut self) -> Result<Option<RunResult>> {
        let notices = self.look().await;
        let life: LifecycleState = self.context.state.load()?;
        if self.next(&life, &notices).is_none() {
            self.hold(&life).await;
            return Ok(None);
        }
        // A boot that holds the lock either does what is needed, or sees the notice and stops.
        let Some(_lock) = Lock::try_take(self.context.host())? else {
            return Ok(None);
        };
        let life: LifecycleState = self.context.state.load()?;
        match self.next(&life, &notices) {
            Some(action) => Box::pin(self.act(action, life)).await,
            None => Ok(None),
        }
    }

    async fn look(&mut self) -> Notices {
        let notices = self.context.platform.notices(&self.lifecycle).await;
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
        life.next(notices, &self.lifecycle, SystemTime::now())
    }

    async fn act(&mut self, action: Action, life: LifecycleState) -> Result<Option<RunResult>> {
        let options = self.context.options.clone();
        if action == Action::Launch {
            let ending = boot::run(&options).await?;
            if ending == RunResult::Rebooting {
                sleep(Duration::from_secs(60)).await;
            }
            // A boot that could not read the target may stop short, and must not spin the loop.
            if ending != RunResult::Rebooting
                && self.context.state.load::<LifecycleState>()?.phase != Phase::InService
            {
                bail!("the launch is not complete, and will be tried again");
            }
            return Ok(Some(ending));
        }
        // The node is as its last boot left it, which may be later than our own start.
        let recalled = tolerate(boot::recall(&options, self.context.platform.clone())).flatten();
        let is_current = |saved: &Context| {
            saved.facts.instance_id() == self.context.facts.instance_id()
                && saved.spec.lifecycle.is_some()
        };
        let recalled = recalled.filter(is_current);
        let context = recalled.as_ref().unwrap_or(&self.context);
        let recorder = Recorder::new(&options.host, report::NOTICE);
        recorder.describe(context);
        let overtaken = self.overtaken(&life, &action);
        recorder
            .keep(actions::perform(context, &action, overtaken))
            .await
            .map(Some)
    }

    /// Returns when something more urgent than `action` comes up, or its notice is withdrawn.
    async fn overtaken(&self, life: &LifecycleState, action: &Action) {
        loop {
            sleep(self.context.poll_interval()).await;
            let notices = self.context.platform.notices(&self.lifecycle).await;
            if let Action::Answer(notice, _) = action
                && notices.lack(notice)
            {
                // Noted as answered, so that the next turn undoes the cordon.
                let answered = [(notice.id.clone(), notice.kind)];
                tolerate(
                    (self.context.state)
                        .update(|life: &mut LifecycleState| life.answered.extend(answered)),
                );
                return;
            }
            if self
                .next(life, &notices)
                .is_some_and(|next| next.urgency() > action.urgency())
            {
                return;
            }
        }
    }

    /// Keeps a failed instance alive for inspection, until the group's own limit ends it.
    async fn hold(&mut self, life: &LifecycleState) {
        if life.failure != Some(LaunchFailure::Held) {
            self.hold_due = Some(Instant::now());
            return;
        }
        if self.hold_due.is_none_or(|due| Instant::now() < due) {
            return;
        }
        let pending = self.context.pending(Transition::Launch, life);
        let shortest = pending
            .hooks()
            .iter()
            .map(|hook| hook.heartbeat_timeout.duration())
            .min();
        // A third, since a beat that fails is not repeated until the next.
        self.hold_due = shortest.map(|timeout| Instant::now() + timeout / 3);
        if tolerate(pending.probe().await) != Some(true) {
            self.hold_due = None;
        }
    }
}
