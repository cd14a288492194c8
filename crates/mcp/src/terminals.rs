//! The rows of the terminal tools in the catalog.

use sshledger_engine::CallError;
use sshledger_events::{Action, ShellCommand, TerminalOpen, TerminalSend, TerminalSize, Tool};

use super::catalog::{Effect, ID, Kind, ON_A_CONNECTION, Parameter, ToolSpec, WAIT_SEC, optional, required};

const TERMINAL: Parameter = required("callId", ID, "Of terminal_open");

pub(super) const OPEN: ToolSpec = ToolSpec {
    tool: Tool::TerminalOpen,
    description: "Starts a command on a terminal, for prompts, REPLs and full-screen programs. Prefer exec. cancel_call ends it.",
    effect: Effect::Destructive,
    parameters: &[ON_A_CONNECTION, &[optional("command", Kind::ForHost(32_000), "Default: a login shell")]],
    action: |given| {
        let (size, term) = (TerminalSize::USUAL, TerminalOpen::USUAL_TERM.into());
        Ok(Action::TerminalOpen(TerminalOpen { command: given.command()?, size, term }))
    },
};

pub(super) const SEND: ToolSpec = ToolSpec {
    tool: Tool::TerminalSend,
    description: "Types in a terminal, and returns its new text or screen once that has settled. Each send is approved.",
    effect: Effect::Destructive,
    parameters: &[&[
        TERMINAL,
        optional("text", Kind::Verbatim, "\\n is Enter, \\u0003 is Ctrl-C. No passwords"),
        optional("secret", ID, "A secret's name; typed with Enter"),
    ]],
    action: |given| {
        let (text, secret) = (given.text("text").unwrap_or_default(), given.text("secret"));
        if text.is_empty() && secret.is_none() {
            return Err(CallError::InvalidParameters("Give `text` or `secret`. terminal_read only reads.".into()));
        } else if text.len() > TerminalSend::MOST_KEYS {
            return Err(CallError::OverLimit("`text` is over the limit of 16 KiB. Send it in parts.".into()));
        }
        let secrets = secret.map(|name| (TerminalSend::TYPED.into(), name.trim().to_lowercase())).into_iter().collect();
        let command = ShellCommand { secrets, ..ShellCommand::default() };
        Ok(Action::TerminalSend(TerminalSend { command, ..TerminalSend::new(given.call_id("callId")?, &text) }))
    },
};

pub(super) const READ: ToolSpec = ToolSpec {
    tool: Tool::TerminalRead,
    description: "Waits up to 10 s, or waitSec, for a terminal's new text, and returns it.",
    effect: Effect::ReadsRecords,
    parameters: &[&[TERMINAL, optional("screen", Kind::Flag, "The whole screen, now"), WAIT_SEC]],
    action: |given| Ok(Action::TerminalRead { call_id: given.call_id("callId")?, screen: given.flag("screen") }),
};
