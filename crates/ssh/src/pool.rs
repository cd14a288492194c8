//! The links of one account on one host, and the shells kept ready on them.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use parking_lot::Mutex;
use sshledger_events::Connection;
use sshledger_ledger::hosts::{SshError, Target};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};

use super::{
    channel::Channel,
    dial::Dialer,
    job::cancel::Cancels,
    link::{Link, NotOpened, Slot},
    shell::Shell,
    sudo::Habits,
    wire::Wire,
};

const MOST_LINKS: usize = 16;
const READY_SHELLS: usize = 2;
const READY_LIFE: Duration = Duration::from_secs(60);
const SPARE_LINK_LIFE: Duration = Duration::from_secs(60);
const LAST_LINK_LIFE: Duration = Duration::from_secs(300);
const LONGEST_WAIT: Duration = Duration::from_secs(120);
/// After a failed login, while other links still work. Trying more often could lock the account.
const GROWTH_PAUSE: Duration = Duration::from_secs(60);
/// Links that may fail one call before it gives up.
const STRIKES: usize = 4;
const FALSE_STARTS: usize = 50;

pub(super) struct Pool {
    dialer: Arc<Dialer>,
    state: Mutex<State>,
    /// Waiting calls queue here, and only the first of them listens to `changed`.
    queue: tokio::sync::Mutex<()>,
    changed: Arc<Notify>,
    pub sudo_habits: Mutex<Habits>,
    pub cancels: Cancels,
}

#[derive(Default)]
struct State {
    links: Vec<Arc<Link>>,
    /// One login at a time: a crowd of calls shares its outcome, and cannot trip `MaxStartups`.
    dialling: bool,
    failure: Option<(Instant, SshError)>,
    ready: VecDeque<Shell>,
    warming: usize,
    retired: bool,
}

enum Found<T> {
    Ready(T),
    Slot(Slot),
}

enum Opened<T> {
    Ready(T),
    Channel(Channel),
}

impl Pool {
    pub fn new(dialer: Arc<Dialer>) -> Arc<Self> {
        Arc::new(Self {
            dialer,
            state: Mutex::default(),
            queue: Default::default(),
            changed: Arc::default(),
            sudo_habits: Mutex::default(),
            cancels: Cancels::default(),
        })
    }

    pub async fn channel(self: &Arc<Self>, target: &Target) -> Result<Channel, SshError> {
        let (Opened::Ready(channel) | Opened::Channel(channel)) = self.open(target, |_| None).await?;
        Ok(channel)
    }

    /// A ready shell if there is one, and then also `true`.
    pub async fn shell(self: &Arc<Self>, target: &Target) -> Result<(Shell, bool), SshError> {
        let channel = match self.open(target, State::take_ready).await? {
            Opened::Ready(shell) => return Ok((shell, true)),
            Opened::Channel(channel) => channel,
        };
        match Shell::start(channel, &target.connection, false).await {
            Err(SshError::NoSession) => Ok((self.fresh_shell(target, false).await?, false)),
            started => Ok((started?, false)),
        }
    }

    pub async fn fresh_shell(self: &Arc<Self>, target: &Target, terminal: bool) -> Result<Shell, SshError> {
        self.start(target, |channel| Shell::start(channel, &target.connection, terminal)).await
    }

    /// `None` if the host has no such subsystem. Dropping the stream closes the channel.
    pub async fn subsystem(self: &Arc<Self>, target: &Target, name: &str) -> Result<Option<Box<dyn Wire>>, SshError> {
        self.start(target, |channel| channel.subsystem(name)).await
    }

    /// Dropbear 2022.83 closes a channel on which nothing runs yet, whenever the process of another one exits.
    pub async fn start<T, F>(self: &Arc<Self>, target: &Target, start: impl Fn(Channel) -> F) -> Result<T, SshError>
    where
        F: Future<Output = Result<T, SshError>>,
    {
        for _ in 0..FALSE_STARTS {
            match start(self.channel(target).await?).await {
                Err(SshError::NoSession) => {}
                started => return started,
            }
        }
        Err(SshError::NoSession)
    }

    /// Starts shells for the next calls, in room that nobody waits for. It never logs in.
    pub fn warm(self: &Arc<Self>, connection: &Connection) {
        let mut state = self.state.lock();
        while !state.retired && state.ready.len() + state.warming < READY_SHELLS && self.queue.try_lock().is_ok() {
            let Some(slot) = state.take_slot(&self.changed) else { return };
            let (pool, connection, in_a_hurry) = (self.clone(), connection.clone(), state.ready.is_empty());
            state.warming += 1;
            tokio::spawn(async move {
                if !in_a_hurry {
                    // On a small host, a starting shell would take the processor from the call that is just ending.
                    sleep(Duration::from_millis(2)).await;
                }
                let shell = pool.start_spare(slot, &connection).await;
                let mut state = pool.state.lock();
                state.warming -= 1;
                if !state.retired {
                    state.ready.extend(shell);
                }
                pool.changed.notify_one();
            });
        }
    }

    async fn start_spare(&self, slot: Slot, connection: &Connection) -> Option<Shell> {
        let link = slot.link.clone();
        let start = async |slot: Slot| Some(Shell::start(slot.open().await.ok()?, connection, false).await);
        match start(slot).await? {
            // The call that has just ended is what makes Dropbear do that: see `start`.
            Err(SshError::NoSession) => start(link.take_slot(&self.changed)?).await?.ok(),
            started => started.ok(),
        }
    }

    /// When one shell or link has died, so may the others have. A new channel finds that out at no risk.
    pub fn discard_ready(&self) {
        self.state.lock().ready.clear();
    }

    /// Each link closes as soon as its last call has ended.
    pub fn retire(&self) {
        let mut state = self.state.lock();
        state.retired = true;
        state.ready.clear();
        state.links.clear();
        self.changed.notify_one();
    }

    /// Lets go of what has been idle for long. False if nothing is left.
    pub fn sweep(&self, now: Instant) -> bool {
        let mut state = self.state.lock();
        state.ready.retain_mut(|shell| now.duration_since(shell.born) < READY_LIFE && shell.is_alive());
        state.ready.retain(|shell| !shell.link().is_too_old(now));
        state.links.retain(|link| !link.is_too_old(now));
        let mut life = LAST_LINK_LIFE;
        state
            .links
            .retain(|link| link.is_alive() && link.idle_for(now) < std::mem::replace(&mut life, SPARE_LINK_LIFE));
        !state.links.is_empty()
    }

    #[cfg(test)]
    pub fn ready_shells(&self) -> (usize, usize) {
        let state = self.state.lock();
        (state.ready.len(), state.warming)
    }

    /// Opening a channel runs nothing, so it can be tried again freely.
    async fn open<T>(
        self: &Arc<Self>,
        target: &Target,
        ready: fn(&mut State) -> Option<T>,
    ) -> Result<Opened<T>, SshError> {
        let opening = async {
            let mut strikes = 0;
            loop {
                let slot = match self.find(target, ready).await? {
                    Found::Ready(ready) => return Ok(Opened::Ready(ready)),
                    Found::Slot(slot) => slot,
                };
                let link = slot.link.clone();
                let failure = match slot.open().await {
                    Ok(channel) => return Ok(Opened::Channel(channel)),
                    Err(NotOpened::Refused { alone: false }) => continue,
                    Err(NotOpened::Refused { alone: true }) => SshError::NoSession,
                    Err(NotOpened::LinkLost) => SshError::Dropped,
                };
                self.state.lock().links.retain(|other| !Arc::ptr_eq(other, &link));
                self.changed.notify_one();
                strikes += 1;
                if strikes == STRIKES {
                    return Err(failure);
                }
            }
        };
        timeout(LONGEST_WAIT, opening).await.unwrap_or(Err(SshError::NoSession))
    }

    async fn find<T>(
        self: &Arc<Self>,
        target: &Target,
        ready: fn(&mut State) -> Option<T>,
    ) -> Result<Found<T>, SshError> {
        let asked = Instant::now();
        let _first_in_line = self.queue.lock().await;
        loop {
            {
                let mut state = self.state.lock();
                state.links.retain(|link| link.is_alive() && !link.is_worn_out());
                let found = ready(&mut state).map(Found::Ready);
                if let Some(found) = found.or_else(|| state.take_slot(&self.changed).map(Found::Slot)) {
                    if state.links.iter().all(|link| link.is_flooded()) {
                        self.grow(&mut state, target);
                    }
                    return Ok(found);
                }
                let failure = state.failure.as_ref().filter(|(when, _)| *when >= asked && !state.is_answering());
                if let Some((_, error)) = failure {
                    return Err(error.clone());
                }
                // A ready shell that this call cannot use gives up its room.
                if state.ready.pop_front().is_none() {
                    self.grow(&mut state, target);
                }
            }
            // Room also comes with time, as limits and pauses lapse.
            let _ = timeout(Duration::from_secs(1), self.changed.notified()).await;
        }
    }

    fn grow(self: &Arc<Self>, state: &mut State, target: &Target) {
        let paused = state.failure.as_ref().is_some_and(|(when, _)| when.elapsed() < GROWTH_PAUSE);
        if state.dialling || state.links.len() >= MOST_LINKS || (paused && state.is_answering()) {
            return;
        }
        state.dialling = true;
        let (pool, target) = (self.clone(), target.clone());
        tokio::spawn(async move {
            let dialled = pool.dialer.dial(&target).await;
            let mut state = pool.state.lock();
            state.dialling = false;
            state.failure = dialled.map(|link| state.links.push(link)).err().map(|error| (Instant::now(), error));
            pool.changed.notify_one();
        });
    }
}

impl State {
    fn is_answering(&self) -> bool {
        self.links.iter().any(|link| link.is_answering())
    }

    fn take_ready(&mut self) -> Option<Shell> {
        let quiet_link = self.links.iter().any(|link| !link.is_flooded());
        while let Some(mut shell) = self.ready.pop_front() {
            if shell.is_alive() && !(quiet_link && shell.link().is_flooded()) {
                return Some(shell);
            }
        }
        None
    }

    /// Fills the oldest links first, so that the others fall idle.
    fn take_slot(&self, freed: &Arc<Notify>) -> Option<Slot> {
        let with_flood = |flooded: bool| self.links.iter().filter(move |link| link.is_flooded() == flooded);
        with_flood(false)
            .chain(with_flood(true))
            .filter(|link| link.is_answering())
            .find_map(|link| link.take_slot(freed))
    }
}
