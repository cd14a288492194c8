//! When the archives are written: as events come, and once more at the stop.

use std::{collections::HashMap, sync::Arc, time::Duration};

use sshledger_events::{Archive, OutletId, Setting};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::ArchiveError;
use crate::Outlets;

/// Lets the events of a quick call share a segment.
const GATHERING: Duration = Duration::from_millis(200);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_secs(60);
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);

impl Outlets {
    /// Keeps a task going for each archive.
    pub(crate) async fn follow_archives(self: Arc<Self>) {
        let mut running: HashMap<OutletId, (Archive, AbortOnDropHandle<_>)> = HashMap::new();
        let mut changes = self.ledger.configuration_changes();
        loop {
            let archives = self.ledger.configuration().archives.clone();
            running.retain(|_, (archive, _)| archives.contains(archive));
            for archive in archives {
                running.entry(archive.id).or_insert_with(|| {
                    let task = self.tasks.spawn(Arc::clone(&self).follow_archive(archive.clone()));
                    (archive, AbortOnDropHandle::new(task))
                });
            }
            if self.tasks.closing.run_until_cancelled(changes.changed()).await.is_none() {
                return;
            }
        }
    }

    async fn follow_archive(self: Arc<Self>, archive: Archive) -> Option<()> {
        let mut retry = FIRST_RETRY;
        loop {
            let (started, synced) = (Instant::now(), self.ledger.synced());
            if self.archive_now(&archive).await.is_err() {
                sleep(retry).await;
                retry = LAST_RETRY.min(2 * retry);
                continue;
            }
            retry = FIRST_RETRY;
            self.ledger.synced_past(synced).await.ok()?;
            sleep(GATHERING).await;
            self.wait_an_interval(started).await;
        }
    }

    /// A change of the setting counts at once.
    async fn wait_an_interval(&self, since: Instant) {
        let mut changes = self.ledger.configuration_changes();
        loop {
            let due = since + self.ledger.configuration().settings.duration(Setting::ArchiveIntervalSec);
            tokio::select! {
                () = sleep_until(due) => return,
                _ = changes.changed() => {}
            }
        }
    }

    /// One try, for an archive that may be down.
    pub async fn archive_briefly(self: &Arc<Self>, archive: &Archive) -> Result<(), ArchiveError> {
        timeout(SHUTDOWN_TIMEOUT, self.archive_now(archive))
            .await
            .map_err(|_| ArchiveError::Slow(archive.location.to_string()))?
    }

    /// After the log is closed, so that the archives end with the stop.
    pub async fn archive_the_rest(self: &Arc<Self>) {
        let configuration = self.ledger.configuration();
        let tries = configuration.archives.iter().map(async |archive| {
            if let Err(error) = self.archive_briefly(archive).await {
                tracing::warn!(
                    "the archive {} lacks the last events; `sshledger archive sync` tries again: {error}",
                    archive.id
                );
            }
        });
        futures::future::join_all(tries).await;
    }
}
