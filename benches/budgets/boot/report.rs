//! Medians and spreads of the boots, and the ratios that the budgets judge.

use std::collections::BTreeMap;

use super::case::Case;
use super::journal::{Moment, Times};
use super::name;
use super::side::Side;
use crate::measure::Figure;

#[derive(Default)]
pub struct Results(BTreeMap<(Case, Side), Vec<Times>>);

impl Results {
    pub fn add(&mut self, case: Case, side: Side, times: Times) {
        self.0.entry((case, side)).or_default().push(times);
    }

    pub fn table(&self) -> String {
        let line = |[case, side, boots]: [&str; 3], [kubelet, ready, pod]: [&str; 3]| {
            format!("{case:13} {side:9} {boots:6} {kubelet:23} {ready:23} {pod}\n")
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
        table
    }

    /// nodeboot against each other side that was booted.
    pub fn figures(&self) -> Vec<Figure> {
        let others = self
            .0
            .iter()
            .filter(|((_, side), _)| *side != Side::Nodeboot);
        let figures = others.filter_map(|(&(case, side), theirs)| {
            let ours = self.0.get(&(case, Side::Nodeboot))?;
            let moment = case.moment();
            let [nodeboot, baseline] =
                [ours, theirs].map(|boots| spread(boots, moment)[1] * 1000.0);
            let (case_name, side_name) = (name(&case), name(&side));
            Some(Figure {
                what: format!(
                    "boot, {case_name}: to {}, against {side_name}",
                    moment.name()
                ),
                unit: "ms",
                nodeboot,
                baseline,
                budget: case.budget(side),
            })
        });
        figures.collect()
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
