//! What a running gateway does for its snapshot.

use std::{io, sync::Arc, time::Duration};

use sshledger_events::LogError;
use sshledger_replay::{Damage, Position};

use super::EVENTS_BETWEEN;
use crate::{Ledger, OpenError, Tasks, blocking};

/// After a check that failed for a reason other than damage.
const RETRY: Duration = Duration::from_secs(10);

enum Unchecked {
    Closing,
    Failed(Damage),
}

impl From<Damage> for Unchecked {
    fn from(damage: Damage) -> Self {
        Self::Failed(damage)
    }
}

impl Ledger {
    pub fn keep_snapshot(self: &Arc<Self>, tasks: &Tasks) {
        let (unchecked, saved) = {
            let mut latest = self.snapshots.latest.lock();
            (latest.unchecked.take(), latest.saved)
        };
        if let Some(position) = unchecked {
            tasks.spawn(Arc::clone(self).check_skipped_events(position, tasks.clone()));
        }
        let (ledger, closing) = (Arc::clone(self), tasks.closing.clone());
        tasks.spawn(async move {
            let mut due = saved + EVENTS_BETWEEN;
            while let Some(Ok(end)) = closing.run_until_cancelled(ledger.synced_past(due - 1)).await {
                if let Err(error) = ledger.save_snapshot().await {
                    tracing::warn!(
                        "no snapshot was written to {}, so the next start replays more of the log: {error}",
                        ledger.snapshots.origin.directory.display()
                    );
                }
                due = end + EVENTS_BETWEEN;
            }
        });
    }

    pub(super) async fn save_snapshot(self: &Arc<Self>) -> io::Result<()> {
        let (ledger, state) = (Arc::clone(self), self.state().clone());
        self.sync().await.map_err(io::Error::other)?;
        blocking(move || {
            ledger.current_anchors().map_err(io::Error::other)?;
            ledger.snapshots.save(state, ledger.reader(), &ledger.secrets)
        })
        .await
    }

    /// Does for the events before the snapshot what a start without one would have done.
    fn check<E: From<Damage>>(&self, kept: &Position, go_on: impl Fn() -> Result<(), E>) -> Result<(), E> {
        let found =
            Position::default().advance(self.reader(), kept.tail.next, self.secrets.sealing(), |_, _| go_on())?;
        Ok(kept.require_same(&found)?)
    }

    /// For a command that changes a stopped home, and ends too soon to have it done meanwhile. It blocks.
    pub fn check_skipped_events_now(&self) -> Result<(), OpenError> {
        let unchecked = self.snapshots.latest.lock().unchecked.take();
        unchecked.map_or(Ok(()), |kept| self.check(&kept, || Ok(()))).inspect_err(|_| self.snapshots.remove())
    }

    async fn check_skipped_events(self: Arc<Self>, kept: Position, tasks: Tasks) {
        loop {
            let (ledger, kept, closing) = (Arc::clone(&self), kept.clone(), tasks.closing.clone());
            let go_on = move || if closing.is_cancelled() { Err(Unchecked::Closing) } else { Ok(()) };
            let checked = blocking(move || ledger.check(&kept, go_on));
            match checked.await {
                Ok(()) => return tracing::info!("the events before the snapshot match the tree"),
                Err(Unchecked::Closing) => return,
                Err(Unchecked::Failed(Damage::Log(error))) if !error.is_damage() => {
                    tracing::warn!("the events before the snapshot are not checked yet: {error}");
                    tasks.closing.run_until_cancelled(tokio::time::sleep(RETRY)).await;
                }
                Err(Unchecked::Failed(damage)) => return drop(self.snapshots.origin.damage.set(damage)),
            }
        }
    }

    /// Resolves once the state may not be that of the log. Then nothing more is recorded or answered.
    pub async fn damaged(&self) -> Damage {
        let damage = self.snapshots.origin.damage.wait().await.clone();
        let _ = self.require_undamaged();
        damage
    }

    pub(crate) fn require_undamaged(&self) -> Result<(), LogError> {
        let Some(damage) = self.snapshots.damage() else { return Ok(()) };
        let error = LogError::Volume { path: self.home.path().join("log"), cause: damage.to_string() };
        if self.failure().is_none() {
            self.give_up(error.clone());
        }
        Err(error)
    }

    /// Syncs and signs what is left. After damage, the next start replays the whole log, and so refuses it at once.
    pub fn close(&self) -> Result<(), LogError> {
        self.require_undamaged().inspect_err(|_| self.snapshots.remove())?;
        self.log.close()
    }
}
