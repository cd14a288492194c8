//! When a login may be tried, so that failed ones lock neither an account nor the gateway's address out.
//!
//! From 9.8 on, OpenSSH adds a penalty for each connection that does not log in. The sum runs down with the clock, and
//! once it is over 15 s the server refuses the whole address. The same sum is kept here, and stays below that.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use sshledger_events::{Connection, ConnectionId};
use sshledger_ledger::hosts::{SshError, Target};
use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};

use super::{digests::Digests, wire};

/// OpenSSH begins to drop clients at ten that have not logged in yet, ours and others'; Dropbear at five from one address.
const LOGINS_AT_ONCE: usize = 4;
/// The defaults of `PerSourcePenalties`: `authfail` and `noauth`.
pub(super) const REFUSAL_PENALTY: Duration = Duration::from_secs(5);
pub(super) const NO_LOGIN_PENALTY: Duration = Duration::from_secs(1);
/// The rest is left for credentials that worked until now, and for others at our address.
const MOST_PENALTY: Duration = Duration::from_secs(10);
/// After a refusal. It doubles with each further one.
const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// For so long after a login, more with the same credentials may run side by side.
const JUST_ACCEPTED: Duration = Duration::from_secs(5);
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const MEMORY: Duration = Duration::from_secs(3600);

/// The jump host or proxy command in front of a server, its name and its port.
type Address = (Option<ConnectionId>, Option<String>, String, u16);
/// The digests of a route and of an account.
type AccountKey = (blake3::Hash, blake3::Hash);

#[derive(Default)]
pub(super) struct Backoff {
    servers: Mutex<HashMap<Address, Arc<Server>>>,
}

#[derive(Default)]
struct Server {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    penalty_ends: Option<Instant>,
    accounts: HashMap<AccountKey, Account>,
}

#[derive(Default)]
struct Account {
    trying: usize,
    /// Forgotten at a refusal.
    accepted: Option<Instant>,
    failure: Option<(Instant, SshError)>,
    /// From the failure on. Zero unless that was a refusal.
    pause: Duration,
    /// Those that have been told of the pause.
    paused: HashSet<ConnectionId>,
}

/// The right to one connection that has not logged in yet.
pub(super) struct Attempt {
    server: Arc<Server>,
    account: AccountKey,
    connection: ConnectionId,
}

impl Backoff {
    /// Waits for its turn. Fails at once if these credentials were refused a moment ago.
    pub async fn begin(&self, target: &Target) -> Result<Attempt, SshError> {
        let (server, asked) = (self.server(target), Instant::now());
        let (account, connection) = ((target.route_digest(), target.account_digest()), target.connection.id);
        while asked.elapsed() < LONGEST_WAIT {
            let changed = server.changed.notified();
            if server.state.lock().admit(account, connection, asked)? {
                return Ok(Attempt { server: server.clone(), account, connection });
            }
            // Room also comes with time, as the penalty runs down.
            let _ = timeout(Duration::from_millis(250), changed).await;
        }
        Err(SshError::LoginsHeldBack { address: wire::address(&target.connection.host, target.connection.port) })
    }

    /// A person wants another try. It still waits for the server's penalty.
    pub fn end_pauses(&self, connection: ConnectionId) {
        for server in self.servers.lock().values() {
            let mut state = server.state.lock();
            for account in state.accounts.values_mut().filter(|account| account.paused.contains(&connection)) {
                *account = Account { trying: account.trying, ..Account::default() };
            }
        }
    }

    fn server(&self, target: &Target) -> Arc<Server> {
        let Connection { host, port, proxy_command, .. } = &target.connection;
        let jump = target.jump.as_ref().map(|jump| jump.connection.id);
        let mut servers = self.servers.lock();
        servers.retain(|_, server| server.state.lock().forget_old() || Arc::strong_count(server) > 1);
        servers.entry((jump, proxy_command.clone(), host.to_ascii_lowercase(), *port)).or_default().clone()
    }
}

impl State {
    fn penalty(&self) -> Duration {
        self.penalty_ends.map_or(Duration::ZERO, |end| end.saturating_duration_since(Instant::now()))
    }

    /// False if it must wait.
    fn admit(&mut self, key: AccountKey, connection: ConnectionId, asked: Instant) -> Result<bool, SshError> {
        let trying: usize = self.accounts.values().map(|account| account.trying).sum();
        let unproven = self.accounts.values().filter(|account| account.trying > 0 && account.accepted.is_none());
        let worst_penalty = self.penalty() + REFUSAL_PENALTY * (unproven.count() as u32 + 1);
        let account = self.accounts.entry(key).or_default();
        if let Some(error) = account.standing_failure(connection, asked) {
            return Err(error);
        }
        let may_try = match account.accepted {
            Some(when) => account.trying == 0 || when.elapsed() < JUST_ACCEPTED,
            // Credentials that have been refused leave the room to those that have not.
            None if !account.pause.is_zero() => account.trying == 0 && worst_penalty <= REFUSAL_PENALTY,
            None => account.trying == 0 && worst_penalty <= MOST_PENALTY,
        };
        let is_admitted = may_try && trying < LOGINS_AT_ONCE;
        account.trying += usize::from(is_admitted);
        Ok(is_admitted)
    }

    /// False if nothing is left.
    fn forget_old(&mut self) -> bool {
        self.accounts.retain(|_, account| {
            let last = account.accepted.max(account.failure.as_ref().map(|(when, _)| *when));
            account.trying > 0 || last.is_some_and(|last| last.elapsed() < MEMORY)
        });
        !self.accounts.is_empty() || !self.penalty().is_zero()
    }
}

impl Account {
    /// A failure holds during its pause, and for those who were waiting when it came.
    fn standing_failure(&mut self, connection: ConnectionId, asked: Instant) -> Option<SshError> {
        let (when, error) = self.failure.as_ref().filter(|(when, _)| asked < *when + self.pause)?;
        let SshError::LoginRefused { user, cause } = error else { return Some(error.clone()) };
        self.paused.insert(connection);
        let seconds = self.pause.saturating_sub(when.elapsed()).as_secs() + 1;
        let cause = format!(
            "{cause}. The gateway will not try these credentials again for {seconds} s, unless an operator runs \
             `connection test`"
        );
        Some(SshError::LoginRefused { user: user.clone(), cause })
    }
}

impl Attempt {
    pub fn add_penalty(&self, penalty: Duration) {
        let mut state = self.server.state.lock();
        state.penalty_ends = Some(Instant::now() + state.penalty() + penalty);
    }

    pub fn end(self, failure: Option<&SshError>) {
        let (mut state, now) = (self.server.state.lock(), Instant::now());
        let Some(account) = state.accounts.get_mut(&self.account) else { return };
        match failure {
            None => *account = Account { trying: account.trying, accepted: Some(now), ..Account::default() },
            Some(error @ SshError::LoginRefused { .. }) => {
                account.pause = (account.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
                (account.accepted, account.failure) = (None, Some((now, error.clone())));
                account.paused.insert(self.connection);
            }
            Some(
                error @ (SshError::Unresolved { .. }
                | SshError::Unreachable { .. }
                | SshError::Handshake { .. }
                | SshError::Proxy { .. }
                | SshError::Jump { .. }),
            ) => (account.pause, account.failure) = (Duration::ZERO, Some((now, error.clone()))),
            // Such as an untrusted key, which is recorded for each connection that meets it.
            Some(_) => account.accepted = None,
        }
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        if let Some(account) = self.server.state.lock().accounts.get_mut(&self.account) {
            account.trying -= 1;
        }
        self.server.changed.notify_waiters();
    }
}

/// By the line with which a server names itself.
pub(super) fn gives_penalties(server_id: &[u8]) -> bool {
    let id = String::from_utf8_lossy(server_id);
    let Some(version) = id.strip_prefix("SSH-2.0-OpenSSH") else { return false };
    let mut numbers = version.split(|letter: char| !letter.is_ascii_digit()).filter_map(|it| it.parse::<u32>().ok());
    numbers.next().zip(numbers.next()).is_none_or(|version| version >= (9, 8))
}
