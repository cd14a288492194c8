//! Putting a refused request on record.

use sshledger_events::Labels;
use sshledger_projections::Lookup;
use sshledger_replay::query::{LookupError, QueryError};

use super::{Operation, Request};
use crate::{
    inquiry::{Inquiry, InquiryError},
    operator::{Operator, OperatorError},
};

/// What is noted of a request before it is used up.
pub(super) struct Attempt {
    name: &'static str,
    /// As the person named it.
    call: Option<String>,
}

impl Attempt {
    pub fn of(request: &Request) -> Self {
        use Operation::{Approve, CancelJob, Deny, Erase, Revert, ShowReplaced, Stop};
        let (name, call) = match request {
            Request::Operate(operation) => (
                operation.name(),
                match &**operation {
                    Approve(call, _) | Deny { call, .. } | Stop(call) | CancelJob { job: call, .. } => Some(call),
                    Revert { call, .. } | ShowReplaced(call) | Operation::FindPending(call) => Some(call),
                    Operation::TakeOver { call, .. } | Operation::TypeIn { call, .. } => Some(call),
                    Erase { calls, .. } => calls.first(),
                    _ => None,
                },
            ),
            Request::Inquire(inquiry) => (
                inquiry.name(),
                match &**inquiry {
                    Inquiry::Show { call } | Inquiry::Output { call, .. } | Inquiry::Stretch { call, .. } => Some(call),
                    _ => None,
                },
            ),
        };
        Self { name, call: call.cloned() }
    }

    /// Does nothing for an error that is no refusal.
    pub fn failed(&self, operator: &Operator, error: &InquiryError) {
        let call = self.call.as_ref().and_then(|prefix| {
            let state = operator.gateway().ledger.state();
            let Lookup::One(id) = state.call_by_prefix(prefix.trim()) else { return None };
            state.history.get(id)
        });
        let why = match error {
            // To the person, a call that they may not see does not exist.
            InquiryError::Operator(OperatorError::Lookup(LookupError::NotFound { .. }))
            | InquiryError::Query(QueryError::Lookup(LookupError::NotFound { .. })) => {
                call.filter(|call| !operator.sees(call.id)).map(|_| "the call is not theirs to see".into())
            }
            InquiryError::Operator(error) => error.refusal(),
            _ => None,
        };
        let labels = Labels {
            parent: call.map(|call| call.id),
            connection: call.and_then(|call| call.connection),
            ..Labels::default()
        };
        why.inspect(|why| operator.record_refusal(&self.action(), why, labels));
    }

    /// `AddRule` as `add rule`.
    fn action(&self) -> String {
        let spaced =
            self.name.chars().flat_map(|letter| letter.is_uppercase().then_some(' ').into_iter().chain([letter]));
        spaced.collect::<String>().trim().to_lowercase()
    }
}
