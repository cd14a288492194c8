//! A home on a small file system of its own.

use std::{fs, io, path::PathBuf, process::Command};

use super::{
    io_errors::{assert_fails_closed, start_endless_command},
    load::Load,
    mounts::{has_its_own_mounts, unmount},
};
use crate::support::*;

const MIB: u64 = 1 << 20;

struct SmallDisk(PathBuf);

impl SmallDisk {
    fn under(gateway: &Gateway) -> Self {
        fs::create_dir(gateway.home()).unwrap();
        let mut mount = Command::new("mount");
        assert!(
            mount
                .args(["-n", "-t", "tmpfs", "-o", "size=128m", "tmpfs"])
                .arg(gateway.home())
                .status()
                .unwrap()
                .success()
        );
        Self(gateway.home())
    }

    /// As another program on the machine would.
    fn leave_free(&self, bytes: u64) {
        let mut filler = fs::File::options().create(true).append(true).open(self.0.join("filler")).unwrap();
        assert_eq!(io::copy(&mut io::repeat(1), &mut filler).unwrap_err().kind(), io::ErrorKind::StorageFull);
        self.free(bytes);
    }

    /// Unlike `leave_free`, this is at no moment a full disk for a gateway that runs.
    fn free(&self, bytes: u64) {
        let filler = fs::File::options().write(true).open(self.0.join("filler")).unwrap();
        filler.set_len(filler.metadata().unwrap().len() - bytes).unwrap();
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        unmount(&self.0);
    }
}

#[test]
fn a_full_disk_stops_the_gateway_and_with_room_again_nothing_is_lost() {
    if !has_its_own_mounts() {
        return;
    }
    let mut gateway = Gateway::stopped();
    let disk = SmallDisk::under(&gateway);
    gateway.serve();
    gateway.cli(&["settings", "set", "freeSpaceReserveBytes", "16MiB"]);
    let Some(mut load) = Load::on(gateway) else { return };
    let running = start_endless_command(&load.scene);
    load.during(false, |scene, traffic| {
        traffic.wait_for_answers(30);
        wait_until("the log fails", || {
            disk.leave_free(0);
            scene.gateway.trace().contains("the log cannot be written")
        });
    });
    assert_fails_closed(&load.scene, running, "No space left on device");

    let gateway = &mut load.scene.gateway;
    gateway.kill();
    disk.leave_free(0);
    let said = gateway.cli_fails(1, &["serve", "--listen", "127.0.0.1:0"]);
    assert!(said.contains("No space left") && said.contains("Free some space") && !said.contains("recover"), "{said}");
    gateway.cli(&["verify"]);

    // Below the reserve it starts, so that a person can erase.
    disk.leave_free(12 * MIB);
    gateway.serve();
    assert_refused(&load.scene.agent.exec("true"), "disk_reserve", "free space");
    disk.free(52 * MIB);
    let result = load.scene.agent.exec("true");
    assert_eq!(result["exitCode"], 0, "{result}");
    load.audit();
    drop(disk);
}
