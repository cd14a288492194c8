//! Reading a log: rebuilding the projections from it, verifying it, and telling what happened in it.

pub mod ansi;
mod approval;
pub mod archive;
mod bundle;
mod calls;
mod change;
mod described;
mod erased;
mod evidence;
mod exceptions;
mod export;
mod history;
mod job;
mod outcome;
mod output;
mod overview;
mod past;
pub mod query;
mod quorum;
mod rebuild;
mod salvage;
mod search;
pub mod signed;
mod spreadsheet;
mod tally;
pub mod terminal;
mod timeline;
mod trail;
mod verify;
mod view;
pub mod visible;
mod walk;

#[cfg(test)]
mod rebuild_tests;
#[cfg(test)]
mod tests;

pub use approval::ApprovalNote;
pub use bundle::{Bundle, Contents, Flaw, Selection, verify_bundle, write_bundle};
pub use calls::{Found, Order, changes, each_call, history, ticket};
pub use change::{Difference, Subject};
pub use described::DescribedEvent;
pub use erased::{ErasureNote, recall};
pub use evidence::{Evidence, Progress, StoppedHome};
pub use exceptions::{Exception, ExceptionKind};
pub use export::{Exporter, Record, Severity};
pub use history::Filter;
pub use job::{JobOutline, JobRow, JobTimeline};
pub use output::{read_output, visit_output};
pub use overview::{Page, UnderWay, page, under_way};
pub use past::{Past, Point, events_between, state_at};
pub use quorum::{Pinned, PolicyError, Quorum};
pub use rebuild::{Rebuilt, rebuild};
pub use salvage::{Salvage, erasure_of_holes, salvage};
pub use search::{Hit, LineSearch};
pub use spreadsheet::{Spreadsheet, Tabular};
pub use tally::{Activity, Ending, SessionRow, Tally, activity, sessions};
pub use timeline::Timeline;
pub use verify::{Trust, Verification, verify, verify_with_progress};
pub use view::HistoryRow;
pub use walk::{Damage, Epoch, Position, SUBTREE_HEIGHT};
