//! One call's side of a running command: its deadline, its stop, and where its output goes.

use std::{collections::VecDeque, future::pending, time::Duration};

use bytes::Bytes;
use sshledger_events::{AccountHome, CallId, Seq, Stream};
use sshledger_ledger::{
    LastCheck,
    hosts::{End, Progress},
};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;

const LARGEST_CHUNK: usize = 64 * 1024;

pub(super) struct Call {
    /// What sudo's own log shows for this call.
    pub name: String,
    pub stop: CancellationToken,
    /// Absent for the gateway's own scripts.
    check: Option<LastCheck>,
    timeout: Option<Duration>,
    progress: mpsc::Sender<Progress>,
    sent: Option<Instant>,
    /// The login of the link over which the command has started, or may have.
    pub login: Option<Seq>,
    /// Of a job's shell, once it has started.
    pub pid: Option<u32>,
    pub stderr_merged: bool,
    /// Holds one read from the channel at most.
    undelivered: VecDeque<Progress>,
    interruption: Option<Interruption>,
}

#[derive(Clone, Copy)]
struct Interruption {
    timed_out: bool,
    gives_up_at: Instant,
}

/// What [`Call::next`] woke for.
pub(super) enum Turn<T> {
    Host(T),
    /// The timeout or the stop has come. Once only.
    Interrupted,
    /// The host has had its time to end the command since.
    GaveUp,
}

impl Call {
    pub fn new(
        check: Option<LastCheck>,
        timeout: Option<Duration>,
        progress: mpsc::Sender<Progress>,
        stop: CancellationToken,
    ) -> Self {
        let undelivered = VecDeque::new();
        let name = name_for_sudo(check.as_ref().map(LastCheck::call));
        Self {
            name,
            stop,
            check,
            timeout,
            progress,
            sent: None,
            login: None,
            pid: None,
            stderr_merged: false,
            undelivered,
            interruption: None,
        }
    }

    /// To be asked when the channel is ready, with no wait between the answer and sending the command.
    pub fn may_start(&self, home: Option<&AccountHome>) -> bool {
        !self.stop.is_cancelled() && self.check.as_ref().is_none_or(|check| check.passes(home))
    }

    /// Starts the clock.
    pub fn sending(&mut self) {
        self.sent = Some(Instant::now());
    }

    /// The command has started, or may have.
    pub fn announce(&mut self, login: Seq) {
        if self.login.replace(login).is_none() {
            self.undelivered.push_back(Progress::Started { login });
        }
    }

    pub fn output(&mut self, stream: Stream, mut bytes: Bytes) {
        while !bytes.is_empty() {
            self.undelivered.push_back(Progress::Output(stream, bytes.split_to(bytes.len().min(LARGEST_CHUNK))));
        }
    }

    /// Delivers output, then waits for `host`. Neither a flood nor a slow listener delays the interruption.
    pub async fn next<T>(&mut self, host: impl Future<Output = T>, time_limit: Duration) -> Turn<T> {
        let Self { progress, undelivered, stop, interruption, .. } = self;
        let deadline = match interruption {
            Some(interruption) => Some(interruption.gives_up_at),
            None => self.sent.zip(self.timeout).and_then(|(sent, timeout)| sent.checked_add(timeout)),
        };
        let timed_out = tokio::select! {
            biased;
            () = stop.cancelled(), if interruption.is_none() => false,
            () = reach(deadline) => true,
            event = async { deliver(progress, undelivered).await; host.await } => return Turn::Host(event),
        };
        if interruption.is_some() {
            return Turn::GaveUp;
        }
        *interruption = Some(Interruption { timed_out, gives_up_at: Instant::now() + time_limit });
        Turn::Interrupted
    }

    pub fn is_interrupted(&self) -> bool {
        self.interruption.is_some()
    }

    pub fn has_timed_out(&self) -> bool {
        self.interruption.is_some_and(|interruption| interruption.timed_out)
    }

    pub fn interrupted(&self, confirmed: bool) -> End {
        match self.interruption {
            Some(Interruption { timed_out: true, .. }) => End::TimedOut { confirmed },
            _ => End::Stopped { confirmed },
        }
    }

    /// Delivers what is left, and gives the time since the command was sent.
    pub async fn finish(mut self) -> Duration {
        let duration = self.sent.map_or(Duration::ZERO, |sent| sent.elapsed());
        deliver(&self.progress, &mut self.undelivered).await;
        duration
    }
}

/// What sudo's own log shows. None is for the gateway's own steps.
pub(super) fn name_for_sudo(call: Option<CallId>) -> String {
    call.map_or("sshledger".into(), |call| format!("sshledger-call-{call}"))
}

/// Cancel-safe. Without a listener, output is dropped.
async fn deliver(progress: &mpsc::Sender<Progress>, undelivered: &mut VecDeque<Progress>) {
    while !undelivered.is_empty() {
        let room = progress.reserve().await;
        if let (Some(message), Ok(room)) = (undelivered.pop_front(), room) {
            room.send(message);
        }
    }
}

pub(super) async fn reach(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => pending().await,
    }
}
