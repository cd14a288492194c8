//! Answering from an archive, which has the logs of any number of gateways.

mod merge;
mod verify;

use sshledger_events::{CallId, Header, Location, SessionId};
use sshledger_outlets::archive::{ArchiveSource, BucketCredentials, ShelvedLog};
use sshledger_replay::{
    Trust,
    archive::{ArchivedLog, Objects, Part, Reading, Survey},
    query::{LookupError, Outside, QueryError, Rows, find_call, playback},
};

use super::{Inquiry, InquiryError};

/// How a person wants a bundle or an archive to be read.
#[derive(Clone, Debug, Default)]
pub struct Examination {
    /// The verifier keys to trust, as text.
    pub key: Option<String>,
    pub archive: Option<(Location, Option<BucketCredentials>)>,
    pub gateway: Option<String>,
    pub ignore_erasures: bool,
}

impl Examination {
    pub fn trust(&self) -> Result<Trust, InquiryError> {
        Ok(Outside { key: self.key.clone(), ..Outside::default() }.trust()?)
    }

    fn survey(&self, log: &ShelvedLog, trust: &Trust, rows: &Rows) -> Result<Survey, InquiryError> {
        let reading = Reading { name: log.name.as_ref(), trust, ignore_erasures: self.ignore_erasures };
        Ok(Survey::take(log, reading, &mut |done, all| drop(rows.progress(done, all)))?)
    }
}

impl Inquiry {
    /// Nothing is answered while a log's headers do not verify, except why.
    pub fn answer_from_archive(
        self,
        source: &ArchiveSource,
        how: &Examination,
        rows: &mut Rows,
    ) -> Result<(), InquiryError> {
        let shelved = source.logs(how.gateway.as_deref())?;
        let trust = match &self {
            Self::Verify(outside) => return verify::each(&shelved, how, &outside.trust()?, rows),
            Self::Report { outside, .. } => outside.trust()?,
            _ => how.trust()?,
        };
        let mut surveys: Vec<Survey> =
            shelved.iter().map(|log| how.survey(log, &trust, rows)).collect::<Result<_, _>>()?;
        verify::hold_against_outside(&mut surveys, &trust)?;
        let (mut logs, wanted) = (Vec::new(), self.bodies_needed());
        for (log, survey) in shelved.iter().zip(surveys) {
            match &survey.damage {
                Some(damage) if survey.is_unfinished() && shelved.len() > 1 => {
                    rows.note(&format!("Left out: {damage}."))?
                }
                Some(damage) => {
                    return Err(InquiryError::DamagedArchive { place: log.full_name(""), cause: damage.to_string() });
                }
                None => {
                    logs.push(survey.unpack(log, &trust, &wanted, &mut |done, all| drop(rows.progress(done, all)))?)
                }
            }
        }
        for fault in logs.iter().filter_map(|log| log.fault.as_ref()) {
            rows.note(&format!("The archive does not verify: {fault}. Calls that lack content are shown as erased."))?;
        }
        self.answer_from_logs(&logs, rows)
    }

    /// Output is most of an archive, so it is fetched only for what shows it.
    fn bodies_needed(&self) -> impl Fn(&Header) -> bool + use<> {
        let (all, id) = match self {
            Self::History(_) | Self::Changes { .. } | Self::Show { .. } | Self::Jobs { .. } => (false, ""),
            Self::State(_) | Self::Simulate { .. } | Self::Events => (false, ""),
            Self::Checkpoint | Self::Key | Self::Origins | Self::Approvals { .. } | Self::Signers { .. } => (false, ""),
            Self::Exceptions(_) | Self::Access(_) | Self::HostAccounts { .. } | Self::Reconcile { .. } => (false, ""),
            Self::Export(order) => (order.output, ""),
            Self::Grep(search) => (search.reads_output(), ""),
            Self::Output { call: id, .. } | Self::Replay { id } => (false, id.trim()),
            _ => (true, ""),
        };
        let (calls, sessions) = (CallId::with_prefix(id), SessionId::with_prefix(id));
        let reads_calls = !matches!(self, Self::Checkpoint | Self::Key | Self::Origins);
        move |header| {
            let labels = &header.labels;
            let is_named = |id: Option<CallId>| id.zip(calls.as_ref()).is_some_and(|(id, ids)| ids.contains(&id));
            let in_session = labels.session.zip(sessions.as_ref()).is_some_and(|(id, ids)| ids.contains(&id));
            match Part::of(header) {
                Part::Output => all || is_named(labels.call) || is_named(labels.parent) || in_session,
                Part::Log | Part::Calls => reads_calls,
            }
        }
    }

    fn answer_from_logs(self, logs: &[ArchivedLog], rows: &mut Rows) -> Result<(), InquiryError> {
        let the_one = match (&self, logs) {
            (_, [only]) => only,
            (Self::Show { call } | Self::Approvals { call } | Self::Output { call, .. }, _) => {
                holder(logs, call, |log| find_call(log, call))?
            }
            (Self::HostAccounts { .. } | Self::Reconcile { .. }, _) => {
                return Err(InquiryError::SeveralGateways(names(logs)));
            }
            (Self::Replay { id }, _) => holder(logs, id, |log| playback::find(log, id))?,
            (Self::Bundle(order), _) => match order.calls.first() {
                Some(call) => holder(logs, call, |log| find_call(log, call))?,
                None => return Err(InquiryError::SeveralGateways(names(logs))),
            },
            _ => return merge::answer(&self, logs, rows),
        };
        self.answer(the_one, rows)
    }
}

/// The log that has what `wanted` stands for. Of two generations that both have it, the newer comes first.
fn holder<'a, T: PartialEq>(
    logs: &'a [ArchivedLog],
    wanted: &str,
    find: impl Fn(&ArchivedLog) -> Result<T, QueryError>,
) -> Result<&'a ArchivedLog, InquiryError> {
    let (mut found, mut absent) = (None, QueryError::NoCheckpoint);
    for log in logs {
        match (find(log), &found) {
            (Err(error @ QueryError::Lookup(LookupError::NotFound { .. })), _) => absent = error,
            (Err(error), _) => return Err(error.into()),
            (Ok(it), None) => found = Some((log, it)),
            (Ok(it), Some((_, first))) if it == *first => {}
            (Ok(_), Some(_)) => {
                return Err(QueryError::from(LookupError::Ambiguous { kind: "call", wanted: wanted.into() }).into());
            }
        }
    }
    found.map(|(log, _)| log).ok_or(absent.into())
}

fn names(logs: &[ArchivedLog]) -> Vec<String> {
    logs.iter().filter_map(|log| log.name.as_ref()).map(ToString::to_string).collect()
}
