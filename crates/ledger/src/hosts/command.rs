//! A command to run, and how it went.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use secrecy::SecretString;
use sshledger_events::{CallId, Seq, Stream, TerminalSize};
use tokio::sync::{Mutex, mpsc};
use tokio_util::sync::CancellationToken;

#[derive(Clone, Debug, Default)]
pub struct Command {
    pub text: String,
    /// Absolute, `~` or `~/…`.
    pub cwd: Option<String>,
    pub env: Vec<(String, SecretString)>,
    /// All of it runs as another account.
    pub sudo: Option<Sudo>,
    /// It was judged as a command that has `sudo` in it.
    pub written_sudo: Option<WrittenSudo>,
    /// Absent for the gateway's own scripts.
    pub keeping: Option<Keeping>,
    /// Standard input. Without it the command reads an end of file.
    pub input: Option<Bytes>,
    /// Counts from when the command is sent.
    pub timeout: Option<Duration>,
    /// Standard input that comes while it runs.
    pub stream: Option<InputStream>,
    pub channel: ChannelUse,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum ChannelUse {
    #[default]
    Shell,
    /// A protocol whose server speaks first. Nothing may come between it and its client.
    Transfer { sudo: bool },
    /// An empty command is the login shell.
    Terminal { term: String, size: TerminalSize },
}

#[derive(Debug, PartialEq)]
pub enum Input {
    Data(Bytes),
    End,
    Resize(TerminalSize),
}

#[derive(Clone, Debug)]
pub struct InputStream(Arc<Mutex<mpsc::Receiver<Input>>>);

impl InputStream {
    pub fn new(queued: usize) -> (mpsc::Sender<Input>, Self) {
        let (sender, receiver) = mpsc::channel(queued);
        (sender, Self(Arc::new(Mutex::new(receiver))))
    }

    /// Cancel-safe. A sender that has gone away without [`Input::End`] has not ended the input.
    pub async fn next(&self) -> Input {
        let next = self.0.lock().await.recv().await;
        match next {
            Some(input) => input,
            None => std::future::pending().await,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Sudo {
    pub user: Option<String>,
    pub group: Option<String>,
    /// The words of the command, if it is a single plain one: for when sudoers forbids a shell.
    pub direct: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default)]
pub struct WrittenSudo {
    /// Those that sudo is asked about beforehand.
    pub uses: Vec<SudoUse>,
    /// The same command as one that runs wholly as root, if there is one: for when sudo remembers no password.
    pub as_whole: Option<(String, Sudo)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SudoUse {
    pub user: Option<String>,
    pub group: Option<String>,
    /// Empty if the program is not known.
    pub words: Vec<String>,
    /// Otherwise only the program is known.
    pub is_exact: bool,
}

/// How the host keeps a command's output and exit code while no gateway listens: as those of a job.
#[derive(Clone, Debug)]
pub struct Keeping {
    pub job: CallId,
    /// How much of the start of the output. Its end is kept too.
    pub bytes: u64,
    /// Once this has fired, a stop leaves the command running if the host can keep its output.
    pub leave: CancellationToken,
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
