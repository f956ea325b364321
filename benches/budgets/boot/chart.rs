//! The README's chart: a bar for each side of each case, up to Ready and on to a running pod.

use std::fmt::Write;

use super::case::Case;
use super::journal::Moment;
use super::name;
use super::report::Results;
use super::side::Side;

const CASES: [(Case, &str); 5] = [
    (Case::Alone, "A NodeConfig alone"),
    (Case::Declared, "With a sysctl, a file and a mirror"),
    (Case::Shell, "With those as a shell part"),
    (Case::Volume, "With a volume for containerd"),
    (Case::Image, "With an image that takes 4 s to fetch"),
];
const SIDES: [(Side, &str); 2] = [(Side::Nodeboot, "#57c47b"), (Side::Nodeadm, "#7d8590")];
const TITLE: &str = "Seconds from the kernel's start to Ready, and to a running pod (paler)";

/// In pixels.
const WIDTH: f64 = 760.0;
const BARS_START: f64 = 100.0;
const SECOND: f64 = 24.0;
const LINE: f64 = 20.0;

pub fn svg(results: &Results) -> String {
    let (mut body, mut y) = (String::new(), 24.0);
    let _ = writeln!(
        body,
        r#"<text x="14" y="{y}" font-weight="bold">{TITLE}</text>"#
    );
    for (case, title) in CASES {
        let bars = SIDES.into_iter().filter_map(|(side, colour)| {
            let median = |moment| results.median(case, side, moment);
            Some((side, colour, median(Moment::Ready)?, median(Moment::Pod)?))
        });
        for (index, (side, colour, ready, pod)) in bars.enumerate() {
            if index == 0 {
                y += LINE * 1.5;
                let _ = writeln!(body, r#"<text x="14" y="{y}">{title}</text>"#);
            }
            y += LINE;
            let _ = writeln!(body, r#"<text x="26" y="{y}">{}</text>"#, name(&side));
            body += &bar(y, pod, colour, 0.4);
            body += &bar(y, ready, colour, 1.0);
            let x = BARS_START + pod * SECOND + 8.0;
            let _ = writeln!(
                body,
                r#"<text x="{x:.0}" y="{y}">{ready:.1}, {pod:.1}</text>"#
            );
        }
    }
    let height = y + LINE;
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" font-family="monospace" font-size="13" fill="#d6dae0">
<rect width="{WIDTH}" height="{height}" rx="6" fill="#1b1f24"/>
{body}</svg>
"##
    )
}

fn bar(baseline: f64, seconds: f64, colour: &str, opacity: f64) -> String {
    let (y, width) = (baseline - 12.0, seconds * SECOND);
    let shape = format!(r#"x="{BARS_START}" y="{y}" width="{width:.0}" height="15""#);
    format!("<rect {shape} fill=\"{colour}\" opacity=\"{opacity}\"/>\n")
}
