//! What an operator can do. Each request is declared once, with the type of its answer's rows, the permission that it
//! needs, and what it does.
//!
//! With a permission below `Audit`, the action itself must keep to what is the operator's to see.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sshledger_events::{CallId, Fork, HostKey, NoticeFormat, OAuthClient, Seq, Setting, Time, WitnessKey};
use sshledger_identity::Permission;
use sshledger_ledger::Secret;
use sshledger_outlets::{archive::BucketCredentials, sinks::Sent};
use sshledger_replay::Difference;

use super::{Answers, Request};
use crate::operator::*;

macro_rules! operations {
    (|$operator:ident| $(
        $name:ident $(($($item:ident: $item_type:ty),*))? $({ $($field:ident: $field_type:ty),* })?
            -> $row:ty, needs $permission:ident = $rows:expr;
    )*) => {
        /// Any of the requests, as it travels.
        #[derive(Debug, Serialize, Deserialize)]
        pub enum Operation {
            $($name $(($($item_type),*))? $({ $($field: $field_type),* })?,)*
        }

        impl Operation {
            pub(super) fn permission(&self) -> Permission {
                match self {
                    $(Self::$name { .. } => Permission::$permission,)*
                }
            }

            pub(super) fn name(&self) -> &'static str {
                match self {
                    $(Self::$name { .. } => stringify!($name),)*
                }
            }

            pub(crate) async fn carry_out(self, $operator: &Operator) -> Result<Vec<Value>, OperatorError> {
                Ok(match self {
                    $(Self::$name $(($($item),*))? $({ $($field),* })? => rows::<$row>($rows),)*
                })
            }
        }

        $(
            request_type!($name $(($($item_type),*))? $({ $($field: $field_type),* })?);

            impl Answers<$row> for $name {
                fn into_request(self) -> Request {
                    let Self $(($($item),*))? $({ $($field),* })? = self;
                    Request::Operate(Box::new(Operation::$name $(($($item),*))? $({ $($field),* })?))
                }
            }
        )*
    };
}

operations! {
    |operator|

    ListConnections -> ConnectionView, needs Look = operator.connections();
    ShowConnection(name: String) -> ConnectionView, needs Look = [operator.connection(&name)?];
    AddConnection(change: ConnectionChange) -> ConnectionView, needs Administer =
        [operator.add_connection(change).await?];
    EditConnection(name: String, change: ConnectionChange) -> ConnectionView, needs Administer =
        [operator.edit_connection(&name, change).await?];
    RemoveConnection(name: String) -> ConnectionView, needs Administer = [operator.remove_connection(&name).await?];
    ImportConnections(hosts: Vec<ImportedHost>) -> ImportResult, needs Administer =
        operator.import_connections(hosts).await?;
    Reconnect(name: String) -> ConnectionView, needs Administer = [operator.reconnect(&name)?];
    TestConnection(name: String) -> TestResult, needs Administer = [operator.test_connection(&name).await?];
    FetchHostKey(name: String) -> OfferedKey, needs Administer = [operator.offered_key(&name).await?];
    Trust { connection: String, address: (String, u16), keys: Vec<HostKey> } -> ConnectionView, needs Administer =
        [operator.trust(&connection, address, &keys).await?];
    ShowAuthority -> AuthorityView, needs Look = operator.authority();
    MakeAuthority -> AuthorityView, needs Administer = [operator.make_authority().await?];
    RotateAuthority -> AuthorityView, needs Administer = [operator.rotate_authority().await?];
    RetireAuthority { force: bool } -> AuthorityView, needs Administer = [operator.retire_authority(force).await?];
    ListCredentials -> CredentialsView, needs OwnCredentials = operator.credentials();
    SetCredentials(name: String, login: Option<PersonalLogin>) -> CredentialsView, needs OwnCredentials =
        [operator.set_credentials(&name, login).await?];

    ListRules -> RuleView, needs Audit = operator.rules();
    AddRule(spec: RuleSpec) -> RuleView, needs Administer = [operator.add_rule(spec).await?];
    ReplaceRule(id: String, spec: RuleSpec) -> RuleView, needs Administer = [operator.replace_rule(&id, spec).await?];
    RemoveRule(id: String) -> RuleView, needs Administer = [operator.remove_rule(&id).await?];
    TryRules(trial: RuleTrial) -> TrialResult, needs Audit = [operator.try_rules(trial)?];
    ListScripts -> ScriptView, needs Audit = operator.scripts();
    RevokeScript(id: String) -> ScriptView, needs Administer = [operator.revoke_script(&id).await?];

    ListAgents -> AgentView, needs Look = operator.agents();
    AddAgent(spec: AgentSpec) -> AgentView, needs OwnAgents = [operator.add_agent(spec).await?];
    RotateAgent { name: String, expires_at: Option<Time> } -> AgentView, needs OwnAgents =
        [operator.rotate_agent(&name, expires_at).await?];
    AuthorizeAgent { name: String, client: OAuthClient, access: AgentChange } -> AgentView, needs OwnAgents =
        [operator.authorize_agent(name, client, access).await?];
    EditAgent(name: String, change: AgentChange) -> AgentView, needs Administer =
        [operator.edit_agent(&name, change).await?];
    RevokeAgent(name: String) -> AgentView, needs OwnAgents = [operator.revoke_agent(&name).await?];

    ListPeople -> PersonView, needs Look = operator.people();
    AddPerson(name: String, change: PersonChange) -> PersonView, needs Administer =
        [operator.add_person(&name, change).await?];
    EditPerson(name: String, change: PersonChange) -> PersonView, needs Administer =
        [operator.edit_person(&name, change).await?];
    ResetPerson(name: String) -> PersonView, needs Administer = [operator.reset_person(&name).await?];
    IssueLink(name: Option<String>) -> LinkView, needs Administer = [operator.issue_link(name.as_deref()).await?];
    ShowKeys(name: String) -> KeysView, needs Look = [operator.keys_of(&name)?];
    AddKey(name: String, key: NewPersonalKey) -> KeysView, needs Account = [operator.add_key(&name, key).await?];
    RemoveKey { name: String, key: String, signature: Option<String> } -> KeysView, needs Account =
        [operator.remove_key(&name, &key, signature).await?];
    ResetKeys(name: String) -> KeysView, needs Administer = [operator.reset_keys(&name).await?];
    ShowAccount -> PersonView, needs Account = [operator.account()?];
    SignOut -> (), needs Account = [operator.sign_out().await?];

    ShowSso -> SsoView, needs Audit = operator.sso();
    SetSso(change: SsoChange) -> SsoView, needs Administer = [operator.set_sso(change).await?];
    TestSso -> SsoView, needs Administer = [operator.test_sso().await?];
    RemoveSso -> (), needs Administer = [operator.remove_sso().await?];

    ListWorkSessions { all: bool } -> WorkSessionView, needs Audit = operator.work_sessions(all).await;
    AddWorkSession { description: String, agent: Option<String>, change: WorkSessionChange }
        -> WorkSessionView, needs Administer = [operator.add_work_session(description, agent, change).await?];
    UpdateWorkSession(id: String, change: WorkSessionChange) -> WorkSessionView, needs Administer =
        [operator.update_work_session(&id, change).await?];
    CloseWorkSession(id: String) -> WorkSessionView, needs Administer = [operator.close_work_session(&id).await?];

    ListPending -> PendingCall, needs Look = operator.pending().await?;
    ShowPending(call: CallId) -> PendingCall, needs Look = operator.pending_call(call).await?;
    FindPending(call: String) -> PendingCall, needs Decide = [operator.find_pending(&call).await?];
    Approve(call: String, approval: Approval) -> Review, needs Decide = [operator.approve(&call, approval).await?];
    Deny { call: String, message: Option<String> } -> Review, needs Decide = [operator.deny(&call, message).await?];
    Stop(call: String) -> Stopped, needs Decide = [operator.stop(&call).await?];
    TakeOver { call: String, hand_back: bool } -> CallId, needs Decide = [operator.take_over(&call, hand_back).await?];
    TypeIn { call: String, keys: String, password: Option<Secret> } -> OwnCall, needs Decide =
        [operator.type_in(&call, &keys, password).await?];
    ShowReplaced(call: String) -> ReplacedView, needs Look = [operator.replaced(&call).await?];
    Revert { call: String, reason: Option<String> } -> Reverted, needs Decide = [operator.revert(&call, reason).await?];
    CancelJob { job: String, abandon: bool } -> JobCancellation, needs Decide =
        [operator.cancel_job(&job, abandon).await?];
    CancelJobs(scope: HaltView) -> JobCancellation, needs Administer = operator.cancel_jobs(&scope).await?;
    Halt(scope: HaltView) -> HaltView, needs Administer = operator.halt(&scope).await?;
    Resume(scope: HaltView) -> HaltView, needs Administer = operator.resume(&scope).await?;
    LiftHalt(scope: HaltView) -> HaltView, needs Administer = operator.lift_halt(&scope).await?;

    GetSettings(name: Option<Setting>) -> SettingView, needs Look = operator.settings(name);
    SetSetting(name: Setting, value: String, consent: Consent) -> SettingView, needs Administer =
        [operator.set_setting(name, &value, consent).await?];
    ExportConfig -> ConfigFile, needs Audit = [operator.export_config()];
    ApplyConfig { file: ConfigFile, prune: bool, dry_run: bool, consent: Consent } -> Difference, needs Administer =
        operator.apply_config(file, prune, dry_run, consent).await?;
    ListSecrets -> SecretView, needs Audit = operator.named_secrets();
    SetSecret(which: SecretName, source: GivenSource) -> SecretView, needs Administer =
        [operator.set_secret(which, source).await?];
    RemoveSecret(which: SecretName) -> SecretView, needs Administer = [operator.remove_secret(which).await?];

    TestWebhook -> WebhookView, needs Administer = [operator.test_webhook().await?];
    ShowWebhook -> WebhookView, needs Audit = [operator.webhook()];
    SetWebhook(webhook: Option<(Secret, NoticeFormat)>) -> WebhookView, needs Administer =
        [operator.set_webhook(webhook).await?];

    ListHolds -> HoldView, needs Audit = operator.holds();
    HoldsOn(call: String) -> HoldView, needs Audit = operator.holds_on(&call)?;
    AddHold(spec: HoldSpec) -> HoldView, needs Administer = [operator.add_hold(spec).await?];
    ReleaseHold(id: String) -> HoldView, needs Administer = [operator.release_hold(&id).await?];
    FindMatching(text: Secret) -> MatchingCall, needs Administer = operator.calls_matching(text).await?;
    Erase { calls: Vec<String>, reason: String, output_only: bool } -> ErasedCall, needs Administer =
        operator.erase(&calls, &reason, output_only).await?;
    PreviewExpiry { trusts_clock: bool } -> ExpiryView, needs Audit = [operator.expire(true, trusts_clock).await?];
    Expire { trusts_clock: bool } -> ExpiryView, needs Administer = [operator.expire(false, trusts_clock).await?];

    ListChanges -> ProposalView, needs Audit = operator.proposals();
    ApproveChange(id: String) -> ApprovedChange, needs Administer = [operator.approve_change(&id).await?];
    DenyChange(id: String) -> ProposalView, needs Administer = [operator.deny_change(&id).await?];
    OpenBreakGlass { reason: String, length: Option<Duration> } -> BreakGlassView, needs Decide =
        [operator.break_glass(&reason, length).await?];
    EndBreakGlass(person: Option<String>) -> BreakGlassView, needs Decide = [operator.end_break_glass(person).await?];
    SignOff { note: String, through: Seq } -> SignedOff, needs Review = [operator.sign_off(&note, through).await?];
    FetchHostLog { connection: String, files: Vec<String> } -> OwnCall, needs Administer =
        [operator.fetch_host_log(&connection, &files).await?];

    ListArchives -> ArchiveView, needs Audit = operator.archives().await?;
    ShowArchive(id: Option<String>) -> ArchiveView, needs Audit = [operator.archive(id.as_deref()).await?];
    AddArchive(spec: ArchiveSpec) -> ArchiveView, needs Administer = [operator.add_archive(spec).await?];
    SetArchiveCredentials(id: String, new: BucketCredentials) -> ArchiveView, needs Administer =
        [operator.set_archive_credentials(&id, new).await?];
    SyncArchive(id: String) -> ArchiveView, needs Administer = [operator.sync_archive(&id).await?];
    RemoveArchive(id: Option<String>) -> ArchiveView, needs Administer =
        [operator.remove_archive(id.as_deref()).await?];
    ListSinks -> SinkView, needs Audit = operator.sinks().await?;
    AddSink(spec: SinkSpec) -> SinkView, needs Administer = [operator.add_sink(spec).await?];
    TestSink(name: String) -> Sent, needs Administer = [operator.test_sink(&name).await?];
    ResumeSink(name: String, credentials: SinkCredentials) -> SinkView, needs Administer =
        [operator.resume_sink(&name, credentials).await?];
    RemoveSink(name: String) -> SinkView, needs Administer = [operator.remove_sink(&name).await?];

    ListForks -> Fork, needs Look = operator.forks();
    ListWitnesses -> WitnessView, needs Audit = operator.witnesses().await?;
    AddWitness { name: String, url: String, key: WitnessKey } -> WitnessView, needs Administer =
        [operator.add_witness(&name, url, key).await?];
    RemoveWitness(name: String) -> WitnessView, needs Administer = [operator.remove_witness(&name).await?];
    SetMetricsToken { anew: bool } -> MetricsToken, needs Administer = [operator.set_metrics_token(anew).await?];
    Doctor -> Finding, needs Audit = operator.doctor().await?;
    Repair -> RepairView, needs Administer = [operator.repair().await?];
    RotateKey -> NewKey, needs Administer = [operator.rotate_key().await?];
}

impl Operation {
    /// Whether it makes sense as the first thing done in a home. Anything else in a missing home is a mistake.
    pub fn founds_a_home(&self) -> bool {
        matches!(
            self,
            Self::AddConnection(_)
                | Self::ShowAuthority
                | Self::MakeAuthority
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
}

fn rows<Row: Serialize>(rows: impl IntoIterator<Item = Row>) -> Vec<Value> {
    rows.into_iter().map(|row| serde_json::to_value(row).unwrap_or_default()).collect()
}
