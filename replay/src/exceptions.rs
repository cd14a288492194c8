//! What a reviewer must look at. `review`, the report and the console all list these.

use std::{collections::HashMap, ops::Range, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize, de::IntoDeserializer};
use sshledger_events::{Agent, Body, CallId, Header, Kind, LogError, PersonSet, PreviousEpoch, Seq, Status, Time};
use sshledger_projections::Configuration;

use crate::{
    DescribedEvent, Evidence, Filter, Found, Tabular,
    approval::is_approval,
    calls::found,
    change::is_promotion,
    query::{QueryError, Rows},
    visible::shortened,
};

/// Too little time to have read the request.
const QUICK_APPROVAL_MS: u64 = 2000;
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const SHORT_PROMOTION: Duration = DAY;
const LONGEST_COMMAND: usize = 300;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExceptionKind {
    SelfApproval,
    QuickApproval,
    Weakening,
    ShortPromotion,
    Erasure,
    Refusal,
    BreakGlass,
    Interruption,
    UnmatchedLogin,
    Fork,
    NoReview,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Exception {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway: Option<String>,
    pub kind: ExceptionKind,
    /// Absent for days with no review.
    pub seq: Option<Seq>,
    pub at: Time,
    /// The person, or the agent whose token was refused.
    pub by: Option<String>,
    pub connection: Option<String>,
    pub call_id: Option<CallId>,
    pub what: String,
    /// Who first signed it off.
    pub reviewed_by: Option<String>,
}

impl Tabular for Exception {
    const COLUMNS: &[&str] = &["kind", "seq", "at", "by", "connection", "callId", "what", "reviewedBy"];
}

/// As in JSON, or in words.
impl std::str::FromStr for ExceptionKind {
    type Err = serde::de::value::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::deserialize(text.trim().to_lowercase().replace(['-', ' '], "_").into_deserializer())
    }
}

impl ExceptionKind {
    pub fn words(self) -> &'static str {
        match self {
            Self::SelfApproval => "self-approval",
            Self::QuickApproval => "quick approval",
            Self::Weakening => "weakening",
            Self::ShortPromotion => "short promotion",
            Self::Erasure => "erasure",
            Self::Refusal => "refusal",
            Self::BreakGlass => "break-glass",
            Self::Interruption => "interruption",
            Self::UnmatchedLogin => "unmatched login",
            Self::Fork => "fork",
            Self::NoReview => "no review",
        }
    }
}

struct Search<'a, E> {
    evidence: &'a E,
    filter: &'a Filter,
    visit: &'a mut dyn FnMut(Exception) -> Result<(), QueryError>,
    latest: Arc<Configuration>,
    starts_after_crash: Vec<Seq>,
    /// As it was at the event that is being looked at.
    configuration: Configuration,
    /// When each person was last promoted.
    promotions: HashMap<String, Time>,
}

/// Visits those of `events` that the filter takes, oldest first. Any earlier break-glass that is still open comes too.
pub(crate) fn in_events(
    evidence: &impl Evidence,
    events: Range<Seq>,
    filter: &Filter,
    rows: &Rows,
    visit: &mut dyn FnMut(Exception) -> Result<(), QueryError>,
) -> Result<(), QueryError> {
    let (latest, starts_after_crash, earlier) = evidence.look(|state| {
        let earlier = state.configuration_events.iter().map(|(seq, _)| *seq).take_while(|seq| *seq < events.start);
        (state.configuration.clone(), state.starts_after_crash.clone(), earlier.collect::<Vec<_>>())
    })?;
    let (configuration, promotions) = Default::default();
    let mut search = Search { evidence, filter, visit, latest, starts_after_crash, configuration, promotions };
    for seq in earlier {
        let (header, body) = evidence.reader().event(seq)?;
        if !matches!(header.kind, Kind::PersonSet | Kind::BreakGlassOpened) {
            search.configuration.apply(&header, &body);
            continue;
        }
        let mut found = search.in_event(&header, &body).into_iter();
        let is_open = |it: &Exception| it.kind == ExceptionKind::BreakGlass && it.reviewed_by.is_none();
        found.find(is_open).map_or(Ok(()), &mut *search.visit)?;
    }
    evidence.reader().scan_headers(events.clone(), |event| {
        rows.progress(event.seq - events.start, events.end - events.start)?;
        search.step(&event.header().map_err(LogError::event(event.seq))?)
    })
}

impl<E: Evidence> Search<'_, E> {
    fn step(&mut self, header: &Header) -> Result<(), QueryError> {
        let found = match header.labels.call {
            Some(chain) if is_approval(header.kind) || header.labels.outcome == Some(Status::Interrupted) => {
                self.in_call(chain, header)?
            }
            _ if header.kind.is_erasable() || matches!(header.kind, Kind::SshLogin | Kind::OutputRead) => return Ok(()),
            _ => {
                let (_, body) = self.evidence.reader().event(header.seq)?;
                let is_taken = self.filter.takes_event(header, &body, &self.configuration, &self.latest);
                let found = self.in_event(header, &body);
                if is_taken { found } else { Vec::new() }
            }
        };
        found.into_iter().try_for_each(&mut *self.visit)
    }

    fn in_call(&self, chain: CallId, header: &Header) -> Result<Vec<Exception>, QueryError> {
        // The period is about the event, which may come long after the request.
        if !self.filter.is_in_period(header.time) {
            return Ok(Vec::new());
        }
        let id = self.evidence.look(|state| state.call_behind(chain))?;
        let Some(Found { call, row, .. }) = found(self.evidence, id)? else { return Ok(Vec::new()) };
        let any_time = Filter { since: None, until: None, ..self.filter.clone() };
        let is_taken = any_time.on_rows(&self.latest)(&call) && any_time.on_text(&row) != Some(false);
        if !is_taken || call.has_members {
            return Ok(Vec::new());
        }
        let command = if row.is_erased() { "(erased)".into() } else { shortened(&row.command, LONGEST_COMMAND) };
        let sudo = if row.uses_sudo() { " with sudo" } else { "" };
        let exception = |kind, by: Option<&String>, lead: &str| Exception {
            connection: row.connection.clone(),
            call_id: Some(id),
            ..self.exception(
                kind,
                header,
                by.cloned(),
                format!("{lead} {} of {}{sudo}: {command}", row.tool, row.agent),
            )
        };
        let Some(approval) = row.approvals.iter().find(|approval| approval.seq == header.seq) else {
            return Ok(vec![exception(ExceptionKind::Interruption, None, "Interrupted, with its end unknown:")]);
        };
        let is_own = row.self_approved == Some(true) && approval.by_owner == Some(true);
        // Whoever makes a call themselves has read it before.
        let is_quick = approval.wait_ms < QUICK_APPROVAL_MS && !Agent::is_personal_name(&row.agent);
        let kinds = [
            (is_own, ExceptionKind::SelfApproval, "As its owner, approved".into()),
            (is_quick, ExceptionKind::QuickApproval, format!("After {} ms, approved", approval.wait_ms)),
            (approval.break_glass, ExceptionKind::BreakGlass, "Without a second person, approved".into()),
        ];
        let kinds = kinds.into_iter().filter(|(holds, ..)| *holds);
        Ok(kinds.map(|(_, kind, lead)| exception(kind, Some(&approval.by), &lead)).collect())
    }

    /// Also folds it.
    fn in_event(&mut self, header: &Header, body: &Body) -> Vec<Exception> {
        use ExceptionKind::{BreakGlass, Erasure, Interruption, Refusal, ShortPromotion, UnmatchedLogin, Weakening};
        let promoted_for = if let Body::PersonSet(set) = body { self.follow_promotion(header, set) } else { None };
        let after_crash = self.starts_after_crash.binary_search(&header.seq).is_ok();
        let described = DescribedEvent::of(&mut self.configuration, header, body, after_crash);
        let mut found = Vec::new();
        let kind = match body {
            _ if described.weakens => Some(Weakening),
            // Expiry names no call.
            Body::Erased(_) if header.labels.parent.is_some() => Some(Erasure),
            Body::ActionRefused(_) | Body::SignInFailed(_) | Body::StrangersRefused(_) => Some(Refusal),
            Body::HostKeyRefused(_) | Body::Throttled(_) => Some(Refusal),
            Body::BreakGlassOpened(_) => Some(BreakGlass),
            Body::ForkReported(_) => Some(ExceptionKind::Fork),
            Body::GatewayStarted(_) if after_crash => Some(Interruption),
            Body::LogRewritten(_) | Body::ClockJumped(_) => Some(Interruption),
            Body::EpochStarted(epoch)
                if epoch.previous.as_ref().is_some_and(|it| it.cause != PreviousEpoch::ROTATE) =>
            {
                Some(Interruption)
            }
            Body::Reconciled(checked) => {
                let unlisted =
                    (checked.unlisted > 0).then(|| format!("{} more, which `reconcile` lists", checked.unlisted));
                let logins = checked.logins.iter().map(ToString::to_string).chain(unlisted);
                found.extend(logins.map(|login| (UnmatchedLogin, None, format!("Not through the gateway: {login}"))));
                None
            }
            _ => None,
        };
        let by = described.by.clone().or_else(|| Some(self.configuration.agent_name(header.labels.agent?)));
        found.extend(kind.map(|kind| (kind, by.clone(), described.in_full())));
        found.extend(promoted_for.map(|length| {
            (ShortPromotion, by, format!("After {} min, {}", length.as_secs() / 60, described.in_full()))
        }));
        found.into_iter().map(|(kind, by, what)| self.exception(kind, header, by, what)).collect()
    }

    /// How long the promotion lasted that this takes back, if that was short.
    fn follow_promotion(&mut self, header: &Header, PersonSet { person, .. }: &PersonSet) -> Option<Duration> {
        let people = &self.configuration.people;
        let before = people.named(&person.name).map(|known| &known.person);
        let is_demotion = before.is_some_and(|before| is_promotion(Some(person), before));
        let promoted_at = self.promotions.get(&person.name).copied().filter(|_| is_demotion);
        if is_promotion(before, person) && !people.all().is_empty() {
            self.promotions.insert(person.name.clone(), header.time);
        } else if is_demotion {
            self.promotions.remove(&person.name);
        }
        promoted_at.map(|at| header.time.since(at)).filter(|length| *length < SHORT_PROMOTION)
    }

    fn exception(&self, kind: ExceptionKind, header: &Header, by: Option<String>, what: String) -> Exception {
        // Only someone else can close a break-glass.
        let barred = by.as_ref().filter(|_| header.kind == Kind::BreakGlassOpened);
        let sign_offs = &self.latest.oversight.sign_offs;
        let mut later = sign_offs.iter().skip(sign_offs.partition_point(|sign_off| sign_off.through <= header.seq));
        let sign_off = later.find(|it| barred.is_none_or(|name| it.by != *name && !it.known_to.contains(name)));
        Exception {
            gateway: self.evidence.gateway(),
            kind,
            seq: Some(header.seq),
            at: header.time,
            connection: header.labels.connection.map(|id| self.configuration.connection_name(id)),
            call_id: header.labels.parent,
            reviewed_by: sign_off.map(|sign_off| sign_off.by.clone()),
            by,
            what,
        }
    }
}

/// Each run of whole days in UTC, from `since` up to `until`, on which no one signed off. The log's first day needs none.
pub(crate) fn days_without_review(
    evidence: &impl Evidence,
    since: Option<Time>,
    until: Option<Time>,
) -> Result<Vec<Exception>, QueryError> {
    let verified = evidence.verified();
    let (bundle, archive) = (verified.and_then(|it| it.bundle.as_ref()), verified.and_then(|it| it.archive.as_ref()));
    if evidence.is_partial() {
        return Ok(Vec::new());
    }
    let ends =
        [until, bundle.map(|it| it.ends_at), bundle.and_then(|it| it.selection.until), archive.map(|it| it.ends_at)];
    let end = ends.into_iter().flatten().fold(Time::now(), Time::min);
    let width = DAY.as_micros() as u64;
    let (day_of, start_of) = (|time: Time| time.0 / width, |day: u64| Time(day * width));
    let mut first = (day_of(evidence.reader().header(0)?.time) + 1).max(since.map_or(0, day_of));
    let (configuration, mut found) = (evidence.look(|state| state.configuration.clone())?, Vec::new());
    for sign_off in configuration.oversight.sign_offs.iter().map(Some).chain([None]) {
        let day = day_of(sign_off.map_or(end, |sign_off| sign_off.at.min(end)));
        if first < day {
            let date = |day| start_of(day).timestamp().strftime("%F").to_string();
            let what = match day - first {
                1 => format!("No review on {}", date(first)),
                days => format!("No review on {days} days, from {} to {}", date(first), date(day - 1)),
            };
            found.push(Exception {
                gateway: evidence.gateway(),
                kind: ExceptionKind::NoReview,
                seq: None,
                at: start_of(first),
                by: None,
                connection: None,
                call_id: None,
                what,
                reviewed_by: sign_off.map(|sign_off| sign_off.by.clone()),
            });
        }
        first = first.max(day + 1);
    }
    Ok(found)
}
