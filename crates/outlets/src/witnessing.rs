//! Sending each new checkpoint to the witnesses. Each has a task of its own, so no call waits for one that it does not need.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use sshledger_events::{Body, Checkpoint, Digest, Fork, Hash, Labels, LogError, OutletId, Seq, Time, Witness};
use sshledger_ledger::{Entry, Prover, blocking};
use sshledger_witness::{Client, ClientError, EpochProof, Epochs};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::{Anchor, OutletStatus, Outlets, Trouble, locality};

const FIRST_RETRY: Duration = Duration::from_millis(500);
const LAST_RETRY: Duration = Duration::from_secs(8);
/// An idle log asks too, which is how it learns that a copy of its home has gone on.
const IDLE_INTERVAL: Duration = Duration::from_secs(60);
/// For the last checkpoint, when the gateway stops.
const PARTING_TIMEOUT: Duration = Duration::from_secs(2);
/// How often one round may find that the witness has another size than expected.
const MOST_TRIES: usize = 3;

#[derive(Debug, thiserror::Error)]
enum WitnessError {
    #[error("{0}. Register this key with it: {1}")]
    Unregistered(ClientError, String),
    #[error("it answered without a cosignature by its key. Check the key, and add the witness again")]
    WrongKey,
    #[error("{0}")]
    Fork(Fork),
    #[error(transparent)]
    Client(#[from] ClientError),
    #[error("its cosignature cannot be stored: {0}")]
    Unstored(std::io::Error),
    #[error("the log cannot be read: {0}")]
    Log(#[from] LogError),
}

#[derive(Default)]
pub(crate) struct Witnessing {
    turns: Mutex<HashMap<OutletId, Arc<tokio::sync::Mutex<Turn>>>>,
    troubles: Mutex<HashMap<OutletId, Trouble>>,
}

/// What one round leaves for the next. A round holds it throughout.
#[derive(Default)]
struct Turn {
    client: Option<Arc<Client>>,
    /// The origin and the size that the witness is thought to have.
    known: (String, u64),
    prover: Option<(Seq, Prover)>,
}

/// An epoch's first event, origin and key.
type Start = (Seq, String, String);

impl Outlets {
    pub(crate) async fn follow_witnesses(self: Arc<Self>) {
        let mut running: HashMap<OutletId, AbortOnDropHandle<()>> = HashMap::new();
        let mut changes = self.ledger.configuration_changes();
        loop {
            let witnesses = self.ledger.configuration().witnesses.clone();
            for (id, task) in
                Vec::from_iter(running.extract_if(|id, _| witnesses.iter().all(|witness| witness.id != *id)))
            {
                task.abort();
                let _ = task.await;
                self.witnessing.turns.lock().remove(&id);
                self.witnessing.troubles.lock().remove(&id);
                self.ledger.expect_witness(id, false);
            }
            for witness in witnesses {
                running.entry(witness.id).or_insert_with(|| {
                    self.ledger.expect_witness(witness.id, true);
                    AbortOnDropHandle::new(self.tasks.spawn(Arc::clone(&self).follow_witness(witness)))
                });
            }
            if self.tasks.closing.run_until_cancelled(changes.changed()).await.is_none() {
                return;
            }
        }
    }

    async fn follow_witness(self: Arc<Self>, witness: Witness) {
        let (mut notes, mut retry) = (self.ledger.checkpoints(), FIRST_RETRY);
        loop {
            notes.mark_unchanged();
            if self.witness_now(&witness).await {
                retry = FIRST_RETRY;
                let _ = timeout(IDLE_INTERVAL, notes.changed()).await;
            } else {
                sleep(retry).await;
                retry = LAST_RETRY.min(2 * retry);
            }
        }
    }

    /// For a log that is closed.
    pub async fn witness_the_rest(self: &Arc<Self>) {
        let mut witnesses = self.ledger.configuration().witnesses.clone();
        witnesses.retain(|witness| !self.witnessing.troubles.lock().contains_key(&witness.id));
        let rounds = witnesses.iter().map(|witness| timeout(PARTING_TIMEOUT, self.witness_now(witness)));
        futures::future::join_all(rounds).await;
        witnesses.iter().for_each(|witness| self.ledger.expect_witness(witness.id, false));
    }

    /// Sends the latest checkpoint, and says whether it was cosigned. It may be dropped at any point.
    pub async fn witness_now(self: &Arc<Self>, witness: &Witness) -> bool {
        let turn = Arc::clone(self.witnessing.turns.lock().entry(witness.id).or_default());
        let mut turn = turn.lock().await;
        let outcome = self.send(witness, &mut turn).await;
        let reported = self.ledger.configuration().fork_at(witness.id).map(|(_, fork)| fork.clone());
        let entry = match (&outcome, reported) {
            (Err(WitnessError::Fork(fork)), None) => Some(Entry::ForkReported(fork.clone())),
            (Ok(Checkpoint { origin, tree }), Some(fork)) => {
                Some(Entry::ForkCleared(Fork { origin: origin.clone(), size: tree.size, ..fork }))
            }
            _ => None,
        };
        if let Some(entry) = entry {
            let mut guard = self.ledger.lock();
            // If the log has failed or is closed, the next start finds the same.
            let _ =
                guard.state().configuration.witnesses.contains(witness).then(|| guard.record(Labels::default(), entry));
        }
        let mut troubles = self.witnessing.troubles.lock();
        let before = troubles.remove(&witness.id);
        if let Err(error) = &outcome {
            self.ledger.expect_witness(witness.id, false);
            let (paused, error) = (false, error.to_string());
            if before.as_ref().is_none_or(|before| before.error != error) {
                tracing::warn!("the witness {} does not cosign: {error}", witness.name);
            }
            troubles.insert(
                witness.id,
                Trouble { error, since: before.map_or_else(Time::now, |before| before.since), paused },
            );
        }
        outcome.is_ok()
    }

    async fn send(self: &Arc<Self>, witness: &Witness, turn: &mut Turn) -> Result<Checkpoint, WitnessError> {
        let (url, outlets) = (witness.url.clone(), Arc::clone(self));
        let client = match turn.client.clone() {
            Some(client) => client,
            None => Arc::clone(turn.client.insert(blocking(move || Client::new(&url)).await?.into())),
        };
        let note = self.ledger.checkpoints().borrow().clone();
        let offered: Checkpoint = note.parse().map_err(|_| LogError::Closed)?;
        let mut starts = blocking(move || outlets.starts()).await?;
        starts
            .truncate(starts.iter().rposition(|(_, origin, _)| *origin == offered.origin).map_or(0, |place| place + 1));
        let (first, _, key) = starts.last().cloned().ok_or(LogError::Closed)?;
        if turn.known.0 != offered.origin {
            turn.known = (offered.origin.clone(), 0);
        }
        let fork =
            |origin, size| WitnessError::Fork(Fork { witness: witness.id, name: witness.name.clone(), origin, size });

        let mut tries = 1..MOST_TRIES;
        let lines = loop {
            let proof = self.prove(turn, first, turn.known.1, offered.tree.size).await?;
            match client.add_checkpoint(turn.known.1, proof, &note).await {
                Ok(lines) => break lines,
                Err(ClientError::Conflict(size)) if size > offered.tree.size => return Err(fork(offered.origin, size)),
                Err(ClientError::Conflict(size)) if tries.next().is_some() => turn.known.1 = size,
                Err(ClientError::Inconsistent) => return Err(fork(offered.origin, turn.known.1)),
                Err(unknown @ ClientError::UnknownLog) if starts.len() > 1 => {
                    let (epochs, (origin, size)) = self.epochs(&client, turn, &starts, &note, &offered).await?;
                    match client.add_epochs(&epochs).await {
                        Ok(lines) => break lines,
                        Err(ClientError::Inconsistent) if size > 0 => return Err(fork(origin, size)),
                        Err(_) => return Err(WitnessError::Unregistered(unknown, key)),
                    }
                }
                Err(error @ (ClientError::UnknownLog | ClientError::UnknownKey)) => {
                    return Err(WitnessError::Unregistered(error, key));
                }
                Err(error) => return Err(error.into()),
            }
        };
        turn.known.1 = offered.tree.size;

        let (answered, outlets, witness) = (format!("{note}{lines}"), Arc::clone(self), witness.clone());
        let cosigned =
            format!("{note}{}\n", witness.key.cosignature(&answered).ok_or(WitnessError::WrongKey)?.0.trim_end());
        blocking(move || outlets.ledger.keep_cosignature(&witness, &cosigned)).await.map_err(WitnessError::Unstored)?;
        Ok(offered)
    }

    /// The epochs from the last that the witness has cosigned, and what it has of that one.
    async fn epochs(
        self: &Arc<Self>,
        client: &Client,
        turn: &mut Turn,
        starts: &[Start],
        note: &str,
        offered: &Checkpoint,
    ) -> Result<(Epochs, (String, u64)), WitnessError> {
        let (mut epochs, mut end, mut known) = (Vec::new(), offered.tree.size, Default::default());
        for (place, (first, origin, _)) in starts.iter().enumerate().rev() {
            let seen = client.checkpoint(origin).await?.and_then(|note| note.parse::<Checkpoint>().ok());
            let from = seen.as_ref().map_or(1, |seen| seen.tree.size);
            let proof = if from <= end { self.prove(turn, *first, from, end).await? } else { Vec::new() };
            let event = self.ledger.reader().stored(*first)?;
            let body = event.salt_and_body().map(|(salt, body)| [salt, body].concat()).unwrap_or_default();
            epochs.insert(
                0,
                EpochProof {
                    header: event.header_bytes().into(),
                    body,
                    proof: proof.into_iter().map(Digest).collect(),
                },
            );
            if seen.is_some() {
                known = (origin.clone(), from);
                break;
            }
            end = first - starts.get(place.wrapping_sub(1)).map_or(0, |(before, ..)| *before);
        }
        Ok((Epochs { epochs, checkpoint: note.into() }, known))
    }

    async fn prove(self: &Arc<Self>, turn: &mut Turn, first: Seq, old: u64, new: u64) -> Result<Vec<Hash>, LogError> {
        let (ledger, kept) = (Arc::clone(&self.ledger), turn.prover.take().filter(|(epoch, _)| *epoch == first));
        let (prover, proof) = blocking(move || {
            let mut prover = kept.map_or_else(|| ledger.prover(first), |(_, prover)| prover);
            let proof = prover.prove(old, new);
            (prover, proof)
        })
        .await;
        turn.prover = Some((first, prover));
        proof
    }

    /// Of those that are on disk, oldest first. It blocks.
    fn starts(&self) -> Result<Vec<Start>, LogError> {
        let (synced, mut starts) = (self.ledger.synced(), Vec::new());
        for first in self.ledger.epoch_starts().into_iter().filter(|first| *first < synced) {
            if let (_, Body::EpochStarted(epoch)) = self.ledger.reader().event(first)? {
                starts.push((first, epoch.origin, epoch.key));
            }
        }
        Ok(starts)
    }

    /// It blocks.
    pub(crate) fn status_of_witness(&self, witness: &Witness) -> Result<OutletStatus, LogError> {
        let cosigned = self.ledger.cosigned();
        let latest = cosigned
            .notes()
            .iter()
            .find_map(|note| Some((note.parse::<Checkpoint>().ok()?, witness.key.cosigned_at(note)?)));
        let start = self
            .starts()?
            .into_iter()
            .find(|(_, origin, _)| latest.as_ref().is_some_and(|(it, _)| it.origin == *origin));
        let next = start.zip(latest.as_ref()).map_or(0, |((first, ..), (it, _))| first + it.tree.size);
        let (lag_events, lag_seconds) = self.lag(next)?;
        let outside = locality::is_elsewhere(Some(&witness.url));
        let configuration = self.ledger.configuration();
        let fork = configuration.fork_at(witness.id).map(|(since, fork)| Trouble {
            error: fork.to_string(),
            since: *since,
            paused: false,
        });
        Ok(OutletStatus {
            id: witness.id,
            kind: "witness".into(),
            name: witness.name.clone(),
            address: witness.url.clone(),
            local: false,
            output: false,
            next,
            lag_events,
            lag_seconds,
            anchor: latest.map(|(Checkpoint { origin, tree }, at)| Anchor { origin, size: tree.size, at, outside }),
            fork: fork.is_some(),
            trouble: fork.or_else(|| self.witnessing.troubles.lock().get(&witness.id).cloned()),
            rejected: None,
        })
    }
}
