//! A rehearsal's runs, drawn as they go.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::path::Path;
use std::time::Duration;

use super::account::Run;
use crate::agent::report::{BOOT, IMAGES, Report};
use crate::cli::print;
use crate::cli::waterfall::{Painter, draw};
use crate::host::Host;
use crate::rehearsal::scenario::{self, HookAccount, Observer};

pub const CONSOLE: &str = "dev/console";
const CONSOLE_LINES: usize = 12;

pub struct Screen {
    host: Host,
    is_shown: bool,
    has_faults: bool,
    pub runs: RefCell<Vec<Run>>,
    pub warnings: RefCell<Vec<String>>,
    act: RefCell<Option<(String, &'static str)>>,
    lines_drawn: Cell<usize>,
}

impl Screen {
    /// One that is not shown only takes notes.
    pub fn new(root: &Path, is_shown: bool, has_faults: bool) -> Self {
        Self {
            host: Host::new(root),
            is_shown,
            has_faults,
            runs: RefCell::default(),
            warnings: RefCell::default(),
            act: RefCell::default(),
            lines_drawn: Cell::new(0),
        }
    }

    fn note(&self, warning: &str) {
        let mut warnings = self.warnings.borrow_mut();
        if !warnings.iter().any(|it| it == warning) {
            warnings.push(warning.to_owned());
        }
    }

    fn show_end(&self, hooks: &[HookAccount]) {
        self.erase();
        print(
            &self
                .picture()
                .unwrap_or_else(|| "There was nothing to do.\n".to_owned()),
        );
        if self.has_faults {
            let console = std::fs::read_to_string(self.host.path(CONSOLE));
            print(&console_lines(&console.unwrap_or_default()));
            print(&String::from_iter(hooks.iter().map(hook_line)));
        }
        print("\n");
    }

    pub async fn animate(&self) -> Infallible {
        loop {
            tokio::time::sleep(Duration::from_millis(100)).await;
            if let Some(picture) = self.picture() {
                self.erase();
                // Long lines are clipped meanwhile, so that the rows can be counted.
                print(&format!("\x1b[?7l{picture}\x1b[?7h"));
                self.lines_drawn.set(picture.lines().count());
            }
        }
    }

    fn picture(&self) -> Option<String> {
        let (title, name) = self.act.borrow().clone()?;
        let report = scenario::report(&self.host, name)?;
        let images = self
            .images(name)
            .map(|it| draw("Images", &it, Painter::of_stdout()));
        Some(draw(&title, &report, Painter::of_stdout()) + &images.unwrap_or_default())
    }

    /// The pulls of the run that has this report.
    fn images(&self, name: &str) -> Option<Report> {
        scenario::report(&self.host, IMAGES).filter(|_| name == BOOT)
    }

    fn erase(&self) {
        if let lines @ 1.. = self.lines_drawn.take() {
            print(&format!("\x1b[{lines}F\x1b[J"));
        }
    }
}

impl Observer for Screen {
    fn run_begins(&self, title: &str, report: &'static str) {
        self.act.replace(Some((title.to_owned(), report)));
        if self.has_faults {
            let _ = std::fs::write(self.host.path(CONSOLE), "");
        }
    }

    fn run_ends(&self, hooks: Vec<HookAccount>) {
        if self.is_shown {
            self.show_end(&hooks);
        }
        if let Some((title, name)) = self.act.take() {
            let report = scenario::report(&self.host, name);
            let images = self.images(name);
            (report.iter().chain(&images).flat_map(|it| &it.warnings)).for_each(|it| self.note(it));
            self.runs.borrow_mut().push(Run {
                title,
                report,
                images,
                hooks,
            });
        }
    }

    fn warn(&self, warning: &str) {
        self.note(warning);
        if self.is_shown {
            print(&format!("warning: {warning}\n"));
        }
    }
}

fn console_lines(console: &str) -> String {
    let lines = Vec::from_iter(console.lines());
    let left_out = lines.len().saturating_sub(CONSOLE_LINES);
    let heading = match (lines.len(), left_out) {
        (0, _) => "The console shows nothing.\n".to_owned(),
        (_, 0) => "The console shows:\n".to_owned(),
        _ => format!("The console shows {left_out} earlier line(s), and then:\n"),
    };
    (lines.iter().skip(left_out)).fold(heading, |text, line| format!("{text}  {line}\n"))
}

fn hook_line(hook: &HookAccount) -> String {
    let result = hook.result.as_deref();
    format!(
        "The hook {} got {} heartbeat(s), and {}.\n",
        hook.name,
        hook.heartbeats,
        result.unwrap_or("no result, so its default result decides")
    )
}
