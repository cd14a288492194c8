//! The operator's actions, as messages.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sshledger_events::{HostKey, NoticeFormat, Setting, Time};

use crate::gateway::{
    Secret,
    operator::{
        AgentChange, AgentSpec, Approval, ArchiveSpec, ConfigFile, ConnectionChange, Consent, HaltView, HoldSpec,
        ImportedHost, Operator, OperatorError, PersonChange, PersonalLogin, RuleSpec, RuleTrial, SinkCredentials,
        SinkSpec, WorkSessionChange,
    },
};

#[derive(Debug, Serialize, Deserialize)]
pub enum Operation {
    ListConnections,
    ShowConnection(String),
    AddConnection(ConnectionChange),
    EditConnection(String, ConnectionChange),
    RemoveConnection(String),
    ImportConnections(Vec<ImportedHost>),
    Reconnect(String),
    TestConnection(String),
    FetchHostKey(String),
    Trust { connection: String, address: (String, u16), keys: Vec<HostKey> },

    ListRules,
    AddRule(RuleSpec),
    RemoveRule(String),
    TryRules(RuleTrial),

    ListAgents,
    AddAgent(AgentSpec),
    RotateAgent { name: String, expires_at: Option<Time> },
    EditAgent(String, AgentChange),
    RevokeAgent(String),

    ListPeople,
    AddPerson(String, PersonChange),
    EditPerson(String, PersonChange),
    ResetPerson(String),
    IssueLink(Option<String>),
    ListWorkSessions { all: bool },
    AddWorkSession { description: String, agent: Option<String>, change: WorkSessionChange },
    UpdateWorkSession(String, WorkSessionChange),
    CloseWorkSession(String),

    ShowAccount,
    SignOut,
    ListCredentials,
    SetCredentials(String, Option<PersonalLogin>),
    ShowWebhook,
    SetWebhook(Option<(Secret, NoticeFormat)>),

    ListPending,
    Approve(String, Approval),
    Deny { call: String, message: Option<String> },

    ListArchives,
    ShowArchive(Option<String>),
    AddArchive(ArchiveSpec),
    SetArchiveCredentials(String, crate::archive::Credentials),
    SyncArchive(String),
    RemoveArchive(Option<String>),

    ListScripts,
    RevokeScript(String),

    GetSettings(Option<Setting>),
    SetSetting(Setting, String, Consent),
    ExportConfig,
    ApplyConfig { file: ConfigFile, prune: bool, dry_run: bool, consent: Consent },

    ShowPending(sshledger_events::CallId),
    Stop(String),
    Halt(HaltView),
    Resume(HaltView),

    CancelJob { job: String, abandon: bool },
    CancelJobs(HaltView),
    ListHolds,
    AddHold(HoldSpec),
    ReleaseHold(String),
    Erase { call: String, reason: String },
    Expire { dry_run: bool, trusts_clock: bool },
    Repair,
    RotateKey,

    ListSinks,
    AddSink(SinkSpec),
    TestSink(String),
    ResumeSink(String, SinkCredentials),
    RemoveSink(String),
    SetMetricsToken { anew: bool },
    Doctor,
}

impl Operation {
    /// Whether it makes sense as the first thing done in a home. Anything else in a missing home is a mistake.
    pub(super) fn founds_a_home(&self) -> bool {
        matches!(
            self,
            Self::AddConnection(_)
                | Self::ImportConnections(_)
                | Self::ApplyConfig { .. }
                | Self::AddArchive(_)
                | Self::AddRule(_)
                | Self::AddSink(_)
                | Self::AddAgent(_)
                | Self::AddPerson(..)
                | Self::SetSetting(..)
        )
    }

    pub(super) async fn carry_out(self, operator: &Operator) -> Result<Vec<Value>, OperatorError> {
        Ok(match self {
            Self::ListConnections => rows(operator.connections()),
            Self::ShowConnection(name) => rows([operator.connection(&name)?]),
            Self::AddConnection(change) => rows([operator.add_connection(change).await?]),
            Self::EditConnection(name, change) => rows([operator.edit_connection(&name, change).await?]),
            Self::RemoveConnection(name) => rows([operator.remove_connection(&name).await?]),
            Self::ImportConnections(hosts) => rows(operator.import_connections(hosts).await?),
            Self::Reconnect(name) => rows([operator.reconnect(&name)?]),
            Self::TestConnection(name) => rows([operator.test_connection(&name).await?]),
            Self::FetchHostKey(name) => rows([operator.offered_key(&name).await?]),
            Self::Trust { connection, address, keys } => rows([operator.trust(&connection, address, &keys).await?]),

            Self::ListRules => rows(operator.rules()),
            Self::AddRule(spec) => rows([operator.add_rule(spec).await?]),
            Self::RemoveRule(id) => rows([operator.remove_rule(&id).await?]),
            Self::TryRules(trial) => rows([operator.try_rules(trial)?]),

            Self::ListAgents => rows(operator.agents()),
            Self::AddAgent(spec) => rows([operator.add_agent(spec).await?]),
            Self::RotateAgent { name, expires_at } => rows([operator.rotate_agent(&name, expires_at).await?]),
            Self::RevokeAgent(name) => rows([operator.revoke_agent(&name).await?]),
            Self::EditAgent(name, change) => rows([operator.edit_agent(&name, change).await?]),

            Self::ListWorkSessions { all } => rows(operator.work_sessions(all).await),
            Self::AddWorkSession { description, agent, change } => {
                rows([operator.add_work_session(description, agent, change).await?])
            }
            Self::UpdateWorkSession(id, change) => rows([operator.update_work_session(&id, change).await?]),
            Self::CloseWorkSession(id) => rows([operator.close_work_session(&id).await?]),

            Self::ShowAccount => rows([operator.account()?]),
            Self::SignOut => rows([operator.sign_out().await?]),
            Self::ListCredentials => rows(operator.credentials()),
            Self::SetCredentials(name, login) => rows([operator.set_credentials(&name, login).await?]),
            Self::ShowWebhook => rows([operator.webhook()]),
            Self::SetWebhook(webhook) => rows([operator.set_webhook(webhook).await?]),
            Self::ListPeople => rows(operator.people()),
            Self::AddPerson(name, change) => rows([operator.add_person(&name, change).await?]),
            Self::EditPerson(name, change) => rows([operator.edit_person(&name, change).await?]),
            Self::ResetPerson(name) => rows([operator.reset_person(&name).await?]),
            Self::IssueLink(name) => rows([operator.issue_link(name.as_deref()).await?]),

            Self::ListPending => rows(operator.pending().await?),
            Self::Approve(call, approval) => rows([operator.approve(&call, approval).await?]),
            Self::Deny { call, message } => rows([operator.deny(&call, message).await?]),

            Self::ListArchives => rows(operator.archives().await?),
            Self::ShowArchive(id) => rows([operator.archive(id.as_deref()).await?]),
            Self::AddArchive(spec) => rows([operator.add_archive(spec).await?]),
            Self::SetArchiveCredentials(id, new) => rows([operator.set_archive_credentials(&id, new).await?]),
            Self::SyncArchive(id) => rows([operator.sync_archive(&id).await?]),
            Self::RemoveArchive(id) => rows([operator.remove_archive(id.as_deref()).await?]),

            Self::ListScripts => rows(operator.scripts()),
            Self::RevokeScript(id) => rows([operator.revoke_script(&id).await?]),

            Self::GetSettings(name) => rows(
                Setting::ALL
                    .iter()
                    .filter(|each| name.is_none_or(|name| name == **each))
                    .map(|each| operator.setting(*each)),
            ),
            Self::SetSetting(name, value, consent) => rows([operator.set_setting(name, &value, consent).await?]),
            Self::ExportConfig => rows([operator.export_config()]),
            Self::ApplyConfig { file, prune, dry_run, consent } => {
                rows(operator.apply_config(file, prune, dry_run, consent).await?)
            }

            Self::ShowPending(call) => rows(operator.pending_call(call).await?),
            Self::Stop(call) => rows([operator.stop(&call).await?]),
            Self::Halt(scope) => rows(operator.halt(&scope).await?),
            Self::Resume(scope) => rows(operator.resume(&scope).await?),

            Self::CancelJob { job, abandon } => rows([operator.cancel_job(&job, abandon).await?]),
            Self::CancelJobs(scope) => rows(operator.cancel_jobs(&scope).await?),
            Self::ListHolds => rows(operator.holds()),
            Self::AddHold(spec) => rows([operator.add_hold(spec).await?]),
            Self::ReleaseHold(id) => rows([operator.release_hold(&id).await?]),
            Self::Erase { call, reason } => rows([operator.erase(&call, &reason).await?]),
            Self::Expire { dry_run, trusts_clock } => rows([operator.expire(dry_run, trusts_clock).await?]),
            Self::Repair => rows([operator.repair().await?]),
            Self::RotateKey => rows([operator.rotate_key().await?]),

            Self::ListSinks => rows(operator.sinks().await?),
            Self::AddSink(spec) => rows([operator.add_sink(spec).await?]),
            Self::TestSink(name) => rows([crate::sinks::test(operator, &name).await?]),
            Self::ResumeSink(name, credentials) => rows([operator.resume_sink(&name, credentials).await?]),
            Self::RemoveSink(name) => rows([operator.remove_sink(&name).await?]),
            Self::SetMetricsToken { anew } => rows([operator.set_metrics_token(anew).await?]),
            Self::Doctor => rows(operator.doctor().await?),
        })
    }
}

fn rows(views: impl IntoIterator<Item: Serialize>) -> Vec<Value> {
    views.into_iter().map(|view| serde_json::to_value(view).unwrap_or_default()).collect()
}
