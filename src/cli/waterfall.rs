//! A report drawn as a waterfall: a row for each step, its bar placed where it ran.

use std::io::IsTerminal;

use crate::agent::report::{Report, RunResult};
use crate::agent::startup::Interval;
use crate::host::progress::{Outcome, Step};
use crate::spec::word;

const NAME_WIDTH: usize = 34;
const BAR_WIDTH: usize = 20;

const RED: &str = "31";
const GREEN: &str = "32";
const YELLOW: &str = "33";
const BLUE: &str = "34";
const BOLD: &str = "1";
const DIM: &str = "2";

#[derive(Clone, Copy)]
pub struct Painter {
    colour: bool,
}

impl Painter {
    pub const PLAIN: Self = Self { colour: false };

    pub fn of_stdout() -> Self {
        let declined = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        Self {
            colour: std::io::stdout().is_terminal() && !declined,
        }
    }

    fn paint(self, style: &str, text: &str) -> String {
        if self.colour {
            format!("\x1b[{style}m{text}\x1b[0m")
        } else {
            text.to_owned()
        }
    }
}

pub fn draw(title: &str, report: &Report, painter: Painter) -> String {
    draw_among(title, report, &[], painter)
}

/// With anything in `startup`, time counts from the kernel's start.
pub fn draw_among(title: &str, report: &Report, startup: &[Interval], painter: Painter) -> String {
    let style = match report.result {
        RunResult::Failed | RunResult::Interrupted => RED,
        RunResult::Running | RunResult::Incomplete => YELLOW,
        _ => GREEN,
    };
    let result = painter.paint(style, &word(&report.result).replace('-', " "));
    let offset = (report.uptime_ms.filter(|_| !startup.is_empty())).unwrap_or_default();
    let total_ms = offset + report.duration_ms;
    let since = if startup.is_empty() {
        ""
    } else {
        " from the kernel's start"
    };
    let title = painter.paint(BOLD, title);
    let mut text = format!("{title}: {result} after {}{since}\n", duration(total_ms));
    let own = report
        .steps
        .iter()
        .map(|it| Row::of_step(it, offset, painter));
    let mut rows = Vec::from_iter(startup.iter().map(Row::of_interval).chain(own));
    rows.sort_by(|one, other| one.start_ms.total_cmp(&other.start_ms));
    let longest = rows.iter().map(|row| row.name.chars().count()).max();
    let name_width = longest.unwrap_or_default().min(NAME_WIDTH);
    text.extend(
        rows.iter()
            .map(|row| row.line(total_ms, name_width, painter)),
    );
    for comparison in &report.expectations {
        let verdict = if comparison.met {
            "as expected"
        } else {
            "NOT as expected"
        };
        text += &format!("  {verdict}: {comparison}\n");
    }
    for warning in &report.warnings {
        text += &format!("{} {warning}\n", painter.paint(YELLOW, "warning:"));
    }
    text.extend(
        report
            .error
            .iter()
            .map(|error| format!("{} {error}\n", painter.paint(RED, "error:"))),
    );
    text
}

struct Row<'a> {
    mark: char,
    style: &'static str,
    name: &'a str,
    start_ms: f64,
    duration_ms: f64,
    detail: String,
}

impl<'a> Row<'a> {
    fn of_step(step: &'a Step, offset_ms: f64, painter: Painter) -> Self {
        let (mark, style) = match step.outcome {
            Outcome::Done => ('✓', GREEN),
            Outcome::Running => ('…', YELLOW),
            Outcome::Skipped => ('-', DIM),
            Outcome::Failed => ('✗', RED),
            Outcome::Interrupted => ('!', RED),
        };
        let mut detail = step.detail.lines().next().unwrap_or_default().to_owned();
        if step.simulated {
            detail = format!("{} {detail}", painter.paint(DIM, "[simulated]"));
        }
        Self {
            mark,
            style,
            name: &step.name,
            start_ms: offset_ms + step.start_ms,
            duration_ms: step.duration_ms,
            detail,
        }
    }

    fn of_interval(interval: &'a Interval) -> Self {
        Self {
            mark: '·',
            style: BLUE,
            name: &interval.name,
            start_ms: interval.start_ms,
            duration_ms: interval.duration_ms,
            detail: interval.detail.to_owned(),
        }
    }

    fn line(&self, total_ms: f64, name_width: usize, painter: Painter) -> String {
        let line = format!(
            "  {} {:<name_width$} │{}│ {:>7}  {}",
            painter.paint(self.style, &self.mark.to_string()),
            shortened(self.name, name_width),
            painter.paint(self.style, &bar(self, total_ms)),
            duration(self.duration_ms),
            self.detail,
        );
        format!("{}\n", line.trim_end())
    }
}

fn bar(row: &Row, total_ms: f64) -> String {
    let column = |ms: f64| (ms / total_ms.max(0.001) * BAR_WIDTH as f64) as usize;
    let first = column(row.start_ms).min(BAR_WIDTH - 1);
    let last = column(row.start_ms + row.duration_ms).clamp(first, BAR_WIDTH - 1);
    let ink = if column(row.duration_ms) == 0 {
        '▏'
    } else {
        '█'
    };
    let last = if ink == '▏' { first } else { last };
    (0..BAR_WIDTH)
        .map(|at| {
            if (first..=last).contains(&at) {
                ink
            } else {
                ' '
            }
        })
        .collect()
}

fn shortened(name: &str, width: usize) -> String {
    if name.chars().count() <= width {
        return name.to_owned();
    }
    // Images of one registry differ only in their last part.
    if let Some((_, last)) = name.rsplit_once('/').filter(|_| !name.contains(' ')) {
        return format!("…{}", shortened(last, width.saturating_sub(1)));
    }
    name.chars()
        .take(width.saturating_sub(1))
        .chain(['…'])
        .collect()
}

pub fn duration(ms: f64) -> String {
    match ms {
        ..10.0 => format!("{ms:.1} ms"),
        ..1000.0 => format!("{ms:.0} ms"),
        ..1_000_000.0 => format!("{:.1} s", ms / 1000.0),
        _ => format!("{:.0} s", ms / 1000.0),
    }
}
