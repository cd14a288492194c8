//! What people do to a gateway. Every door calls these, and each change is one event under the person's name.

mod account;
mod agents;
mod approvals;
mod archives;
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
mod metrics;
mod people;
mod permission;
mod repair;
mod retention;
mod rules;
mod safeguards;
mod scripts;
mod settings;
mod sign_in;
mod sinks;
mod stop;
mod trust;
mod watching;
mod webhook;
mod work_sessions;

use std::sync::Arc;

pub use account::TotpOffer;
pub use agents::{AgentChange, AgentSpec, AgentView};
pub use approvals::{Approval, Review};
pub use archives::{ArchiveSpec, ArchiveView};
pub use cards::PendingCall;
pub use config::{ConfigFile, Difference};
pub use connections::{ConnectionChange, ConnectionView, LoginChange};
pub use credentials::{CredentialsView, PersonalLogin};
pub use doctor::{Finding, Level};
pub use error::OperatorError;
pub use groups::PendingGroup;
pub use halt::HaltView;
pub use import::{ImportOutcome, ImportResult, ImportedHost};
pub use jobs::JobCancellation;
pub use key::NewKey;
pub use metrics::{Figures, MetricsToken};
pub use people::{LinkView, PersonChange, PersonView};
pub use permission::Permission;
pub use repair::{ADVICE as DAMAGE_ADVICE, Repair};
pub use retention::{ErasedCall, ExpiryView, HoldSpec, HoldView, Leftover};
pub use rules::{RuleSpec, RuleTrial, RuleView, TrialResult};
pub use safeguards::Demands;
pub use scripts::{PendingScript, ScriptView, Standing};
pub use settings::{Consent, SettingView};
pub use sign_in::{Acceptance, Credentials, Invitation, Visit};
pub use sinks::{SinkCredentials, SinkError, SinkSpec, SinkView};
use sshledger_events::{Actor, AgentId, Body, CallId, ConnectionId, Header, Kind, Labels, OutputRead};
use sshledger_projections::{Configuration, KnownAgent, KnownConnection, Lookup, State};
pub use stop::Stopped;
use tokio::sync::MutexGuard;
pub use trust::{OfferedKey, TestResult};
pub use watching::{Pulse, Readings};
pub use webhook::WebhookView;
pub use work_sessions::{WorkSessionChange, WorkSessionView};

use super::{Gateway, revocation::stranded_jobs};

const LONGEST_NAME: usize = 64;

#[derive(Clone)]
pub struct Operator {
    gateway: Arc<Gateway>,
    actor: Actor,
    proof: permission::Proof,
}

/// The configuration, which no one else can change until this is dropped.
struct Change<'a> {
    gateway: &'a Gateway,
    configuration: Arc<Configuration>,
    /// Whoever comes without the permission can commit nothing, by whichever door they came.
    needs: Option<(&'a Operator, Permission)>,
    /// The jobs whose end its events have asked for.
    cancelled: Vec<CallId>,
    by: Actor,
    _turn: MutexGuard<'a, ()>,
}

impl Operator {
    /// Whoever can open the home.
    pub fn new(gateway: Arc<Gateway>, actor: Actor) -> Self {
        Self { gateway, actor, proof: permission::Proof::Home }
    }

    pub fn gateway(&self) -> &Arc<Gateway> {
        &self.gateway
    }

    /// Records that this person is about to read output: that of one call, or of any.
    pub async fn note_output_read(&self, command: &str, call: Option<CallId>) -> Result<(), OperatorError> {
        let read = Body::OutputRead(OutputRead { by: self.by(), command: command.into() });
        self.gateway.ledger.lock().record(Labels { parent: call, ..Labels::default() }, &read)?;
        Ok(self.gateway.ledger.sync().await.map(drop)?)
    }

    fn by(&self) -> Actor {
        self.actor.clone()
    }

    fn configuration(&self) -> Arc<Configuration> {
        self.gateway.ledger.configuration()
    }

    async fn change(&self) -> Change<'_> {
        self.change_as(Permission::Administer).await
    }

    async fn change_as(&self, permission: Permission) -> Change<'_> {
        Change { needs: Some((self, permission)), by: self.by(), ..self.gateway.change_unasked().await }
    }
}

impl Gateway {
    /// For signing in, where there is no operator yet.
    async fn change_unasked(&self) -> Change<'_> {
        let turn = self.changing.lock().await;
        let (configuration, by) = (self.ledger.configuration(), Actor::gateway());
        Change { gateway: self, configuration, needs: None, cancelled: Vec::new(), by, _turn: turn }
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
        // Asked once, so that a change of several events is not cut short by its own effect.
        if let Some((operator, permission)) = self.needs {
            operator.require(permission)?;
            self.needs = None;
        }
        events.iter().try_for_each(|(_, body)| people::check_no_lockout(&self.configuration, body))?;
        let holds_password = |text| self.gateway.holds_stored_password(&self.configuration, &self.by.name, text);
        if events.iter().any(|(_, body)| matches!(body, Body::RuleAdded(added) if holds_password(&added.rule.pattern)))
        {
            return Err(OperatorError::StoredPassword);
        }
        let ledger = &self.gateway.ledger;
        {
            let mut desk = ledger.lock();
            if let Some(next) = outcome_of(desk.state(), &events)? {
                self.cancelled.extend(desk.end_lost_access(&next, &self.by)?);
            }
            events.iter().try_for_each(|(labels, body)| desk.record(*labels, body).map(drop))?;
        }
        ledger.sync().await?;
        let before = std::mem::replace(&mut self.configuration, ledger.configuration());
        for unused in before.secrets().difference(&self.configuration.secrets()) {
            self.gateway.secrets.remove(*unused);
        }
        Ok(())
    }
}

/// The configuration after these events, if they bear on who reaches which host. An error if they would leave a job
/// running out of reach.
fn outcome_of(state: &State, events: &[(Labels, Body)]) -> Result<Option<Configuration>, OperatorError> {
    use Kind::{AgentRevoked, ConnectionRemoved, ConnectionSet, CredentialsSet, PersonSet};

    let has = |kinds: &[Kind]| events.iter().any(|(_, body)| kinds.contains(&body.kind()));
    let is_idle = state.open_calls().next().is_none() && state.jobs.unfinished().next().is_none();
    if is_idle || !has(&[AgentRevoked, PersonSet, ConnectionSet, ConnectionRemoved, CredentialsSet]) {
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

fn find_connection<'a>(configuration: &'a Configuration, name: &str) -> Result<&'a KnownConnection, OperatorError> {
    let by_id = || configuration.connections().filter(|known| starts_with(known.connection.id, name)).collect();
    the_one("connection", name, configuration.connection_named(name).map_or_else(by_id, Lookup::One))
}

/// Among those that are not revoked.
fn find_agent<'a>(configuration: &'a Configuration, name: &str) -> Result<&'a KnownAgent, OperatorError> {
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
    match found {
        Lookup::One(one) => Ok(one),
        Lookup::None => Err(OperatorError::NotFound { kind, wanted: wanted.into() }),
        Lookup::Several => Err(OperatorError::Ambiguous { kind, wanted: wanted.into() }),
    }
}

/// Names end up in prompts, shell lines and exports, so they are kept plain.
fn check_name(kind: &'static str, name: &str) -> Result<(), OperatorError> {
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-:@".contains(&byte));
    if plain && name.len() <= LONGEST_NAME && name.starts_with(|first: char| first.is_ascii_alphanumeric()) {
        return Ok(());
    }
    let needs = "up to 64 letters, digits and `._-:@`, starting with a letter or digit";
    Err(OperatorError::Invalid { what: kind, given: name.into(), needs })
}
