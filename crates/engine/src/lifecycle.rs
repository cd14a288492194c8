//! Taking up what the last run left, and stopping.

use std::{sync::Arc, time::Duration};

use sshledger_events::{Status, StopRequested, Tool};
use sshledger_ledger::OpenError;

use crate::{
    CallError, Engine,
    tools::{files, group},
};

/// Time for running commands to be stopped on their hosts.
const STOP_TIMEOUT: Duration = Duration::from_secs(15);

impl Engine {
    /// Marks what was running as interrupted, follows the commands among it, and lets waiting calls wait on. A crash in
    /// here changes nothing: a call that is marked has ended, and one that is not is found again.
    pub async fn start(self: &Arc<Self>) -> Result<(), OpenError> {
        let mut secrets_in_use = self.ledger.configuration().secrets();

        let (open, mut waiting) = (self.ledger.state().queue.open(), Vec::new());
        for id in open {
            let Some(call) = self.ledger.lock().open_call(id) else { continue };
            if call.tool.has_members() {
                group::resume(self, id).await?;
                continue;
            }
            let timeline = self.ledger.timeline(id).await?;
            // Its client has gone, and so has its terminal.
            let is_orphaned =
                timeline.as_ref().is_some_and(|it| it.request.context.ssh.is_some()) || call.tool == Tool::TerminalSend;
            if is_orphaned && !call.dispatched {
                self.ledger.lock().finish(id, CallError::Withdrawn.into())?;
                continue;
            }
            let waits = timeline.as_ref().filter(|_| call.status != Status::Running);
            match waits.and_then(|timeline| Some((&timeline.request, timeline.queued()?.env))) {
                Some((request, payload)) => {
                    secrets_in_use.extend(payload);
                    waiting.push((id, request.clone(), payload));
                }
                None => {
                    if let Some(timeline) = &timeline {
                        self.jobs.take_over(&mut self.ledger.lock(), id, timeline, timeline.stop_requested())?;
                    }
                    self.ledger.lock().finish(id, files::cut_short(call.tool).into())?;
                    files::clean_up_after_crash(self, call);
                }
            }
        }
        self.ledger.sync().await?;
        secrets_in_use.extend(self.jobs.secrets().await?);
        self.ledger.secrets.sweep(&secrets_in_use)?;
        self.jobs.follow_open_jobs();
        // After the sweep, since an approved call may start at once and store a secret.
        for (id, request, payload) in waiting {
            self.enqueue(&mut self.ledger.lock(), id, &request, payload);
        }
        self.tasks.spawn(Arc::clone(self).stop_everything_if_the_log_fails());
        Ok(())
    }

    async fn stop_everything_if_the_log_fails(self: Arc<Self>) {
        if self.tasks.closing.run_until_cancelled(self.ledger.failed()).await.is_some() {
            self.stop_running(|_| true, &StopRequested::Shutdown);
        }
    }

    /// Ends running calls, and waits for every task. A command is left running where its host can keep its output, and
    /// stopped elsewhere. Waiting calls stay in the queue.
    pub async fn stop(&self) {
        self.tasks.closing.cancel();
        self.stop_running(|_| true, &StopRequested::Shutdown);
        if tokio::time::timeout(STOP_TIMEOUT, self.tasks.finish()).await.is_err() {
            tracing::warn!("some commands could not be stopped; the next start marks them as interrupted");
        }
    }
}
