//! What the gateway asks of hosts. The SSH crate does it for real, and the simulation in memory.

mod check;
mod command;
mod error;
mod file_error;
mod files;
mod jobs;
mod key_error;
mod proxy_command;
mod target;

use async_trait::async_trait;
use sshledger_events::{AccountHome, CallId, ConnectionId, HostKey};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

pub use self::{
    check::{Check, Step},
    command::{ChannelUse, Command, End, Exit, Input, InputStream, Keeping, Progress, Sudo, SudoUse, WrittenSudo},
    error::{SshError, excerpt},
    file_error::FileError,
    files::{
        Entry, FileAccess, FileReader, FileStatus, LARGEST_COMPARED, Lane, Obstacle, PathLookup, Present, RemoteFile,
        StagedFile,
    },
    jobs::{CancelJob, JobLife, JobReport, JobStart, StartJob},
    key_error::KeyError,
    proxy_command::{ProxyCommandError, proxy_command},
    target::{LinkRecorder, LoginSecret, Target, TargetError},
};
use crate::Permit;

/// What an agent asks for takes a [`Permit`]. The rest are the gateway's own fixed steps.
#[async_trait]
pub trait Hosts: Send + Sync {
    /// An error means that the command did not run. Dropping the future leaves it running: `stop` ends it.
    async fn run(
        &self,
        permit: Permit<Command>,
        progress: mpsc::Sender<Progress>,
        stop: CancellationToken,
    ) -> Result<Exit, SshError>;

    /// An error means that the job did not start, and so does None: it was stopped before it was sent.
    async fn start_job(&self, permit: Permit<StartJob>, stop: CancellationToken) -> Result<Option<JobStart>, SshError>;

    /// TERM, and KILL five seconds later. False if some of the job's processes are left.
    async fn cancel_job(&self, permit: Permit<CancelJob>) -> Result<bool, SshError>;

    /// Fails if the path no longer leads where it did.
    async fn open_file(&self, permit: Permit<FileAccess>) -> Result<Box<dyn RemoteFile>, FileError>;

    /// Never fails on account of the path, so that an agent learns nothing of a file before the decision.
    /// Without `follow`, a symbolic link at its end stays as it is.
    async fn look_up(
        &self,
        target: &Target,
        path: &str,
        sudo: bool,
        follow: bool,
    ) -> Result<Box<dyn PathLookup>, FileError>;

    /// Runs nothing. None if the host names no home, or its connection has no shell to ask.
    async fn home(&self, target: &Target) -> Result<Option<AccountHome>, SshError>;

    /// Fails if sudo is sure to refuse the command. Runs nothing.
    async fn check_sudo(&self, target: &Target, command: &Command) -> Result<(), SshError>;

    /// Where a login shell finds the program, if a command's shell does not.
    async fn find_by_profile(&self, target: &Target, program: &str) -> Option<String>;

    /// The report holds up to `length` bytes of the log, from `offset` on or else from after a gap.
    async fn look_at_job(&self, target: &Target, job: CallId, offset: u64, length: u64) -> Result<JobReport, SshError>;

    /// Removes the directory of a job that has ended.
    async fn clear_job(&self, target: &Target, job: CallId) -> Result<(), SshError>;

    /// Removes the temporary file that this call made beside the file `resolved`, if it is still there.
    async fn remove_temporary(
        &self,
        target: &Target,
        call: CallId,
        resolved: &str,
        sudo: bool,
    ) -> Result<(), FileError>;

    /// The key that the host shows. It is sent no credential, though its jump hosts are.
    async fn offered_key(&self, target: &Target) -> Result<HostKey, SshError>;

    async fn check(&self, target: &Target) -> Check;

    /// The next call logs in anew. The present links close as their running calls end.
    fn disconnect(&self, connection: ConnectionId);
}
