//! `write_file`, and removing what a write or an upload left when it was cut off.

use std::{sync::Arc, time::Duration};

use sshledger_events::{CallId, FileEnd, FileFacts, Finished, Tool};
use sshledger_ledger::{
    Authorization, blocking,
    hosts::{FileError, Lane, Target},
};
use sshledger_policy as policy;
use sshledger_projections::Call;

use super::{
    FileCall, done,
    look_up::{fingerprint, has_masks, with_secrets},
};
use crate::{CallError, Engine};

const SWEEP_TIMEOUT: Duration = Duration::from_secs(10);

impl FileCall<'_> {
    pub(crate) async fn write(&self, authorization: Authorization, in_place: bool) -> Result<Finished, CallError> {
        let content = self.call.payload.content.as_ref().ok_or(CallError::Secret)?;
        let preparing = async {
            let file = self.open(authorization, Lane::Shared).await?;
            let mut exact = content.clone();
            if self.facts.before.is_some() || has_masks(content) {
                let present = file.present().await?;
                if self.facts.before.is_some_and(|before| fingerprint(&self.engine.ledger, &present) != before) {
                    return Err(FileError::FileChanged.into());
                }
                exact = with_secrets(exact, present, self.call.masker.clone()).await?;
            }
            let (masker, given) = (self.call.masker.clone(), content.clone());
            self.record(blocking(move || masker.whole(&given)).await).await?;
            self.engine.ledger.sync().await?;
            Ok((file, exact))
        };
        let (file, content) = self.unless_stopped(preparing).await?;
        // From here on it is not stopped, since that could leave half a file.
        let obstacle = self.cleaning_up(file.write(&content, in_place).await).await?;
        Ok(done(FileEnd { bytes: content.len() as u64, in_place, ..FileEnd::default() }, obstacle))
    }

    /// A link that died could not remove its own temporary file, so another one does.
    pub(crate) async fn cleaning_up<T>(&self, outcome: Result<T, FileError>) -> Result<T, FileError> {
        if matches!(outcome, Err(FileError::LinkLost | FileError::HalfWritten(_))) {
            remove_temporary(self.engine, self.call.id, &self.target, self.facts).await;
        }
        outcome
    }
}

/// For a call that a crash cut short.
pub(crate) fn clean_up_after_crash(engine: &Arc<Engine>, call: Call) {
    if !call.dispatched || !matches!(call.tool, Tool::WriteFile | Tool::Upload) {
        return;
    }
    let (tasks, engine) = (&engine.tasks, Arc::clone(engine));
    tasks.spawn(async move {
        let (timeline, configuration) = (engine.ledger.timeline(call.id).await.ok()??, engine.ledger.configuration());
        let (connection, decided) = (call.connection?, timeline.decided()?);
        let owner = configuration.owner(call.agent);
        let same_account = policy::account(&configuration, connection, owner)?.digest == decided.target.digest;
        if same_account && !configuration.is_halted(call.agent, call.connection) {
            let target = engine.ledger.target(&configuration, connection, owner).ok()?;
            let removing = remove_temporary(&engine, call.id, &target, decided.file.as_ref()?);
            engine.tasks.closing.run_until_cancelled(removing).await;
        }
        Some(())
    });
}

async fn remove_temporary(engine: &Engine, call: CallId, target: &Target, facts: &FileFacts) {
    let removing = tokio::time::timeout(SWEEP_TIMEOUT, engine.hosts.remove_temporary(target, call, &facts.resolved));
    if !matches!(removing.await, Ok(Ok(()))) {
        tracing::warn!("call {call} may have left the file .sshledger-{call}.tmp on {}", target.connection.name);
    }
}
