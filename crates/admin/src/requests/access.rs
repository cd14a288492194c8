//! What a request needs, and how a question is narrowed to what its asker may see.

use sshledger_identity::Permission;
use sshledger_projections::Lookup;
use sshledger_replay::Evidence;

use super::{Operation, Request};
use crate::{
    inquiry::{Inquiry, InquiryError},
    operator::{Operator, the_one},
};

impl Request {
    /// It only ends work, so at the home's socket no password stands in its way.
    pub fn only_stops(&self) -> bool {
        use Operation::{CancelJob, CancelJobs, Halt, RevokeAgent, Stop};

        let Self::Operate(operation) = self else { return false };
        matches!(**operation, Halt(_) | Stop(_) | RevokeAgent(_) | CancelJobs(_) | CancelJob { abandon: false, .. })
    }

    pub(crate) fn permission(&self) -> Permission {
        match self {
            Self::Operate(operation) => operation.permission(),
            Self::Inquire(inquiry) => inquiry.permission(),
        }
    }
}

impl Inquiry {
    /// Narrows it to the calls that the operator may see. To them, any other call does not exist.
    pub(crate) fn confine(&mut self, operator: &Operator, evidence: &impl Evidence) -> Result<(), InquiryError> {
        if operator.may(Permission::Audit) {
            return Ok(());
        }
        let visibility = operator.visibility();
        match self {
            Self::History(filter)
            | Self::HistoryPage { filter, .. }
            | Self::UnderWay(filter)
            | Self::Activity(filter)
            | Self::Sessions { filter, .. } => filter.visibility = Some(visibility),
            Self::Jobs { visibility: only, .. } => *only = Some(visibility),
            Self::Show { call } | Self::Output { call, .. } | Self::Stretch { call, .. } => {
                let seen = evidence.look(|state| match state.call_by_prefix(call.trim()) {
                    Lookup::One(id) if !state.history.get(id).is_some_and(|call| visibility.sees(call)) => Lookup::None,
                    found => found,
                })?;
                *call = the_one("call", call, seen)?.to_string();
            }
            Self::Checkpoint | Self::Key => {}
            _ => operator.require(Permission::Audit)?,
        }
        Ok(())
    }
}
