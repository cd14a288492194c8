//! Holds, erasing a call, and running expiry now.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use sshledger_engine::CallError;
use sshledger_events::{
    Body, CallId, Changed, ConnectionId, Hold, HoldId, HoldReleased, Labels, LogError, RuleId, ScriptId, Time,
    WorkSessionId, set_aside_directories,
};
use sshledger_identity::Permission;
use sshledger_ledger::Entry;
use sshledger_projections::{Call, Configuration, Kept, MadeFromCall, Outlet, Selection, State};

use super::{Operator, OperatorError, find_connection, starts_with, the_one};
use crate::expiry::{Expired, Expiry};

const LONGEST_REASON: usize = 1000;
const CALLS_PER_LOCK: usize = 8192;

#[derive(Debug, thiserror::Error)]
pub enum RetentionError {
    #[error(
        "a reason is needed, or for a review a note, of at most {LONGEST_REASON} bytes. It stays in the log for good"
    )]
    Reason,
    #[error("no text to search for was given")]
    NoText,
    #[error("a hold needs a call, a connection or a period")]
    NoScope,
    #[error("the period ends before it begins, or as it does. A date stands for its start, so end with the next day")]
    EmptyPeriod,
    #[error("the call {0} was erased, so nothing of it is left to hold")]
    NothingToHold(CallId),
    #[error(
        "the call {0} is not on that connection or in that period, so this would hold nothing. Name the call alone"
    )]
    CallOutside(CallId),
    #[error("the call {0} has not ended. Let it end, or stop it, and then erase it")]
    Open(CallId),
    #[error("the job or call {by} depends on {call} and has not ended. Let it end, or stop it, and then erase")]
    Needed { call: CallId, by: CallId },
    #[error("the call {call} is under the hold {hold} ({reason}). Release the hold first")]
    Held { call: CallId, hold: HoldId, reason: String },
    #[error(
        "the erasure may be recorded, but its bytes are still on disk: {0}. `sshledger expire` tries again, and so does the next start"
    )]
    Unfinished(LogError),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct HoldSpec {
    pub call: Option<String>,
    pub connection: Option<String>,
    pub since: Option<Time>,
    pub until: Option<Time>,
    pub reason: String,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HoldView {
    pub id: HoldId,
    pub call_id: Option<CallId>,
    pub connection: Option<String>,
    pub since: Option<Time>,
    pub until: Option<Time>,
    pub reason: String,
    pub by: String,
    /// How many it covers so far, not counting those that are erased.
    pub calls: usize,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ErasedCall {
    pub call_id: CallId,
    /// None are left of a call that was erased before.
    pub bodies: usize,
    pub not_reached: Vec<Leftover>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ExpiryView {
    #[serde(flatten)]
    pub expired: Expired,
    /// The jump of the clock that is not believed, in words.
    pub doubt: Option<String>,
    pub not_reached: Vec<Leftover>,
}

/// A place that may still have erased content.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "camelCase")]
pub enum Leftover {
    /// It was made from the call's command, and configuration is never erased.
    Rule {
        id: RuleId,
    },
    /// A standing approval, which has the script's path and arguments.
    Script {
        id: ScriptId,
    },
    /// The call asked for it, with sudo patterns.
    WorkSession {
        id: WorkSessionId,
    },
    /// The call to several servers that the erased one was a member of.
    Group {
        id: CallId,
    },
    SetAside {
        path: PathBuf,
    },
    Sink {
        name: String,
        address: String,
    },
    Archive {
        name: String,
        address: String,
    },
}

impl Operator {
    pub fn holds(&self) -> Vec<HoldView> {
        let configuration = self.configuration();
        configuration.holds.iter().map(|hold| self.hold_view(hold)).collect()
    }

    pub fn holds_on(&self, wanted: &str) -> Result<Vec<HoldView>, OperatorError> {
        let holds: Vec<Hold> = {
            let state = self.gateway.ledger.state();
            let call = find_call(&state, wanted)?;
            let members = state.members(call.id);
            let calls: Vec<_> = members.chain([call]).filter(|call| !call.erased).collect();
            state
                .configuration
                .holds
                .iter()
                .filter(|hold| calls.iter().any(|call| state.is_under(hold, call)))
                .cloned()
                .collect()
        };
        Ok(holds.iter().map(|hold| self.hold_view(hold)).collect())
    }

    pub async fn add_hold(&self, spec: HoldSpec) -> Result<HoldView, OperatorError> {
        let (reason, HoldSpec { call, connection, since, until, .. }) = (reason(&spec.reason)?, spec);
        if call.is_none() && connection.is_none() && since.or(until).is_none() {
            return Err(RetentionError::NoScope.into());
        }
        if since.zip(until).is_some_and(|(since, until)| until <= since) {
            return Err(RetentionError::EmptyPeriod.into());
        }
        let mut change = self.change().await;
        let call = call.map(|wanted| find_call(&self.gateway.ledger.state(), &wanted)).transpose()?;
        if let Some(call) = call.filter(|call| call.erased) {
            return Err(RetentionError::NothingToHold(call.id).into());
        }
        let known = &change.configuration;
        let connection = connection.map(|name| find_connection_ever(known, name.trim())).transpose()?;
        let id = HoldId::fresh(|id| known.holds.iter().any(|hold| hold.id == id));
        let hold = Hold { id, by: self.by(), reason, call: call.map(|call| call.id), connection, since, until };
        let placed = self.hold_view(&hold);
        if let Some(call) = hold.call.filter(|_| placed.calls == 0) {
            return Err(RetentionError::CallOutside(call).into());
        }
        change.commit(None, None, Body::HoldPlaced(hold)).await.map(|()| placed)
    }

    pub async fn release_hold(&self, wanted: &str) -> Result<HoldView, OperatorError> {
        let mut change = self.change().await;
        let holds = change.configuration.holds.iter().filter(|hold| starts_with(hold.id, wanted.trim()));
        let hold = self.hold_view(the_one("hold", wanted, holds.collect())?);
        change
            .commit(None, None, Body::HoldReleased(HoldReleased { by: self.by(), hold: hold.id }))
            .await
            .map(|()| hold)
    }

    /// A call to several servers goes with its members. On return no volume has their content.
    pub async fn erase(
        &self,
        wanted: &[String],
        why: &str,
        output_only: bool,
    ) -> Result<Vec<ErasedCall>, OperatorError> {
        self.require(Permission::Administer)?;
        let why = reason(why)?;
        if self.needs_second_admin() || self.approving.is_some() {
            let calls = wanted.iter().map(|call| Ok(find_call(&self.gateway.ledger.state(), call)?.id.to_string()));
            let calls = calls.collect::<Result<Vec<_>, OperatorError>>()?.join(", ");
            self.require_second_admin(vec![format!(
                "erase {}{calls}: {why}",
                if output_only { "the output of " } else { "" }
            )])?;
        }
        let erased: Result<Vec<_>, _> =
            wanted.iter().map(|call| self.record_erasure(call, why.clone(), output_only)).collect();
        // Also after a refusal, for the calls before it.
        self.gateway.retention.purge().await.map_err(RetentionError::Unfinished)?;
        let mut erased = erased?;
        erased.last_mut().into_iter().for_each(|last| last.not_reached.extend(self.set_aside()));
        Ok(erased)
    }

    fn record_erasure(&self, wanted: &str, reason: String, output_only: bool) -> Result<ErasedCall, OperatorError> {
        let mut guard = self.gateway.ledger.lock();
        let (state, mut selection) = (guard.state(), Selection::default());
        let named = find_call(state, wanted)?;
        let members = state.members(named.id);
        let calls: Vec<Call> = [named].into_iter().chain(members).chain(state.typed_in(&named)).collect();
        for call in &calls {
            if state.select(call, output_only, &mut selection) {
                check_erasable(state, call)?;
            }
        }
        let made =
            state.configuration.made_from_calls.iter().filter(|(from, _)| calls.iter().any(|call| call.id == *from));
        let made = made.map(|(_, made)| match *made {
            MadeFromCall::Rule(id) => Leftover::Rule { id },
            MadeFromCall::Script(id) => Leftover::Script { id },
        });
        let session = state.configuration.work_sessions.opened_by_call(named.id).map(|known| &known.session);
        let session = session.filter(|it| !it.sudo.is_empty()).map(|it| Leftover::WorkSession { id: it.id });
        let group = state.group_of(&named).filter(|group| !group.erased).map(|group| Leftover::Group { id: group.id });
        let end = calls.iter().map(|call| call.latest).chain(selection.last()).max();
        let outlets = state.configuration.outlets().into_iter().filter(|outlet| Some(outlet.first) <= end);
        let outlets = outlets.map(|Outlet { kind, name, address, .. }| match kind {
            "sink" => Leftover::Sink { name, address },
            _ => Leftover::Archive { name, address },
        });
        let not_reached = made.chain(session).chain(group).filter(|_| !output_only).chain(outlets).collect();
        let erased = ErasedCall { call_id: named.id, bodies: selection.bodies(), not_reached };
        if erased.bodies > 0 {
            let event = Entry::Erased(selection.into_event(Some(self.by()), reason, output_only));
            guard
                .record(Labels { parent: Some(named.id), connection: named.connection, ..Labels::default() }, event)?;
        }
        Ok(erased)
    }

    /// With `trusts_clock`, the person confirms that the clock is right, whatever jumps it has made.
    pub async fn expire(&self, dry_run: bool, trusts_clock: bool) -> Result<ExpiryView, OperatorError> {
        self.require(if dry_run { Permission::Audit } else { Permission::Administer })?;
        if trusts_clock && !dry_run {
            let mut guard = self.gateway.ledger.lock();
            guard.now()?;
            if guard.state().clock.doubt().is_some() {
                guard.record(Labels::default(), Entry::ClockConfirmed(Changed { by: self.by() }))?;
            }
        }
        let expiry = Expiry { by: Some(self.by()), dry_run, days: None, trusts_clock };
        let expired = self.gateway.retention.expire(expiry).await.map_err(RetentionError::Unfinished)?;
        self.gateway.ledger.sync().await?;
        let doubt = clock_doubt(&self.gateway.ledger.state()).filter(|_| !trusts_clock);
        Ok(ExpiryView { expired, doubt, not_reached: self.set_aside().collect() })
    }

    fn hold_view(&self, hold: &Hold) -> HoldView {
        let (ledger, mut calls) = (&self.gateway.ledger, 0);
        let all = ledger.state().history.period(None, hold.until);
        for first in all.clone().step_by(CALLS_PER_LOCK) {
            let guard = ledger.lock();
            let some = guard.state().history.calls().range(first..all.end.min(first + CALLS_PER_LOCK));
            calls += some.filter(|call| !call.erased && guard.state().is_under(hold, call)).count();
        }
        let configuration = self.configuration();
        let name = |id| {
            let gone = if configuration.connection(id).is_none() { " (removed)" } else { "" };
            format!("{}{gone}", configuration.connection_name(id))
        };
        HoldView {
            id: hold.id,
            call_id: hold.call,
            connection: hold.connection.map(name),
            since: hold.since,
            until: hold.until,
            reason: hold.reason.clone(),
            by: hold.by.name.clone(),
            calls,
        }
    }

    fn set_aside(&self) -> impl Iterator<Item = Leftover> {
        set_aside_directories(self.gateway.ledger.home.path()).into_iter().map(|path| Leftover::SetAside { path })
    }
}

pub(super) fn check_erasable(state: &State, call: &Call) -> Result<(), RetentionError> {
    Err(match state.why_kept(call) {
        None => return Ok(()),
        Some(Kept::Open) => RetentionError::Open(call.id),
        Some(Kept::Needed(by)) => RetentionError::Needed { call: call.id, by },
        Some(Kept::Held(hold)) => RetentionError::Held { call: call.id, hold: hold.id, reason: hold.reason.clone() },
    })
}

/// A job stands for the call that started it.
fn find_call(state: &State, wanted: &str) -> Result<Call, OperatorError> {
    let id = the_one("call", wanted, state.call_by_prefix(wanted.trim()))?;
    Ok(state.history.get(id).ok_or(CallError::UnknownCall)?)
}

/// The calls of a connection outlive it, so a removed one counts where no present one fits.
fn find_connection_ever(configuration: &Configuration, name: &str) -> Result<ConnectionId, OperatorError> {
    find_connection(configuration, name).map(|known| known.connection.id).or_else(|_| {
        let ever = configuration.connections_ever().iter();
        let fitting = ever.filter(|(id, old)| old.connection.name.eq_ignore_ascii_case(name) || starts_with(id, name));
        the_one("connection", name, fitting.map(|(id, _)| *id).collect())
    })
}

pub(super) fn reason(text: &str) -> Result<String, RetentionError> {
    let text = text.trim();
    (1..=LONGEST_REASON).contains(&text.len()).then(|| text.to_owned()).ok_or(RetentionError::Reason)
}

pub(super) fn clock_doubt(state: &State) -> Option<String> {
    let (at, length) = state.clock.doubt()?;
    Some(format!(
        "The clock is {:.1} days further on than the gateway can account for, since {:.0}. Expiry does not count that time. If the clock is right, run `sshledger expire --trust-clock`",
        length.as_secs_f64() / 86_400.0,
        at.timestamp()
    ))
}

impl Leftover {
    pub fn message(&self) -> String {
        match self {
            Self::Rule { id } => {
                format!("Not reached: the rule {id}, which was made from it and stays in the log.")
            }
            Self::Script { id } => {
                format!("Not reached: the standing approval {id}, whose path and arguments stay in the log.")
            }
            Self::WorkSession { id } => {
                format!("Not reached: the work session {id}, whose sudo patterns stay in the log.")
            }
            Self::Group { id } => {
                format!("Not reached: the call {id} and its other members, which have the same command. Erase it too.")
            }
            Self::Sink { name, address } => {
                format!("Not reached: what the sink {name} has delivered to {address}. Delete it there.")
            }
            Self::Archive { name, address } => {
                format!("Not reached: the archive {name}. Only the lifecycle of {address} removes its copy.")
            }
            Self::SetAside { path } => {
                format!("Not reached: {}, left by a recovery. Delete it once it has been examined.", path.display())
            }
        }
    }
}
