//! `terminal_open`, `terminal_send` and `terminal_read`. A terminal is one running call, and whatever is typed there is a
//! call of its own.

mod line;
mod open;
mod read;
mod result;
mod send;

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use sshledger_events::{Actor, AgentId, CallId, Seq, Status, TakenOver, TerminalSeen, TerminalSize, Tool};
use sshledger_ledger::{
    CallStep,
    hosts::{Input, Target},
};
use sshledger_masking::Masker;
use sshledger_projections::{Call, State};
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, timeout},
};

use self::line::Line;
pub(crate) use self::{open::Open, read::Read, result::TerminalResult, send::Type};
use crate::{CallError, Engine, masking::Given};

/// Output has settled after such a silence. It is longer than the recorder holds a prompt back.
const QUIET: Duration = Duration::from_millis(400);
/// Output that never pauses is answered with after this long.
const LONGEST_SETTLING: Duration = Duration::from_secs(3);
/// For the first output after a start or after keys, which need not have any.
const FIRST_OUTPUT: Duration = Duration::from_millis(1500);
const ENDED_KEPT: usize = 256;
const MOST_TAKEOVERS: usize = 1000;

#[derive(Clone, Debug, thiserror::Error)]
pub enum TerminalError {
    #[error("Unknown terminal. Use the callId of your own terminal_open.")]
    Unknown,
    #[error(
        "This terminal is not open. await_call with its callId tells whether it has yet to start, or how it ended."
    )]
    NotOpen,
    #[error("There are {0} terminals open {1}, which is the limit. End one with cancel_call.")]
    TooMany(usize, &'static str),
    #[error("The terminal was ended after {0} minutes without use. Open another.")]
    Idle(u64),
    #[error("The terminal was ended, since more of its output could not have been stored. Open another.")]
    Full,
    #[error(
        "{0} has taken this terminal over, so nothing was typed. Watch with terminal_read until they hand it back."
    )]
    TakenOver(String),
    #[error(
        "Nothing was typed: other input came first, or the prompt has changed. Read the terminal, and send it again."
    )]
    Overtaken,
    #[error(
        "Nothing was typed: the terminal asks for a password, which would stay in the record. Send a named one with `secret`, or ask a person to type it on the terminal's page in the console."
    )]
    AsksForAPassword,
    #[error(
        "Nothing was typed: a password is one line, for a prompt that ends in `:` or `?`. Anything else is recorded."
    )]
    NoPrompt,
}

impl TerminalError {
    pub fn classify(&self) -> (Status, &'static str) {
        match self {
            Self::Unknown => (Status::Failed, "unknown_call"),
            Self::NotOpen => (Status::Failed, "terminal_not_open"),
            Self::TooMany(..) => (Status::Failed, "limit_exceeded"),
            Self::Idle(_) => (Status::TimedOut, "timed_out"),
            Self::Full => (Status::Cancelled, "limit_exceeded"),
            Self::TakenOver(_) => (Status::Failed, "terminal_taken_over"),
            Self::Overtaken | Self::NoPrompt => (Status::Failed, "terminal_changed"),
            Self::AsksForAPassword => (Status::Denied, "command_inline_credential"),
        }
    }
}

#[derive(Default)]
pub(crate) struct Terminals {
    open: Mutex<HashMap<CallId, Arc<Terminal>>>,
    /// How far the agents of the latest had read.
    ended: Mutex<VecDeque<(CallId, u64)>>,
}

/// One that is open. None of this matters after a restart.
struct Terminal {
    agent: AgentId,
    target: Target,
    work_session: Option<String>,
    input: mpsc::Sender<Input>,
    /// The bytes that are recorded, and whether more may come.
    output: watch::Sender<(u64, bool)>,
    maskers: watch::Sender<Masker>,
    typing: Mutex<Typing>,
}

struct Typing {
    size: TerminalSize,
    line: Line,
    /// Where the latest input is in the log, and when it was sent.
    latest: (Seq, Instant),
    used_at: Instant,
    /// How much of the output the agent has been given.
    seen: u64,
    /// The secrets that were typed.
    given: Given,
    taken_by: Option<String>,
    takeovers: usize,
}

impl Terminals {
    fn get(&self, id: CallId) -> Option<Arc<Terminal>> {
        self.open.lock().get(&id).cloned()
    }
}

/// The id of a send or a read stands for its terminal.
fn find(state: &State, id: CallId) -> Option<Call> {
    let named = state.history.get(id)?;
    let is_about_one = matches!(named.tool, Tool::TerminalSend | Tool::TerminalRead);
    if is_about_one { state.history.get(named.parent?) } else { Some(named) }
        .filter(|call| call.tool == Tool::TerminalOpen)
}

impl Terminal {
    /// Waits up to `first` for output that the agent has not seen, and then for a pause in it.
    async fn settle(&self, first: Duration) {
        let (mut output, seen) = (self.output.subscribe(), self.typing.lock().seen);
        if timeout(first, output.wait_for(|(bytes, is_open)| *bytes > seen || !is_open)).await.is_ok() {
            let pausing =
                async { while output.borrow_and_update().1 && timeout(QUIET, output.changed()).await.is_ok() {} };
            let _ = timeout(LONGEST_SETTLING, pausing).await;
        }
    }

    fn take_unseen(&self) -> TerminalSeen {
        let (mut typing, to) = (self.typing.lock(), self.output.borrow().0);
        typing.used_at = Instant::now();
        TerminalSeen { from: std::mem::replace(&mut typing.seen, to), to }
    }
}

impl Engine {
    /// Until the call has ended, or is a terminal that waits for its agent.
    pub(crate) async fn wait_for_turn(&self, id: CallId) {
        let live = {
            let mut guard = self.ledger.lock();
            guard.open_call(id).filter(|call| call.tool == Tool::TerminalOpen).and_then(|_| guard.live(id))
        };
        let Some(live) = live else { return self.wait_for_end(id, None).await };
        let mut changes = live.changed.subscribe();
        let opening = async {
            loop {
                match self.terminals.get(id) {
                    Some(terminal) => return self.settled(id, &terminal, FIRST_OUTPUT).await,
                    None => drop(changes.changed().await),
                }
            }
        };
        tokio::select! {
            _ = opening => {}
            () = self.wait_for_end(id, None) => {}
        }
    }

    /// If the terminal has ended, so has its call by then.
    async fn settled(&self, id: CallId, terminal: &Terminal, first: Duration) -> TerminalSeen {
        terminal.settle(first).await;
        if !terminal.output.borrow().1 {
            self.wait_for_end(id, Some(LONGEST_SETTLING)).await;
        }
        let seen = terminal.take_unseen();
        self.terminals.ended.lock().iter_mut().filter(|(ended, _)| *ended == id).for_each(|(_, read)| *read = seen.to);
        seen
    }

    pub fn resize_terminal(&self, id: CallId, size: TerminalSize) -> Result<(), CallError> {
        let terminal = self.terminals.get(id).ok_or(TerminalError::NotOpen)?;
        let mut typing = terminal.typing.lock();
        let largest =
            TerminalSize { columns: typing.size.columns.max(size.columns), rows: typing.size.rows.max(size.rows) };
        // The record is drawn at the largest size, so no other matters to it.
        if std::mem::replace(&mut typing.size, largest) != largest {
            self.ledger.lock().step(id, None, CallStep::TerminalResized(largest))?;
        }
        let _ = terminal.input.try_send(Input::Resize(size));
        Ok(())
    }

    pub fn take_over_terminal(&self, id: CallId, by: Actor, handed_back: bool) -> Result<(), CallError> {
        let terminal = self.terminals.get(id).ok_or(TerminalError::NotOpen)?;
        let (mut typing, taken_by) = (terminal.typing.lock(), (!handed_back).then(|| by.name.clone()));
        if typing.taken_by != taken_by {
            if typing.takeovers >= MOST_TAKEOVERS {
                return Err(CallError::OverLimit("This terminal has changed hands too often. Stop it.".into()));
            }
            self.ledger.lock().step(id, None, CallStep::TakenOver(TakenOver { by, handed_back }))?;
            (typing.taken_by, typing.used_at, typing.takeovers) = (taken_by, Instant::now(), typing.takeovers + 1);
        }
        Ok(())
    }
}
