//! `read_file`, `write_file`, `edit_file`, `revert_file`, `list_dir`, `upload` and `download`, and what else SFTP does.

mod change;
pub(crate) mod diff;
mod download;
mod locks;
mod look_up;
pub(crate) mod offer;
mod read;
pub(crate) mod result;
mod revert;
pub(crate) mod transfer;
mod upload;
mod write;

use async_trait::async_trait;
use sshledger_events::{
    AgentId, Body, Chunk, FileEnd, FileFacts, FileOperation, FileRequest, Finished, LogError, Outcome, Sealed, Started,
    StopRequested,
};
use sshledger_ledger::CallStep;
use sshledger_ledger::{
    Authorization,
    hosts::{FileAccess, FileError, Lane, Obstacle, RemoteFile, Target},
};
use sshledger_policy::Objection;

use self::result::FileResult;
pub(crate) use self::{
    change::ChangeError,
    locks::FileLocks,
    look_up::refuse_or_warn,
    offer::{Offers, Ticket},
    write::clean_up_after_crash,
};
pub use self::{
    offer::{Attempt, Outflow},
    transfer::TransferError,
};
use super::{HostTool, LookUp, RunningCall, command::recorder::CHUNK_BYTES};
use crate::{
    Answer, CallError, Engine, Submission,
    admission::Assessment,
    answer::RecordedCall,
    tools::{Found, Tool},
};

/// What follows the gateway's address in a transfer's URL, before the call's id.
pub const TRANSFER_PATH: &str = "/transfer/";

pub(crate) struct FileTool<'a>(pub &'a FileRequest);

#[async_trait]
impl Tool for FileTool<'_> {
    async fn prepare(&self, engine: &Engine, agent: AgentId, submission: &mut Submission) -> Result<(), LogError> {
        revert::prepare(engine, agent, submission).await
    }

    fn add_progress(&self, record: &RecordedCall, answer: &mut Answer) -> Result<(), LogError> {
        if let Some((ticket, url)) = &record.sources.ticket {
            FileResult::offer(record.timeline, self.0, url, ticket).add_to(answer);
        }
        Ok(())
    }

    fn add_result(&self, record: &RecordedCall, answer: &mut Answer) -> Result<(), LogError> {
        let RecordedCall { reader, outline, timeline, sources } = record;
        if let Some(result) = FileResult::read(reader, outline, timeline, self.0, sources.budget)? {
            result.add_to(answer);
        }
        Ok(())
    }
}

#[async_trait]
impl HostTool for FileTool<'_> {
    /// A file is judged by where its path leads.
    fn needs_look_up(&self, _: &Assessment) -> bool {
        true
    }

    async fn look_up(&self, asking: LookUp<'_>) -> Result<Found, CallError> {
        look_up::look_up(&asking, self.0).await
    }

    async fn run(&self, call: &RunningCall, authorization: Authorization) -> Result<Finished, CallError> {
        let facts = call.timeline.file_facts().ok_or(CallError::Withdrawn)?;
        let file =
            FileCall { engine: &call.engine, call, request: self.0, facts, target: authorization.target().clone() };
        let outcome = match self.0.operation {
            FileOperation::Read { offset, limit } => file.unless_stopped(file.read(authorization, offset, limit)).await,
            FileOperation::List => file.unless_stopped(file.list(authorization)).await,
            FileOperation::Write { .. } | FileOperation::Edit { .. } | FileOperation::Revert { .. } => {
                file.write(authorization).await
            }
            FileOperation::Upload { sha256, bytes, .. } => file.upload(authorization, bytes, sha256).await,
            FileOperation::Download => file.download(authorization).await,
            FileOperation::Stat { .. } => file.unless_stopped(file.stat(authorization)).await,
            FileOperation::MakeDirectory { .. }
            | FileOperation::RemoveDirectory
            | FileOperation::Remove
            | FileOperation::Rename { .. }
            | FileOperation::Symlink { .. }
            | FileOperation::SetAttributes(_) => file.change(authorization).await,
        };
        Ok(outcome.unwrap_or_else(|error| with_next_step(self.0, error).into_stopped()))
    }
}

/// For a call that can make its file, only a directory can be missing.
fn with_next_step(request: &FileRequest, error: CallError) -> CallError {
    use FileOperation::{Upload, Write};

    match (&request.operation, error) {
        (
            Write { create_dirs: false, .. } | Upload { create_dirs: false, .. },
            CallError::File(FileError::NoSuchFile),
        ) => FileError::NoDirectory.into(),
        (_, error) => error,
    }
}

/// A dispatched call of a file tool.
struct FileCall<'a> {
    engine: &'a Engine,
    call: &'a RunningCall,
    request: &'a FileRequest,
    facts: &'a FileFacts,
    target: Target,
}

/// How a call ends that was running when the gateway stopped.
pub(crate) fn cut_short(tool: sshledger_events::Tool) -> CallError {
    if matches!(tool, sshledger_events::Tool::Upload | sshledger_events::Tool::Download) {
        TransferError::Interrupted.into()
    } else {
        CallError::Interrupted
    }
}

impl FileCall<'_> {
    async fn open(&self, authorization: Authorization, lane: Lane) -> Result<Box<dyn RemoteFile>, CallError> {
        let access = FileAccess {
            requested: self.request.path.clone(),
            resolved: self.facts.resolved.clone(),
            lane,
            sudo: self.request.sudo,
            create_dirs: self.request.creates_directories(),
            follow: self.request.operation.follows_links(),
            mode: if let FileOperation::Upload { mode, .. } = self.request.operation { mode } else { None },
        };
        let file = self.engine.hosts.open_file(authorization.permit(access)).await?;
        self.engine.ledger.lock().step(self.call.id, None, CallStep::Started(Started { login: file.login() }))?;
        Ok(file)
    }

    async fn stat(&self, authorization: Authorization) -> Result<Finished, CallError> {
        let status = self.open(authorization, Lane::Shared).await?.status().await?;
        self.record(self.call.masker.whole(&serde_json::to_vec(&status).unwrap_or_default())).await?;
        Ok(Finished::done(None))
    }

    async fn change(&self, authorization: Authorization) -> Result<Finished, CallError> {
        let file = self.unless_stopped(self.open(authorization, Lane::Shared)).await?;
        file.change(&self.request.operation, self.facts.second.as_deref()).await?;
        Ok(Finished::done(None))
    }

    /// For work that changes nothing on the host, or whose traces the caller removes.
    async fn unless_stopped<T>(&self, work: impl Future<Output = Result<T, CallError>>) -> Result<T, CallError> {
        self.call.live.stop.run_until_cancelled(work).await.unwrap_or_else(|| {
            Err(match self.call.live.stop_cause.get() {
                Some(StopRequested::Shutdown) => cut_short(self.request.tool()),
                Some(StopRequested::Halt { .. }) => Objection::Halted.into(),
                Some(StopRequested::Revoked { .. }) => CallError::AccessEnded,
                _ => CallError::FileUntouched,
            })
        })
    }

    /// Takes bytes that are redacted already.
    async fn record(&self, output: Vec<u8>) -> Result<(), CallError> {
        let (ledger, output) = (&self.engine.ledger, bytes::Bytes::from(output));
        for chunk in output.chunks(CHUNK_BYTES) {
            let sealed = Sealed::new(&Body::Stdout(Chunk { data: output.slice_ref(chunk) }));
            ledger.room().await?;
            ledger.lock().output(self.call.id, sealed, chunk.len() as u32)?;
        }
        Ok(())
    }
}

fn done(end: FileEnd, obstacle: Option<Obstacle>) -> Finished {
    let end = FileEnd { in_place: end.in_place || obstacle.is_some(), ..end };
    let hint = obstacle.map(|why| format!("The file was overwritten in place, not replaced atomically: {why}."));
    Finished { hint, ..Finished::done(Some(Outcome::File(end))) }
}
