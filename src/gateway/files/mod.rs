//! The host actions of the file tools, and the look-up that comes before their decision.

mod diff;
mod download;
mod look_up;
mod offer;
mod read;
mod transfer;
mod upload;
mod write;

use sshledger_events::{
    Body, CallId, Chunk, FileEnd, FileFacts, FileOperation, FileRequest, Finished, Outcome, Sealed, Started, Status,
    StopRequested, Tool,
};
use sshledger_projections::Call;

pub use self::{
    look_up::carry_content,
    offer::{Attempt, Outflow},
    transfer::TransferError,
};
pub(super) use self::{
    look_up::{Found, take_diff},
    offer::{Offer, Ticket},
};
use super::{Gateway, Refusal, drive::Run, ledger::Live, recorder::CHUNK_BYTES, redact::Redactor};
use crate::ssh::{
    Target,
    sftp::{Lane, Obstacle, RemoteFile},
};

/// What follows the gateway's address in a transfer's URL, before the call's id.
pub const TRANSFER_PATH: &str = "/transfer/";

/// A dispatched call of a file tool.
struct Errand<'a> {
    gateway: &'a Gateway,
    run: Run,
    request: FileRequest,
    facts: FileFacts,
}

impl Gateway {
    pub(super) async fn file(&self, run: Run, request: FileRequest) -> Result<Finished, Refusal> {
        let facts = run.story.file_facts().ok_or(Refusal::Withdrawn)?.clone();
        let errand = Errand { gateway: self, run, request, facts };
        let outcome = match errand.request.operation {
            FileOperation::Read { offset, limit } => errand.unless_stopped(errand.read(offset, limit)).await,
            FileOperation::List => errand.unless_stopped(errand.list()).await,
            FileOperation::Write { in_place, .. } => errand.write(in_place).await,
            FileOperation::Upload { sha256 } => errand.upload(sha256).await,
            FileOperation::Download => errand.download().await,
        };
        Ok(outcome.unwrap_or_else(|refusal| match refusal {
            Refusal::Halted | Refusal::AccessEnded => Finished { status: Status::Cancelled, ..refusal.into() },
            refusal => refusal.into(),
        }))
    }
}

/// How a call ends that was running when the gateway stopped.
pub(super) fn cut_short(tool: Tool) -> Refusal {
    if matches!(tool, Tool::Upload | Tool::Download) { TransferError::Interrupted.into() } else { Refusal::Interrupted }
}

impl Errand<'_> {
    fn id(&self) -> CallId {
        self.run.permit.call()
    }

    fn call(&self) -> Result<Call, Refusal> {
        self.gateway.ledger.lock().open_call(self.id()).ok_or(Refusal::UnknownCall)
    }

    fn live(&self) -> &Live {
        &self.run.live
    }

    fn redactor(&self) -> Result<Redactor, Refusal> {
        Ok(self.run.redactor.clone())
    }

    async fn reach(&self, target: &Target, lane: Lane) -> Result<RemoteFile, Refusal> {
        let file = self.gateway.hosts.reach(&self.run.permit, target, &self.request, &self.facts, lane).await?;
        self.gateway.ledger.lock().step(self.id(), None, &Body::Started(Started { login: file.login() }))?;
        Ok(file)
    }

    /// For work that changes nothing on the host, or whose traces the caller removes.
    async fn unless_stopped<T>(&self, work: impl Future<Output = Result<T, Refusal>>) -> Result<T, Refusal> {
        self.live().stop.run_until_cancelled(work).await.unwrap_or_else(|| {
            Err(match self.live().stop_cause.get() {
                Some(StopRequested::Shutdown) => cut_short(self.request.tool()),
                Some(StopRequested::Halt { .. }) => Refusal::Halted,
                Some(StopRequested::Revoked { .. }) => Refusal::AccessEnded,
                _ => Refusal::FileUntouched,
            })
        })
    }

    /// Takes bytes that are redacted already.
    async fn record(&self, output: Vec<u8>) -> Result<(), Refusal> {
        let (ledger, output) = (&self.gateway.ledger, bytes::Bytes::from(output));
        for chunk in output.chunks(CHUNK_BYTES) {
            let sealed = Sealed::new(&Body::Stdout(Chunk { data: output.slice_ref(chunk) }));
            ledger.log.room().await?;
            ledger.lock().output(self.id(), sealed, chunk.len() as u32)?;
        }
        Ok(())
    }
}

fn done(end: FileEnd, obstacle: Option<Obstacle>) -> Finished {
    let end = FileEnd { in_place: end.in_place || obstacle.is_some(), ..end };
    let hint = obstacle.map(|why| format!("The file was overwritten in place, not replaced atomically: {why}."));
    Finished { hint, ..Finished::done(Some(Outcome::File(end))) }
}
