//! The figures and lists of an auditor's report. Counts are complete; each list is cut to a size that can be read.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use sshledger_events::{Kind, LogError, Seq, Status, Time, explain};
use sshledger_projections::Configuration;

use super::{QueryError, Rows};
use crate::{
    DescribedEvent, Evidence, Filter, Found, HistoryRow, Order, Timeline, Verification, each_call,
    view::person_deciding,
};

const LISTED: usize = 500;
const LONGEST_TEXT: usize = 1000;
pub const HOUR: u64 = 3600 * 1_000_000;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Audit {
    pub since: Option<Time>,
    pub until: Option<Time>,
    pub made_at: Time,
    pub verification: Verification,
    pub checkpoint: Option<String>,
    /// Absent if the log does not verify, since no figure from it could be believed.
    pub findings: Option<Findings>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Findings {
    pub total: Tally,
    /// Of these it is no longer known whether they used sudo, or who decided.
    pub erased_calls: u64,
    pub by_agent: BTreeMap<String, Tally>,
    pub by_connection: BTreeMap<String, Tally>,
    /// By the hour's start, for the hours that had calls.
    pub by_hour: BTreeMap<Time, Tally>,
    pub reviewers: BTreeMap<String, Reviewer>,
    pub approvals: List<Entry>,
    pub sudo: List<Entry>,
    pub denials: List<Entry>,
    pub interrupted: List<Entry>,
    pub configuration: List<DescribedEvent>,
    /// Starts and stops, new epochs, refused host keys and tokens.
    pub gateway: List<DescribedEvent>,
    pub erasures: List<DescribedEvent>,
    pub sign_ins: List<DescribedEvent>,
    pub output_reads: List<DescribedEvent>,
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

impl Audit {
    pub fn of(
        evidence: &impl Evidence,
        since: Option<Time>,
        until: Option<Time>,
        verification: Verification,
        rows: &Rows,
    ) -> Result<Self, QueryError> {
        let checkpoint = evidence.anchors().ok().and_then(|anchors| anchors.checkpoint);
        let filter = Filter { since, until, ..Filter::default() };
        let findings = verification.ok.then(|| Findings::of(evidence, &filter, rows)).transpose()?;
        Ok(Self { since, until, made_at: Time::now(), verification, checkpoint, findings })
    }
}

impl Findings {
    fn of(evidence: &impl Evidence, period: &Filter, rows: &Rows) -> Result<Self, QueryError> {
        let mut findings = Self::default();
        let configuration = evidence.look(|state| state.configuration.clone())?;
        let progress = &mut |done, all| Ok(rows.progress(done, all)?);
        each_call::<QueryError>(evidence, period, Order::OldestFirst, progress, |found| {
            findings.add_call(found, &configuration);
            Ok(())
        })?;
        findings.reviewers.values_mut().for_each(Reviewer::sum_up);
        findings.add_events(evidence, period, rows)?;
        Ok(findings)
    }

    fn add_call(&mut self, Found { call, timeline, mut row, .. }: Found, configuration: &Configuration) {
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
        let timeline = timeline.as_ref();
        let review = timeline.and_then(Timeline::review);
        let wait = |at: Time| at.since(call.requested_at).as_millis() as u64;
        let waited_ms = review.map(|(header, _)| wait(header.time));
        let mut counted = BTreeSet::new();
        for (header, body) in timeline.into_iter().flat_map(|timeline| &timeline.events) {
            let Some(person) = person_deciding(header, body, &configuration.people) else { continue };
            if !counted.insert((person.name.clone(), header.kind == Kind::Denied)) {
                continue;
            }
            let reviewer = self.reviewers.entry(person.name).or_default();
            *(if header.kind == Kind::Denied { &mut reviewer.denied } else { &mut reviewer.approved }) += 1;
            reviewer.waits.push(wait(header.time));
        }
        let why =
            timeline.and_then(Timeline::decided).filter(|_| review.is_none()).map(|decided| explain(&decided.decision));
        [&mut row.command].into_iter().chain(&mut row.reason).chain(&mut row.error).for_each(shorten);
        let entry = Entry { call: row, why, waited_ms };
        for (list, count) in [
            (&mut self.approvals, one.approved),
            (&mut self.sudo, one.sudo),
            (&mut self.denials, one.denied),
            (&mut self.interrupted, one.interrupted),
        ] {
            if count > 0 && list.count_one() {
                list.first.push(entry.clone());
            }
        }
    }

    fn add_events(&mut self, evidence: &impl Evidence, period: &Filter, rows: &Rows) -> Result<(), QueryError> {
        let (reader, mut configuration) = (evidence.reader(), Configuration::default());
        let (end, mut running) = (reader.end()?, false);
        reader.scan_headers(0..Seq::MAX, |event| {
            rows.progress(event.seq, end)?;
            let header = event.header().map_err(LogError::event(event.seq))?;
            let after_crash = header.kind == Kind::GatewayStarted && running;
            running = header.kind == Kind::GatewayStarted || (running && header.kind != Kind::GatewayStopped);
            let list = match header.kind {
                Kind::SshLogin | Kind::SignInRenewed | Kind::CodeUsed => return Ok(()),
                Kind::LinkIssued | Kind::SignedIn | Kind::SignInFailed | Kind::SignedOut => &mut self.sign_ins,
                kind if kind.is_erasable() => return Ok(()),
                kind if kind.is_configuration() => &mut self.configuration,
                Kind::Erased => &mut self.erasures,
                Kind::OutputRead => &mut self.output_reads,
                _ => &mut self.gateway,
            };
            let is_inside = period.since.is_none_or(|since| since <= header.time)
                && period.until.is_none_or(|until| header.time < until);
            if is_inside && list.count_one() {
                list.first.push(DescribedEvent::of(
                    &mut configuration,
                    &header,
                    &reader.event(header.seq)?.1,
                    after_crash,
                ));
            } else if header.kind.is_configuration() {
                configuration.apply(&header, &reader.event(header.seq)?.1);
            }
            Ok(())
        })
    }
}

fn shorten(text: &mut String) {
    *text = crate::visible::shortened(text, LONGEST_TEXT);
}

impl Tally {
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
    /// Whether there is room to list it too.
    fn count_one(&mut self) -> bool {
        self.count += 1;
        self.first.len() < LISTED
    }
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self { count: 0, first: Vec::new() }
    }
}
