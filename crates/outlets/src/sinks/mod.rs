//! Delivering the log to SIEMs. Each sink has a task that reads the log behind the calls, at its own pace, so no call
//! waits for one, and one that is down holds nothing in memory.

mod acknowledgements;
mod delivery;
mod envelope;
mod failure;
mod feed;
mod file;
mod http;
mod receiver;
mod removal;
mod syslog;
mod window;

use std::{collections::HashMap, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use sshledger_events::{OutletId, Seq, Sink};
use tokio::{task::JoinHandle, time::Instant};
use tokio_util::sync::CancellationToken;

pub use self::removal::notify as notify_of_removal;
use self::{failure::Failure, feed::Feed, receiver::Receiver};
use crate::Outlets;

/// Time to deliver the last events, among them the gateway's stop or the sink's own removal.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);

/// Work that is asked to end before it is made to.
pub struct Task {
    closing: CancellationToken,
    handle: JoinHandle<()>,
}

impl Task {
    fn spawn<F: Future<Output = ()> + Send + 'static>(work: impl FnOnce(CancellationToken) -> F) -> Self {
        let closing = CancellationToken::new();
        Self { handle: tokio::spawn(work(closing.clone())), closing }
    }

    pub async fn finish(self) {
        self.closing.cancel();
        let _ = self.handle.await;
    }
}

/// Keeps a delivery going for each sink, until the task is finished.
pub fn deliver(outlets: Arc<Outlets>) -> Task {
    Task::spawn(|closing| async move {
        let mut running: HashMap<(OutletId, Seq), Task> = HashMap::new();
        let mut changes = outlets.ledger().configuration_changes();
        loop {
            let configuration = outlets.ledger().configuration();
            let wanted = configuration.sinks.values().chain(configuration.removed_sinks.values());
            let wanted = wanted.map(|known| ((known.sink.id, known.set_at), known));
            let wanted: HashMap<_, _> = wanted.collect();
            // Nothing is acted on before it is on disk. If the log has failed, what is there is still delivered.
            let _ = outlets.ledger().sync().await;
            end(running.extract_if(|key, _| !wanted.contains_key(key)).map(|(_, task)| task).collect()).await;
            for (key, known) in wanted {
                let (outlets, known) = (Arc::clone(&outlets), known.clone());
                running.entry(key).or_insert_with(|| {
                    if configuration.sinks.contains_key(&known.sink.id) {
                        Task::spawn(|closing| delivery::run(outlets, known.sink, closing))
                    } else {
                        Task::spawn(|closing| removal::run(outlets, known, closing))
                    }
                });
            }
            if closing.run_until_cancelled(changes.changed()).await.is_none() {
                return end(running.into_values().collect()).await;
            }
        }
    })
}

async fn end(tasks: Vec<Task>) {
    let deadline = Instant::now() + SHUTDOWN_TIMEOUT;
    tasks.iter().for_each(|task| task.closing.cancel());
    for mut task in tasks {
        if tokio::time::timeout_at(deadline, &mut task.handle).await.is_err() {
            task.handle.abort();
        }
    }
}

/// The record that a test sent.
#[derive(Debug, Serialize, Deserialize)]
pub struct Sent {
    pub id: String,
}

/// Sends the latest checkpoint, beside whatever delivery is under way. An error is the cause, in words.
pub async fn test(outlets: &Arc<Outlets>, sink: &Sink) -> Result<Sent, String> {
    send_probe(outlets, sink).await.map_err(|failure| failure.to_string())
}

async fn send_probe(outlets: &Arc<Outlets>, sink: &Sink) -> Result<Sent, Failure> {
    let (mut receiver, probe) = (Receiver::open(outlets, sink).await?, Feed::probe(outlets, sink).await?);
    if let Some(dropped) = receiver.send(probe.bytes(0..probe.len())).await? {
        return Err(Failure::Refused(dropped.why));
    }
    receiver.close().await?;
    Ok(Sent { id: probe.id(0).to_owned() })
}
