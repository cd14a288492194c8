//! A home on an ext4 image that commits only when told to. A copy of the image has what was synced, and nothing else.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::Duration,
};

use rand::RngExt;
use rustix::process::{Pid, Signal, kill_process};

use super::{
    dice,
    load::Load,
    mounts::{has_its_own_mounts, unmount},
};
use crate::support::*;

const IMAGE_BYTES: u64 = 2 << 30;

struct Disk {
    image: PathBuf,
    home: PathBuf,
}

impl Disk {
    fn under(gateway: &Gateway, mkfs: &Path) -> Self {
        let disk = Self { image: gateway.path("disk"), home: gateway.home() };
        fs::File::create(&disk.image).and_then(|image| image.set_len(IMAGE_BYTES)).unwrap();
        // Without these options, the kernel would go on formatting it while it is copied.
        succeeds(Command::new(mkfs).args(["-q", "-E", "lazy_itable_init=0,lazy_journal_init=0"]).arg(&disk.image));
        fs::create_dir(&disk.home).unwrap();
        disk.mount();
        fs::remove_dir(disk.home.join("lost+found")).unwrap();
        disk
    }

    fn mount(&self) {
        let options = ["-n", "-o", "loop,commit=600,noauto_da_alloc"];
        succeeds(Command::new("mount").args(options).arg(&self.image).arg(&self.home));
    }

    /// Leaves it unmounted.
    fn cut_power(&self, gateway: &mut Gateway) {
        freeze(gateway.pid());
        fs::write(self.home.join("unsynced"), "lost").unwrap();
        let copy = self.image.with_extension("copy");
        succeeds(Command::new("cp").arg("--sparse=always").arg(&self.image).arg(&copy));
        fs::rename(copy, &self.image).unwrap();
        // First, since with no gateway the person's commands would write to the disk that is given up.
        unmount(&self.home);
        gateway.kill();
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        unmount(&self.home);
    }
}

/// A thread stops only after the sync that it is in.
fn freeze(pid: u32) {
    kill_process(Pid::from_raw(pid.try_into().unwrap()).unwrap(), Signal::STOP).unwrap();
    let is_stopped = |task: fs::DirEntry| {
        fs::read_to_string(task.path().join("status")).map_or(true, |status| status.contains("State:\tT"))
    };
    wait_until("every thread has stopped", || {
        fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten().all(is_stopped)
    });
}

#[test]
fn power_cuts_under_load_lose_nothing_that_was_told_and_run_nothing_twice() {
    let Some(mkfs) = require_program("mkfs.ext4") else { return };
    let has_loop = fs::File::options().write(true).open("/dev/loop-control").is_ok();
    if !require(has_loop, "the right to use loop devices") || !has_its_own_mounts() {
        return;
    }
    let mut gateway = Gateway::stopped();
    let disk = Disk::under(&gateway, &mkfs);
    gateway.serve();
    let Some(mut load) = Load::on(gateway) else { return };
    let (mut dice, rounds) = (dice(), extent(4, 100));
    for round in 0..rounds {
        // So that a snapshot falls due under the load.
        if round % extent(2, 8) == 0 {
            load.scene.gateway.stop();
            load.scene.gateway.pad_log(EVENTS_BETWEEN_SNAPSHOTS - dice.random_range(0..200));
            load.scene.gateway.serve();
        }
        load.during(true, |scene, traffic| {
            traffic.wait_for_answers(dice.random_range(1..60));
            thread::sleep(Duration::from_micros(dice.random_range(0..20_000)));
            disk.cut_power(&mut scene.gateway);
        });
        disk.mount();
        assert!(!disk.home.join("unsynced").exists(), "the cut kept what no one had synced");
        load.scene.gateway.serve();
    }
    load.scene.gateway.wait_for_a_snapshot();
    report(&format!("{rounds} cuts, {}", load.audit()));
    unmount(&disk.home);
}
