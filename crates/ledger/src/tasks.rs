//! Work that goes on in the background, and the signal that tells it to end.

use tokio::task::JoinHandle;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

#[derive(Clone, Default)]
pub struct Tasks {
    /// Fires when the gateway begins to stop.
    pub closing: CancellationToken,
    tracker: TaskTracker,
}

impl Tasks {
    pub fn spawn<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
        #[cfg(feature = "simulation")]
        if crate::simulation::is_running() {
            return crate::simulation::spawn(self.tracker.track_future(task));
        }
        self.tracker.spawn(task)
    }

    /// Waits until every task has ended.
    pub async fn finish(&self) {
        self.tracker.close();
        self.tracker.wait().await;
    }
}

/// Runs what reads the disk or computes for long off the threads that serve calls.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    #[cfg(feature = "simulation")]
    if crate::simulation::is_running() {
        return crate::simulation::blocking(work).await;
    }
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and will drop this task.
        Err(Err(_)) => std::future::pending().await,
    }
}
