//! What a request needs, and how a question is narrowed to what its asker may see.

use sshledger_identity::Permission;
use sshledger_projections::{Lookup, State};
use sshledger_replay::Evidence;

use super::{Operation, Request};
use crate::{
    inquiry::{Inquiry, InquiryError},
    operator::{Operator, OperatorError, find_agent, find_connection, the_one},
};

impl Request {
    /// It only ends or refuses work, so at the home no password stands in its way.
    pub fn only_stops(&self) -> bool {
        use Operation::{CancelJob, CancelJobs, CloseWorkSession, Deny, Halt, RevokeAgent, RevokeScript, Stop};

        let Self::Operate(operation) = self else { return false };
        matches!(**operation, Halt(_) | Stop(_) | CancelJobs(_) | CancelJob { abandon: false, .. } | Deny { .. })
            || matches!(**operation, RevokeAgent(_) | RevokeScript(_) | CloseWorkSession(_))
    }

    /// In a home that asks for one.
    pub fn needs_password(&self) -> bool {
        !self.only_stops() && !self.permission().only_reads()
    }

    /// For one that waits for the next start: a mistyped name must not look like a halt or a revocation.
    pub fn check_names(&self, state: &State) -> Result<(), OperatorError> {
        let (Self::Operate(operation), configuration) = (self, &state.configuration) else { return Ok(()) };
        let agent = |name: &String| find_agent(configuration, name).map(drop);
        match &**operation {
            Operation::RevokeAgent(name) => agent(name),
            Operation::Halt(scope) | Operation::CancelJobs(scope) => {
                scope.agent.iter().try_for_each(agent)?;
                scope.connection.iter().try_for_each(|name| find_connection(configuration, name).map(drop))
            }
            Operation::Stop(call) | Operation::Deny { call, .. } | Operation::CancelJob { job: call, .. } => {
                Ok(the_one("call", call, state.call_by_prefix(call.trim())).map(drop)?)
            }
            _ => Ok(()),
        }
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
            Self::Show { call } | Self::Approvals { call } | Self::Output { call, .. } | Self::Stretch { call, .. } => {
                let seen = evidence.look(|state| match state.call_by_prefix(call.trim()) {
                    Lookup::One(id)
                        if !state.history.get(id).is_some_and(|call| visibility.sees_whole(state, &call)) =>
                    {
                        Lookup::None
                    }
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
