//! What people do to a gateway. Every door calls these, and each change is one event under the person's name.

mod agents;
mod approvals;
mod archives;
mod authority;
mod break_glass;
mod cards;
mod config;
mod connections;
mod credentials;
mod doctor;
mod error;
mod groups;
mod halt;
mod import;
mod jobs;
mod key;
mod local_access;
mod logins;
mod matching;
mod metrics;
mod named_secrets;
mod outlook;
mod own_calls;
mod people;
mod personal_keys;
mod plans;
mod proposals;
mod protection;
mod reconcile;
mod repair;
mod replaced;
mod retention;
mod revert;
mod review;
mod rules;
mod safeguards;
mod scripts;
mod settings;
mod sign_off;
mod sinks;
mod sso;
mod statement;
mod stop;
mod terminals;
mod trust;
mod watching;
mod webhook;
mod witnesses;
mod work_sessions;

use std::{ops::Deref, sync::Arc};

pub use agents::{AgentChange, AgentSpec, AgentView};
pub use approvals::Approval;
pub use archives::{ArchiveSpec, ArchiveView};
pub use authority::AuthorityView;
pub use break_glass::BreakGlassView;
pub use cards::PendingCall;
pub use config::ConfigFile;
pub use connections::{ConnectionChange, ConnectionView};
pub use credentials::{CredentialsView, PersonalLogin};
pub use doctor::{Finding, Level};
pub use error::{OperatorError, OversightError};
pub use groups::PendingGroup;
pub use halt::HaltView;
pub use import::{ImportOutcome, ImportResult, ImportedHost};
pub use jobs::JobCancellation;
pub use key::NewKey;
pub use logins::{LoginChange, LoginView, MOST_LOGINS};
pub use matching::MatchingCall;
pub use metrics::{Figures, MetricsToken};
pub use named_secrets::{GivenSource, SecretName, SecretView};
pub use outlook::ProposedRule;
pub use own_calls::OwnCall;
pub use people::{LinkView, PersonChange, PersonView};
pub use personal_keys::{KeysView, NewPersonalKey, SigningError};
pub use plans::{PendingPlan, PendingStep, StepState};
pub use proposals::{ApprovedChange, ProposalView};
pub use repair::{ADVICE as DAMAGE_ADVICE, RepairView};
pub use replaced::ReplacedView;
pub use retention::{ErasedCall, ExpiryView, HoldSpec, HoldView, Leftover};
pub use revert::Reverted;
pub use review::{HostResult, HostReview, Review};
pub use rules::{RuleSpec, RuleTrial, RuleView, TrialResult};
pub use safeguards::Demands;
pub use scripts::{PendingScript, ScriptView, Standing};
pub use settings::{Consent, SettingView};
pub use sign_off::SignedOff;
pub use sinks::{SinkCredentials, SinkError, SinkSpec, SinkView};
use sshledger_engine::{end_lost_access, holds_stored_password, stranded_jobs};
use sshledger_events::{Actor, AgentId, Body, CallId, ConnectionId, Header, Kind, Labels, OutputRead};
use sshledger_identity::{NAME_RULE, Permission, Principal, Visit, is_plain_name};
use sshledger_ledger::Entry;
use sshledger_ledger::{ConfigChange, LedgerGuard, Secret};
use sshledger_projections::{Configuration, KnownAgent, KnownConnection, Lookup, State};
pub use sso::{SsoChange, SsoError, SsoView};
pub use stop::Stopped;
pub use trust::{OfferedKey, TestResult};
pub use watching::{Pulse, Readings};
pub use webhook::{Delivery, WebhookView};
pub use witnesses::{FORK_ADVICE, WitnessView};
pub use work_sessions::{WorkSessionChange, WorkSessionView};

pub use self::rules::rule_limits;
use super::Gateway;

/// Someone who acts on a gateway.
#[derive(Clone)]
pub struct Operator {
    gateway: Arc<Gateway>,
    principal: Principal,
    /// Set while they carry out a change that another admin proposed.
    approving: Option<Arc<proposals::Approving>>,
}

/// An operator's change of the configuration. No one else changes it until this is dropped.
struct Change<'a> {
    operator: &'a Operator,
    inner: ConfigChange<'a>,
    configuration: Arc<Configuration>,
    /// Whoever comes without the permission can commit nothing, by whichever door they came.
    needs: Option<Permission>,
    /// The jobs whose end its events have asked for.
    cancelled: Vec<CallId>,
}

impl Deref for Operator {
    type Target = Principal;

    fn deref(&self) -> &Principal {
        &self.principal
    }
}

impl Operator {
    /// Whoever can open the home.
    pub fn new(gateway: Arc<Gateway>, actor: Actor) -> Self {
        Self { principal: gateway.identity.owner_of_the_home(actor), gateway, approving: None }
    }

    /// The person whose sign-in this token is, unless that has ended. Only what they `attend` keeps it alive.
    pub fn signed_in(gateway: &Arc<Gateway>, token: &str, visit: Visit, attend: bool) -> Option<Self> {
        Some(Self {
            principal: gateway.identity.principal_for(token, visit, attend)?,
            gateway: Arc::clone(gateway),
            approving: None,
        })
    }

    /// Someone on the control socket says who they are.
    pub async fn identify(self, name: Option<String>, password: Secret) -> Result<Self, OperatorError> {
        Ok(Self { principal: self.principal.identify(name, password).await?, ..self })
    }

    /// Spares the home's owner the password that `requireSignIn` asks for.
    pub fn in_an_emergency(self) -> Self {
        Self { principal: self.principal.in_an_emergency(), ..self }
    }

    pub fn gateway(&self) -> &Arc<Gateway> {
        &self.gateway
    }

    /// Records that this person is about to read output: that of one call, or of any.
    pub async fn note_output_read(&self, command: &str, call: Option<CallId>) -> Result<(), OperatorError> {
        let read = Entry::OutputRead(OutputRead { by: self.by(), command: command.into() });
        self.gateway.ledger.lock().record(Labels { parent: call, ..Labels::default() }, read)?;
        Ok(self.gateway.ledger.sync().await.map(drop)?)
    }

    fn configuration(&self) -> Arc<Configuration> {
        self.gateway.ledger.configuration()
    }

    async fn change(&self) -> Change<'_> {
        self.change_as(Permission::Administer).await
    }

    async fn change_as(&self, permission: Permission) -> Change<'_> {
        let inner = self.gateway.ledger.change().await;
        let configuration = Arc::clone(&inner.configuration);
        Change { operator: self, inner, configuration, needs: Some(permission), cancelled: Vec::new() }
    }
}

impl Change<'_> {
    /// Syncs the event, then deletes the secrets that it made unused.
    async fn commit(
        &mut self,
        connection: Option<ConnectionId>,
        agent: Option<AgentId>,
        body: Body,
    ) -> Result<(), OperatorError> {
        self.commit_all(vec![(Labels { connection, agent, ..Labels::default() }, body)]).await
    }

    /// No call is judged between two of them.
    async fn commit_all(&mut self, events: Vec<(Labels, Body)>) -> Result<(), OperatorError> {
        let Self { operator, inner, configuration, cancelled, .. } = self;
        // Asked once, so that a change of several events is not cut short by its own effect.
        if let Some(permission) = self.needs {
            operator.require(permission)?;
            self.needs = None;
        }
        for (_, body) in &events {
            people::check_no_lockout(configuration, body, operator.gateway.ledger.secrets.is_protected())?;
            sso::check_no_lockout(configuration, body)?;
            if let Body::ConnectionSet(set) = body {
                operator.check_local_access(configuration, &set.connection)?;
                witnesses::check_has_a_witness(configuration, &set.connection)?;
            }
            if let Body::RuleAdded(added) = body
                && holds_stored_password(&operator.gateway.ledger, configuration, &operator.name(), &added.rule.pattern)
            {
                return Err(OperatorError::StoredPassword);
            }
        }
        operator.check_weakening(configuration, &events)?;
        let end_what_loses_access = |guard: &mut LedgerGuard| {
            if let Some(next) = outcome_of(guard.state(), &events)? {
                cancelled.extend(end_lost_access(guard, &next, &operator.by())?);
            }
            Ok::<_, OperatorError>(())
        };
        inner.commit_all(&events, end_what_loses_access).await?;
        *configuration = Arc::clone(&inner.configuration);
        Ok(())
    }
}

/// The configuration after these events, if they bear on who reaches which host. An error if they would leave a job
/// running out of reach.
fn outcome_of(state: &State, events: &[(Labels, Body)]) -> Result<Option<Configuration>, OperatorError> {
    use Kind::{AgentRevoked, AgentSet, ConnectionRemoved, ConnectionSet, CredentialsSet, PersonSet};

    let has = |kinds: &[Kind]| events.iter().any(|(_, body)| kinds.contains(&body.kind()));
    let is_idle = state.open_calls().next().is_none() && state.jobs.unfinished().next().is_none();
    if is_idle || !has(&[AgentRevoked, AgentSet, PersonSet, ConnectionSet, ConnectionRemoved, CredentialsSet]) {
        return Ok(None);
    }
    let mut next = Configuration::clone(&state.configuration);
    events.iter().for_each(|(labels, body)| next.apply(&Header::draft(*labels, body), body));
    // Nothing may keep a person from being disabled.
    let stranded: Vec<_> = stranded_jobs(state, &next).filter(|_| !has(&[PersonSet])).collect();
    match stranded.first() {
        Some(job) => Err(OperatorError::HasJobs {
            connection: state.configuration.connection_name(job.connection),
            jobs: stranded.len(),
            first: job.id,
        }),
        None => Ok(Some(next)),
    }
}

pub(crate) fn find_connection<'a>(
    configuration: &'a Configuration,
    name: &str,
) -> Result<&'a KnownConnection, OperatorError> {
    let by_id = || configuration.connections().filter(|known| starts_with(known.connection.id, name)).collect();
    the_one("connection", name, configuration.connection_named(name).map_or_else(by_id, Lookup::One))
}

/// Among those that are not revoked.
pub(crate) fn find_agent<'a>(configuration: &'a Configuration, name: &str) -> Result<&'a KnownAgent, OperatorError> {
    let agents = || configuration.agents.values().filter(|known| known.revoked_at.is_none());
    let by_id = || agents().filter(|known| starts_with(known.agent.id, name)).collect();
    the_one(
        "agent",
        name,
        agents().find(|known| known.agent.name.eq_ignore_ascii_case(name)).map_or_else(by_id, Lookup::One),
    )
}

fn starts_with(id: impl ToString, prefix: &str) -> bool {
    !prefix.is_empty() && id.to_string().starts_with(&prefix.to_ascii_lowercase())
}

pub fn the_one<T>(kind: &'static str, wanted: &str, found: Lookup<T>) -> Result<T, OperatorError> {
    Ok(sshledger_replay::query::the_one(kind, wanted, found)?)
}

fn check_name(kind: &'static str, name: &str) -> Result<(), OperatorError> {
    if is_plain_name(name) {
        Ok(())
    } else {
        Err(OperatorError::Invalid { what: kind, given: name.into(), needs: NAME_RULE })
    }
}
