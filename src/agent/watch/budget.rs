//! How the time that is left is shared between the drain and the `pre-terminate` scripts.

use std::ops::RangeInclusive;
use std::time::{Duration, SystemTime};

use crate::lifecycle::hooks::longest_life;
use crate::platform::notice::{Kind, Notice};
use crate::spec::{Cloud, Lifecycle, Script, Stage, Transition};

/// What a scale-in that comes at a set time can be set to give.
const TERMINATION_NOTICE: RangeInclusive<Duration> =
    Duration::from_secs(300)..=Duration::from_secs(900);
/// No machine outlives its notice by more than this.
const LONGEST_OVERRUN: Duration = Duration::from_secs(120);
/// How far a sound clock may be from the cloud's.
const USUAL_SKEW: Duration = Duration::from_secs(30);
/// Worth trying even when the clock says that it is too late.
const SHORTEST_NOTICE: Duration = Duration::from_secs(10);

#[derive(Debug, PartialEq)]
pub struct Budget {
    pub drain: Duration,
    /// When the machine goes, or the hook does, whatever is unfinished.
    pub total: Option<Duration>,
}

/// What is left before the machine goes.
pub fn before(notice: &Notice, cloud: Cloud, now: SystemTime) -> Duration {
    let (assured, longest) = match notice.kind {
        Kind::Termination => TERMINATION_NOTICE.into_inner(),
        _ => cloud.spot_notice().into_inner(),
    };
    match notice.at.map(|at| at.duration_since(now)) {
        Some(Ok(left)) if left <= longest + USUAL_SKEW => left.clamp(SHORTEST_NOTICE, longest),
        Some(Err(late)) if late.duration() <= LONGEST_OVERRUN => SHORTEST_NOTICE,
        // No notice is that long, or the machine would have gone by now: the clock is wrong.
        _ => assured,
    }
}

pub fn before_hooks_expire(lifecycle: &Lifecycle, spent: Duration) -> Option<Duration> {
    let shortest = lifecycle
        .hooks_on(Transition::Terminate)
        .map(|hook| hook.heartbeat_timeout)
        .min()?;
    Some(longest_life(shortest.duration()).saturating_sub(spent))
}

/// A twentieth of `left` is kept for completing the hook, and up to a quarter for scripts.
pub fn share(
    lifecycle: &Lifecycle,
    scripts: &[Script],
    spent: Duration,
    left: Option<Duration>,
) -> Budget {
    let whole = lifecycle.drain_timeout.duration();
    let drain = whole.saturating_sub(spent).max(whole.min(SHORTEST_NOTICE));
    let Some(total) = left.map(|left| left - left / 20) else {
        return Budget { drain, total: None };
    };
    let parting = scripts
        .iter()
        .filter(|script| script.stage == Stage::PreTerminate);
    let for_scripts: Duration = parting.map(|script| script.timeout.duration()).sum();
    Budget {
        drain: drain.min(total - for_scripts.min(total / 4)),
        total: Some(total),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    #[test]
    fn a_drain_fits_inside_a_spot_notice_and_leaves_scripts_their_share() {
        let script: Script =
            toml::from_str("name='a'\nstage='pre-terminate'\nrun=''\ntimeout='20s'").unwrap();
        let budget = share(
            &Lifecycle::default(),
            &[script],
            seconds(0),
            Some(seconds(120)),
        );
        assert_eq!(
            budget,
            Budget {
                drain: seconds(94),
                total: Some(seconds(114))
            }
        );
    }

    #[test]
    fn a_restart_does_not_extend_the_drain() {
        assert_eq!(
            share(&Lifecycle::default(), &[], seconds(590), None).drain,
            seconds(10)
        );
    }

    #[test]
    fn a_spot_notice_gives_as_long_as_its_own_cloud_can() {
        let now = SystemTime::now();
        for (cloud, given, expected) in [
            (Cloud::Aws, Some(125), 120),
            (Cloud::Aws, Some(300), 120),
            (Cloud::Aws, None, 120),
            (Cloud::Azure, Some(20), 20),
            (Cloud::Azure, Some(151), 151),
            (Cloud::Azure, Some(900), 900),
            (Cloud::Azure, None, 30),
            (Cloud::Cce, Some(200), 200),
            (Cloud::Cce, Some(310), 300),
            (Cloud::Cce, None, 300),
        ] {
            let at = given.map(|count| now + seconds(count));
            let (kind, id) = (Kind::Spot, String::new());
            let left = before(&Notice { kind, id, at }, cloud, now);
            assert_eq!(left, seconds(expected), "{cloud:?} {given:?}");
        }
    }

    #[test]
    fn a_wrong_clock_neither_skips_the_drain_nor_stretches_it() {
        let now = SystemTime::now();
        let left = |kind, cloud, at| {
            let (id, at) = (String::new(), Some(at));
            before(&Notice { kind, id, at }, cloud, now).as_secs()
        };
        assert_eq!(left(Kind::Spot, Cloud::Aws, now - seconds(5)), 10);
        assert_eq!(left(Kind::Spot, Cloud::Azure, now + seconds(45)), 45);
        assert_eq!(
            left(Kind::Termination, Cloud::Azure, now + seconds(902)),
            900
        );
        for at in [now - seconds(3600), now + seconds(3600)] {
            assert_eq!(left(Kind::Spot, Cloud::Aws, at), 120);
            assert_eq!(left(Kind::Spot, Cloud::Azure, at), 30);
            assert_eq!(left(Kind::Spot, Cloud::Cce, at), 300);
            assert_eq!(left(Kind::Termination, Cloud::Azure, at), 300);
        }
    }
}
