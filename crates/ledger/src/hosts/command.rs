//! A command to run, and how it went.

use std::time::Duration;

use bytes::Bytes;
use secrecy::SecretString;
use sshledger_events::{Seq, Stream};

#[derive(Clone, Debug, Default)]
pub struct Command {
    pub text: String,
    /// Absolute, `~` or `~/…`.
    pub cwd: Option<String>,
    pub env: Vec<(String, SecretString)>,
    pub sudo: Option<Sudo>,
    /// Standard input. Without it the command reads an end of file.
    pub input: Option<Bytes>,
    /// Counts from when the command is sent.
    pub timeout: Option<Duration>,
}

#[derive(Clone, Debug, Default)]
pub struct Sudo {
    pub user: Option<String>,
    pub group: Option<String>,
    /// The words of the command, if it is a single plain one: for when sudoers forbids a shell.
    pub direct: Option<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Progress {
    /// The command has started, or may have, over the link of this login. Comes at most once, before any output.
    Started {
        login: Seq,
    },
    Output(Stream, Bytes),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Exit {
    pub end: End,
    pub stderr_merged: bool,
    pub duration: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub enum End {
    /// `signal` is a name without `SIG`, such as `KILL`.
    Exited { code: Option<i32>, signal: Option<String> },
    /// `confirmed`: the host reported that none of the command's processes is left.
    TimedOut { confirmed: bool },
    /// Also the end of a command that was stopped before it was sent.
    Stopped { confirmed: bool },
    /// The command may have run, and may still be running.
    LinkLost,
}
