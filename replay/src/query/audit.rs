//! The figures and lists of an auditor's report. The lists travel a row at a time, and the figures come last.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use sshledger_events::{Checkpoint, Kind, LogError, Seq, Status, Time, explain};
use sshledger_projections::Configuration;

use super::{Outside, QueryError, Rows, access, access::AccessRow, review::exceptions_in};
use crate::{
    DescribedEvent, Evidence, Exception, Filter, Found, HistoryRow, Order, Timeline, Verification, approval::UNKNOWN,
    each_call,
};

const LONGEST_TEXT: usize = 1000;
pub const HOUR: u64 = 3600 * 1_000_000;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Audit {
    pub since: Option<Time>,
    pub until: Option<Time>,
    pub filter: Filter,
    pub made_at: Time,
    pub verification: Verification,
    /// The outside records that the log was checked against, in words.
    pub checked_against: Vec<String>,
    /// It is made from a bundle that lacks some of the period's events, so an empty list proves nothing.
    pub partial: bool,
    pub checkpoint: Option<String>,
    /// Absent if the log does not verify, since no figure from it could be believed.
    pub findings: Option<Findings>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Findings {
    pub total: Tally,
    pub erased_calls: u64,
    /// Those of them that format 1 recorded. It is no longer known whether they used sudo, or who decided.
    pub unknown_calls: u64,
    /// Erased calls that the filter may match, and that are not counted.
    pub unsearched_calls: u64,
    pub by_agent: BTreeMap<String, Tally>,
    pub by_connection: BTreeMap<String, Tally>,
    /// By the hour's start, for the hours that had calls.
    pub by_hour: BTreeMap<Time, Tally>,
    pub reviewers: BTreeMap<String, Reviewer>,
    #[serde(flatten)]
    pub lists: Lists,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Lists {
    pub exceptions: List<Exception>,
    pub access: List<AccessRow>,
    pub approvals: List<Entry>,
    pub sudo: List<Entry>,
    pub denials: List<Entry>,
    pub interrupted: List<Entry>,
    pub configuration: List<DescribedEvent>,
    /// Starts and stops, new epochs, refused host keys, and requests without a token.
    pub gateway: List<DescribedEvent>,
    pub refusals: List<DescribedEvent>,
    /// Reviews, and checks of hosts' logs.
    pub reviews: List<DescribedEvent>,
    pub erasures: List<DescribedEvent>,
    pub sign_ins: List<DescribedEvent>,
    pub output_reads: List<DescribedEvent>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum AuditRow {
    Exception(Box<Exception>),
    Access(Box<AccessRow>),
    /// With what it counts as, which chooses its lists.
    Call(Tally, Box<Entry>),
    Event(Box<DescribedEvent>),
    /// Its lists are empty.
    End(Box<Audit>),
}

impl Lists {
    /// Keeps the first `most` rows of each list. Gives the report once it is whole, and then begins anew.
    pub fn add(&mut self, row: AuditRow, most: usize) -> Option<Audit> {
        match row {
            AuditRow::Exception(exception) => self.exceptions.add(*exception, most),
            AuditRow::Access(access) => self.access.add(*access, most),
            AuditRow::Call(one, entry) => {
                let lists = [&mut self.approvals, &mut self.sudo, &mut self.denials, &mut self.interrupted];
                let chosen = lists.into_iter().zip(one.listed()).filter(|(_, is_listed)| *is_listed);
                chosen.for_each(|(list, _)| list.add((*entry).clone(), most));
            }
            AuditRow::Event(event) => {
                let list = match event.event.kind {
                    Kind::LinkIssued | Kind::SignedIn | Kind::SignInFailed | Kind::SignedOut => &mut self.sign_ins,
                    Kind::Reviewed | Kind::Reconciled => &mut self.reviews,
                    Kind::ActionRefused => &mut self.refusals,
                    Kind::Erased => &mut self.erasures,
                    Kind::OutputRead => &mut self.output_reads,
                    kind if kind.is_configuration() => &mut self.configuration,
                    _ => &mut self.gateway,
                };
                list.add(*event, most);
            }
            AuditRow::End(audit) => {
                let lists = std::mem::take(self);
                return Some(Audit {
                    findings: audit.findings.map(|findings| Findings { lists, ..findings }),
                    ..*audit
                });
            }
        }
        None
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    pub calls: u64,
    /// Sent to a host.
    pub ran: u64,
    pub approved: u64,
    pub sudo: u64,
    pub denied: u64,
    pub interrupted: u64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reviewer {
    pub approved: u64,
    pub denied: u64,
    pub fastest_ms: u64,
    pub median_ms: u64,
    pub slowest_ms: u64,
    #[serde(skip)]
    waits: Vec<u64>,
}

/// Oldest first.
#[derive(Debug, Serialize, Deserialize)]
pub struct List<T> {
    pub count: u64,
    pub first: Vec<T>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    #[serde(flatten)]
    pub call: HistoryRow,
    /// The grounds, where the rules had the last word.
    pub why: Option<String>,
    /// From the request to a person's decision.
    pub waited_ms: Option<u64>,
}

pub fn report(evidence: &impl Evidence, filter: Filter, outside: &Outside, rows: &Rows) -> Result<(), QueryError> {
    let verification = super::verify(evidence, outside, rows)?;
    let checkpoints = outside.checkpoints.iter().filter_map(|note| note.parse().ok());
    let checkpoints = checkpoints.map(|Checkpoint { origin, tree }| format!("the checkpoint of {origin} at {tree}"));
    let checked_against = checkpoints.chain(outside.receipts.iter().map(|receipt| format!("the receipt {receipt}")));
    let pinned = verification.pinned.as_ref();
    let pinned = pinned.map(|it| format!("what {} cosigned, up to event {}", it.witnesses.join(" and "), it.through));
    let checked_against = checked_against.chain(pinned);
    let Filter { since, until, .. } = filter;
    let partial = verification.bundle.as_ref().map(|contents| &contents.selection).is_some_and(|held| {
        let ends_sooner = held.until.is_some_and(|end| until.is_none_or(|until| end < until));
        !held.is_whole_gateway() || held.since > since || ends_sooner
    });
    let audit = Audit {
        since,
        until,
        checkpoint: evidence.anchors().ok().and_then(|anchors| anchors.checkpoint),
        findings: verification.ok.then(|| Findings::of(evidence, &filter, rows)).transpose()?,
        checked_against: checked_against.collect(),
        made_at: Time::now(),
        filter,
        verification,
        partial,
    };
    Ok(rows.send(&AuditRow::End(Box::new(audit)))?)
}

impl Findings {
    fn of(evidence: &impl Evidence, filter: &Filter, rows: &Rows) -> Result<Self, QueryError> {
        let (mut findings, configuration) = (Self::default(), evidence.look(|state| state.configuration.clone())?);
        exceptions_in(evidence, filter, rows, &mut |found| Ok(rows.send(&AuditRow::Exception(Box::new(found)))?))?;
        access::list(evidence, filter)?.into_iter().try_for_each(|row| rows.send(&AuditRow::Access(Box::new(row))))?;
        let progress = &mut |done, all| Ok(rows.progress(done, all)?);
        findings.unsearched_calls = each_call::<QueryError>(evidence, filter, Order::OldestFirst, progress, |found| {
            let listed = filter.counts(&found.call).then(|| findings.add_call(found, &configuration)).flatten();
            Ok(listed.map_or(Ok(()), |row| rows.send(&row))?)
        })?;
        findings.reviewers.values_mut().for_each(Reviewer::sum_up);
        send_events(evidence, filter, rows).map(|()| findings)
    }

    /// Gives its row, if it belongs in a list.
    fn add_call(
        &mut self,
        Found { call, timeline, mut row, .. }: Found,
        configuration: &Configuration,
    ) -> Option<AuditRow> {
        let one = Tally {
            calls: 1,
            ran: call.dispatched.into(),
            approved: call.approved.into(),
            sudo: row.uses_sudo().into(),
            denied: (call.status == Status::Denied).into(),
            interrupted: (call.status == Status::Interrupted).into(),
        };
        self.total.add(one);
        self.by_agent.entry(row.agent.clone()).or_default().add(one);
        self.by_hour.entry(Time(call.requested_at.0 / HOUR * HOUR)).or_default().add(one);
        // Only known connections, since an agent can make up any number of names. A renamed one is counted once.
        if let Some(name) = call.connection.map(|id| configuration.connection_name(id)) {
            self.by_connection.entry(name).or_default().add(one);
        }
        self.erased_calls += u64::from(timeline.is_none());
        self.unknown_calls += u64::from(row.sudo.is_none());

        let mut counted = BTreeSet::new();
        for approval in row.approvals.iter().filter(|approval| counted.insert(&approval.by)) {
            let reviewer = self.reviewers.entry(approval.by.clone()).or_default();
            reviewer.approved += 1;
            reviewer.waits.push(approval.wait_ms);
        }
        let denied_after = call.denied_by_a_person.then(|| call.updated_at.since(call.requested_at).as_millis() as u64);
        if let Some(wait) = denied_after {
            let reviewer = self.reviewers.entry(row.decided_by.clone().unwrap_or(UNKNOWN.into())).or_default();
            reviewer.denied += 1;
            reviewer.waits.push(wait);
        }
        let waited_ms =
            denied_after.or(row.approvals.last().filter(|_| call.approved).map(|approval| approval.wait_ms));
        let decided = timeline.as_ref().and_then(Timeline::decided).filter(|_| waited_ms.is_none());
        [&mut row.command].into_iter().chain(&mut row.reason).chain(&mut row.error).for_each(shorten);
        let entry = || Entry { call: row, why: decided.map(|decided| explain(&decided.decision)), waited_ms };
        one.listed().contains(&true).then(|| AuditRow::Call(one, Box::new(entry())))
    }
}

fn send_events(evidence: &impl Evidence, filter: &Filter, rows: &Rows) -> Result<(), QueryError> {
    let (reader, mut configuration) = (evidence.reader(), Configuration::default());
    let (latest, crashes, end) =
        evidence.look(|state| (state.configuration.clone(), state.starts_after_crash.clone(), state.end))?;
    reader.scan_headers(0..Seq::MAX, |event| {
        rows.progress(event.seq, end)?;
        let header = event.header().map_err(LogError::event(event.seq))?;
        if header.kind.is_erasable() || matches!(header.kind, Kind::SshLogin | Kind::SignInRenewed | Kind::CodeUsed) {
            return Ok(());
        }
        let (_, body) = reader.event(header.seq)?;
        if filter.takes_event(&header, &body, &configuration, &latest) {
            let after_crash = crashes.binary_search(&header.seq).is_ok();
            rows.send(&AuditRow::Event(Box::new(DescribedEvent::of(&mut configuration, &header, &body, after_crash))))?;
        } else if header.kind.is_configuration() {
            configuration.apply(&header, &body);
        }
        Ok(())
    })
}

fn shorten(text: &mut String) {
    *text = crate::visible::shortened(text, LONGEST_TEXT);
}

impl Tally {
    /// Whether a call is listed under approvals, sudo, denials and interruptions.
    fn listed(self) -> [bool; 4] {
        [self.approved, self.sudo, self.denied, self.interrupted].map(|count| count > 0)
    }

    pub fn add(&mut self, other: Self) {
        self.calls += other.calls;
        self.ran += other.ran;
        self.approved += other.approved;
        self.sudo += other.sudo;
        self.denied += other.denied;
        self.interrupted += other.interrupted;
    }
}

impl Reviewer {
    fn sum_up(&mut self) {
        self.waits.sort_unstable();
        let wait = |place: usize| self.waits.get(place).copied().unwrap_or(0);
        let last = self.waits.len().saturating_sub(1);
        (self.fastest_ms, self.median_ms, self.slowest_ms) =
            (wait(0), wait(last / 2).midpoint(wait(last.div_ceil(2))), wait(last));
    }
}

impl<T> List<T> {
    fn add(&mut self, item: T, most: usize) {
        self.count += 1;
        if self.first.len() < most {
            self.first.push(item);
        }
    }
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self { count: 0, first: Vec::new() }
    }
}
