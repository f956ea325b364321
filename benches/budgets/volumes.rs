//! Blank volumes: a whole `nodeboot run` against the same mkfs and mount, started all at once.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use nodeboot::testing::ec2::Ec2;
use nodeboot::testing::server::Server;
use tempfile::TempDir;

use crate::measure::{Figure, medians, run};

const SIZE: u64 = 100 << 30;
const ROUNDS: usize = 61;

pub fn figures(binary: &Path) -> Result<Vec<Figure>> {
    let cloud = Server::start(Ec2::default())?;
    let ours =
        |count| Disks::blank(count)?.time(|disks| disks.by_nodeboot(binary, cloud.url.as_str()));
    let bare = |count| Disks::blank(count)?.time(Disks::by_hand);
    let [ours_8, bare_8, ours_40, bare_40] = medians(
        ROUNDS,
        [&|| ours(8), &|| bare(8), &|| ours(40), &|| bare(40)],
    )?;
    let figure = |what: &str, nodeboot, baseline, budget| Figure {
        what: what.to_owned(),
        unit: "ms",
        nodeboot,
        baseline,
        budget,
    };
    Ok(vec![
        figure(
            "8 volumes, against bare mkfs and mount",
            ours_8,
            bare_8,
            Some(1.5),
        ),
        figure(
            "40 volumes, against bare mkfs and mount",
            ours_40,
            bare_40,
            None,
        ),
        figure(
            "one volume of 40, against one of 8",
            ours_40 / 40.0,
            ours_8 / 8.0,
            Some(1.0),
        ),
    ])
}

/// Loop devices over sparse images, and a folder that stands for the node.
struct Disks {
    /// Each goes away when its file is closed.
    devices: Vec<(String, File)>,
    root: TempDir,
}

impl Disks {
    fn blank(count: usize) -> Result<Self> {
        let root = TempDir::with_prefix("nodeboot-bench-")?;
        let (mut devices, mut config) = (Vec::new(), String::new());
        for index in 0..count {
            let image = root.path().join(format!("{index}.img"));
            File::create(&image)?.set_len(SIZE)?;
            let device = run(Command::new("losetup")
                .args(["--find", "--show"])
                .arg(image))?;
            let held = File::open(&device)?;
            run(Command::new("losetup").args(["--detach", &device]))?;
            config += &format!("[[volumes]]\ndevice = '{device}'\nmount = '/mnt/{index}'\n");
            devices.push((device, held));
        }
        fs::write(root.path().join("config.toml"), config)?;
        for folder in ["bin", "etc", "run", "var/lib"] {
            fs::create_dir_all(root.path().join(folder))?;
        }
        // There is no systemd here, and /run is in memory as on any node.
        symlink("/bin/true", root.path().join("bin/systemctl"))?;
        run(Command::new("mount")
            .args(["-t", "tmpfs", "none"])
            .arg(root.path().join("run")))?;
        nix::unistd::syncfs(File::open(root.path())?)?;
        Ok(Self { devices, root })
    }

    fn mount_point(&self, index: usize) -> PathBuf {
        self.root.path().join(format!("mnt/{index}"))
    }

    /// Unmounting afterwards also proves that every disk was mounted.
    fn time(self, work: impl Fn(&Self) -> Result<()>) -> Result<Duration> {
        let began = Instant::now();
        work(&self)?;
        let time = began.elapsed();
        let points = (0..self.devices.len()).map(|index| self.mount_point(index));
        run(Command::new("umount")
            .args(points)
            .arg(self.root.path().join("run")))?;
        Ok(time)
    }

    fn by_nodeboot(&self, binary: &Path, endpoint: &str) -> Result<()> {
        let root = self.root.path();
        let path = format!("{}:{}", root.join("bin").display(), std::env::var("PATH")?);
        let mut nodeboot = Command::new(binary);
        nodeboot.args([
            "run",
            "--platform",
            "aws",
            "--no-user-data",
            "--skip",
            "start",
        ]);
        nodeboot
            .args(["--metadata-endpoint", endpoint, "--root"])
            .arg(root);
        nodeboot.arg("--config").arg(root.join("config.toml"));
        run(nodeboot.env("PATH", path).env("AWS_ENDPOINT_URL", endpoint)).map(drop)
    }

    fn by_hand(&self) -> Result<()> {
        let prepare = |index: usize, device: &str| {
            run(Command::new("mkfs.xfs").args(["-q", "-K", device]))?;
            let point = self.mount_point(index);
            fs::create_dir_all(&point)?;
            run(Command::new("mount").args(["-t", "xfs", device]).arg(point)).map(drop)
        };
        std::thread::scope(|scope| {
            let threads: Vec<_> = (self.devices.iter().enumerate())
                .map(|(index, (device, _))| scope.spawn(move || prepare(index, device)))
                .collect();
            (threads.into_iter()).try_for_each(|one| one.join().map_err(|_| anyhow!("a panic"))?)
        })
    }
}
