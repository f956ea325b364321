//! A run that is killed at any moment and then repeated ends as an undisturbed one does.

use std::process::Command;
use std::time::Instant;

use super::rig::{Loop, RUN, Rig};
use super::store::{MANIFEST, POPULATE};
use crate::support::{Ran, Running};

const VOLUMES: &str = "
    { serial = 'blank', mount = '/var/lib/containerd', owner = '5:6' },
    { serial = 'wiped', mount = '/var/v', filesystem = 'ext4', wipe = true, bind = ['/var/lib/kubelet'] },
    { serial = 'kept', mount = '/var/v/kept' }";

struct Scene {
    rig: Rig,
    disks: [Loop; 3],
}

impl Scene {
    fn new() -> Self {
        let disks = [
            Loop::blank(),
            Loop::holding("mkswap $D"),
            Loop::with_marker("xfs"),
        ];
        disks[2].enlarge();
        let rig = Rig::new(VOLUMES);
        let names = [("vdb", "blank"), ("vdc", "wiped"), ("vdd", "kept")];
        for ((name, serial), disk) in names.into_iter().zip(&disks) {
            rig.attach(name, disk, serial);
        }
        rig.sh(&format!(
            "mkdir -p var run/units; touch run/units/{{containerd,kubelet}}.service
            mount -t tmpfs none var; mkdir -p var/lib/{{containerd,kubelet}}
            for folder in var/lib/*; do (cd $folder; {POPULATE}); done"
        ));
        Self { rig, disks }
    }

    /// Runs to the end, and describes all that the run is responsible for.
    fn finish(&self) -> String {
        self.rig.run().exits(0);
        let mut mounts = self.rig.mounts();
        mounts.sort();
        let mut state = [mounts, self.rig.own_lines()].concat().join("\n");
        for (index, disk) in self.disks.iter().enumerate() {
            state = state.replace(&format!("{}\n", disk.path), &format!("disk {index}\n"));
            state = state.replace(&format!("{}[", disk.path), &format!("disk {index}["));
        }
        let calls = self.rig.systemctl();
        assert!(
            calls.iter().any(|call| call == "daemon-reload"),
            "{calls:?}"
        );
        state
            + &self.rig.sh(&format!(
                r#"for folder in var/lib/{{containerd,kubelet}}; do (cd $folder; {MANIFEST}); done
            ls -A run/units var/v var/v/kept; cat var/v/kept/marker etc/systemd/system/*.d/20-*
            df -m --output=size var/v/kept
            for target in var/lib/containerd var/v var/v/kept; do
                uuid=$(blkid -p -o value -s UUID $(findmnt -no SOURCE $target))
                grep -c "^UUID=$uuid /$target " etc/fstab
            done
            sed -E 's/[0-9a-f-]{{36}}//' var/lib/nodeboot/volumes.json"#
            ))
    }
}

#[track_caller]
fn assert_same(found: &str, expected: &str, moment: &str) {
    let differs = found.lines().zip(expected.lines()).find(|(a, b)| a != b);
    assert!(found == expected, "killed {moment}: {differs:?}");
}

pub fn is_full() -> bool {
    std::env::var_os("NODEBOOT_FULL").is_some()
}

/// Between steps, nodeboot starts a program or a thread, or makes something durable. strace
/// counts each thread's calls apart, so the threads are taken in turn.
#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn killed_at_every_step_boundary() {
    let renames = "?rename,?renameat,?renameat2";
    let of_main_thread = [renames, "?clone", "?clone3", "?vfork"].map(|calls| (calls, None));
    let ledger = "var/lib/nodeboot/.volumes.json.nodeboot-draft";
    let of_other_threads = [
        (renames, ledger),
        (renames, ""),
        ("syncfs", ""),
        ("?rmdir", ""),
    ];
    let of_other_threads = of_other_threads.map(|(calls, path)| (calls, Some(path)));
    let (expected, mut kills) = (Scene::new().finish(), 0);
    let stride = if is_full() { 1 } else { 5 };
    for (calls, thread) in of_main_thread.into_iter().chain(of_other_threads) {
        for count in (1..).step_by(stride) {
            let scene = Scene::new();
            let run = scene.rig.command(RUN);
            let mut strace = Command::new("strace");
            strace.args(["-o", "/dev/null", "-e", &format!("trace={calls}"), "-e"]);
            strace.arg(format!("inject={calls}:signal=KILL:when={count}"));
            if let Some(path) = thread {
                strace.args(["-f", "--detach-on=execve"]);
                if !path.is_empty() {
                    strace.arg("-P").arg(scene.rig.path(path));
                }
            }
            strace
                .arg(run.get_program())
                .args(run.get_args())
                .env_clear();
            strace.envs(run.get_envs().map(|(name, value)| (name, value.unwrap())));
            let ran = Ran::of(&mut strace);
            if ran.code == 0 {
                println!("{calls} {thread:?}: {kills} kills so far");
                break;
            }
            ran.exits(-1);
            kills += 1;
            assert_same(&scene.finish(), &expected, &format!("at {calls} {count}"));
        }
    }
    assert!(kills * stride > 50, "only {kills} boundaries were found");
}

#[test]
#[ignore = "needs root and loop devices; run tests/run"]
fn killed_at_random_moments() {
    let scene = Scene::new();
    let began = Instant::now();
    scene.rig.run().exits(0);
    let (mut span, expected) = (began.elapsed(), scene.finish());
    let wanted = if is_full() { 200 } else { 6 };
    let (mut random, mut kills) = (fastrand::Rng::with_seed(3), 0);
    while kills < wanted {
        let (scene, moment) = (Scene::new(), span.mul_f64(random.f64()));
        let mut command = scene.rig.command(RUN);
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        let running = Running::start(&mut command);
        std::thread::sleep(moment);
        // Half the time its programs die with it, and half the time they run on as orphans.
        let id = i32::try_from(running.id()).unwrap();
        let target = nix::unistd::Pid::from_raw(if random.bool() { id } else { -id });
        nix::sys::signal::kill(target, nix::sys::signal::SIGKILL).unwrap();
        match running.wait().code {
            0 => span = span.mul_f64(0.95),
            _ => kills += 1,
        }
        assert_same(&scene.finish(), &expected, &format!("after {moment:?}"));
    }
}
