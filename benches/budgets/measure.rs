//! What every row shares: taking turns, medians, and the table.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

/// One line of the table.
pub struct Figure {
    pub what: String,
    pub unit: &'static str,
    pub nodeboot: f64,
    pub baseline: f64,
    /// The most that `nodeboot / baseline` may be, if it has a budget.
    pub budget: Option<f64>,
}

impl Figure {
    fn ratio(&self) -> f64 {
        self.nodeboot / self.baseline
    }

    pub fn holds(&self) -> bool {
        self.budget.is_none_or(|most| self.ratio() <= most)
    }
}

pub fn table(figures: &[Figure]) -> String {
    let width = figures.iter().map(|one| one.what.len()).max().unwrap_or(0);
    let mut table = format!(
        "{:width$}      nodeboot      baseline   ratio  budget\n",
        ""
    );
    for figure in figures {
        let Figure { what, unit, .. } = figure;
        let verdict = if figure.holds() { "ok" } else { "MISSED" };
        let budget =
            (figure.budget).map_or_else(String::new, |most| format!("{most:8.2}  {verdict}"));
        let (ours, theirs, ratio) = (figure.nodeboot, figure.baseline, figure.ratio());
        table += &format!(
            "{what:width$} {ours:9.1} {unit:3} {theirs:9.1} {unit:3} {ratio:7.2}{budget}\n"
        );
    }
    table
}

/// The median milliseconds of each side. They take turns, and turns at going first, so that a
/// busy machine slows them alike. One round is run first and not counted.
pub fn medians<const N: usize>(
    rounds: usize,
    sides: [&dyn Fn() -> Result<Duration>; N],
) -> Result<[f64; N]> {
    let mut times = [(); N].map(|()| Vec::new());
    for round in 0..=rounds {
        for side in (0..N).map(|turn| (turn + round) % N) {
            let time = sides[side]()?;
            times[side].extend((round > 0).then_some(time));
        }
    }
    Ok(times.map(|mut times| {
        times.sort();
        times[times.len() / 2].as_secs_f64() * 1000.0
    }))
}

/// What a command printed. It must succeed.
pub fn run(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("{command:?}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?}: {complaint}");
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
