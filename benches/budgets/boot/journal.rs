//! The moments of a boot, from the guest's own records.

use std::fmt;

use anyhow::{Context, Result, ensure};

use crate::testbed::guest::Guest;

#[derive(Clone, Copy)]
pub enum Moment {
    Kubelet,
    Ready,
    Pod,
}

impl Moment {
    pub const ALL: [Self; 3] = [Self::Kubelet, Self::Ready, Self::Pod];

    pub fn name(self) -> &'static str {
        match self {
            Self::Kubelet => "the kubelet's start",
            Self::Ready => "Ready",
            Self::Pod => "a running pod",
        }
    }

    /// The program whose line in the journal marks it, and the words of that line.
    fn mark(self) -> (&'static str, &'static [&'static str]) {
        match self {
            Self::Kubelet => (" systemd[1]: ", &["Started kubelet.service"]),
            Self::Ready => (" kubelet[", &["event=\"NodeReady\""]),
            Self::Pod => (" containerd[", &["StartContainer", "returns successfully"]),
        }
    }

    /// The times of the lines that mark it.
    fn find(self, journal: &str) -> impl Iterator<Item = f64> {
        let (program, words) = self.mark();
        let is_mark = move |line: &&str| {
            line.contains(program) && words.iter().all(|word| line.contains(word))
        };
        journal.lines().filter(is_mark).filter_map(|line| {
            let (seconds, _) = line.strip_prefix('[')?.split_once(']')?;
            seconds.trim().parse().ok()
        })
    }
}

pub fn read(guest: &Guest) -> String {
    guest.sh("journalctl --sync; journalctl --boot --output=short-monotonic --no-hostname")
}

/// Seconds from the kernel's start to each [`Moment`].
#[derive(Clone, Copy)]
pub struct Times([f64; 3]);

impl Times {
    pub fn of(journal: &str) -> Result<Self> {
        // systemd breaks a cycle by dropping a unit, so the boot would not be the one intended.
        ensure!(!journal.contains("ordering cycle"), "units form a cycle");
        let has_failed = journal.contains("Error syncing pod");
        ensure!(!has_failed, "the pod's time includes a retry");
        let starts = Moment::Kubelet.find(journal).count();
        ensure!(starts == 1, "the kubelet started {starts} times");
        let [kubelet, ready, pod] = Moment::ALL.map(|moment| {
            let first = moment.find(journal).next();
            first.with_context(|| format!("no line marks {}", moment.name()))
        });
        Ok(Self([kubelet?, ready?, pod?]))
    }

    pub fn to(&self, moment: Moment) -> f64 {
        self.0[moment as usize]
    }
}

impl fmt::Display for Times {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let each =
            Moment::ALL.map(|moment| format!("{:.2} s to {}", self.to(moment), moment.name()));
        f.write_str(&each.join(", "))
    }
}
