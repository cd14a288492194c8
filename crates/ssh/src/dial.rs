//! Making a link: connect, check the host's key, log in, and have that recorded.

use std::{
    collections::HashMap,
    net::SocketAddr,
    path::PathBuf,
    sync::{Arc, Weak},
    time::{Duration, SystemTime},
};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use russh::{AlgorithmKind, client, keys::PublicKeyOrCertificate};
use sshledger_events::{ConnectionId, HostKey, SshLogin};
use sshledger_ledger::hosts::{LinkRecorder, LoginSecret, SshError, Target, excerpt};
use tokio::{
    io::BufReader,
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, sleep, timeout},
};
use tokio_util::io::InspectReader;

use super::{
    link::{Handle, KEEPALIVE, Link},
    login, trust, wire,
    wire::Wire,
};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(15);
const LOGIN_TIMEOUT: Duration = Duration::from_secs(30);
/// OpenSSH begins to drop clients at ten that have not logged in yet, ours and others'; Dropbear at five from one address.
const LOGINS_AT_ONCE: usize = 4;
/// The waits before trying again when a server hangs up at once, as a crowded one does.
const PAUSES_MS: [u64; 5] = [50, 150, 400, 800, 1600];

/// What a host may send on one channel in a round trip. A flood that is held up costs four times this in memory.
const COMMAND_WINDOW: u32 = 512 << 10;
const BULK_WINDOW: u32 = 4 << 20;

/// A server: the jump host in front of it, its name and its port.
type Door = (Option<ConnectionId>, String, u16);

#[derive(Clone)]
pub(super) struct Dialer {
    recorder: Arc<dyn LinkRecorder>,
    agent_socket: Option<PathBuf>,
    doors: Arc<Mutex<HashMap<Door, Weak<Semaphore>>>>,
    window: u32,
}

/// A host whose key has been judged, and that has been told nothing yet.
struct Greeted {
    handle: Result<Handle, SshError>,
    seen: Seen,
    source: Option<SocketAddr>,
    heard: Arc<Mutex<Instant>>,
    _turn: Option<OwnedSemaphorePermit>,
}

#[derive(Default)]
struct Seen {
    key: Option<HostKey>,
    refusal: Option<SshError>,
    openssh: bool,
}

impl Dialer {
    pub fn new(recorder: Arc<dyn LinkRecorder>, agent_socket: Option<PathBuf>) -> Self {
        Self { recorder, agent_socket, doors: Arc::default(), window: COMMAND_WINDOW }
    }

    pub fn for_bulk(&self) -> Self {
        Self { window: BULK_WINDOW, ..self.clone() }
    }

    /// Boxed, because a jump host is dialled in the same way.
    pub fn dial<'a>(&'a self, target: &'a Target) -> BoxFuture<'a, Result<Arc<Link>, SshError>> {
        Box::pin(async move {
            let connection = &target.connection;
            let Greeted { handle, seen, source, heard, _turn } = self.greet(target).await?;
            if let (Some(refusal), Some(offered)) = (seen.refusal, &seen.key) {
                self.recorder.host_key_refused(connection.id, offered.clone());
                return Err(refusal);
            }
            let mut handle = handle?;
            let host_key = seen.key.ok_or_else(|| handshake_failed(target, &"the host showed no key"))?;
            let logged_in = timeout(LOGIN_TIMEOUT, login::log_in(&mut handle, target, self.agent_socket.as_deref()));
            let logged_in = logged_in.await.map_err(|_| handshake_failed(target, &"the login timed out"))??;
            let login = SshLogin {
                host: connection.host.clone(),
                port: connection.port,
                user: connection.user.clone(),
                source_address: source.map(|source| source.ip().to_string()),
                source_port: source.map(|source| source.port()),
                method: logged_in.method.into(),
                host_key_fingerprint: host_key.fingerprint.clone(),
                client_key_fingerprint: logged_in.key_fingerprint,
            };
            let seq = self.recorder.logged_in(connection.id, login.clone()).ok_or(SshError::NotRecorded)?;
            Ok(Arc::new(Link::new(handle, seq, login, seen.openssh, heard)))
        })
    }

    pub async fn offered_key(&self, target: &Target) -> Result<HostKey, SshError> {
        let greeted = self.greet(&Target { credentials: LoginSecret::Unset, ..target.clone() }).await?;
        let failure = greeted.handle.err().unwrap_or_else(|| handshake_failed(target, &"the host showed no key"));
        greeted.seen.key.ok_or(failure)
    }

    async fn greet(&self, target: &Target) -> Result<Greeted, SshError> {
        let jump = match &target.jump {
            Some(jump) => Some(self.dial(jump).await.map_err(|cause| at_jump_host(jump, cause))?),
            None => None,
        };
        let door = self.door(target);
        let mut pauses = PAUSES_MS.into_iter();
        loop {
            let turn = door.clone().acquire_owned().await.ok();
            let (wire, source) = match &jump {
                Some(link) => (tunnel(link, target).await?, None),
                None => wire::connect(&target.connection.host, target.connection.port).await?,
            };
            let (seen, heard) = (Arc::<Mutex<Seen>>::default(), Arc::new(Mutex::new(Instant::now())));
            let noted = heard.clone();
            let wire = BufReader::new(InspectReader::new(wire, move |_| *noted.lock() = Instant::now()));
            let doorman = Doorman { target: Some(target.clone()), seen: seen.clone() };
            let handshake =
                timeout(HANDSHAKE_TIMEOUT, client::connect_stream(config(target, self.window), wire, doorman)).await;
            let handshake = handshake.map_err(|_| handshake_failed(target, &"the host did not answer in time"))?;
            let seen = std::mem::take(&mut *seen.lock());
            let hung_up =
                matches!(handshake, Err(russh::Error::Disconnect | russh::Error::IO(_))) && seen.key.is_none();
            match pauses.next().filter(|_| hung_up) {
                Some(pause) => sleep(Duration::from_millis(rand::random_range(pause / 2..pause * 3 / 2))).await,
                None => {
                    let handle = handshake.map_err(|error| explain(target, error));
                    return Ok(Greeted { handle, seen, source, heard, _turn: turn });
                }
            }
        }
    }

    fn door(&self, target: &Target) -> Arc<Semaphore> {
        let jump = target.jump.as_ref().map(|jump| jump.connection.id);
        let mut doors = self.doors.lock();
        doors.retain(|_, door| door.strong_count() > 0);
        let entry = doors.entry((jump, target.connection.host.clone(), target.connection.port)).or_default();
        let door = entry.upgrade().unwrap_or_else(|| Arc::new(Semaphore::new(LOGINS_AT_ONCE)));
        *entry = Arc::downgrade(&door);
        door
    }
}

/// Judges the host's key during the handshake. russh itself refuses a key that changes later.
pub(super) struct Doorman {
    /// Given up after use, so that a link keeps no secret.
    target: Option<Target>,
    seen: Arc<Mutex<Seen>>,
}

impl client::Handler for Doorman {
    type Error = russh::Error;

    async fn check_server_key(&mut self, presented: &PublicKeyOrCertificate) -> Result<bool, Self::Error> {
        let Some(target) = self.target.take() else { return Ok(false) };
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let mut seen = self.seen.lock();
        seen.key = sshledger_keys::host_key(presented.public_key().key_data(), false).ok();
        seen.refusal = trust::judge(&target, presented, now).err();
        Ok(seen.refusal.is_none())
    }

    async fn kex_done(
        &mut self,
        _secret: Option<&[u8]>,
        _names: &russh::Names,
        session: &mut client::Session,
    ) -> Result<(), Self::Error> {
        self.seen.lock().openssh = session.remote_sshid().starts_with(b"SSH-2.0-OpenSSH");
        Ok(())
    }
}

fn config(target: &Target, window: u32) -> Arc<client::Config> {
    let mut config = client::Config::default();
    config.client_id = russh::SshId::Standard(concat!("SSH-2.0-sshledger_", env!("CARGO_PKG_VERSION")).into());
    config.window_size = window;
    config.preferred = trust::algorithms(target);
    // A link is given up after 20 s of silence.
    config.keepalive_interval = Some(KEEPALIVE);
    config.keepalive_max = 3;
    // Keepalives are not sent during a handshake, nor while a write is stuck.
    config.inactivity_timeout = Some(Duration::from_secs(25));
    Arc::new(config)
}

async fn tunnel(jump: &Arc<Link>, target: &Target) -> Result<Box<dyn Wire>, SshError> {
    let (host, port) = (&target.connection.host, target.connection.port);
    let opening = jump.handle.channel_open_direct_tcpip(host, port.into(), "127.0.0.1", 0);
    let cause = match timeout(wire::CONNECT_TIMEOUT, opening).await {
        Ok(Ok(channel)) => return Ok(wire::holding(channel.into_stream(), jump.clone())),
        Ok(Err(russh::Error::ChannelOpenFailure(russh::ChannelOpenFailure::AdministrativelyProhibited))) => {
            "the jump host does not allow forwarding to it"
        }
        _ => "the jump host could not reach it",
    };
    Err(SshError::Unreachable { address: wire::address(host, port), cause: cause.into() })
}

fn explain(target: &Target, error: russh::Error) -> SshError {
    let russh::Error::NoCommonAlgo { kind, theirs, .. } = error else { return handshake_failed(target, &error) };
    let kind = match kind {
        AlgorithmKind::Kex => "key exchange",
        AlgorithmKind::Key => "host key",
        AlgorithmKind::Cipher => "cipher",
        AlgorithmKind::Compression => "compression",
        AlgorithmKind::Mac => "MAC",
    };
    SshError::NoCommonAlgorithm { kind, offered: excerpt(theirs.join(", ").as_bytes()) }
}

pub(super) fn handshake_failed(target: &Target, cause: &dyn std::fmt::Display) -> SshError {
    let address = wire::address(&target.connection.host, target.connection.port);
    SshError::Handshake { address, cause: excerpt(cause.to_string().as_bytes()) }
}

fn at_jump_host(jump: &Target, cause: SshError) -> SshError {
    SshError::Jump { name: jump.connection.name.clone(), cause: Box::new(cause) }
}
