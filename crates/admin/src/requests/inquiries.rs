//! What an operator can ask about the past. Each question is declared once, with the type of its answer's rows and the
//! permission that it needs.
//!
//! One that needs only `Look` must have an arm in `Inquiry::confine`, or it is answered to auditors alone.

use serde::{Deserialize, Serialize};
use sshledger_events::{HostLogin, Seq, Stream, Time};
use sshledger_identity::Permission;
use sshledger_projections::Visibility;
use sshledger_replay::{
    self as replay, DescribedEvent, Filter, HistoryRow, JobRow, Point, SessionRow, Verification,
    query::{
        ChangeRow, CheckpointRow, EventRow, KeyRow, Outside,
        access::AccessRow,
        approvals::{SignedApproval, SignersRow},
        audit::AuditRow,
        bundle::{BundleOrder, BundleRow},
        events::RawEventRow,
        export::ExportOrder,
        grep::{GrepRow, Search},
        playback::Frame,
        reconcile::{Accounts, Reconciliation},
        review::ReviewRow,
        show::{CallRecord, OutputPiece},
        stretch::{self, Window},
    },
};

use super::{Answers, Request};
use crate::inquiry::{PastView, Proposal, SimulationRow};

macro_rules! inquiries {
    ($(
        $name:ident $(($item:ident: $item_type:ty))? $({ $($(#[$attribute:meta])* $field:ident: $field_type:ty),* })?
            -> $row:ty, needs $permission:ident;
    )*) => {
        /// Any of the questions, as it travels.
        #[derive(Debug, Serialize, Deserialize)]
        pub enum Inquiry {
            $($name $(($item_type))? $({ $($(#[$attribute])* $field: $field_type),* })?,)*
        }

        impl Inquiry {
            pub(super) fn name(&self) -> &'static str {
                match self {
                    $(Self::$name { .. } => stringify!($name),)*
                }
            }

            pub(super) fn permission(&self) -> Permission {
                match self {
                    $(Self::$name { .. } => Permission::$permission,)*
                }
            }
        }

        $(
            request_type!($name $(($item_type))? $({ $($field: $field_type),* })?);

            impl Answers<$row> for $name {
                fn into_request(self) -> Request {
                    let Self $(($item))? $({ $($field),* })? = self;
                    Request::Inquire(Box::new(Inquiry::$name $(($item))? $({ $($field),* })?))
                }
            }
        )*
    };
}

inquiries! {
    History(filter: Filter) -> HistoryRow, needs Look;
    HistoryPage { filter: Filter, before: Option<usize> } -> replay::Page, needs Look;
    UnderWay(filter: Filter) -> replay::UnderWay, needs Look;
    Activity(filter: Filter) -> replay::Activity, needs Look;
    Sessions { filter: Filter, skip: usize } -> Vec<SessionRow>, needs Look;
    Show { call: String } -> CallRecord, needs Look;
    Approvals { call: String } -> SignedApproval, needs Look;
    Output { call: String, stream: Stream } -> OutputPiece, needs Look;
    Stretch { call: String, window: Window } -> stretch::Stretch, needs Look;
    Jobs { running: bool, limit: Option<usize>, #[serde(skip)] visibility: Option<Visibility> } -> JobRow, needs Look;
    Checkpoint -> CheckpointRow, needs Look;
    Key -> KeyRow, needs Look;

    ConfigurationHistory(wanted: replay::query::configuration::Changes) -> DescribedEvent, needs Audit;
    Events -> EventRow, needs Audit;
    RawEvents -> RawEventRow, needs Audit;
    Origins -> String, needs Audit;
    Signers { signers: String, since: Option<Time> } -> SignersRow, needs Audit;
    Verify(outside: Outside) -> Verification, needs Audit;
    Changes { filter: Filter, from: Option<Seq> } -> ChangeRow, needs Audit;
    Grep(search: Search) -> GrepRow, needs Audit;
    Replay { id: String } -> Frame, needs Audit;
    State(point: Point) -> PastView, needs Audit;
    Simulate { proposal: Proposal, filter: Filter } -> SimulationRow, needs Audit;
    Report { filter: Filter, outside: Outside } -> AuditRow, needs Audit;
    Exceptions(filter: Filter) -> ReviewRow, needs Audit;
    Access(filter: Filter) -> AccessRow, needs Audit;
    HostAccounts { connection: String } -> Accounts, needs Audit;
    Reconcile { connection: String, logins: Vec<HostLogin> } -> Reconciliation, needs Audit;
    Bundle(order: BundleOrder) -> BundleRow, needs Audit;
    Export(order: ExportOrder) -> TextLine, needs Audit;
}

/// The rows are lines of text, and not JSON.
pub enum TextLine {}
