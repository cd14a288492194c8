//! Carrying out a write, an edit or a revert, and removing what one of them or an upload left when it was cut off.

use std::{sync::Arc, time::Duration};

use sshledger_events::{CallId, FileEnd, FileFacts, Finished};
use sshledger_ledger::{
    Authorization, LARGEST_KEPT, blocking,
    hosts::{FileError, LARGEST_COMPARED, Lane, Present, Target},
};
use sshledger_policy as policy;
use sshledger_projections::Call;

use super::{
    FileCall,
    change::{Change, check_place, fingerprint},
    done,
};
use crate::{CallError, Engine};

const SWEEP_TIMEOUT: Duration = Duration::from_secs(10);

impl FileCall<'_> {
    pub(crate) async fn write(&self, authorization: Authorization) -> Result<Finished, CallError> {
        let ledger = &self.engine.ledger;
        let preparing = async {
            check_place(self.request, self.facts)?;
            let change = Change::of(ledger, self.request, &self.call.payload).await?;
            let alone = self.engine.file_locks.hold(self.target.connection.id, &self.facts.resolved).await;
            let file = self.open(authorization, Lane::Shared).await?;
            let is_compared = self.facts.before.is_some() || change.needs_the_file();
            let present = file.present(if is_compared { LARGEST_COMPARED } else { LARGEST_KEPT }).await?;
            if self.facts.before.is_some_and(|before| fingerprint(ledger, &present) != before) {
                return Err(FileError::FileChanged.into());
            }
            if let (Change::Edit { .. }, Present::Opaque { .. }) = (&change, &present) {
                // This names the cause, unless it is the size.
                file.read().await?;
            }
            let (shared, masker) = (Arc::clone(ledger), self.call.masker.clone());
            let changing = blocking(move || {
                let changed = change.apply(&shared, &present, &masker)?;
                Ok::<_, CallError>((changed.replacement(&shared, &present, &masker), changed))
            });
            let (replacement, changed) = changing.await?;
            self.record(changed.recorded).await?;
            if let Some(replacement) = replacement {
                ledger.keep_replacement(self.call.id, &replacement).await?;
            }
            ledger.sync().await?;
            Ok((alone, file, changed.content, changed.replacements))
        };
        let (_alone, file, content, replacements) = self.unless_stopped(preparing).await?;
        // From here on it is not stopped, since that could leave half a file.
        let Some(content) = content else {
            file.remove().await?;
            return Ok(done(FileEnd { removed: true, ..FileEnd::default() }, None));
        };
        let in_place = self.request.is_in_place();
        let obstacle = self.cleaning_up(file.write(&content, in_place).await).await?;
        Ok(done(FileEnd { bytes: content.len() as u64, in_place, replacements, ..FileEnd::default() }, obstacle))
    }

    /// A link that died could not remove its own temporary file, so another one does.
    pub(crate) async fn cleaning_up<T>(&self, outcome: Result<T, FileError>) -> Result<T, FileError> {
        if matches!(outcome, Err(FileError::LinkLost | FileError::HalfWritten(_))) {
            remove_temporary(self.engine, self.call.id, &self.target, self.facts, self.request.sudo).await;
        }
        outcome
    }
}

/// For a call that a crash cut short.
pub(crate) fn clean_up_after_crash(engine: &Arc<Engine>, call: Call) {
    if !call.dispatched || !call.tool.changes_a_file() {
        return;
    }
    let (tasks, engine) = (&engine.tasks, Arc::clone(engine));
    tasks.spawn(async move {
        let (timeline, configuration) = (engine.ledger.timeline(call.id).await.ok()??, engine.ledger.configuration());
        let (connection, decided) = (call.connection?, timeline.decided()?);
        let owner = configuration.owner(call.agent);
        let same_account = policy::account(&configuration, connection, owner)?.digest == decided.target.digest;
        if same_account && !configuration.is_halted(call.agent, call.connection) {
            let target = engine.ledger.target(&configuration, connection, call.agent).ok()?;
            let sudo = timeline.request.uses_sudo();
            let removing = remove_temporary(&engine, call.id, &target, decided.file.as_ref()?, sudo);
            engine.tasks.closing.run_until_cancelled(removing).await;
        }
        Some(())
    });
}

async fn remove_temporary(engine: &Engine, call: CallId, target: &Target, facts: &FileFacts, sudo: bool) {
    let removing =
        tokio::time::timeout(SWEEP_TIMEOUT, engine.hosts.remove_temporary(target, call, &facts.resolved, sudo));
    if !matches!(removing.await, Ok(Ok(()))) {
        tracing::warn!("call {call} may have left the file .sshledger-{call}.tmp on {}", target.connection.name);
    }
}
