//! From an action to what rules are matched against.

use sshledger_events::{
    Action, AgentId, Connection, FileFacts, FileRequest, RequestContext, ReviewedScript, ShellCommand, Time,
};
use sshledger_projections::Configuration;

use crate::{Context, Subject, Terms};

/// What rules are matched against. None for an action that only reads the gateway's own records, and for a file that has not
/// been looked up.
pub fn subject<'a>(action: &'a Action, facts: Option<&'a FileFacts>) -> Option<Subject<'a>> {
    let Some(command) = action.command() else { return Some(file_subject(action.file()?, facts?)) };
    let script = action.script().map(|script| crate::Script {
        interpreter: &script.interpreter,
        content: &script.content,
        args: &script.args,
        standing_approval: None,
    });
    Some(Subject::Command(crate::Command { input: action.input(), script, ..plain_command(command) }))
}

pub fn has_sudo_written_out(action: &Action) -> bool {
    matches!(subject(action, None), Some(Subject::Command(command)) if !command.sudo && crate::uses_sudo(&command))
}

fn file_subject<'a>(request: &'a FileRequest, facts: &'a FileFacts) -> Subject<'a> {
    let FileFacts { resolved, home, .. } = facts;
    Subject::File(crate::FileAccess {
        tool: request.tool(),
        sudo: request.sudo,
        requested: &request.path,
        resolved,
        home,
    })
}

fn plain_command(command: &ShellCommand) -> crate::Command<'_> {
    crate::Command {
        text: &command.text,
        cwd: command.cwd.as_deref(),
        env: &command.env,
        secrets: &command.secrets,
        sudo: command.sudo,
        input: None,
        script: None,
    }
}

pub fn script_sha256(script: &ReviewedScript) -> String {
    hex::encode(<sha2::Sha256 as sha2::Digest>::digest(&script.content))
}

impl<'a> Context<'a> {
    /// For a request that names no work session.
    pub fn new(configuration: &'a Configuration, connection: &'a Connection, agent: Option<AgentId>) -> Self {
        let terms = agent.map(|agent| Terms::of(configuration, agent, &RequestContext::default())).unwrap_or_default();
        let home = configuration.home_of(connection);
        Self { connection, home, agent, rules: &configuration.rules, terms, now: Time::now() }
    }
}
