//! Who decides, and how. Everything here is a pure function of a request and the configuration.
//!
//! [`judge`] is the one place where a request is decided. A command is read twice. To allow it, [`shell::line`] reads the few forms on which all shells agree, and nothing
//! else. To stop it, [`survey`] lists everything that it might run or touch.

mod account;
mod allow;
pub mod ansible;
mod decision;
mod directory;
mod env;
mod findings;
mod guards;
mod judge;
mod objection;
mod operands;
mod path;
mod pattern;
mod preset;
mod proposal;
mod purpose;
mod restrict;
mod shell;
mod subject;
mod sudo;
mod survey;
mod terms;
#[cfg(test)]
mod tests;
mod transfer;
mod typed;
mod wrappers;

use std::collections::BTreeMap;

pub use account::account;
pub use decision::is_in_force;
pub use env::{env_changes_what_runs, looks_secret};
pub use judge::{Judgement, Request, judge, work_session_connections};
pub use objection::Objection;
pub use pattern::{
    PatternError, allows_anything, check_pattern, file_request, grant_pattern, input_warning, preset_pattern,
};
pub use preset::searches_directories;
pub use proposal::{Proposal, proposals};
pub use purpose::Purpose;
pub use shell::word::quote_literal as quote;
use sshledger_events::{AccountHome, AgentId, Connection, Rule, ScriptId, Task, TerminalSend, Time, Tool};
pub use subject::{script_sha256, subject};
pub use sudo::{WrittenSudo, plain_words, strip_sudo, written_sudo};
pub use terms::{SudoPatternError, Terms, decide, sudo_pattern, sudo_pattern_warnings, uses_sudo};
pub use typed::shows_a_line;

pub use self::{
    judge::is_about_an_open_call,
    subject::has_sudo_written_out,
    survey::runs_its_input,
    transfer::{Transfer, TransferError, transfer},
};

/// The configuration under which a request is judged.
#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    pub connection: &'a Connection,
    /// That of the connection's account, once the host has told it.
    pub home: Option<&'a AccountHome>,
    /// Without one, rules that are limited to agents do not hold.
    pub agent: Option<AgentId>,
    /// All rules; those out of scope are skipped here.
    pub rules: &'a [Rule],
    pub terms: Terms<'a>,
    pub now: Time,
}

impl Context<'_> {
    pub fn home_path(&self) -> String {
        self.home.map_or_else(|| survey::usual_home(&self.connection.user), |home| home.path.clone())
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Command<'a> {
    pub text: &'a str,
    pub cwd: Option<&'a str>,
    /// The names of the variables that the request sets.
    pub env: &'a [String],
    /// Further variables, each with the name of its secret.
    pub secrets: &'a BTreeMap<String, String>,
    pub sudo: bool,
    pub input: Option<&'a str>,
    /// The file that `text` hands to an interpreter, where its content is pinned.
    pub script: Option<Script<'a>>,
    pub usage: Usage<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Usage<'a> {
    Plain,
    /// It runs a module of Ansible's.
    Task(&'a Task),
    Transfer,
    /// It gets a terminal.
    Terminal,
    Typed(&'a TerminalSend),
}

impl<'a> Command<'a> {
    /// The text alone, as the login account and with nothing set.
    pub fn plain(text: &'a str) -> Self {
        static NO_SECRETS: BTreeMap<String, String> = BTreeMap::new();
        Self {
            text,
            cwd: None,
            env: &[],
            secrets: &NO_SECRETS,
            sudo: false,
            input: None,
            script: None,
            usage: Usage::Plain,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Script<'a> {
    pub interpreter: &'a str,
    pub content: &'a str,
    pub args: &'a [String],
    /// The one in force for exactly this request.
    pub standing_approval: Option<ScriptId>,
}

#[derive(Clone, Copy, Debug)]
pub struct FileAccess<'a> {
    pub tool: Tool,
    pub sudo: bool,
    /// As the agent wrote it.
    pub requested: &'a str,
    /// Absolute, with symbolic links followed.
    pub resolved: &'a str,
    pub home: &'a str,
    pub second: Option<SecondPath<'a>>,
}

/// Resolved.
#[derive(Clone, Copy, Debug)]
pub enum SecondPath<'a> {
    MovedTo(&'a str),
    LinksTo(&'a str),
}

#[derive(Clone, Copy, Debug)]
pub enum Subject<'a> {
    Command(Command<'a>),
    File(FileAccess<'a>),
}
