//! Matching the logins in a host's own log with those that the gateway made.
//!
//! Each of the gateway's logins accounts for one line at most, so a second use of its key always leaves a line over.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use serde::{Deserialize, Serialize};
use sshledger_events::{Body, ConnectionId, HostLogin, Kind, LogError, Seq, SshLogin, Time};

use super::{LookupError, QueryError, Rows};
use crate::{Evidence, Filter, Tabular};

/// A line without a time zone can be this far off, and so can a host's clock. The source port makes up for that.
pub const WITH_PORT: Duration = Duration::from_secs(26 * 60 * 60);
/// For a login whose port the host did not see, once the difference of the clocks is allowed for.
const WITHOUT_PORT: Duration = Duration::from_secs(60);

#[derive(Debug, Serialize, Deserialize)]
pub struct Accounts {
    pub connection: ConnectionId,
    /// All that it has logged in as, or was set up to.
    pub users: BTreeSet<String>,
    /// When the connection was added.
    pub since: Time,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Reconciliation {
    pub connection: ConnectionId,
    pub matched: u64,
    /// Those of them that were matched without a source port.
    pub matched_by_time: u64,
    /// Those from before the connection was added, or outside a bundle's period.
    pub out_of_reach: u64,
    pub unmatched: Vec<HostLogin>,
    /// The gateway's logins between the first line and the last, that have no line.
    pub missing: u64,
    /// By how much the host's times are ahead of the gateway's.
    pub skew_seconds: i64,
}

impl Tabular for HostLogin {
    const COLUMNS: &[&str] = &["at", "user", "sourceAddress", "sourcePort", "method", "key", "serial"];
}

pub fn accounts(evidence: &impl Evidence, name: &str) -> Result<Accounts, QueryError> {
    let (configuration, changes) = evidence.look(|state| {
        let changes = state.changes(|kind| matches!(kind, Kind::ConnectionSet | Kind::CredentialsSet));
        (state.configuration.clone(), changes.collect::<Vec<Seq>>())
    })?;
    let present = configuration.connection_named(name).map(|known| vec![known.connection.id]);
    let connection = match present.unwrap_or_else(|| Filter::connections_named(name, &configuration))[..] {
        [] => return Err(LookupError::NotFound { kind: "connection", wanted: name.into() }.into()),
        [id] => id,
        ref ids => {
            let ids: Vec<_> = ids.iter().map(ToString::to_string).collect();
            return Err(QueryError::SeveralConnections(name.into(), ids.join(", ")));
        }
    };
    let mut accounts = Accounts { connection, users: BTreeSet::new(), since: Time(u64::MAX) };
    for seq in changes {
        let (header, body) = evidence.reader().event(seq)?;
        if header.labels.connection == Some(connection) {
            accounts.since = accounts.since.min(header.time);
            accounts.users.extend(match body {
                Body::ConnectionSet(set) => Some(set.connection.user),
                Body::CredentialsSet(set) => set.account.map(|account| account.user),
                _ => None,
            });
        }
    }
    Ok(accounts)
}

pub fn reconcile(
    evidence: &impl Evidence,
    name: &str,
    mut lines: Vec<HostLogin>,
    rows: &Rows,
) -> Result<Reconciliation, QueryError> {
    let Accounts { connection, users, since } = accounts(evidence, name)?;
    let contents = evidence.verified().and_then(|verified| verified.bundle.as_ref());
    if contents.is_some_and(|contents| !contents.selection.calls.is_empty()) {
        return Err(QueryError::LoginsNotInBundle);
    }
    lines.retain(|line| users.contains(&line.user));
    let own = own_logins(evidence, connection, &lines, rows)?;
    let mut found = Pairing::of(&lines, &own).into_result(connection);

    let (all, skew) = (found.unmatched.len(), found.skew_seconds.saturating_mul(1_000_000));
    // A line's time is often cut to the second. Unless a match has shown the host's zone, it can be a day off.
    let slack = if found.matched > 0 { Duration::from_secs(1) } else { WITH_PORT };
    let reach = Filter {
        since: contents.and_then(|it| it.selection.since).max(Some(since)).map(|since| since.minus(slack)),
        until: contents.map(|it| it.selection.until.map_or(it.ends_at, |until| until.min(it.ends_at))),
        ..Filter::default()
    };
    found.unmatched.retain(|line| line.at.is_none_or(|at| reach.is_in_period(Time(at.0.saturating_add_signed(-skew)))));
    found.out_of_reach = (all - found.unmatched.len()) as u64;
    Ok(found)
}

/// The gateway's logins to this host at about the time of the lines, by whichever connection. Oldest first.
fn own_logins(
    evidence: &impl Evidence,
    connection: ConnectionId,
    lines: &[HostLogin],
    rows: &Rows,
) -> Result<Vec<(Time, SshLogin)>, QueryError> {
    let times: Option<Vec<Time>> = lines.iter().map(|line| line.at).collect();
    let period = Filter {
        since: times.iter().flatten().min().map(|first| first.minus(WITH_PORT)),
        until: times.iter().flatten().max().map(|last| last.plus(WITH_PORT)),
        ..Filter::default()
    };
    let (configuration, end) = evidence.look(|state| (state.configuration.clone(), state.end))?;
    let known = configuration.connections_ever();
    let keys_of = |id| known.get(&id).into_iter().flat_map(|known| &known.trusted).filter(|key| !key.authority);
    let address_of =
        |id| known.get(&id).map(|known| (&known.connection.host, known.connection.port, known.connection.jump));
    let is_same_host = |other: ConnectionId| {
        let [theirs, own] = [other, connection].map(address_of);
        // Two servers of one machine may share their keys.
        let has_same_port = theirs.map(|(_, port, _)| port) == own.map(|(_, port, _)| port);
        theirs == own || (has_same_port && keys_of(other).any(|key| keys_of(connection).any(|own| own == key)))
    };
    let same_host: BTreeSet<_> = known.keys().copied().filter(|id| is_same_host(*id)).collect();
    let mut logins = Vec::new();
    evidence.reader().scan_headers(0..end, |event| {
        rows.progress(event.seq, end)?;
        let header = event.header().map_err(LogError::event(event.seq))?;
        if header.kind == Kind::SshLogin
            && header.labels.connection.is_some_and(|id| same_host.contains(&id))
            && period.is_in_period(header.time)
            && let (_, Body::SshLogin(login)) = evidence.reader().event(header.seq)?
        {
            logins.push((header.time, login));
        }
        Ok::<_, QueryError>(())
    })?;
    logins.sort_by_key(|(time, _)| *time);
    Ok(logins)
}

struct Pairing<'a> {
    lines: &'a [HostLogin],
    own: &'a [(Time, SshLogin)],
    /// For each line, its place in `own`.
    partners: Vec<Option<usize>>,
    is_taken: Vec<bool>,
    by_time: u64,
    /// In microseconds.
    skew: i64,
}

impl<'a> Pairing<'a> {
    /// The surest matches are made first: by a certificate's serial, by address and port, by port alone, and then by time.
    fn of(lines: &'a [HostLogin], own: &'a [(Time, SshLogin)]) -> Self {
        let mut pairing = Self {
            lines,
            own,
            partners: vec![None; lines.len()],
            is_taken: vec![false; own.len()],
            by_time: 0,
            skew: 0,
        };
        let mut by_port: HashMap<u16, Vec<usize>> = HashMap::new();
        for (place, (_, login)) in own.iter().enumerate() {
            login.source_port.into_iter().for_each(|port| by_port.entry(port).or_default().push(place));
        }
        let serials: HashMap<_, _> =
            own.iter().enumerate().filter_map(|(place, (_, login))| Some((login.serial?, place))).collect();
        let with_serial =
            |line: &HostLogin| Vec::from_iter(line.serial.and_then(|serial| serials.get(&serial).copied()));
        pairing.pair(Duration::MAX, with_serial, |_, _| true);
        let with_port = |line: &HostLogin| by_port.get(&line.source_port).cloned().unwrap_or_default();
        let by_address = pairing
            .pair(WITH_PORT, with_port, |line, login| login.source_address.as_ref() == Some(&line.source_address));
        // Where the host sees the gateway's own address, a login from another is someone else's.
        let by_port = pairing.pair(WITH_PORT, with_port, |line, _| by_address == 0 && line.at.is_some());

        let mut skews: Vec<_> =
            pairing.pairs().filter_map(|(line, time)| Some(line.at?.0.cast_signed() - time.0.cast_signed())).collect();
        skews.sort_unstable();
        let skew = skews.get(skews.len() / 2).copied().unwrap_or(0);
        pairing.skew = skew;
        let near = |line: &HostLogin| {
            let Some(at) = line.at.map(|at| Time(at.0.saturating_add_signed(-skew))) else { return Vec::new() };
            let place = |edge: Time| own.partition_point(|(time, _)| *time < edge);
            (place(at.minus(WITHOUT_PORT))..place(at.plus(WITHOUT_PORT))).collect()
        };
        let sees_ports = by_address + by_port > 0;
        pairing.by_time = pairing.pair(WITHOUT_PORT, near, |_, login| !sees_ports || login.source_port.is_none());
        pairing
    }

    /// Makes the pairs that fit, those nearest in time first. Gives their number.
    fn pair(
        &mut self,
        tolerance: Duration,
        candidates: impl Fn(&HostLogin) -> Vec<usize>,
        fits: impl Fn(&HostLogin, &SshLogin) -> bool,
    ) -> u64 {
        let mut possible = Vec::new();
        for (index, line) in self.lines.iter().enumerate().filter(|(index, _)| self.partners[*index].is_none()) {
            for place in candidates(line) {
                let (time, login) = &self.own[place];
                let apart = line.at.map_or(0, |at| at.0.saturating_add_signed(-self.skew).abs_diff(time.0));
                if Duration::from_micros(apart) <= tolerance && has_same_credentials(line, login) && fits(line, login) {
                    possible.push((apart, index, place));
                }
            }
        }
        possible.sort_unstable();
        let mut made = 0;
        for (_, index, place) in possible {
            if self.partners[index].is_none() && !self.is_taken[place] {
                (self.partners[index], self.is_taken[place], made) = (Some(place), true, made + 1);
            }
        }
        made
    }

    /// Each matched line, with the time of the gateway's login.
    fn pairs(&self) -> impl Iterator<Item = (&HostLogin, Time)> {
        self.lines.iter().zip(&self.partners).filter_map(|(line, place)| Some((line, self.own[(*place)?].0)))
    }

    fn into_result(self, connection: ConnectionId) -> Reconciliation {
        let times = || self.pairs().map(|(_, time)| time);
        let (span, users) =
            (times().min().zip(times().max()), BTreeSet::from_iter(self.lines.iter().map(|line| &line.user)));
        let is_expected = |(time, login): &(Time, SshLogin)| {
            span.is_some_and(|(first, last)| (first..=last).contains(time)) && users.contains(&login.user)
        };
        let unmatched = self.lines.iter().zip(&self.partners).filter(|(_, place)| place.is_none());
        Reconciliation {
            connection,
            matched: self.pairs().count() as u64,
            matched_by_time: self.by_time,
            out_of_reach: 0,
            unmatched: unmatched.map(|(line, _)| line.clone()).collect(),
            missing: self
                .own
                .iter()
                .zip(&self.is_taken)
                .filter(|(own, is_taken)| !**is_taken && is_expected(own))
                .count() as u64,
            skew_seconds: self.skew / 1_000_000,
        }
    }
}

/// The host logs the last of several methods, and may be set to log MD5 fingerprints.
fn has_same_credentials(line: &HostLogin, login: &SshLogin) -> bool {
    let key = line.key.as_ref().filter(|key| key.starts_with("SHA256:"));
    line.user == login.user
        && login.serial.zip(line.serial).is_none_or(|(own, logged)| own == logged)
        && login.method.split(',').any(|method| line.method.split('/').next() == Some(method.trim()))
        && (key.is_none() || login.method.contains(',') || key == login.client_key_fingerprint.as_ref())
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const SECOND: u64 = 1_000_000;
    const START: u64 = 1_800_000_000 * SECOND;

    fn own(second: u64, port: Option<u16>) -> (Time, SshLogin) {
        let login = SshLogin {
            key_id: None,
            serial: None,
            host: "web".into(),
            port: 22,
            user: "ops".into(),
            source_address: port.map(|_| "10.0.0.1".into()),
            source_port: port,
            method: "publickey".into(),
            host_key_fingerprint: "SHA256:host".into(),
            client_key_fingerprint: Some("SHA256:gateway".into()),
        };
        (Time(START + second * SECOND), login)
    }

    fn line(second: u64, address: &str, source_port: u16) -> HostLogin {
        let (at, key) = (Some(Time(START + second * SECOND)), Some("SHA256:gateway".into()));
        HostLogin {
            serial: None,
            at,
            user: "ops".into(),
            source_address: address.into(),
            source_port,
            method: "publickey".into(),
            key,
        }
    }

    fn unmatched(lines: &[HostLogin], own: &[(Time, SshLogin)]) -> Vec<HostLogin> {
        Pairing::of(lines, own).into_result(ConnectionId(1)).unmatched
    }

    #[test]
    fn the_gateways_key_from_elsewhere_is_left_over_even_with_the_same_port_and_second() {
        let lines = [line(0, "10.9.9.9", 4000), line(1, "10.0.0.1", 4000), line(50, "10.9.9.9", 4001)];
        assert_eq!(unmatched(&lines, &[own(0, Some(4000)), own(50, Some(4001))]), [lines[0].clone(), lines[2].clone()]);
    }

    #[test]
    fn address_translation_and_jump_hosts_are_matched_and_another_key_is_not() {
        let other_key = HostLogin { key: Some("SHA256:other".into()), ..line(0, "192.0.2.1", 7) };
        for logins in [[own(0, Some(4000)), own(500, Some(4001))], [own(0, None), own(500, None)]] {
            let lines =
                [other_key.clone(), line(1, "192.0.2.1", 8), line(501, "192.0.2.1", 9), line(900, "192.0.2.1", 10)];
            assert_eq!(unmatched(&lines, &logins), [lines[0].clone(), lines[3].clone()]);
        }
    }

    #[test]
    fn a_wrong_zone_is_found_from_the_ports_and_allowed_for() {
        let lines = [line(7200, "10.0.0.1", 4000), line(7300, "192.0.2.1", 9)];
        let found = Pairing::of(&lines, &[own(0, Some(4000)), own(100, None)]).into_result(ConnectionId(1));
        assert_eq!((found.matched, found.matched_by_time, found.skew_seconds), (2, 1, 7200));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn as_many_lines_are_left_over_as_were_added_to_the_gateways_own(
            ports in proptest::collection::vec(4000u16..4010, 1..20),
            added in proptest::collection::vec((0u64..4000, 4000u16..4010), 0..4),
            has_ports: bool,
            skew in 0u64..5,
        ) {
            let seconds = || (0..).step_by(200).zip(&ports);
            let logins: Vec<_> = seconds().map(|(second, port)| own(second, has_ports.then_some(*port))).collect();
            let logged = seconds().map(|(second, port)| (second + skew, *port)).chain(added.iter().copied());
            let lines: Vec<_> = logged.map(|(second, port)| line(second, "10.0.0.1", port)).collect();
            assert_eq!(unmatched(&lines, &logins).len(), added.len());
        }
    }
}
