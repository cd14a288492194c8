//! The one way from an agent's request to a host. `pipeline.rs` has it from top to bottom, and `tools/` has what is
//! particular to each tool.

mod admission;
mod allowance;
mod answer;
mod approvers;
mod attached;
mod deadline;
mod endpoint;
mod erased;
mod error;
mod excerpt;
mod fitting;
mod input;
mod json_action;
mod lifecycle;
mod masking;
mod payload;
mod pipeline;
mod progress;
mod rejudge;
mod revocation;
mod schedule;
mod secret_sources;
mod sessions;
mod stopping;
mod stored_passwords;
mod tools;
mod unmasking;
mod waiting;

use std::sync::Arc;

use parking_lot::Mutex;
use sshledger_events::{AgentId, Setting};
use sshledger_ledger::{Ledger, Tasks, hosts::Hosts};

pub use self::{
    answer::Answer,
    approvers::{Assent, Requirements},
    attached::{Attachment, Ending, Update},
    deadline::{USUAL_WAIT, Wait},
    endpoint::DEFAULT_ADDRESS,
    error::CallError,
    fitting::Portion,
    payload::Payload,
    pipeline::{Caller, Submission},
    progress::Progress,
    rejudge::{decide_past_call, prospect},
    revocation::{end_lost_access, stranded_jobs},
    secret_sources::{SECRET_BYTES, SourceError, read_command, read_vault},
    stopping::stop,
    stored_passwords::holds_stored_password,
    tools::files::diff::is_cut,
    tools::{
        calls::list::MOST_LISTED,
        files::{
            TRANSFER_PATH,
            offer::{Attempt, Outflow},
        },
        plan::MOST_STEPS,
        script::LONGEST_STANDING_DAYS,
        work_sessions::fresh_work_session_id,
    },
};
use crate::{
    endpoint::Endpoint,
    masking::Masking,
    tools::{
        files::{FileLocks, Offers},
        jobs::Jobs,
    },
    unmasking::Unmasking,
};

pub struct Engine {
    ledger: Arc<Ledger>,
    hosts: Arc<dyn Hosts>,
    tasks: Tasks,
    pub jobs: Arc<Jobs>,
    pub endpoint: Endpoint,
    offers: Offers,
    file_locks: FileLocks,
    masking: Arc<Masking>,
    unmasking: Unmasking,
    allowances: allowance::Allowances,
    attachments: attached::Attachments,
    terminals: tools::terminals::Terminals,
    modules: tools::command::ansible::Modules,
    turns: tools::files::transfer::Turns,
    /// Agents whose next call begins a new session.
    session_labels: Mutex<sessions::SessionLabels>,
}

impl Engine {
    pub fn new(ledger: Arc<Ledger>, hosts: Arc<dyn Hosts>, tasks: Tasks) -> Self {
        let masking = Arc::new(Masking::new(Arc::clone(&ledger)));
        Self {
            jobs: Arc::new(Jobs::new(Arc::clone(&ledger), Arc::clone(&hosts), Arc::clone(&masking), tasks.clone())),
            masking,
            unmasking: Unmasking::default(),
            allowances: Default::default(),
            attachments: Default::default(),
            terminals: Default::default(),
            modules: Default::default(),
            turns: Default::default(),
            endpoint: Endpoint::new(Arc::clone(&ledger)),
            offers: Offers::default(),
            file_locks: FileLocks::default(),
            session_labels: Mutex::default(),
            ledger,
            hosts,
            tasks,
        }
    }

    /// Why a new call could not be recorded, if it could not.
    pub fn health(&self) -> Result<(), CallError> {
        health(&self.ledger, &self.tasks)
    }

    /// An agent that was given no groups by name can call every tool, and is not shown those that few need.
    pub fn lists_tool(&self, agent: AgentId, tool: sshledger_events::Tool) -> bool {
        use sshledger_events::Tool::{ExecuteCommand, StateCommandPurpose, WorkSessionClose, WorkSessionCreate};

        let configuration = self.ledger.configuration();
        let Some(agent) = configuration.agents.get(&agent).map(|known| &known.agent) else { return false };
        match tool {
            _ if agent.tools.is_some() => agent.has_tool(tool),
            WorkSessionCreate | WorkSessionClose => agent.requires_work_session,
            ExecuteCommand | StateCommandPurpose => false,
            _ => true,
        }
    }

    /// The same for as long as the secret store is.
    pub fn ssh_host_key_seed(&self) -> [u8; 32] {
        self.ledger.secrets.keyed_hash(&"the SSH door's host key").0
    }

    /// The agent's client has connected anew, so its next call begins a new session.
    pub fn reconnected(&self, agent: AgentId) {
        self.session_labels.lock().reconnected(agent);
    }
}

fn health(ledger: &Ledger, tasks: &Tasks) -> Result<(), CallError> {
    let reserve = ledger.configuration().settings.number(Setting::FreeSpaceReserveBytes);
    match ledger.failure() {
        Some(failure) => Err(failure.into()),
        None if tasks.closing.is_cancelled() => Err(CallError::Closing),
        None if !ledger.home.free_bytes().is_ok_and(|free| free >= reserve) => Err(CallError::DiskReserve),
        None => Ok(()),
    }
}
