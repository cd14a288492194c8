//! The permission that each request needs. No wildcard arms: a new request does not compile until it has one.

use sshledger_projections::Lookup;
use sshledger_replay::Evidence;

use super::{Operation, Request};
use crate::{
    forensics::{Inquiry, InquiryError},
    gateway::operator::{Operator, Permission, the_one},
};

impl Request {
    /// It only ends work, so at the home's socket no password stands in its way.
    pub(super) fn only_stops(&self) -> bool {
        use Operation::{CancelJob, CancelJobs, Halt, RevokeAgent, Stop};

        let Self::Operate(operation) = self else { return false };
        matches!(**operation, Halt(_) | Stop(_) | RevokeAgent(_) | CancelJobs(_) | CancelJob { abandon: false, .. })
    }

    pub(super) fn permission(&self) -> Permission {
        match self {
            Self::Operate(operation) => operation.permission(),
            Self::Inquire(inquiry) => inquiry.permission(),
        }
    }
}

impl Operation {
    /// With less than `Audit` or `Administer`, the action itself must keep to what is the operator's to see.
    pub(super) fn permission(&self) -> Permission {
        match self {
            Self::ShowAccount | Self::SignOut => Permission::Account,
            Self::ListCredentials | Self::SetCredentials(..) => Permission::OwnCredentials,

            Self::ListConnections | Self::ShowConnection(_) | Self::ListAgents | Self::ListPending => Permission::Look,
            Self::ListPeople | Self::GetSettings(_) => Permission::Look,

            Self::ListSinks | Self::Doctor => Permission::Audit,
            Self::AddSink(_) | Self::TestSink(_) | Self::ResumeSink(..) | Self::RemoveSink(_) => Permission::Administer,
            Self::SetMetricsToken { .. } => Permission::Administer,

            Self::ListWorkSessions { .. } | Self::ShowWebhook => Permission::Audit,
            Self::ListHolds | Self::Expire { dry_run: true, .. } => Permission::Audit,
            Self::ListRules | Self::TryRules(_) | Self::ListScripts | Self::ExportConfig => Permission::Audit,

            Self::ListArchives | Self::ShowArchive(_) => Permission::Audit,
            Self::AddArchive(_) | Self::SetArchiveCredentials(..) => Permission::Administer,
            Self::SyncArchive(_) | Self::RemoveArchive(_) => Permission::Administer,

            Self::Approve(..) | Self::Deny { .. } | Self::CancelJob { .. } => Permission::Decide,

            Self::ShowPending(_) => Permission::Look,
            Self::Stop(_) => Permission::Decide,

            Self::AddAgent(_) | Self::RotateAgent { .. } | Self::RevokeAgent(_) => Permission::OwnAgents,

            Self::AddConnection(_) | Self::EditConnection(..) | Self::RemoveConnection(_) => Permission::Administer,
            Self::Reconnect(_) | Self::TestConnection(_) | Self::FetchHostKey(_) => Permission::Administer,
            Self::Trust { .. } | Self::AddRule(_) | Self::RemoveRule(_) => Permission::Administer,
            Self::AddPerson(..) | Self::EditPerson(..) | Self::ResetPerson(_) => Permission::Administer,
            Self::ImportConnections(_) | Self::ApplyConfig { .. } => Permission::Administer,
            Self::EditAgent(..) | Self::AddWorkSession { .. } => Permission::Administer,
            Self::UpdateWorkSession(..) | Self::CloseWorkSession(_) => Permission::Administer,
            Self::RevokeScript(_) | Self::CancelJobs(_) => Permission::Administer,
            Self::SetWebhook(_) | Self::AddHold(_) | Self::ReleaseHold(_) | Self::RotateKey => Permission::Administer,
            Self::Erase { .. } | Self::Expire { dry_run: false, .. } | Self::Repair => Permission::Administer,
            Self::IssueLink(_) | Self::SetSetting(..) | Self::Halt(_) | Self::Resume(_) => Permission::Administer,
        }
    }
}

impl Inquiry {
    /// One that needs only `Look` must have an arm in `confine`, or it is answered to auditors alone.
    fn permission(&self) -> Permission {
        match self {
            Self::Overview(..) | Self::Stretch { .. } => Permission::Look,
            Self::ConfigurationHistory { .. } => Permission::Audit,
            Self::History(_) | Self::Show { .. } | Self::Output { .. } => Permission::Look,
            Self::Jobs { .. } | Self::Checkpoint | Self::Key => Permission::Look,
            Self::Events { .. } | Self::Verify(_) | Self::Changes { .. } | Self::Grep(_) => Permission::Audit,
            Self::Replay { .. } | Self::State(_) | Self::Simulate { .. } => Permission::Audit,
            Self::Report { .. } | Self::Bundle(_) | Self::Export(_) => Permission::Audit,
        }
    }

    /// Narrows it to the calls that the operator may see. To them, any other call does not exist.
    pub(super) fn confine(&mut self, operator: &Operator, evidence: &impl Evidence) -> Result<(), InquiryError> {
        if operator.may(Permission::Audit) {
            return Ok(());
        }
        let sight = operator.sight();
        match self {
            Self::History(filter) | Self::Overview(_, filter) => filter.sight = Some(sight),
            Self::Jobs { sight: only, .. } => *only = Some(sight),
            Self::Show { call } | Self::Output { call, .. } | Self::Stretch { call, .. } => {
                let seen = evidence.look(|state| match state.call_by_prefix(call.trim()) {
                    Lookup::One(id) if !state.history.get(id).is_some_and(|call| sight.sees(call)) => Lookup::None,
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
