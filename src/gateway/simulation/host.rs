//! A host that notes whatever reaches it. Its commands take any time, and its link drops at any point.

use std::time::Duration;

use secrecy::ExposeSecret;
use sshledger_events::{Stream, Time};
use tokio::{sync::mpsc, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{
    dice::{chance, one_of, pause_up_to, roll},
    notes::{Ran, note, notes},
};
use crate::{
    gateway::Permit,
    ssh::{Command, End, Exit, Progress, SshError, Target},
};

pub async fn run(
    permit: Permit,
    target: &Target,
    command: Command,
    progress: mpsc::Sender<Progress>,
    stop: CancellationToken,
) -> Result<Exit, SshError> {
    let began = Instant::now();
    let exit = |end| Ok(Exit { end, stderr_merged: false, duration: began.elapsed() });
    if chance(30) {
        stop.run_until_cancelled(pause_up_to(Duration::from_secs(1))).await;
    }
    if stop.is_cancelled() || !permit.still_holds(None) {
        return exit(End::Stopped { confirmed: true });
    } else if chance(4) {
        return Err(SshError::Dropped);
    }

    note(format!("{} runs `{}` for {}", target.connection.name, command.text, permit.call()));
    let place = notes(|notes| {
        notes.ran.push(Ran {
            call: permit.call(),
            text: command.text.clone(),
            env: command.env.iter().map(|(_, value)| value.expose_secret().to_owned()).collect(),
            connection: target.connection.name.clone(),
            user: target.connection.user.clone(),
            synced: notes.synced,
            time: Time::now(),
            stdout: String::new(),
            end: None,
            stop: Some(stop.clone()),
        });
        notes.ran.len() - 1
    });
    let limited = tokio::time::timeout(command.timeout.unwrap_or(Duration::MAX), work(place, &progress));
    let end = match stop.run_until_cancelled(limited).await {
        Some(Ok(end)) => end,
        Some(Err(_)) => End::TimedOut { confirmed: true },
        None => {
            pause_up_to(Duration::from_secs(3)).await;
            End::Stopped { confirmed: chance(90) }
        }
    };
    notes(|notes| (notes.ran[place].end, notes.ran[place].stop) = (Some(end.clone()), None));
    exit(end)
}

async fn work(place: usize, progress: &mpsc::Sender<Progress>) -> End {
    let pace = Duration::from_millis(one_of([5, 5, 200, 60_000]));
    progress.send(Progress::Started { login: 0 }).await.unwrap();
    for line in 0..roll(0..3) {
        pause_up_to(pace).await;
        let text = format!("line {line} of run {place}\n");
        progress.send(Progress::Output(Stream::Stdout, text.clone().into())).await.unwrap();
        notes(|notes| notes.ran[place].stdout += &text);
    }
    pause_up_to(pace).await;
    if chance(15) {
        tokio::time::sleep(Duration::from_secs(20)).await;
    }
    if chance(8) { End::LinkLost } else { End::Exited { code: Some(chance(15).into()), signal: None } }
}
