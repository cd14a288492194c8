//! Approvals with their signatures: those of one call, and all of them against the keys that an auditor holds.

use std::{collections::HashMap, time::Duration};

use serde::{Deserialize, Serialize};
use sshledger_events::{CallId, Header, Kind, LogError, Reader, Seq, Sibling, Signed, Time, Verdict};
use sshledger_signing::{AllowedSigners, Namespace, fingerprint};

use super::{QueryError, Rows, origins, show::outline};
use crate::{
    Evidence, Timeline,
    approval::{is_approval, person_deciding, person_in_header},
    evidence::scan_headers,
    signed,
};

/// Between the gateway's last look at the clock and its record of the start.
const START_TOLERANCE: Duration = Duration::from_secs(60);

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SignedApproval {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway: Option<String>,
    pub call_id: CallId,
    pub seq: Seq,
    pub at: Time,
    /// None where a call ran that waited for an approval, and has none.
    pub by: Option<String>,
    pub namespace: String,
    /// These are None for an approval that is not signed.
    pub statement: Option<String>,
    pub signature: Option<String>,
    pub key: Option<String>,
    pub fingerprint: Option<String>,
    /// Where the statement is about several calls: all that it says of this one, and the proof of that.
    pub part: Option<String>,
    pub path: Vec<Sibling>,
    /// Why it does not hold.
    pub problem: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum SignersRow {
    Unproven(Box<SignedApproval>),
    End(SignersVerdict),
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SignersVerdict {
    pub proven: u64,

    /// Their calls are past retention, and their signatures gone.
    pub expired: u64,
}

struct Checker<'a, E> {
    evidence: &'a E,
    origins: Vec<String>,
    people: sshledger_projections::People,
}

/// Oldest first. For a group or a plan, those of its calls.
pub fn of_call(evidence: &impl Evidence, id: CallId, rows: &Rows) -> Result<(), QueryError> {
    let checker = Checker::new(evidence)?;
    for call in [id].into_iter().chain(evidence.look(|state| state.fleet.members(id))?) {
        let outline = outline(evidence, call)?;
        if outline.call.erased {
            rows.note(&format!("The call {call} is erased, and any signature with it."))?;
            continue;
        }
        for seq in outline.steps {
            let header = evidence.reader().header(seq)?;
            if is_approval(header.kind) {
                rows.send(&checker.approval(&header, &header)?)?;
            }
        }
    }
    Ok(())
}

/// Sends each approval from `since` on that none of the signers made.
pub fn against(
    evidence: &impl Evidence,
    signers: &AllowedSigners,
    since: Option<Time>,
    rows: &Rows,
) -> Result<(), QueryError> {
    let (checker, end) = (Checker::new(evidence)?, evidence.look(|state| state.end)?);

    // Of each call that has not started: its approvals that hold so far.
    let mut open: HashMap<CallId, Vec<Header>> = HashMap::new();
    let send = |found| rows.send(&SignersRow::Unproven(Box::new(found)));
    let (mut proven, mut expired) = (0, 0);
    scan_headers(evidence.reader(), 0..end, |event| {
        rows.progress(event.seq, end)?;
        let header = event.header().map_err(LogError::event(event.seq))?;
        let Some(call) = header.labels.call else { return Ok(()) };
        let erasure = || {
            evidence.look(|state| {
                state.history.get(call).filter(|call| call.erased).and_then(|call| state.outline(call.id)?.erasure)
            })
        };
        let is_earlier = since.is_some_and(|since| header.time < since);
        if is_approval(header.kind) && is_earlier {
            open.entry(call).or_default();
        } else if is_approval(header.kind)
            && let Some(erasure) = erasure()?
        {
            // Or a forger would only have to erase the call.
            match &erasure.by {
                Some(by) => {
                    let (person, why) = (
                        person_in_header(&header, true, &checker.people),
                        format!("{} erased its call, and any signature with it", by.name),
                    );
                    send(checker.row(&header, Some(person), None, Some(why)))?;
                }
                None => expired += 1,
            }
        } else if is_approval(header.kind) {
            let mut found = checker.approval(&header, &header)?;
            found.problem = found.problem.or_else(|| match (&found.by, &found.key) {
                (Some(person), Some(key)) => signers.objection(person, key, found.at),
                _ => Some("it is not signed".into()),
            });
            let holding = open.entry(call).or_default();
            if found.problem.is_some() {
                send(found)?;
            } else {
                proven += 1;
                holding.push(header);
            }
        } else if header.kind == Kind::Dispatched && !is_earlier && erasure()?.is_none() {
            // What was signed must still be what starts.
            if let Some(found) = checker.start(&header, open.remove(&call))? {
                proven -= u64::from(found.by.is_some());
                send(found)?;
            }
        } else if header.labels.last {
            open.remove(&call);
        }
        Ok::<_, QueryError>(())
    })?;
    Ok(rows.send(&SignersRow::End(SignersVerdict { proven, expired }))?)
}

impl<'a, E: Evidence> Checker<'a, E> {
    fn new(evidence: &'a E) -> Result<Self, QueryError> {
        Ok(Self {
            evidence,
            origins: origins(evidence)?,
            people: evidence.look(|state| state.configuration.people.clone())?,
        })
    }

    /// The approval `header`, against its call as that stood at the event `until`.
    fn approval(&self, header: &Header, until: &Header) -> Result<SignedApproval, QueryError> {
        let (timeline, (_, body)) =
            (timeline_up_to(self.evidence.reader(), until)?, self.evidence.reader().event(header.seq)?);
        // A call that waits for its time or its turn is approved long before it starts.
        let is_due = until.seq != header.seq && timeline.request.schedule().is_none();
        let time = if is_due { header.time.max(until.time.minus(START_TOLERANCE)) } else { header.time };
        let problem = signed::of(&body).and_then(|signed| {
            match signed::check_against(signed, &Header { time, ..*header }, &timeline) {
                Ok(origin) if self.origins.iter().any(|own| own == origin) => None,
                Ok(origin) => Some(format!("it was signed for the log {origin}")),
                Err(mismatch) => Some(mismatch.to_string()),
            }
        });
        let by = person_deciding(header, &body, &self.people).map(|by| by.name);
        Ok(self.row(header, by, signed::of(&body), problem))
    }

    /// What is wrong with a start. `holding` is None if the call had no approval at all.
    fn start(&self, dispatched: &Header, holding: Option<Vec<Header>>) -> Result<Option<SignedApproval>, QueryError> {
        let timeline = timeline_up_to(self.evidence.reader(), dispatched)?;
        match holding {
            _ if timeline.decided().is_some_and(|decided| decided.decision.decision == Verdict::Allow) => Ok(None),
            None => Ok(Some(self.row(dispatched, None, None, Some("it started without an approval".into())))),
            Some(holding) => {
                let found = holding.last().map(|approval| self.approval(approval, dispatched)).transpose()?;
                Ok(found.filter(|found| found.problem.is_some()))
            }
        }
    }

    fn row(
        &self,
        header: &Header,
        by: Option<String>,
        signed: Option<&Signed>,
        problem: Option<String>,
    ) -> SignedApproval {
        SignedApproval {
            gateway: self.evidence.gateway(),
            call_id: header.labels.call.unwrap_or(CallId(0)),
            seq: header.seq,
            at: header.time,
            by,
            namespace: Namespace::Approval.name().into(),
            statement: signed.map(|signed| signed.statement.clone()),
            signature: signed.map(|signed| signed.signature.clone()),
            key: signed.map(|signed| signed.key.clone()),
            fingerprint: signed.map(|signed| fingerprint(&signed.key)),
            part: signed.and_then(|signed| signed.part.clone()),
            path: signed.map(|signed| signed.path.clone()).unwrap_or_default(),
            problem,
        }
    }
}

fn timeline_up_to(reader: &Reader, last: &Header) -> Result<Timeline, LogError> {
    let (mut steps, mut header) = (vec![last.seq], *last);
    while let Some(previous) = header.labels.previous.filter(|previous| *previous < header.seq) {
        header = reader.header(previous)?;
        steps.push(previous);
    }
    steps.reverse();
    Timeline::read(reader, &steps)
}
