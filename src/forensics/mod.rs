//! Questions about what happened. Each is answered by the same code from a running gateway, a stopped home, a bundle
//! or an archive.

mod archive;
pub mod audit;
mod bundle;
mod events;
mod export;
mod grep;
mod jobs;
mod overview;
mod past;
mod playback;
mod show;
mod simulate;
mod stretch;

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
};

pub use archive::Examination;
pub use bundle::{BundleOrder, BundleRow};
pub use events::{EventRow, RawEventRow};
pub use export::ExportOrder;
pub use grep::{GrepRow, Search};
pub use overview::{ChangeOfConfiguration, Overview};
pub use past::PastView;
pub use playback::Frame;
use serde::{Deserialize, Serialize};
pub use show::{CallRecord, OutputPiece};
pub use simulate::{Proposal, SimulationRow};
use sshledger_events::{CallId, Checkpoint, LogError, NoteError, Seq, Stream, Time};
use sshledger_replay::{Bundle, Damage, Evidence, Filter, HistoryRow, Point, Trust, Verification, archive::ReadError};
pub use stretch::{Stretch, Window};

use crate::{
    archive::{Shelf, ShelfError},
    control::Rows,
    gateway::operator::{OperatorError, the_one},
};

#[derive(Debug, Serialize, Deserialize)]
pub enum Inquiry {
    History(Filter),
    Overview(Overview, Filter),
    Stretch {
        call: String,
        window: Window,
    },
    ConfigurationHistory {
        before: Option<Seq>,
        limit: usize,
    },
    Show {
        call: String,
    },
    Output {
        call: String,
        stream: Stream,
    },
    Events {
        raw: bool,
    },
    Jobs {
        running: bool,
        limit: Option<usize>,
        #[serde(skip)]
        sight: Option<sshledger_projections::Sight>,
    },
    Checkpoint,
    Key,
    Verify(Outside),
    Changes {
        filter: Filter,
        from: Option<Seq>,
    },
    Grep(Search),
    Replay {
        id: String,
    },
    State(Point),
    Simulate {
        proposal: Proposal,
        filter: Filter,
    },
    Report {
        since: Option<Time>,
        until: Option<Time>,
        outside: Outside,
    },
    Bundle(BundleOrder),
    Export(ExportOrder),
}

/// What the person knows of the log from elsewhere, as text.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Outside {
    /// One key, or several with white space between them.
    pub key: Option<String>,
    pub checkpoints: Vec<String>,
    pub receipts: Vec<String>,
}

impl Outside {
    pub fn trust(&self) -> Result<Trust, NoteError> {
        if self.key.as_ref().is_some_and(|keys| keys.trim().is_empty()) {
            return Err(NoteError::MalformedKey);
        }
        Ok(Trust {
            keys: self.key.iter().flat_map(|keys| keys.split_whitespace()).map(str::parse).collect::<Result<_, _>>()?,
            checkpoints: self.checkpoints.clone(),
            receipts: self.receipts.iter().map(|receipt| receipt.parse()).collect::<Result<_, _>>()?,
        })
    }
}

#[derive(Debug, thiserror::Error)]
pub enum InquiryError {
    #[error("the log is damaged: {0}. `sshledger verify` says how much of it holds")]
    Damage(#[from] Damage),
    #[error(transparent)]
    Operator(#[from] OperatorError),
    #[error(transparent)]
    Note(#[from] NoteError),
    #[error("this call's output is gone ({0})")]
    Erased(sshledger_replay::ErasureNote),
    #[error("the home has no checkpoint")]
    NoCheckpoint,
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{} does not verify, so nothing in it is shown: {cause}", path.display())]
    UnsoundBundle { path: PathBuf, cause: String },
    #[error("the bundle cannot be unpacked: {0}. TMPDIR names the place, which needs room for a copy")]
    Unpacking(Damage),
    #[error(transparent)]
    Shelf(#[from] ShelfError),
    #[error(transparent)]
    ArchiveUnread(#[from] ReadError),
    #[error("{place} does not verify, so nothing is shown: {cause}. With --gateway, other gateways can be examined")]
    UnsoundArchive { place: String, cause: String },
    #[error("no log in the archive {0}. A gateway is missing there, or its newest objects are")]
    NotInArchive(String),
    #[error("this takes one gateway, and the archive has {}. Choose with --gateway, as NAME or NAME~N", .0.join(", "))]
    SeveralGateways(Vec<String>),
    #[error("no bundle that verifies can be made of this: {0}")]
    Unbundlable(Damage),
    #[error("the pattern cannot be used: {0}. With --fixed-strings it is taken as plain text")]
    Pattern(#[from] regex::Error),
    #[error("the log ends with event {0}. `sshledger events` lists them")]
    PastTheEnd(Seq),
    #[error(transparent)]
    Output(#[from] io::Error),
}

impl From<LogError> for InquiryError {
    fn from(error: LogError) -> Self {
        Self::Damage(error.into())
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CheckpointRow {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway: Option<String>,
    pub origin: String,
    pub size: u64,
    pub receipt: String,
    /// The signed note.
    pub checkpoint: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ChangeRow {
    Call(Box<HistoryRow>),
    /// Where the next inquiry goes on.
    Next(Seq),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct KeyRow {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway: Option<String>,
    pub origin: String,
    pub key: String,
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
            Self::Events { raw: true } => Some(("events", None)),
            Self::Export(order) if order.output => Some(("export", None)),
            Self::Grep(search) if search.reads_output() => Some(("grep", None)),
            Self::Replay { id } => Some(("replay", playback::find(evidence, id)?.call())),
            Self::Bundle(order) => Some(("bundle", order.only_call(evidence)?)),
            _ => None,
        })
    }

    /// Blocks while it reads.
    pub fn answer(self, evidence: &impl Evidence, rows: &mut Rows) -> Result<(), InquiryError> {
        if let Self::History(filter) | Self::Grep(Search { filter, .. }) = &self
            && filter.sight.is_none()
            && let Some((kind, name)) = evidence.look(|state| filter.unknown_name(&state.configuration))?
        {
            // Or a slip of the finger would read as "nothing happened".
            let log = evidence.gateway().map_or("This log".into(), |gateway| format!("The log of {gateway}"));
            rows.note(&format!("{log} has no {kind} named `{name}`. Check the spelling."))?;
        }
        match self {
            Self::History(filter) => sshledger_replay::history(evidence, &filter, |row| Ok(rows.send(&row)?)),
            Self::Overview(overview, filter) => overview.answer(evidence, &filter, rows),
            Self::Stretch { call, window } => Ok(rows.send(&window.read(evidence, find_call(evidence, &call)?)?)?),
            Self::ConfigurationHistory { before, limit } => {
                overview::configuration_history(evidence, before, limit, rows)
            }
            Self::Show { call } => Ok(rows.send(&show::record(evidence, find_call(evidence, &call)?)?)?),
            Self::Output { call, stream } => show::output(evidence, find_call(evidence, &call)?, stream, rows),
            Self::Events { raw } => events::list(evidence, raw, rows),
            Self::Jobs { running, limit, sight } => jobs::list(evidence, running, limit, sight, rows),
            Self::Checkpoint => {
                let note = evidence.anchors()?.checkpoint.ok_or(InquiryError::NoCheckpoint)?;
                let Checkpoint { origin, tree } = note.parse()?;
                Ok(rows.send(&CheckpointRow {
                    gateway: evidence.gateway(),
                    origin,
                    size: tree.size,
                    receipt: tree.to_string(),
                    checkpoint: note,
                })?)
            }
            Self::Key => Ok(rows.send(&events::key(evidence)?)?),
            Self::Verify(outside) => Ok(rows.send(&verify(evidence, &outside, rows)?)?),
            Self::Changes { filter, from } => {
                let send = |row| Ok::<_, InquiryError>(rows.send(&ChangeRow::Call(Box::new(row)))?);
                Ok(rows.send(&ChangeRow::Next(sshledger_replay::changes(evidence, &filter, from, send)?))?)
            }
            Self::Grep(search) => search.run(evidence, rows),
            Self::Replay { id } => playback::frames(evidence, playback::find(evidence, &id)?, rows),
            Self::State(point) => Ok(rows.send(&PastView::at(evidence, point)?)?),
            Self::Simulate { proposal, filter } => proposal.simulate(evidence, &filter, rows),
            Self::Report { since, until, outside } => {
                let verification = verify(evidence, &outside, rows)?;
                Ok(rows.send(&audit::Audit::of(evidence, since, until, verification, rows)?)?)
            }
            Self::Bundle(order) => order.fill(evidence, rows),
            Self::Export(order) => order.fill(evidence, rows),
        }
    }

    /// From what `--from` names.
    pub fn answer_from_copy(self, path: &Path, how: &Examination, rows: &mut Rows) -> Result<(), InquiryError> {
        match &how.archive {
            Some((location, credentials)) => {
                self.answer_from_archive(&Shelf::open(location, credentials.as_ref())?, how, rows)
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
                Err(InquiryError::UnsoundBundle { path: path.into(), cause: found.damage.unwrap_or_default() })
            }
        }
    }
}

fn verify(evidence: &impl Evidence, outside: &Outside, rows: &Rows) -> Result<Verification, InquiryError> {
    let progress = &mut |done, all| drop(rows.progress(done, all));
    Ok(sshledger_replay::verify_with_progress(evidence, &outside.trust()?, progress))
}

/// A job's id stands for the call that started it.
fn find_call(evidence: &impl Evidence, prefix: &str) -> Result<CallId, InquiryError> {
    Ok(the_one("call", prefix, evidence.look(|state| state.call_by_prefix(prefix.trim()))?)?)
}
