//! One logged-in SSH connection, and the room on it for channels.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use parking_lot::Mutex;
use sshledger_events::{Seq, SshLogin};
use tokio::{sync::Notify, time::Instant};

use super::{channel::Channel, dial::Doorman};

pub(super) type Handle = russh::client::Handle<Doorman>;

pub(super) const KEEPALIVE: Duration = Duration::from_secs(5);
/// OpenSSH's default for `MaxSessions`.
const MOST_CHANNELS: usize = 10;
/// russh keeps about 2 KB of each channel that we close before the host does, until the link ends. A busy link would
/// never end by itself.
pub(super) const CHANNELS_IN_A_LIFE: usize = 2000;
/// A refusal may have been due to a session that was slow to end, so what it taught is forgotten again.
const LIMIT_MEMORY: Duration = Duration::from_secs(30);

/// A link outlasts its certificate, and with that a host's trust in the authority.
const CERTIFIED_LIFE: Duration = Duration::from_secs(15 * 60);

pub(super) struct Link {
    pub handle: Arc<Handle>,
    pub seq: Seq,
    pub login: SshLogin,
    pub openssh: bool,
    /// Channels that are carrying much output, behind which others would queue.
    pub floods: AtomicUsize,
    born: Instant,
    heard: Arc<Mutex<Instant>>,
    room: Mutex<Room>,
}

struct Room {
    /// Slots given out, and those of them whose channel the host has opened.
    taken: usize,
    open: usize,
    ever_taken: usize,
    limit: Option<(usize, Instant)>,
    last_used: Instant,
}

/// The right to one channel on a link.
pub(super) struct Slot {
    pub link: Arc<Link>,
    open: bool,
    freed: Arc<Notify>,
}

pub(super) enum NotOpened {
    /// `alone`: although we had no other channel on the link.
    Refused {
        alone: bool,
    },
    LinkLost,
}

impl Link {
    pub fn new(handle: Handle, seq: Seq, login: SshLogin, openssh: bool, heard: Arc<Mutex<Instant>>) -> Self {
        let room = Mutex::new(Room { taken: 0, open: 0, ever_taken: 0, limit: None, last_used: Instant::now() });
        Self {
            handle: Arc::new(handle),
            seq,
            login,
            openssh,
            floods: AtomicUsize::new(0),
            born: Instant::now(),
            heard,
            room,
        }
    }

    pub fn is_alive(&self) -> bool {
        !self.handle.is_closed()
    }

    /// False once a keepalive's answer is overdue.
    pub fn is_answering(&self) -> bool {
        self.is_alive() && self.heard.lock().elapsed() < KEEPALIVE + Duration::from_secs(2)
    }

    pub fn is_worn_out(&self) -> bool {
        self.room.lock().ever_taken >= CHANNELS_IN_A_LIFE
    }

    /// Its calls run to their end, and it takes no more.
    pub fn is_too_old(&self, now: Instant) -> bool {
        self.login.serial.is_some() && now.duration_since(self.born) >= CERTIFIED_LIFE
    }

    pub fn is_flooded(&self) -> bool {
        self.floods.load(SeqCst) > 0
    }

    pub fn idle_for(&self, now: Instant) -> Duration {
        let room = self.room.lock();
        if room.taken == 0 { now.duration_since(room.last_used) } else { Duration::ZERO }
    }

    pub fn take_slot(self: &Arc<Self>, freed: &Arc<Notify>) -> Option<Slot> {
        let mut room = self.room.lock();
        let limit = room.limit.filter(|(_, learnt)| learnt.elapsed() < LIMIT_MEMORY);
        (room.taken < limit.map_or(MOST_CHANNELS, |(limit, _)| limit)).then(|| {
            room.taken += 1;
            room.ever_taken += 1;
            Slot { link: self.clone(), open: false, freed: freed.clone() }
        })
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let handle = self.handle.clone();
        in_background(async move {
            let _ = handle.disconnect(russh::Disconnect::ByApplication, "", "").await;
        });
    }
}

impl Slot {
    /// In a task of its own: if the caller gave up halfway, nobody would close the channel.
    pub async fn open(self) -> Result<Channel, NotOpened> {
        tokio::spawn(self.request_channel()).await.unwrap_or(Err(NotOpened::LinkLost))
    }

    async fn request_channel(mut self) -> Result<Channel, NotOpened> {
        // A host frees a session a moment after we close it, so one refusal says little.
        for pause_ms in [1, 10, 0] {
            match self.link.handle.channel_open_session().await {
                Ok(channel) => {
                    self.open = true;
                    self.link.room.lock().open += 1;
                    return Ok(Channel::new(channel, self));
                }
                Err(russh::Error::ChannelOpenFailure(_)) => tokio::time::sleep(Duration::from_millis(pause_ms)).await,
                Err(_) => return Err(NotOpened::LinkLost),
            }
        }
        let mut room = self.link.room.lock();
        room.limit = Some((room.open.max(1), Instant::now()));
        Err(NotOpened::Refused { alone: room.taken == 1 })
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut room = self.link.room.lock();
        room.taken -= 1;
        room.open -= usize::from(self.open);
        room.last_used = Instant::now();
        self.freed.notify_one();
    }
}

/// For `Drop`, which may also run when the runtime is gone, and the links with it.
pub(super) fn in_background(task: impl Future<Output = ()> + Send + 'static) {
    if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        runtime.spawn(task);
    }
}
