//! OpenSSH's programs through the gateway, and straight to the host.

use std::{fs, process::Command, thread};

use crate::{
    Times,
    calls::{PAUSE, host},
    contenders::{Contender, gateway_to, open_ssh},
    judged_row,
    support::*,
};

const CALLS: usize = 200;
const COPIES: usize = 5;

pub fn run() {
    let host = host();
    let (_gateway, agent) = gateway_to(&host, host.port());
    let client = SshClient::of(&agent).unwrap();
    let through = |program: &str| {
        let mut command = Command::new(program);
        command.arg("-F").arg(client.path("config")).envs(client.variables.clone());
        command
    };
    let (direct, socket) = (Contender::control_master(&host, host.port()), client.path("control"));
    let mut master = through("ssh").arg("-MNS").arg(&socket).arg("web").spawn().unwrap();
    wait_until("the master is up", || socket.exists());
    let [mut theirs, mut shared, mut fresh] = [(); 3].map(|()| Times::default());
    for _ in 0..CALLS {
        thread::sleep(PAUSE);
        theirs.add(|| (direct.run)("true").unwrap());
        thread::sleep(PAUSE);
        shared.add(|| drop(succeeds(through("ssh").arg("-nS").arg(&socket).args(["web", "true"]))));
        thread::sleep(PAUSE);
        fresh.add(|| drop(succeeds(through("ssh").args(["-n", "web", "true"]))));
    }
    master.kill().and_then(|()| master.wait()).unwrap();
    for (how, ours) in [("with a new connection to it", fresh), ("over a ControlMaster to it", shared)] {
        let (work, ratio) = (format!("`ssh HOST true` through the gateway, {how}"), ours.ratio_to(&theirs));
        let others = format!("ControlMaster to the host {}", theirs.median());
        judged_row(&work, format!("{} ({ratio:.2} ×)", ours.median()), others, "1.5 × ControlMaster", ratio <= 1.5);
    }

    let mut content = vec![0u8; 256 << 20];
    rand::fill(&mut content[..]);
    let (local, remote) = (host.path("local"), host.home().join("remote"));
    for place in [&local, &remote] {
        fs::write(place, &content).and_then(|()| fs::File::open(place)?.sync_all()).unwrap();
    }
    for (direction, copy) in [("up", host.home().join("copy")), ("down", host.path("copy"))] {
        let [mut ours, mut theirs] = [(); 2].map(|()| Times::default());
        for _ in 0..COPIES {
            for (times, mut scp, name) in
                [(&mut ours, through("scp"), "web"), (&mut theirs, open_ssh("scp", &host, host.port()), "host")]
            {
                match direction {
                    "up" => scp.arg(&local).arg(format!("{name}:{}", copy.display())),
                    _ => scp.arg(format!("{name}:{}", remote.display())).arg(&copy),
                };
                times.add(|| drop(succeeds(&mut scp)));
                assert_eq!(fs::metadata(&copy).unwrap().len(), 256 << 20);
                fs::remove_file(&copy).unwrap();
            }
        }
        let (work, ratio) = (format!("`scp` of 256 MiB {direction} through the gateway"), ours.ratio_to(&theirs));
        judged_row(
            &work,
            format!("{} ({ratio:.2} ×)", ours.median()),
            format!("scp {}", theirs.median()),
            "2 × scp",
            ratio <= 2.0,
        );
    }
}
