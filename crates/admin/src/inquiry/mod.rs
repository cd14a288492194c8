//! Answering the questions about what happened. `sshledger_replay::query` does most of the work.

mod archive;
mod past;
mod simulate;

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    time::Duration,
};

pub use archive::Examination;
pub use past::PastView;
pub use simulate::{Proposal, SimulationRow};
use sshledger_events::{CallId, LogError, NoteError, Time};
use sshledger_identity::IdentityError;
use sshledger_outlets::archive::{ArchiveSource, SourceError};
use sshledger_replay::{
    Bundle, Damage, Evidence, Filter,
    archive::ReadError,
    query::{
        ChangeRow, QueryError, Rows, access, approvals, audit, checkpoint, configuration, events, find_call,
        grep::Search, jobs, origins, playback, reconcile, review, show, verify,
    },
};

use crate::operator::OperatorError;
pub use crate::requests::inquiries::Inquiry;

/// A search through text says how far it came, and the person can have it go on.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum InquiryError {
    #[error(transparent)]
    Query(#[from] QueryError),
    #[error(transparent)]
    Operator(#[from] OperatorError),
    #[error(transparent)]
    Signers(#[from] sshledger_signing::SignersError),
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{} does not verify, so nothing in it is shown: {cause}", path.display())]
    DamagedBundle { path: PathBuf, cause: String },
    #[error("the bundle cannot be unpacked: {0}. TMPDIR names the place, which needs room for a copy")]
    Unpacking(Damage),
    #[error(transparent)]
    ArchiveSource(#[from] SourceError),
    #[error(transparent)]
    ArchiveUnread(#[from] ReadError),
    #[error("{place} does not verify, so nothing is shown: {cause}. With --gateway, other gateways can be examined")]
    DamagedArchive { place: String, cause: String },
    #[error("no log in the archive {0}. A gateway is missing there, or its newest objects are")]
    NotInArchive(String),
    #[error("this takes one gateway, and the archive has {}. Choose with --gateway, as NAME or NAME~N", .0.join(", "))]
    SeveralGateways(Vec<String>),
}

impl From<Damage> for InquiryError {
    fn from(error: Damage) -> Self {
        Self::Query(error.into())
    }
}

impl From<io::Error> for InquiryError {
    fn from(error: io::Error) -> Self {
        Self::Query(error.into())
    }
}

impl From<LogError> for InquiryError {
    fn from(error: LogError) -> Self {
        Self::Query(error.into())
    }
}

impl From<NoteError> for InquiryError {
    fn from(error: NoteError) -> Self {
        Self::Query(error.into())
    }
}

impl From<IdentityError> for InquiryError {
    fn from(error: IdentityError) -> Self {
        Self::Operator(error.into())
    }
}

impl Inquiry {
    /// The command, and the call if it is one, when the answer discloses recorded output.
    pub fn output_read(
        &self,
        evidence: &impl Evidence,
    ) -> Result<Option<(&'static str, Option<CallId>)>, InquiryError> {
        Ok(match self {
            Self::Output { call, .. } => Some(("show", Some(find_call(evidence, call)?))),
            Self::Stretch { call, .. } => Some(("console", Some(find_call(evidence, call)?))),
            Self::RawEvents => Some(("events", None)),
            Self::Export(order) if order.output => Some(("export", None)),
            Self::Grep(search) if search.reads_output() => Some(("grep", None)),
            Self::Replay { id } => Some(("replay", playback::find(evidence, id)?.call())),
            Self::Bundle(order) => Some(("bundle", order.only_call(evidence)?)),
            _ => None,
        })
    }

    /// Blocks while it reads.
    pub fn answer(self, evidence: &impl Evidence, rows: &mut Rows) -> Result<(), InquiryError> {
        if let Self::History(filter)
        | Self::Grep(Search { filter, .. })
        | Self::Report { filter, .. }
        | Self::Access(filter) = &self
            && filter.visibility.is_none()
        {
            note_doubtful_names(evidence, filter, rows)?;
        }
        let answered: Result<(), QueryError> = match self {
            Self::History(filter) => {
                match sshledger_replay::history(evidence, &filter, |row| Ok::<_, QueryError>(rows.send(&row)?))? {
                    0 => Ok(()),
                    count => Ok(rows.note(&format!("Erased calls that may match, and are not listed: {count}."))?),
                }
            }
            Self::HistoryPage { filter, before } => {
                Ok(rows.send(&sshledger_replay::page(evidence, &filter, before, SEARCH_TIMEOUT)?)?)
            }
            Self::UnderWay(filter) => Ok(rows.send(&sshledger_replay::under_way(evidence, &filter, Time::now())?)?),
            Self::Activity(filter) => {
                Ok(rows.send(&sshledger_replay::activity(evidence, &filter, Time::now(), SEARCH_TIMEOUT)?)?)
            }
            Self::Sessions { filter, skip } => Ok(rows.send(&sshledger_replay::sessions(evidence, &filter, skip)?)?),
            Self::Stretch { call, window } => Ok(rows.send(&window.read(evidence, find_call(evidence, &call)?)?)?),
            Self::ConfigurationHistory(wanted) => configuration::history(evidence, &wanted, rows),
            Self::Show { call } => Ok(rows.send(&show::record(evidence, find_call(evidence, &call)?)?)?),
            Self::Output { call, stream } => show::output(evidence, find_call(evidence, &call)?, stream, rows),
            Self::Approvals { call } => approvals::of_call(evidence, find_call(evidence, &call)?, rows),
            Self::Signers { signers, since } => approvals::against(evidence, &signers.parse()?, since, rows),
            Self::Origins => Ok(origins(evidence)?.iter().try_for_each(|origin| rows.send(origin))?),
            Self::Events => events::list(evidence, false, rows),
            Self::RawEvents => events::list(evidence, true, rows),
            Self::Jobs { running, limit, visibility } => jobs::list(evidence, running, limit, visibility, rows),
            Self::Checkpoint => checkpoint(evidence, rows),
            Self::Key => Ok(rows.send(&events::key(evidence)?)?),
            Self::Verify(outside) => Ok(rows.send(&verify(evidence, &outside, rows)?)?),
            Self::Changes { filter, from } => {
                let send = |row| Ok::<_, QueryError>(rows.send(&ChangeRow::Call(Box::new(row)))?);
                Ok(rows.send(&ChangeRow::Next(sshledger_replay::changes(evidence, &filter, from, send)?))?)
            }
            Self::Grep(search) => search.run(evidence, rows),
            Self::Replay { id } => playback::frames(evidence, playback::find(evidence, &id)?, rows),
            Self::State(point) => Ok(rows.send(&PastView::at(evidence, point)?)?),
            Self::Simulate { proposal, filter } => return proposal.simulate(evidence, &filter, rows),
            Self::Report { filter, outside } => audit::report(evidence, filter, &outside, rows),
            Self::Exceptions(filter) => review::list(evidence, &filter, rows),
            Self::Access(filter) => {
                if evidence.is_partial() {
                    rows.note(
                        "People, agents and work sessions that its calls do not involve are not in this bundle.",
                    )?;
                }
                Ok(access::list(evidence, &filter)?.iter().try_for_each(|row| rows.send(row))?)
            }
            Self::HostAccounts { connection } => Ok(rows.send(&reconcile::accounts(evidence, &connection)?)?),
            Self::Reconcile { connection, logins } => {
                Ok(rows.send(&reconcile::reconcile(evidence, &connection, logins, rows)?)?)
            }
            Self::Bundle(order) => order.fill(evidence, rows),
            Self::Export(order) => order.fill(evidence, rows),
        };
        Ok(answered?)
    }

    /// From what `--from` names.
    pub fn answer_from_copy(self, path: &Path, how: &Examination, rows: &mut Rows) -> Result<(), InquiryError> {
        match &how.archive {
            Some((location, credentials)) => {
                self.answer_from_archive(&ArchiveSource::open(location, credentials.as_ref())?, how, rows)
            }
            None => self.answer_from_bundle(path, how, rows),
        }
    }

    /// Nothing is answered from a bundle that does not verify, except why.
    fn answer_from_bundle(self, path: &Path, how: &Examination, rows: &mut Rows) -> Result<(), InquiryError> {
        let file = File::open(path).map_err(|cause| InquiryError::Unreadable { path: path.into(), cause })?;
        let progress = &mut |done, all| drop(rows.progress(done, all));
        let trust = match &self {
            Self::Verify(outside) => {
                return Ok(rows.send(&sshledger_replay::verify_bundle(&file, &outside.trust()?, progress))?);
            }
            Self::Report { outside, .. } => outside.trust()?,
            _ => how.trust()?,
        };
        match Bundle::open(file, &trust, progress).map_err(InquiryError::Unpacking)? {
            Ok(bundle) => self.answer(&bundle, rows),
            Err(found) => {
                Err(InquiryError::DamagedBundle { path: path.into(), cause: found.damage.unwrap_or_default() })
            }
        }
    }
}

/// Or a slip of the finger would read as "nothing happened".
fn note_doubtful_names(evidence: &impl Evidence, filter: &Filter, rows: &Rows) -> Result<(), InquiryError> {
    let configuration = evidence.look(|state| state.configuration.clone())?;
    let log = evidence.gateway().map_or("This log".into(), |gateway| format!("The log of {gateway}"));
    for (kind, name) in filter.unknown_names(&configuration) {
        rows.note(&format!("{log} has no {kind} named `{name}`. Check the spelling."))?;
    }
    for name in &filter.connection {
        if let ids @ [_, _, ..] = &Filter::connections_named(name, &configuration)[..] {
            let ids = ids.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
            rows.note(&format!(
                "Several connections have had this name, and all are shown. To choose one, give its id: {ids}"
            ))?;
        }
    }
    Ok(())
}
