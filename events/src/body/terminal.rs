//! Commands that run on a terminal, and what is typed there.

use serde::{Deserialize, Serialize};

use crate::{Actor, CallId, ShellCommand};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TerminalOpen {
    /// Its text is empty for the account's login shell.
    #[serde(flatten)]
    pub command: ShellCommand,
    #[serde(flatten)]
    pub size: TerminalSize,
    /// The value of `TERM`.
    pub term: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TerminalSize {
    pub columns: u16,
    pub rows: u16,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TerminalSend {
    pub call_id: CallId,
    /// With `\n` for Enter.
    pub keys: String,
    /// The gateway fills in its text: the lines as they read once these keys are added to earlier ones. A named secret
    /// in it is typed after the keys, with Enter.
    #[serde(flatten)]
    pub command: ShellCommand,
    /// The line of the screen that the cursor was on.
    pub prompt: String,
    /// It enters a line that it has edited in a way that the gateway cannot follow.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unclear: bool,
    /// Set where a person types, and no agent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<Actor>,
    /// That person typed a password and Enter, which the log does not have.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub hidden: bool,
}

/// While a person has a terminal, its agent cannot type there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TakenOver {
    pub by: Actor,
    pub handed_back: bool,
}

/// The bytes of its terminal's output that a send or a read answered with.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TerminalSeen {
    pub from: u64,
    pub to: u64,
}

impl TerminalOpen {
    pub const USUAL_TERM: &str = "xterm";

    pub fn summary(&self) -> String {
        format!("terminal: {}", if self.command.text.is_empty() { "the login shell" } else { &self.command.text })
    }
}

impl TerminalSize {
    pub const USUAL: Self = Self { columns: 120, rows: 36 };

    /// A client that does not know its size says 0.
    pub fn nearest(columns: u64, rows: u64) -> Self {
        let fit = |wanted: u64, usual, least, most| if wanted == 0 { usual } else { wanted.clamp(least, most) as u16 };
        Self { columns: fit(columns, Self::USUAL.columns, 20, 500), rows: fit(rows, Self::USUAL.rows, 5, 200) }
    }
}

impl TerminalSend {
    /// The variable under which `secrets` has the one to type.
    pub const TYPED: &str = "TYPED";
    /// In bytes.
    pub const MOST_KEYS: usize = 16 * 1024;

    pub fn new(call_id: CallId, keys: &str) -> Self {
        let keys = keys.replace("\r\n", "\n").replace('\r', "\n");
        let (command, prompt, unclear, by, hidden) = Default::default();
        Self { call_id, keys, command, prompt, unclear, by, hidden }
    }

    pub fn summary(&self) -> String {
        let (keys, lines) = (&self.keys, &self.command.text);
        let secret = self.command.secrets.get(Self::TYPED).map(|name| format!("the secret {name}"));
        let secret = secret.or(self.hidden.then(|| "a password".into()));
        let parts = [(!keys.is_empty() || secret.is_none()).then(|| format!("{keys:?}")), secret];
        let typed = parts.into_iter().flatten().collect::<Vec<_>>().join(" and ");
        if !lines.contains('\n') || lines.strip_prefix(keys).is_some_and(|rest| matches!(rest, "" | "\n")) {
            format!("type {typed}")
        } else {
            format!("type {typed}, making {lines:?}")
        }
    }
}
