//! What the witness has cosigned, and what it will. Each log's state is on disk before its cosignature is given.

use std::{
    collections::{BTreeMap, HashSet},
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use sshledger_events::{
    Body, Checkpoint, Cosigner, Header, PreviousEpoch, Receipt, StoredEvent, Time, Tree, VerifierKey, WitnessKey,
    is_consistent, replace_file,
};

use crate::messages::{EpochProof, Epochs, Submission, origin_hash};

const MOST_ORIGINS: usize = 10_000;
/// For each origin. The first ones are kept.
const MOST_EVIDENCE: usize = 20;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot use {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("a witness is already running on {}", .0.display())]
    InUse(PathBuf),
    #[error("{} is damaged or missing, and without it this witness could cosign a fork. Begin a new one in another --home", .0.display())]
    Damaged(PathBuf),
    #[error("a witness's name has 1 to 100 visible ASCII characters, and no `+`")]
    Name,
    #[error("this witness is named {0}, and its name is part of its key. Leave out --name")]
    Renamed(String),
    #[error("this witness follows {0} under another key")]
    OtherKey(String),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("the request is malformed")]
    Malformed,
    #[error("this witness does not follow that log")]
    UnknownLog,
    #[error("that is not signed with the log's key")]
    NotSigned,
    #[error("this witness has {0} events")]
    Conflict(u64),
    #[error("that does not go on from what this witness has cosigned")]
    Inconsistent,
    #[error("this witness cannot store it")]
    Storage(#[from] io::Error),
}

#[derive(Serialize, Deserialize)]
struct Identity {
    name: String,
    #[serde(with = "hex")]
    seed: [u8; 32],
}

/// One origin.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Followed {
    key: String,
    /// The latest that it has cosigned, with that cosignature.
    checkpoint: Option<String>,
    /// The hash of the origin before it, which then takes no further checkpoint.
    after: Option<String>,
    evidence: Vec<Evidence>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Evidence {
    at: Time,
    what: String,
    /// What the witness had cosigned, and what the log signed in spite of that.
    had: Option<String>,
    got: String,
}

pub struct Store {
    directory: PathBuf,
    cosigner: Cosigner,
    /// By the hash of the origin.
    logs: BTreeMap<String, Followed>,
    _lock: File,
}

/// An epoch, as a log tells of it.
struct Told<'a> {
    key: VerifierKey,
    previous: Option<PreviousEpoch>,
    first: Receipt,
    proof: &'a EpochProof,
}

impl Followed {
    fn tree(&self) -> Option<Receipt> {
        self.checkpoint.as_ref()?.parse().ok().map(|checkpoint: Checkpoint| checkpoint.tree)
    }

    fn note(&mut self, what: &str, got: &str) {
        if self.evidence.len() < MOST_EVIDENCE && self.evidence.iter().all(|known| known.got != got) {
            tracing::warn!("{} {what}", self.key.split('+').next().unwrap_or_default());
            self.evidence.push(Evidence {
                at: Time::now(),
                what: what.into(),
                had: self.checkpoint.clone(),
                got: got.into(),
            });
        }
    }
}

impl<'a> Told<'a> {
    fn read(proof: &'a EpochProof) -> Option<Self> {
        let (header, mut tree) = (Header::decode(&proof.header).ok()?, Tree::default());
        let event = StoredEvent::new(header.seq, &proof.header, Some(&proof.body));
        let Body::EpochStarted(epoch) = event.body(&header).ok()? else { return None };
        let key = epoch.key.parse().ok().filter(|key: &VerifierKey| key.name() == epoch.origin)?;
        tree.push(&proof.header);
        Some(Self { key, previous: epoch.previous, first: tree.receipt(), proof })
    }

    fn leads(&self, from: Receipt, to: Receipt) -> bool {
        is_consistent(from, to, &Vec::from_iter(self.proof.proof.iter().map(|hash| hash.0)))
    }
}

impl Store {
    /// Makes the key if the directory is new.
    pub fn open(directory: &Path, name: Option<&str>) -> Result<Self, StoreError> {
        let failed = |cause| StoreError::Io { path: directory.into(), cause };
        let (key_file, logs_directory) = (directory.join("key"), directory.join("logs"));
        DirBuilder::new().recursive(true).mode(0o700).create(directory).map_err(failed)?;
        let lock = File::open(directory).map_err(failed)?;
        lock.try_lock().map_err(|_| StoreError::InUse(directory.into()))?;
        if !key_file.try_exists().map_err(failed)? {
            let name = name.map_or_else(|| format!("sshledger-witness/{:08x}", rand::random::<u32>()), Into::into);
            if !(1..=100).contains(&name.len()) || !name.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'+') {
                return Err(StoreError::Name);
            }
            fs::create_dir_all(&logs_directory)
                .and_then(|()| write(&key_file, &Identity { name, seed: rand::random() }))
                .map_err(failed)?;
        }
        let identity: Identity = read(&key_file)?;
        if name.is_some_and(|name| name != identity.name) {
            return Err(StoreError::Renamed(identity.name));
        }
        let mut logs = BTreeMap::new();
        for entry in fs::read_dir(&logs_directory).map_err(|_| StoreError::Damaged(logs_directory.clone()))? {
            let path = entry.map_err(failed)?.path();
            if let Some(hash) = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".json")) {
                logs.insert(hash.into(), read(&path)?);
            }
        }
        Ok(Self {
            directory: directory.into(),
            cosigner: Cosigner::new(&identity.name, &identity.seed),
            logs,
            _lock: lock,
        })
    }

    pub fn key(&self) -> &WitnessKey {
        &self.cosigner.public
    }

    pub fn is_idle(&self) -> bool {
        self.logs.is_empty()
    }

    /// From now on, and after a restart.
    pub fn follow(&mut self, key: &VerifierKey) -> Result<(), StoreError> {
        match self.logs.get(&origin_hash(key.name())) {
            Some(known) if known.key == key.to_string() => Ok(()),
            Some(_) => Err(StoreError::OtherKey(key.name().into())),
            None => self
                .save(key.name(), Followed { key: key.to_string(), ..Followed::default() })
                .map_err(|cause| StoreError::Io { path: self.directory.clone(), cause }),
        }
    }

    pub(crate) fn checkpoint(&self, hash: &str) -> Option<String> {
        self.logs.get(hash)?.checkpoint.clone()
    }

    /// Of every epoch that descends from this one.
    pub(crate) fn later(&self, hash: &str) -> Vec<String> {
        let (mut open, mut seen, mut notes) = (vec![hash], HashSet::new(), Vec::new());
        while let Some(earlier) = open.pop() {
            for (hash, log) in self.successors(earlier).filter(|(hash, _)| seen.insert(*hash)) {
                open.push(hash);
                notes.extend(log.checkpoint.clone());
            }
        }
        notes
    }

    fn successors(&self, hash: &str) -> impl Iterator<Item = (&String, &Followed)> {
        self.logs.iter().filter(move |(_, log)| log.after.as_deref() == Some(hash))
    }

    pub(crate) fn add_checkpoint(&mut self, Submission { old, proof, note }: &Submission) -> Result<String, Refusal> {
        let offered: Checkpoint = note.parse().map_err(|_| Refusal::Malformed)?;
        let hash = origin_hash(&offered.origin);
        let mut log = self.logs.get(&hash).ok_or(Refusal::UnknownLog)?.clone();
        let note = signed_by(&log.key.parse().map_err(|_| Refusal::NotSigned)?, &offered, note)?;
        let had = log.tree().unwrap_or_else(|| Tree::default().receipt());
        let has_ended = self.successors(&hash).next().is_some();
        if *old > offered.tree.size {
            return Err(Refusal::Malformed);
        } else if *old != had.size {
            return Err(Refusal::Conflict(had.size));
        } else if has_ended || !is_consistent(had, offered.tree, proof) {
            log.note("signed a checkpoint that was not shown to go on from the cosigned one", &note);
            self.save(&offered.origin, log)?;
            return Err(Refusal::Inconsistent);
        }
        self.cosign(log, &offered, &note)
    }

    /// Takes the epochs after the last that it knows, and cosigns the checkpoint of the newest.
    pub(crate) fn add_epochs(&mut self, Epochs { epochs, checkpoint }: &Epochs) -> Result<String, Refusal> {
        let told: Vec<_> = epochs.iter().map(Told::read).collect::<Option<_>>().ok_or(Refusal::Malformed)?;
        let offered: Checkpoint = checkpoint.parse().map_err(|_| Refusal::Malformed)?;
        let followed = |epoch: &Told| self.logs.get(&origin_hash(epoch.key.name()));
        let place = told.iter().rposition(|epoch| followed(epoch).is_some()).ok_or(Refusal::UnknownLog)?;
        let (Some([known, new @ ..]), Some(last)) = (told.get(place..), told.last()) else {
            return Err(Refusal::Malformed);
        };
        let mut log = followed(known).filter(|log| log.key == known.key.to_string()).ok_or(Refusal::NotSigned)?.clone();
        let note = signed_by(&last.key, &offered, checkpoint)?;
        if self.logs.len() + new.len() > MOST_ORIGINS {
            return Err(io::Error::other("it follows too many epochs").into());
        }

        // Each new first event states the whole tree before it, and the signed checkpoint pins the last of them.
        let mut trees = Vec::new();
        for (old, next) in [known].into_iter().chain(new).zip(new) {
            let previous = next.previous.as_ref().ok_or(Refusal::Malformed)?;
            let kept = previous.kept.parse().ok().filter(|kept: &Checkpoint| kept.origin == old.key.name());
            trees.push(kept.filter(|kept| previous.vouches(&old.key, kept, &next.key)).ok_or(Refusal::NotSigned)?.tree);
        }
        trees.push(offered.tree);
        let is_pinned = new.iter().zip(trees.iter().skip(1)).all(|(epoch, tree)| epoch.leads(epoch.first, *tree));
        let previous = new.first().and_then(|next| next.previous.as_ref()).filter(|_| is_pinned);
        let (previous, kept) = previous.zip(trees.first()).ok_or(Refusal::Malformed)?;

        let has_ended = self.successors(&origin_hash(known.key.name())).next().is_some();
        if has_ended || !known.leads(log.tree().unwrap_or(known.first), *kept) {
            // The key may have been rotated between the rollback and the recovery.
            let mut causes = new.iter().filter_map(|epoch| epoch.previous.as_ref());
            let is_admitted = causes.any(|previous| PreviousEpoch::may_lose_events(&previous.cause));
            let what = if is_admitted {
                "lost cosigned events in a recovery"
            } else {
                "began an epoch that leaves out cosigned events"
            };
            log.note(what, &format!("{}\n{note}", previous.kept));
            self.save(known.key.name(), log)?;
            if !is_admitted {
                return Err(Refusal::Inconsistent);
            }
        }
        let mut newest = Followed::default();
        for (old, next) in [known].into_iter().chain(new).zip(new) {
            newest =
                Followed { key: next.key.to_string(), after: Some(origin_hash(old.key.name())), ..Followed::default() };
            if next.key != last.key {
                self.save(next.key.name(), newest.clone())?;
            }
        }
        tracing::info!("{} goes on as {}, after {}", known.key.name(), offered.origin, previous.cause.escape_debug());
        self.cosign(newest, &offered, &note)
    }

    fn cosign(&mut self, log: Followed, offered: &Checkpoint, note: &str) -> Result<String, Refusal> {
        let line = self.cosigner.cosign(offered, Time::now());
        self.save(&offered.origin, Followed { checkpoint: Some(format!("{note}{line}")), ..log })?;
        Ok(line)
    }

    fn save(&mut self, origin: &str, log: Followed) -> io::Result<()> {
        let hash = origin_hash(origin);
        write(&self.directory.join("logs").join(format!("{hash}.json")), &log)?;
        self.logs.insert(hash, log);
        Ok(())
    }
}

/// The note with no signature but this key's.
fn signed_by(key: &VerifierKey, offered: &Checkpoint, note: &str) -> Result<String, Refusal> {
    let text = key.open(note).map_err(|_| Refusal::NotSigned)?;
    let alone = note.split_inclusive('\n').map(|line| format!("{text}\n{line}")).find(|alone| key.open(alone).is_ok());
    alone
        .filter(|alone| alone.ends_with('\n') && text == offered.to_string() && offered.origin == key.name())
        .ok_or(Refusal::Malformed)
}

fn write(path: &Path, value: &impl Serialize) -> io::Result<()> {
    replace_file(path, &serde_json::to_vec_pretty(value)?)
}

fn read<T: serde::de::DeserializeOwned>(path: &Path) -> Result<T, StoreError> {
    let bytes = fs::read(path).map_err(|cause| StoreError::Io { path: path.into(), cause })?;
    serde_json::from_slice(&bytes).map_err(|_| StoreError::Damaged(path.into()))
}
