//! A host that notes whatever reaches it. Its commands take any time, and its link drops at any point.

mod files;
pub mod jobs;

use std::time::Duration;

use async_trait::async_trait;
use secrecy::ExposeSecret;
use sshledger_events::{AccountHome, CallId, ConnectionId, HostKey, Stream, Time};
use sshledger_ledger::{
    Permit,
    hosts::{
        CancelJob, Check, Command, End, Exit, FileAccess, FileError, Hosts, JobReport, JobStart, PathLookup, Progress,
        RemoteFile, SshError, StartJob, Target,
    },
};
use tokio::{sync::mpsc, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{
    dice::{chance, one_of, pause_up_to, roll},
    notes::{Ran, note, notes},
};

pub struct SimulatedHosts;

#[async_trait]
impl Hosts for SimulatedHosts {
    async fn run(
        &self,
        permit: Permit<Command>,
        progress: mpsc::Sender<Progress>,
        stop: CancellationToken,
    ) -> Result<Exit, SshError> {
        run(permit, progress, stop).await
    }

    async fn start_job(&self, permit: Permit<StartJob>, stop: CancellationToken) -> Result<Option<JobStart>, SshError> {
        jobs::start(permit, stop).await
    }

    async fn cancel_job(&self, permit: Permit<CancelJob>) -> Result<bool, SshError> {
        jobs::cancel(permit).await
    }

    async fn open_file(&self, permit: Permit<FileAccess>) -> Result<Box<dyn RemoteFile>, FileError> {
        files::open(permit).await
    }

    async fn look_up(&self, _: &Target, path: &str, _: bool, _: bool) -> Result<Box<dyn PathLookup>, FileError> {
        files::look_up(path).await
    }

    async fn home(&self, _: &Target) -> Result<Option<AccountHome>, SshError> {
        Ok(None)
    }

    async fn check_sudo(&self, _: &Target, _: &Command) -> Result<(), SshError> {
        reach().await
    }

    async fn find_by_profile(&self, _: &Target, _: &str) -> Option<String> {
        None
    }

    async fn look_at_job(&self, _: &Target, job: CallId, offset: u64, length: u64) -> Result<JobReport, SshError> {
        jobs::look(job, offset, length).await
    }

    async fn clear_job(&self, _: &Target, job: CallId) -> Result<(), SshError> {
        jobs::clear(job).await
    }

    async fn remove_temporary(&self, _: &Target, _: CallId, _: &str, _: bool) -> Result<(), FileError> {
        Ok(reach().await?)
    }

    async fn offered_key(&self, _: &Target) -> Result<HostKey, SshError> {
        Err(SshError::Dropped)
    }

    async fn check(&self, _: &Target) -> Check {
        Check::default()
    }

    fn disconnect(&self, _: ConnectionId) {}
}

/// Takes a while, and sometimes fails before anything is sent.
async fn reach() -> Result<(), SshError> {
    if chance(30) {
        pause_up_to(Duration::from_secs(1)).await;
    }
    if chance(4) { Err(SshError::Dropped) } else { Ok(()) }
}

/// Notes that something has reached the host, and gives its place among those that have.
fn note_run(target: &Target, call: CallId, command: &Command, stop: Option<CancellationToken>) -> usize {
    note(format!("{} runs `{}` for {call}", target.connection.name, command.text));
    notes(|notes| {
        notes.ran.push(Ran {
            call,
            text: command.text.clone(),
            env: command.env.iter().map(|(_, value)| value.expose_secret().to_owned()).collect(),
            connection: target.connection.name.clone(),
            user: target.connection.user.clone(),
            synced: notes.synced,
            time: Time::now(),
            stdout: String::new(),
            end: None,
            stop,
        });
        notes.ran.len() - 1
    })
}

async fn run(
    permit: Permit<Command>,
    progress: mpsc::Sender<Progress>,
    stop: CancellationToken,
) -> Result<Exit, SshError> {
    let (target, command, check) = permit.spend();
    let began = Instant::now();
    let exit = |end| Ok(Exit { end, stderr_merged: false, duration: began.elapsed() });
    if chance(30) {
        stop.run_until_cancelled(pause_up_to(Duration::from_secs(1))).await;
    }
    if stop.is_cancelled() || !check.passes(None) {
        return exit(End::Stopped { confirmed: true });
    } else if chance(4) {
        return Err(SshError::Dropped);
    }

    let place = note_run(&target, check.call(), &command, Some(stop.clone()));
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
