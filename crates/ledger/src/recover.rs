//! Going on after damage: keep what checks out, end what was open, and say what was lost in a new epoch.

use std::path::PathBuf;

use serde::Serialize;
use sshledger_events::{
    Actor, Anchors, Body, CallId, Changed, Checkpoint, EpochStarted, Labels, PreviousEpoch, Reader,
};
use sshledger_replay::{Damage, Salvage, StoppedHome, Trust, rebuild, salvage, verify};

use crate::{
    StoreKey,
    home::Home,
    new_origin,
    open::{OpenError, read},
    opening::Opening,
    scratch::Scratch,
    secrets::SecretStore,
};

pub struct RecoveryRequest {
    pub by: Actor,
    /// Checkpoints from outside, which may show a loss that the home itself does not.
    pub checkpoints: Vec<String>,
    /// The home is an older copy of one that went on, however intact it looks.
    pub restored: bool,
    /// Asked before any event is given up, with how many are kept and how many lost.
    pub accepts_loss: fn(u64, u64) -> bool,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Recovery {
    pub damage: Option<String>,
    pub kept_events: u64,
    pub unconfirmed_events: u64,
    pub lost_events: u64,
    pub lost_bodies: u64,
    /// Calls that were open in the kept part.
    pub interrupted: Vec<CallId>,
    /// Calls that were erased, in whole or in their output, because some of it was damaged.
    pub erased: Vec<CallId>,
    pub halted: bool,
    pub origin: String,
    pub key: String,
    pub set_aside: PathBuf,
    /// Where the secrets are kept that only lost events may name. The next start would delete them.
    pub secrets_set_aside: Option<PathBuf>,
}

/// None if the log is intact, and then nothing is changed. The caller holds the home's lock.
pub fn recover(home: &Home, key: &StoreKey, request: RecoveryRequest) -> Result<Option<Recovery>, OpenError> {
    let (home, RecoveryRequest { by, checkpoints, restored, accepts_loss }) = (home.path(), request);
    let secrets = SecretStore::open(home, key, false)?;
    let trust = Trust { checkpoints, ..Trust::default() };
    let damage =
        StoppedHome::open(home).map_or_else(|error| Some(error.to_string()), |log| verify(&log, &trust).damage);
    // Only the key shows which events are sealed.
    let damage = match damage.is_none().then(|| read(home, &secrets, rebuild)) {
        Some(Err(OpenError::Damaged(damage))) => Some(damage.to_string()),
        _ => damage,
    };
    if damage.is_none() && !restored {
        return Ok(None);
    }
    let scratch = Scratch::new(home)?;
    let reader = Reader::of_damaged(home, scratch.path())?;
    let anchors = Anchors { sealing: secrets.sealing(), ..Anchors::of_damaged(home) };
    let found = salvage(&reader, &anchors, &trust.checkpoints).map_err(|damage| match damage {
        Damage::Note { .. } if !trust.checkpoints.is_empty() => OpenError::UnverifiableCheckpoint(damage),
        damage => OpenError::Unrecoverable(damage),
    })?;
    let Salvage { state, tail, epochs, unconfirmed, lost, may_lack_changes, broken, spoiled, checkpoint } = found;

    let by = state.configuration.people.at_the_home(by);

    if lost > 0 && !accepts_loss(tail.next, lost) {
        return Err(OpenError::LossDeclined);
    }

    // This settles a rotation that was cut short. The key is the last epoch's, unless a rotation was lost.
    let last = epochs.last();
    last.map(|epoch| secrets.signer_of(epoch)).transpose()?;
    let signer = secrets.signer(&new_origin());
    let origin = last.map(|epoch| epoch.origin.clone()).or(anchors.head.map(|head| head.origin));
    let tree = tail.tree.receipt();
    let previous = PreviousEpoch {
        cause: if restored { "restore" } else { "recover" }.into(),
        by: by.clone(),
        kept: Checkpoint { origin: origin.unwrap_or_else(|| "unknown".into()), tree }.to_string(),
        checkpoint,
        lost: lost.saturating_add(broken.len() as u64),
        handover: None,
    };
    let secrets_set_aside = if lost > 0 { secrets.set_aside(&state.configuration.secrets())? } else { None };
    let erased = spoiled.into_iter().map(|seq| (seq, seq)).collect();
    let mut opening = Opening { erased, ..Opening::new(&tail, state, &secrets) };
    opening.start_epoch(EpochStarted::new(&signer, Some(previous)));
    let interrupted = opening.interrupt_open_calls();
    let erased = opening.erase(&broken, &by, "lost to damage");
    // A rule that was removed is back, and one that was added is gone, so a person looks before anything runs.
    let halted = may_lack_changes || restored;
    if halted {
        opening.record(Labels::default(), &Body::Halted(Changed { by }));
    }

    let (key, end) = (signer.verifier().clone(), opening.restart.end());
    let set_aside = opening.restart.commit(home, &reader, &opening.erased.into_iter().collect(), signer)?;
    secrets.continue_sealing(&tail, true, end)?;
    Ok(Some(Recovery {
        damage,
        kept_events: tail.next,
        unconfirmed_events: unconfirmed,
        lost_events: lost,
        lost_bodies: broken.len() as u64,
        interrupted,
        erased,
        halted,
        origin: key.name().to_owned(),
        key: key.to_string(),
        set_aside,
        secrets_set_aside,
    }))
}
