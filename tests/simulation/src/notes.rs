//! What the agents, the people and the host saw of a run. It outlasts every crash, and the log is held against it.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap},
};

use sshledger_engine::{Payload, Submission};
use sshledger_events::{AgentId, CallId, Kind, Seq, Time, Tool};
use sshledger_ledger::{Env, hosts::End};
use tokio_util::sync::CancellationToken;

use super::{audit::Event, clock::DAWN, disk::Fault, host::jobs::HostJob};

pub const WRITTEN: &str = "what an agent writes\n";

thread_local! {
    static NOTES: RefCell<Notes> = RefCell::default();
}

#[derive(Default)]
pub struct Notes {
    /// Every event before this one is on disk.
    pub synced: Seq,
    /// Since the last start.
    pub disk_fault: Option<Fault>,
    /// Agents and people who wait for an answer.
    pub waiting: usize,
    pub intents: Vec<Intent>,
    pub ran: Vec<Ran>,
    pub jobs: HashMap<CallId, HostJob>,
    /// Once a person has tried to erase something: every event that is on disk, for the audit to know what was erased.
    pub copy_of_log: Option<Vec<Event>>,
    /// Each with what was on disk when it was given.
    pub answers: Vec<(serde_json::Value, Seq)>,
    pub confirmed: Vec<Confirmed>,
    /// The calls that a person tried to approve, each with the account on the card if it was on one.
    pub approvals: HashMap<CallId, Vec<Option<String>>>,
    /// How often each fault and each ending came up.
    pub met: BTreeMap<String, usize>,
    pub diary: Vec<String>,
}

/// A command that an agent wants to run, or a file that it wants to read or write. No two have the same text.
pub struct Intent {
    pub agent: AgentId,
    pub action: sshledger_events::Action,
    pub context: sshledger_events::RequestContext,
    pub env: Env,
    pub times_sent: usize,
}

pub struct Ran {
    pub call: CallId,
    pub text: String,
    pub env: Vec<String>,
    pub connection: String,
    pub user: String,
    pub synced: Seq,
    pub time: Time,
    pub stdout: String,
    /// None while it runs, and after a crash.
    pub end: Option<End>,
    /// While the gateway can still stop it.
    pub stop: Option<CancellationToken>,
}

/// A person was told that something is done, so an event of this kind must be among these.
#[derive(Debug)]
pub struct Confirmed {
    pub kind: Kind,
    pub among: std::ops::Range<Seq>,
}

impl Notes {
    /// The calls that run on a host, and have not been told to stop.
    pub fn running(&self) -> Vec<CallId> {
        let runs_on = |ran: &&Ran| ran.stop.as_ref().is_some_and(|stop| !stop.is_cancelled());
        self.ran.iter().filter(runs_on).map(|ran| ran.call).collect()
    }

    pub fn met(&mut self, what: impl Into<String>) {
        *self.met.entry(what.into()).or_default() += 1;
    }
}

impl Intent {
    pub fn text(&self) -> String {
        text_of(&self.action)
    }

    pub fn submission(&self) -> Submission {
        let is_write = self.action.tool() == Tool::WriteFile;
        Submission {
            context: self.context.clone(),
            payload: Payload { env: self.env.clone(), content: is_write.then(|| WRITTEN.into()), ..Payload::default() },
            ..self.action.clone().into()
        }
    }
}

/// What rules are matched against.
pub fn text_of(action: &sshledger_events::Action) -> String {
    action.command().map_or_else(|| action.file().unwrap().summary(), |command| command.text.clone())
}

pub fn notes<T>(act: impl FnOnce(&mut Notes) -> T) -> T {
    NOTES.with_borrow_mut(act)
}

pub fn take() -> Notes {
    NOTES.take()
}

pub fn note(what: impl std::fmt::Display) {
    let seconds = Time::now().since(DAWN).as_secs_f64();
    notes(|notes| notes.diary.push(format!("{seconds:9.3} s, {:3} synced: {what}", notes.synced)));
}

/// Runs something that an agent or a person waits for.
pub fn attend(task: impl Future<Output = ()> + 'static) {
    notes(|notes| notes.waiting += 1);
    super::scheduler::spawn(async move {
        task.await;
        notes(|notes| notes.waiting -= 1);
    });
}
