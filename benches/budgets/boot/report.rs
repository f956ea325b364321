//! Medians and spreads of the boots, and the ratios that the budgets judge.

use std::collections::BTreeMap;

use super::case::Case;
use super::journal::{Moment, Times};
use super::name;
use super::side::Side;
use crate::measure::Figure;

/// Whatever a registry does, it may hold Ready up by no more than this.
const BUDGET_FOR_PULLS: f64 = 1.05;

#[derive(Default)]
pub struct Results(BTreeMap<(Case, Side), Vec<Times>>);

impl Results {
    pub fn add(&mut self, case: Case, side: Side, times: Times) {
        self.0.entry((case, side)).or_default().push(times);
    }

    pub fn median(&self, case: Case, side: Side, moment: Moment) -> Option<f64> {
        Some(spread(self.0.get(&(case, side))?, moment)[1])
    }

    pub fn table(&self) -> String {
        let line = |[case, side, boots]: [&str; 3], [kubelet, ready, pod]: [&str; 3]| {
            format!("{case:18} {side:15} {boots:6} {kubelet:23} {ready:23} {pod}\n")
        };
        let mut table = "Seconds from kernel start: the median (least to most).\n\n".to_owned();
        table += &line(["case", "side", "boots"], Moment::ALL.map(Moment::name));
        for ((case, side), boots) in &self.0 {
            let cells = Moment::ALL.map(|moment| {
                let [least, median, most] = spread(boots, moment);
                format!("{median:.2} ({least:.2} to {most:.2})")
            });
            let labels = [name(case), name(side), boots.len().to_string()];
            table += &line(
                labels.each_ref().map(String::as_str),
                cells.each_ref().map(String::as_str),
            );
        }
        table + &self.floors()
    }

    /// Each floor as a share of nodeadm's time, to show whether a budget can be met at all.
    fn floors(&self) -> String {
        let lines = self.0.keys().filter_map(|&(case, side)| {
            let budget = case.budget(side).filter(|_| side == Side::Nodeadm)?;
            let floor = self.median(case.floor(), Side::WeightedFloor, case.moment())?;
            let share = floor / self.median(case, side, case.moment())?;
            let case = name(&case);
            Some(format!(
                "\n{case}: the weighted floor takes {share:.2} of nodeadm's time, and the budget is {budget:.2}."
            ))
        });
        String::from_iter(lines) + "\n"
    }

    /// nodeboot against each other side that was booted, and against itself with no `[images]`.
    pub fn figures(&self) -> Vec<Figure> {
        let figures = self.0.keys().filter_map(|&(case, side)| match side {
            Side::Nodeboot if case.pulls() => {
                let other = (case.without_pulls(), side);
                Some(Figure {
                    budget: Some(BUDGET_FOR_PULLS),
                    ..self.compare(case, Moment::Ready, other, "no [images]")?
                })
            }
            Side::Nodeboot => None,
            _ => Some(Figure {
                budget: case.budget(side),
                ..self.compare(case, case.moment(), (case, side), &name(&side))?
            }),
        });
        figures.collect()
    }

    fn compare(
        &self,
        case: Case,
        moment: Moment,
        other: (Case, Side),
        title: &str,
    ) -> Option<Figure> {
        let median = |(case, side)| Some(self.median(case, side, moment)? * 1000.0);
        Some(Figure {
            what: format!(
                "boot, {}: to {}, against {title}",
                name(&case),
                moment.name()
            ),
            unit: "ms",
            nodeboot: median((case, Side::Nodeboot))?,
            baseline: median(other)?,
            budget: None,
        })
    }
}

/// The least, the median and the most.
fn spread(boots: &[Times], moment: Moment) -> [f64; 3] {
    let mut times = Vec::from_iter(boots.iter().map(|boot| boot.to(moment)));
    times.sort_by(f64::total_cmp);
    let last = times.len() - 1;
    let median = f64::midpoint(times[last / 2], times[times.len() / 2]);
    [times[0], median, times[last]]
}
