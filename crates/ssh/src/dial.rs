//! Making a link: connect, check the host's key, log in, and have that recorded.

use std::{
    net::SocketAddr,
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures::future::{BoxFuture, OptionFuture};
use parking_lot::Mutex;
use russh::{AlgorithmKind, client, keys::PublicKeyOrCertificate};
use sshledger_events::{ConnectionId, HostKey, SshLogin};
use sshledger_ledger::hosts::{LinkRecorder, LoginSecret, SshError, Target, excerpt, proxy_command};
use tokio::{
    io::BufReader,
    time::{Instant, sleep, timeout},
};
use tokio_util::io::InspectReader;

use super::{
    backoff::{Attempt, Backoff, NO_LOGIN_PENALTY, REFUSAL_PENALTY, gives_penalties},
    link::{Handle, KEEPALIVE, Link},
    login, proxy, trust, wire,
    wire::Wire,
};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(15);
const LOGIN_TIMEOUT: Duration = Duration::from_secs(30);
/// Of what a server sends first, to explain a handshake that fails before the server has named itself.
const GREETING_BYTES: usize = 256;
/// The waits before trying again when a server hangs up at once, as a crowded one does.
const PAUSES_MS: [u64; 5] = [50, 150, 400, 800, 1600];

/// What a host may send on one channel in a round trip. A flood that is held up costs four times this in memory.
const COMMAND_WINDOW: u32 = 512 << 10;
const BULK_WINDOW: u32 = 4 << 20;

#[derive(Clone)]
pub(super) struct Dialer {
    recorder: Arc<dyn LinkRecorder>,
    agent_socket: Option<PathBuf>,
    backoff: Arc<Backoff>,
    window: u32,
}

/// A host whose key has been judged, and that has been told nothing yet.
struct Greeted {
    handle: Result<Handle, SshError>,
    seen: Seen,
    source: Option<SocketAddr>,
    heard: Arc<Mutex<Instant>>,
}

#[derive(Default)]
struct Seen {
    key: Option<HostKey>,
    refusal: Option<SshError>,
    openssh: bool,
    /// Its first bytes.
    greeting: Vec<u8>,
}

impl Dialer {
    pub fn new(recorder: Arc<dyn LinkRecorder>, agent_socket: Option<PathBuf>) -> Self {
        Self { recorder, agent_socket, backoff: Arc::default(), window: COMMAND_WINDOW }
    }

    pub fn for_bulk(&self) -> Self {
        Self { window: BULK_WINDOW, ..self.clone() }
    }

    pub fn end_pauses(&self, connection: ConnectionId) {
        self.backoff.end_pauses(connection);
    }

    /// Boxed, because a jump host is dialled in the same way.
    pub fn dial<'a>(&'a self, target: &'a Target) -> BoxFuture<'a, Result<Arc<Link>, SshError>> {
        Box::pin(async move {
            let attempt = self.backoff.begin(target).await?;
            let link = self.log_in(target, &attempt).await;
            attempt.end(link.as_ref().err());
            link
        })
    }

    async fn log_in(&self, target: &Target, attempt: &Attempt) -> Result<Arc<Link>, SshError> {
        let connection = &target.connection;
        let Greeted { handle, seen, source, heard } = self.greet(target).await?;
        let count = |penalty| seen.count_penalty(attempt, penalty);
        let handle = handle.inspect_err(|_| count(NO_LOGIN_PENALTY));
        if let (Some(refusal), Some(offered)) = (&seen.refusal, &seen.key) {
            self.recorder.host_key_refused(connection.id, offered.clone());
            return Err(refusal.clone());
        }
        let mut handle = handle?;
        let host_key = seen.key.as_ref().ok_or_else(|| handshake_failed(target, &"the host showed no key"))?;
        let logged_in = timeout(LOGIN_TIMEOUT, login::log_in(&mut handle, target, self.agent_socket.as_deref())).await;
        let logged_in = logged_in.unwrap_or_else(|_| Err(handshake_failed(target, &"the login timed out")));
        let logged_in = logged_in.inspect_err(|_| count(REFUSAL_PENALTY))?;
        let login = SshLogin {
            host: connection.host.clone(),
            port: connection.port,
            user: connection.user.clone(),
            source_address: source.map(|source| source.ip().to_string()),
            source_port: source.map(|source| source.port()),
            method: logged_in.method,
            host_key_fingerprint: host_key.fingerprint.clone(),
            client_key_fingerprint: logged_in.key_fingerprint,
            serial: logged_in.issued.as_ref().map(|(_, serial)| *serial),
            key_id: logged_in.issued.map(|(key_id, _)| key_id),
        };
        let seq = self.recorder.logged_in(connection.id, login.clone()).ok_or(SshError::NotRecorded)?;
        Ok(Arc::new(Link::new(handle, seq, login, seen.openssh, heard)))
    }

    pub async fn offered_key(&self, target: &Target) -> Result<HostKey, SshError> {
        let target = &Target { credentials: LoginSecret::Unset, ..target.clone() };
        let attempt = self.backoff.begin(target).await?;
        let greeted = self.greet(target).await?;
        greeted.seen.count_penalty(&attempt, NO_LOGIN_PENALTY);
        let failure = greeted.handle.err().unwrap_or_else(|| handshake_failed(target, &"the host showed no key"));
        greeted.seen.key.ok_or(failure)
    }

    async fn greet(&self, target: &Target) -> Result<Greeted, SshError> {
        let jump = match &target.jump {
            Some(jump) => Some(self.dial(jump).await.map_err(|cause| at_jump_host(jump, cause))?),
            None => None,
        };
        let command = proxy_command(&target.connection).map_err(|cause| proxy_failed(&cause))?;
        let (mut pauses, mut last_greeting) = (PAUSES_MS.into_iter(), Vec::new());
        loop {
            let mut stderr = None;
            let (wire, source) = match (&jump, &command) {
                (Some(link), _) => (tunnel(link, target).await?, None),
                (None, Some(command)) => {
                    let started = proxy::start(command).map_err(|cause| proxy_failed(&cause))?;
                    stderr = Some(started.1);
                    (started.0, None)
                }
                (None, None) => wire::connect(&target.connection.host, target.connection.port).await?,
            };
            let (handshake, seen, heard) = self.shake_hands(target, wire).await;
            let hung_up =
                matches!(handshake, Some(Err(russh::Error::Disconnect | russh::Error::IO(_)))) && seen.key.is_none();
            let silence = if handshake.is_none() { "it did not answer in time" } else { "it ended without a message" };
            let is_connected = seen.server_id().is_some();
            // A proxy command may open a browser or ask for a touch, so it runs again only if the server spoke.
            if let Some(stderr) = OptionFuture::from(stderr.filter(|_| !is_connected).map(proxy::Stderr::excerpt)).await
                && (stderr.is_some() || seen.greeting.is_empty())
            {
                return Err(proxy_failed(&stderr.as_deref().unwrap_or(silence)));
            }
            if !seen.greeting.is_empty() {
                last_greeting = if is_connected { Vec::new() } else { seen.greeting.clone() };
            }
            if let Some(pause) = pauses.next().filter(|_| hung_up) {
                sleep(Duration::from_millis(rand::random_range(pause / 2..pause * 3 / 2))).await;
                continue;
            }
            let handle = match handshake {
                Some(Ok(handle)) => Ok(handle),
                _ if !last_greeting.is_empty() => Err(turned_away(target, &last_greeting)),
                Some(Err(error)) => Err(explain(target, error)),
                None => Err(handshake_failed(target, &"the host did not answer in time")),
            };
            return Ok(Greeted { handle, seen, source, heard });
        }
    }

    /// No outcome if the time ran out. Also gives when the host was last heard, which is kept up to date.
    async fn shake_hands(
        &self,
        target: &Target,
        wire: Box<dyn Wire>,
    ) -> (Option<Result<Handle, russh::Error>>, Seen, Arc<Mutex<Instant>>) {
        let (seen, heard) = (Arc::<Mutex<Seen>>::default(), Arc::new(Mutex::new(Instant::now())));
        let (noted, greeted, mut room) = (heard.clone(), seen.clone(), GREETING_BYTES);
        let wire = BufReader::new(InspectReader::new(wire, move |bytes| {
            *noted.lock() = Instant::now();
            if room > 0 {
                greeted.lock().greeting.extend(bytes.iter().take(room));
                room = room.saturating_sub(bytes.len());
            }
        }));
        let doorman = Doorman { target: Some(target.clone()), seen: seen.clone() };
        // A proxy command has yet to connect.
        let connecting = if target.connection.proxy_command.is_some() { wire::CONNECT_TIMEOUT } else { Duration::ZERO };
        let handshake = client::connect_stream(config(target, self.window), wire, doorman);
        let handshake = timeout(HANDSHAKE_TIMEOUT + connecting, handshake).await.ok();
        let seen = std::mem::take(&mut *seen.lock());
        (handshake, seen, heard)
    }
}

impl Seen {
    /// The line with which the server named itself. Empty if it came after much other text.
    fn server_id(&self) -> Option<&[u8]> {
        let line = self.greeting.split(|byte| *byte == b'\n').find(|line| line.starts_with(b"SSH-"));
        line.or(self.key.as_ref().map(|_| &[][..]))
    }

    fn count_penalty(&self, attempt: &Attempt, penalty: Duration) {
        if self.server_id().is_some_and(gives_penalties) {
            attempt.add_penalty(penalty);
        }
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

/// The server sent this in place of its name.
fn turned_away(target: &Target, greeting: &[u8]) -> SshError {
    let said = excerpt(greeting);
    let meaning = if said == "Not allowed at this time" {
        "as OpenSSH does for up to ten minutes after failed logins from this address (PerSourcePenalties), and while too \
         many clients are logging in (MaxStartups)"
    } else {
        "and did not start SSH"
    };
    handshake_failed(target, &format!("the host said `{said}`, {meaning}"))
}

fn proxy_failed(cause: &dyn std::fmt::Display) -> SshError {
    SshError::Proxy { cause: cause.to_string() }
}

pub(super) fn handshake_failed(target: &Target, cause: &dyn std::fmt::Display) -> SshError {
    let address = wire::address(&target.connection.host, target.connection.port);
    SshError::Handshake { address, cause: excerpt(cause.to_string().as_bytes()) }
}

fn at_jump_host(jump: &Target, cause: SshError) -> SshError {
    SshError::Jump { name: jump.connection.name.clone(), cause: Box::new(cause) }
}
