//! A call whose client stays attached to it, as an SSH client does: it sends input and takes output while the call runs,
//! and the call ends when it leaves.

use std::{collections::HashMap, sync::Arc, time::Duration};

use bytes::Bytes;
use parking_lot::Mutex;
use sshledger_events::{AgentId, Attributes, CallId, Finished, LogError, SshOrigin, StopRequested, Stream, explain};
use sshledger_ledger::hosts::{Input, Progress};
use sshledger_replay::read_output;
use tokio::sync::mpsc;

use crate::{Attempt, CallError, Caller, Engine, Submission, stop};

const CHUNKS_QUEUED: usize = 4;

/// The client's ends of a call. Which of them are used depends on the tool.
#[derive(Default)]
pub struct Attachment {
    pub input: Option<mpsc::Receiver<Input>>,
    pub file: Option<Attempt>,
    /// What an uploaded file is to get, as it stands when the content has ended. Only times, and the mode that the
    /// request names, are taken from it.
    pub attributes: Arc<Mutex<Attributes>>,
}

pub(crate) struct Attached {
    pub attachment: Attachment,
    /// Takes what has been appended to the log.
    pub output: mpsc::Sender<Progress>,
}

#[derive(Default)]
pub(crate) struct Attachments(Mutex<HashMap<SshOrigin, Attached>>);

/// What the client is told before the call's end. Each is on disk by then.
pub enum Update {
    Waits { call: CallId, why: String },
    Started(CallId),
    Output(Stream, Bytes),
}

pub struct Ending {
    /// None if it could not be recorded.
    pub call: Option<CallId>,
    pub finished: Finished,
    /// What a file call has recorded.
    pub listing: Vec<u8>,
}

impl Attachments {
    pub fn take(&self, origin: SshOrigin) -> Option<Attached> {
        self.0.lock().remove(&origin)
    }
}

impl Engine {
    /// The account that the agent's calls on this connection log in as.
    pub fn account_of(&self, agent: AgentId, connection: &str) -> Option<String> {
        let configuration = self.ledger.configuration();
        let known = configuration.usable_named(agent, connection)?;
        Some(configuration.as_used_by(configuration.owner(agent), &known.connection).user.clone())
    }

    /// Returns at the call's end. `caller.cancelled` withdraws or stops it.
    pub async fn call_attached(
        self: &Arc<Self>,
        caller: Caller,
        origin: SshOrigin,
        mut submission: Submission,
        attachment: Attachment,
        updates: mpsc::Sender<Update>,
    ) -> Ending {
        submission.context.ssh = Some(origin);
        let engine = Arc::clone(self);
        // A task of its own, so that a door which drops this future leaves no call half recorded.
        let serving = self.tasks.spawn(async move {
            let (output, appended) = mpsc::channel(CHUNKS_QUEUED);
            engine.attachments.0.lock().insert(origin, Attached { attachment, output });
            let ending = engine.serve_attached(&caller, origin, submission, appended, &updates).await;
            engine.attachments.take(origin);
            ending
        });
        let failed = |error: CallError| Ending { call: None, finished: error.into(), listing: Vec::new() };
        serving.await.unwrap_or(Err(CallError::Interrupted)).unwrap_or_else(failed)
    }

    async fn serve_attached(
        self: &Arc<Self>,
        caller: &Caller,
        origin: SshOrigin,
        mut submission: Submission,
        appended: mpsc::Receiver<Progress>,
        updates: &mpsc::Sender<Update>,
    ) -> Result<Ending, CallError> {
        // Such a client cannot try again later, so it is slowed down.
        while let Err(CallError::Throttled { seconds }) = self.check_allowance(caller.agent, &submission.action) {
            tokio::select! {
                () = tokio::time::sleep(Duration::from_secs(seconds)) => {}
                () = caller.cancelled.cancelled() => return Err(CallError::Withdrawn),
                () = self.tasks.closing.cancelled() => return Err(CallError::Closing),
            }
        }
        self.prepare(caller.agent, &mut submission).await?;
        let is_stored = submission.action.transfer().is_none();
        let id = self.admit(caller, submission, drop).await?.call();
        let ending = async {
            tokio::select! {
                biased;
                () = self.wait_for_end(id, None) => {}
                () = caller.cancelled.cancelled() => {}
                failure = self.tell_of_waits(id, updates) => return Err(failure),
            }
            let cause = if self.tasks.closing.is_cancelled() { StopRequested::Shutdown } else { StopRequested::Client };
            stop(&mut self.ledger.lock(), id, cause)?;
            self.wait_for_end(id, None).await;
            self.attachments.take(origin);
            Ok(())
        };
        let passing = async {
            tokio::select! {
                biased;
                passed = self.pass_on(id, is_stored, appended, updates) => passed,
                () = caller.cancelled.cancelled() => Ok(()),
                () = self.tasks.closing.cancelled() => Ok(()),
            }
        };
        tokio::try_join!(ending, passing)?;
        self.read_ending(id).await
    }

    /// Returns only if the log fails.
    async fn tell_of_waits(&self, id: CallId, updates: &mpsc::Sender<Update>) -> LogError {
        if self.ledger.lock().open_call(id).is_some_and(|call| call.is_pending()) {
            match self.ledger.timeline(id).await {
                Ok(timeline) => {
                    let why = timeline.and_then(|it| Some(explain(&it.decided()?.decision))).unwrap_or_default();
                    let _ = updates.send(Update::Waits { call: id, why }).await;
                }
                Err(failure) => return failure,
            }
        }
        std::future::pending().await
    }

    async fn pass_on(
        &self,
        id: CallId,
        is_stored: bool,
        mut appended: mpsc::Receiver<Progress>,
        updates: &mpsc::Sender<Update>,
    ) -> Result<(), LogError> {
        let mut batch = Vec::new();
        while appended.recv_many(&mut batch, CHUNKS_QUEUED).await > 0 {
            if batch
                .iter()
                .any(|it| matches!(it, Progress::Output(stream, _) if is_stored || *stream == Stream::Stderr))
            {
                self.ledger.sync().await?;
            }
            for progress in batch.drain(..) {
                let update = if let Progress::Output(stream, bytes) = progress {
                    Update::Output(stream, bytes)
                } else {
                    Update::Started(id)
                };
                let _ = updates.send(update).await;
            }
        }
        Ok(())
    }

    async fn read_ending(&self, id: CallId) -> Result<Ending, CallError> {
        let outline = self.ledger.state().outline(id).filter(|it| !it.call.erased).ok_or(CallError::UnknownCall)?;
        if outline.call.approved {
            self.ledger.changes_made().await;
        }
        let ending = self.ledger.read(outline, move |reader, outline, timeline, _| {
            let chunks = if timeline.request.action.file().is_some() { &outline.stdout[..] } else { &[] };
            let finished = timeline.finished().cloned().unwrap_or_else(|| CallError::Interrupted.into());
            Ok(Ending { call: Some(id), finished, listing: read_output(reader, chunks, 0..u64::MAX)? })
        });
        Ok(ending.await?)
    }
}
