//! `reconcile`.

use std::{fs::File, io};

use anyhow::{Context as _, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use jiff::{Timestamp, tz::TimeZone};
use sshledger_admin::{
    host_log::HostLog,
    operator::OwnCall,
    requests::{self, inquiries},
};
use sshledger_events::{CallId, HostLogin, Status, Stream, Time};
use sshledger_replay::query::{
    reconcile::{Accounts, Reconciliation},
    show::{CallRecord, OutputPiece},
};
use sshledger_replay::visible::shortened;

use super::{
    Context, Reported,
    filter::Period,
    output,
    output::{Csv, note, or_blank, visible},
};
use crate::control::Door;

/// A difference of the clocks that is worth a warning.
const SKEW_SECONDS: u64 = 60;

#[derive(clap::Args)]
pub struct Reconcile {
    /// The connection whose host the log is from
    connection: String,
    /// Syslog's files, also rotated and gzipped ones, or journalctl's output; - for standard input
    #[arg(value_name = "FILE", required_unless_present = "fetch")]
    files: Vec<String>,
    /// Get the log from the host by a recorded call; FILE is then a path there [default: the usual files, or the journal]
    #[arg(long)]
    fetch: bool,
    /// In a log of several machines, this one's name; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    host: Vec<String>,
    /// The zone of times that are logged without one, such as UTC or Europe/Berlin [default: yours]
    #[arg(long, value_name = "ZONE", value_parser = |name: &str| TimeZone::get(name.trim()))]
    time_zone: Option<TimeZone>,
    #[command(flatten)]
    period: Period,
    #[command(flatten)]
    csv: Csv,
}

impl Reconcile {
    pub(super) fn run(self, Context { door, out }: &Context) -> anyhow::Result<()> {
        let (connection, period) = (self.connection.clone(), self.period.filter()?);
        let accounts: Accounts = door.ask(inquiries::HostAccounts { connection: connection.clone() })?;
        let is_wanted = |host: Option<&str>, login: &HostLogin| {
            let is_named = |host: &str| self.host.iter().any(|name| name.trim().eq_ignore_ascii_case(host));
            accounts.users.contains(&login.user)
                && (self.host.is_empty() || host.is_none_or(is_named))
                && login.at.is_none_or(|at| period.is_in_period(at))
        };
        let mut log = HostLog::new(self.time_zone.clone().unwrap_or_else(TimeZone::system), &is_wanted);
        if self.fetch {
            log.read(&self.fetched(door)?[..], Time::now()).context("cannot read the fetched log")?;
        } else {
            self.files
                .iter()
                .try_for_each(|path| read(&mut log, path).with_context(|| format!("cannot read {path}")))?;
        }
        let users = Vec::from_iter(accounts.users.iter().cloned()).join(" or ");
        self.check(&log, &users)?;

        let found: Reconciliation = door.ask(inquiries::Reconcile { connection, logins: log.logins })?;
        ensure!(
            found.matched > 0 || !found.unmatched.is_empty(),
            "all of this log's logins are from before the connection was added, or outside the bundle, so nothing was checked"
        );
        let others = log.logins_read - found.matched - found.out_of_reach - found.unmatched.len() as u64;
        let titles = ["TIME", "ACCOUNT", "FROM", "PORT", "METHOD", "KEY"];
        out.listing(
            self.csv,
            &found.unmatched,
            &format!("No login of {users} went round the gateway."),
            titles,
            |login| {
                let HostLogin { at, user, source_address, source_port, method, key, .. } = login.clone();
                (
                    None,
                    [
                        or_blank(at.map(output::time)),
                        user,
                        source_address,
                        source_port.to_string(),
                        method,
                        or_blank(key),
                    ],
                )
            },
        )?;
        note(&visible(&format!("Logins of {users}: {} by the gateway, {} not.", found.matched, found.unmatched.len())));
        if others > 0 {
            note(&format!("Lines of other accounts, hosts or times, or given twice: {others}."));
        }
        output::warn(&doubts(&found, log.doubtful, door));
        if found.unmatched.is_empty() { Ok(()) } else { bail!(Reported) }
    }

    /// A log that shows nothing must not pass for one that shows no fault.
    fn check(&self, log: &HostLog, users: &str) -> anyhow::Result<()> {
        ensure!(
            log.logins_read > 0,
            "no login was found in this log, so nothing was checked. It needs sshd's `Accepted` lines, as syslog or `journalctl -o short-iso` writes them"
        );
        ensure!(
            !log.logins.is_empty(),
            "none of this log's {} logins is of {users}, on that host and in that period, so nothing was checked. Check that it is the right log",
            log.logins_read
        );
        ensure!(
            !self.host.is_empty() || self.fetch || log.hosts.len() < 2,
            "this log has lines of several machines: {}. Name this connection's with --host, once for each name that it has had",
            Vec::from_iter(log.hosts.iter().cloned()).join(", ")
        );
        Ok(())
    }

    fn fetched(&self, door: &Door) -> anyhow::Result<Vec<u8>> {
        let request = requests::FetchHostLog { connection: self.connection.clone(), files: self.files.clone() };
        let OwnCall { call_id: id, status, exit_code, error } = door.ask(request)?;
        if !status.is_final() {
            let why = or_blank(error.map(|why| format!(" ({why})")));
            bail!(
                "the call {id} has the status {status}{why}. Once it has run: sshledger show {id} --stdout | sshledger reconcile {} -",
                self.connection
            );
        }
        ensure!(status == Status::Done, "the call {id} has the status {status}. {}", or_blank(error));
        if exit_code != Some(0) {
            // With sudo, the two streams may be one.
            let said = [output_of(door, id, Stream::Stdout)?, output_of(door, id, Stream::Stderr)?].concat();
            bail!(
                "the call {id} found no login on the host. Name the log's path, or let the account read it, as with the group adm. {}",
                shortened(String::from_utf8_lossy(&said).trim(), 500)
            );
        }
        let record: CallRecord = door.ask(inquiries::Show { call: id.to_string() })?;
        if let Some(why) = record.call.missing_output() {
            bail!("the call {id} did not get all of the log: {why}. Copy the files, and name them");
        }
        note(&format!("Fetched the log with the call {id}."));
        output_of(door, id, Stream::Stdout)
    }
}

fn read(log: &mut HostLog, path: &str) -> anyhow::Result<()> {
    if path == "-" {
        return Ok(log.read(io::stdin().lock(), Time::now())?);
    }
    let file = File::open(path)?;
    let written_at = Timestamp::try_from(file.metadata()?.modified()?)?.into();
    Ok(log.read(file, written_at)?)
}

fn output_of(door: &Door, call: CallId, stream: Stream) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    door.stream(inquiries::Output { call: call.to_string(), stream }, |piece: OutputPiece| {
        BASE64.decode_vec(piece.base64, &mut bytes).map_err(io::Error::other)
    })?;
    Ok(bytes)
}

fn doubts(found: &Reconciliation, doubtful_lines: u64, door: &Door) -> Vec<String> {
    let counted = [
        (
            found.matched_by_time,
            "logins matched only by key and time, since the host sees another source port than the gateway",
        ),
        (found.out_of_reach, "logins left out, which are from before the connection was added, or outside the bundle"),
        (found.missing, "logins of the gateway that this log should have, and lacks"),
        (doubtful_lines, "lines that speak of a login, and are in no known form"),
    ];
    let counted = counted.into_iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{what}: {count}"));
    let skew = (found.skew_seconds.unsigned_abs() > SKEW_SECONDS).then(|| {
        format!(
            "the log's times are {:+} s from the gateway's. Check --time-zone, and the host's clock",
            found.skew_seconds
        )
    });
    let unrecorded =
        door.gateway_is_down().then(|| "the gateway is not running, so `review` will not list this".into());
    counted.chain(skew).chain(unrecorded).collect()
}
