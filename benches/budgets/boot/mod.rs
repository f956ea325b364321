//! Kernel start to the kubelet's start, to Ready and to a running pod, in a guest laid out like the
//! EKS image, on a clock that counts instructions.
//!
//! `NODEBOOT_NODEADM` names the peer, and `NODEBOOT_NODEADM_UNITS` the folder of its units.

mod baked;
mod case;
mod chart;
mod cloud_init;
mod journal;
mod report;
mod side;
mod site;
mod slow;

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};

use self::baked::BakedFiles;
use self::case::Case;
use self::journal::Times;
use self::report::Results;
use self::side::{Nodeadm, Side};
use self::site::Site;
use crate::CHECKOUT;
use crate::measure::{Figure, run};
use crate::testbed::guest::GuestBuilder;

/// Where each boot's journal and `status` are left, to show what was on its path, and the chart.
const JOURNALS: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/boot");
const IMPORT_AT_BOOT: &str = "/etc/systemd/system/containerd.service.wants/testbed-images.service";

#[derive(Parser)]
struct Options {
    #[arg(long, require_equals = true, value_delimiter = ',')]
    #[arg(value_enum, default_values_t = Case::value_variants().to_vec())]
    cases: Vec<Case>,
    #[arg(long, require_equals = true, value_delimiter = ',')]
    #[arg(value_enum, default_values_t = Side::value_variants().to_vec())]
    sides: Vec<Side>,
    /// How many times each side of a case boots.
    #[arg(long, require_equals = true, default_value_t = 3)]
    #[arg(value_parser = clap::value_parser!(u8).range(1..))]
    boots: u8,
}

impl Options {
    /// The other words of the command line are cargo's flag and the names of rows.
    fn from_command_line() -> Self {
        let flags = std::env::args().filter(|arg| arg.starts_with('-') && arg != "--bench");
        Self::parse_from(std::iter::once("boot".to_owned()).chain(flags))
    }
}

/// As the command line spells it.
fn name(value: &impl ValueEnum) -> String {
    let value = value.to_possible_value();
    value.map_or_else(String::new, |value| value.get_name().to_owned())
}

/// What the guests need, installed while there is still a network.
pub fn environment(binary: &Path) -> Result<Vec<(&'static str, String)>> {
    // A mistyped option ends the run here, and not after the installs.
    Options::from_command_line();
    let script = |path: &str| Command::new(Path::new(CHECKOUT).join("tests").join(path));
    run(script("run").args(["--install-only", "--require-all", "guest"]))?;
    let mut variables = vec![("NODEBOOT_BINARY", binary.display().to_string())];
    for (variable, path, words) in [
        ("NODEBOOT_EKS_IMAGE", "guest-image", "eks"),
        ("NODEBOOT_NEWEST_KUBERNETES", "kubernetes", "newest"),
        ("NODEBOOT_ETCD", "unpacked", "trixie etcd-server"),
        ("NODEBOOT_REGISTRY", "unpacked", "bookworm docker-registry"),
    ] {
        let mut script = script(&format!("testbed/{path}"));
        variables.push((variable, run(script.args(words.split(' ')))?));
    }
    let image = run(script("testbed/guest-image").arg("debian12"))?;
    let accelerator = run(script("testbed/accelerator").arg(image))?;
    variables.push(("NODEBOOT_GUEST_ACCEL", accelerator));
    Ok(variables)
}

pub fn figures(_: &Path) -> Result<Vec<Figure>> {
    let options = Options::from_command_line();
    let mut bench = Bench {
        nodeadm: Nodeadm::find()?,
        site: Site::start()?,
        image_store: BakedFiles::of_image_store()?,
        node_files: None,
    };
    fs::create_dir_all(JOURNALS)?;
    let mut results = Results::default();
    for &case in &options.cases {
        let mut sides = options.sides.clone();
        sides.retain(|side| case.sides().contains(side));
        sides.retain(|side| *side != Side::Nodeadm || bench.nodeadm.is_some());
        for round in 1..=options.boots {
            for &side in &sides {
                let label = format!("{}-{}-{round}", name(&case), name(&side));
                let times = bench.time(case, side, &label).context(label.clone())?;
                eprintln!("{label}: {times}");
                results.add(case, side, times);
            }
        }
        fs::write(
            Path::new(JOURNALS).join("boot-times.svg"),
            chart::svg(&results),
        )?;
    }
    println!("{}\nThe journals are in {JOURNALS}.\n", results.table());
    Ok(results.figures())
}

struct Bench {
    site: Site,
    nodeadm: Option<Nodeadm>,
    image_store: BakedFiles,
    /// For the floor, from a boot of nodeboot's.
    node_files: Option<BakedFiles>,
}

impl Bench {
    /// The first boot of a new instance.
    fn time(&mut self, case: Case, side: Side, label: &str) -> Result<Times> {
        let image = self.image(case, side)?.without(IMPORT_AT_BOOT);
        let image = self.image_store.add_to(image);
        let guest = self.site.launch(case, side, image)?;
        let outcome = self.site.await_pod(&guest);
        let journal = journal::read(&guest);
        let path = Path::new(JOURNALS).join(label).with_extension("txt");
        fs::write(&path, &journal)?;
        let times = outcome
            .and_then(|()| case.verify(&guest))
            .and_then(|()| Times::of(&journal))
            .with_context(|| format!("its journal is {}", path.display()))?;
        if side == Side::Nodeboot {
            let status = guest.sh("nodeboot status --json");
            fs::write(path.with_extension("json"), status)?;
        }
        if (case, side) == (Case::Alone, Side::Nodeboot) {
            self.node_files = Some(BakedFiles::of_node(&guest)?);
        }
        Ok(times)
    }

    fn image(&mut self, case: Case, side: Side) -> Result<GuestBuilder> {
        if side == Side::Floor && self.node_files.is_none() {
            self.time(Case::Alone, Side::Nodeboot, "files-for-the-floor")?;
        }
        match side {
            Side::Nodeboot => side::nodeboot_image(),
            Side::Nodeadm => Ok(self.nodeadm.as_ref().context("no nodeadm")?.image()),
            Side::Floor => {
                let files = self.node_files.as_ref().context("no files")?;
                Ok(case.bake(side::floor_image(files)))
            }
            Side::WeightedFloor => side::weighted(self.image(case, Side::Floor)?),
        }
    }
}
