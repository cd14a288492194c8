//! From an action to what rules are matched against.

use sshledger_events::{
    Action, AgentId, Connection, Exec, FileFacts, FileOperation, FileRequest, RequestContext, ReviewedScript,
    ShellCommand, StreamedInput, Time, Tool,
};
use sshledger_projections::Configuration;

use crate::{Context, SecondPath, Subject, Terms, Usage};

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
    let usage = match action {
        Action::Exec(exec) if exec.transfer.is_some() => Usage::Transfer,
        Action::Exec(Exec { task: Some(task), .. }) => Usage::Task(task),
        Action::TerminalOpen(_) => Usage::Terminal,
        Action::TerminalSend(send) => Usage::Typed(send),
        _ => Usage::Plain,
    };
    // No one knows yet what it will be.
    let streamed = action.exec().filter(|exec| exec.streamed_input == Some(StreamedInput::Begun)).map(|_| "");
    Some(Subject::Command(crate::Command {
        input: action.input().or(streamed),
        script,
        usage,
        ..plain_command(command)
    }))
}

pub fn has_sudo_written_out(action: &Action) -> bool {
    matches!(subject(action, None), Some(Subject::Command(command)) if !command.sudo && crate::uses_sudo(&command))
}

fn file_subject<'a>(request: &'a FileRequest, facts: &'a FileFacts) -> Subject<'a> {
    let FileFacts { resolved, home, second, .. } = facts;
    let is_a_move = matches!(request.operation, FileOperation::Rename { .. });
    Subject::File(crate::FileAccess {
        // Whoever may replace a file may also make, move and remove it.
        tool: if request.tool() == Tool::ChangeFile { Tool::Upload } else { request.tool() },
        second: second.as_deref().map(if is_a_move { SecondPath::MovedTo } else { SecondPath::LinksTo }),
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
        usage: Usage::Plain,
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
