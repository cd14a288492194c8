//! Finding how much of a damaged log still checks out.

use std::collections::BTreeSet;

use sshledger_events::{
    Actor, Anchors, Body, Checkpoint, Erased, EventError, Header, LogError, Ranges, Reader, Seq, StoredEvent, Tail,
    VerifierKey,
};
use sshledger_projections::{Selection, State};

use crate::{
    Damage, Epoch,
    verify::Verifier,
    walk::{Record, Walk},
};

/// The start of a log that can be kept, and what is known of the rest.
pub struct Salvage {
    pub state: State,
    pub tail: Tail,
    /// Empty if not even the first event is intact.
    pub epochs: Vec<Epoch>,
    /// Kept events that agree with each other, and that no checkpoint confirms.
    pub unconfirmed: u64,
    /// Events known to have followed the kept ones. There may have been more.
    pub lost: u64,
    /// Some of them changed the configuration, or cannot be seen not to have.
    pub may_lack_changes: bool,
    /// Kept events whose content is changed or missing, and not erased.
    pub broken: Vec<Header>,
    /// Kept events whose content is erased, or ought to be, and is there in a changed form.
    pub spoiled: Vec<Seq>,
    /// The signed checkpoint that reaches furthest.
    pub checkpoint: Option<String>,
}

/// An error means that the log cannot be judged here, and not that it is damaged.
pub fn salvage(reader: &Reader, anchors: &Anchors, outside: &[String]) -> Result<Salvage, Damage> {
    let notes = || anchors.trail.iter().chain(&anchors.checkpoint).chain(outside);
    let (survey, kept) = survey(reader, anchors, notes())?;
    let mut salvage = fold(reader, kept)?;
    salvage.unconfirmed = kept - survey.trail.intact_end(kept);

    let key = salvage.epochs.last().and_then(|epoch| epoch.key.parse::<VerifierKey>().ok());
    for note in outside {
        let opened = key.as_ref().map_or(Ok(""), |key| key.open(note));
        opened.map_err(|cause| Damage::Note { record: Record::OutsideCheckpoint, cause })?;
    }
    // Where the log ended, by a record of the last kept epoch or a later one. An epoch that is gone began after `kept`.
    let end =
        |Checkpoint { origin, tree }: &Checkpoint| match survey.epochs.iter().find(|epoch| epoch.origin == *origin) {
            Some(epoch) if salvage.epochs.last().is_some_and(|last| last.first > epoch.first) => None,
            epoch => Some(epoch.map_or(kept, |epoch| epoch.first).saturating_add(tree.size)),
        };
    let is_forged = |note: &str, claim: &Checkpoint| {
        key.as_ref().is_some_and(|key| key.name() == claim.origin && key.open(note).is_err())
    };
    // The trail outlives epochs, so only what it says of the last kept one counts.
    let of_last = |note: &&String| key.as_ref().is_some_and(|key| note.lines().next() == Some(key.name()));
    let recent = anchors.trail.iter().rfind(of_last).into_iter().chain(&anchors.checkpoint).chain(outside);
    let signed = recent.filter_map(|note| {
        let claim = note.parse().ok().filter(|claim| !is_forged(note, claim))?;
        Some((end(&claim)?, note))
    });
    let (signed_end, checkpoint) = signed.max_by_key(|(end, _)| *end).unzip();
    let claimed = signed_end.max(anchors.head.as_ref().and_then(end)).unwrap_or(0).saturating_sub(kept);
    let claimed = claimed.max(size_of_lost_epochs(anchors, &salvage.epochs));

    // The store is told at each change of the configuration, so one may be among these.
    let cut_off = anchors.sealing.as_ref().map_or(0, |sealing| sealing.end.saturating_sub(kept));
    let claimed = claimed.max(cut_off);

    let (mut seen, mut changed) = (0, cut_off > 0);
    // These are lost in any case, so they are counted as far as they can be read.
    let _: Result<(), LogError> = reader.scan_headers(kept..Seq::MAX, |event| {
        seen += 1;
        changed |= event.header().ok().is_none_or(|header| header.kind.is_configuration());
        Ok(())
    });
    let may_lack_changes = changed || (claimed > seen && anchors.sealing.is_none());
    Ok(Salvage { lost: claimed.max(seen), may_lack_changes, checkpoint: checkpoint.cloned(), ..salvage })
}

/// A call with a hole in it cannot be told, so it is erased: only its output, if the hole is in that. This gives the
/// erasure for the holes of one sort, and that of whole calls is to be applied first.
pub fn erasure_of_holes(
    state: &State,
    broken: &[Header],
    output_only: bool,
    by: Option<&Actor>,
    reason: &str,
) -> Option<Erased> {
    let holes = broken.iter().filter(|header| header.labels.length.is_some() == output_only);
    // A hole that is in no chain leaves every call whole.
    let calls: BTreeSet<_> = holes.clone().filter_map(|header| Some(state.call_behind(header.labels.call?))).collect();
    let mut selection = Selection::default();
    for call in calls.into_iter().filter_map(|id| state.history.get(id)) {
        state.select(&call, output_only, &mut selection);
    }
    holes.for_each(|header| selection.add_body(header.seq));
    (selection.bodies() > 0).then(|| selection.into_event(by.cloned(), reason.into(), output_only))
}

/// Walks up to the first damage that is not in a call's content, and gives the end of what can be kept.
fn survey<'a>(
    reader: &Reader,
    anchors: &Anchors,
    notes: impl Iterator<Item = &'a String>,
) -> Result<(Walk, Seq), Damage> {
    let (mut verifier, mut end, mut head_differs_at) = (Verifier::default(), 0, None);
    verifier.walk.sealing.clone_from(&anchors.sealing);
    notes.for_each(|note| verifier.walk.trail.expect(note));
    let walked = reader.scan_headers(0..Seq::MAX, |event| {
        let needs_body = event.header().ok().filter(|header| !header.kind.is_erasable());
        let event = if needs_body.is_some() { reader.stored(event.seq)? } else { event };
        needs_body.map(|header| event.body(&header)).transpose().map_err(LogError::event(event.seq))?;
        verifier.step(&event)?;
        end += 1;
        let (tree, epoch) = (&verifier.walk.tail.tree, verifier.walk.epochs.last());
        let here = |head: &&Checkpoint| head.tree.size == tree.size() && epoch.is_some_and(|e| e.origin == head.origin);
        if anchors.head.as_ref().filter(here).is_some_and(|head| head.tree.root != tree.root()) {
            head_differs_at = Some(end);
        }
        Ok::<_, Damage>(())
    });
    let walk = verifier.walk;
    match walked {
        Err(Damage::Log(error)) if !error.is_damage() || is_only_newer(&error, reader, &walk, anchors) => {
            return Err(error.into());
        }
        Err(Damage::Differs { record: Record::SecretStore, .. }) => {}
        Err(Damage::Differs { first, .. }) => end = first,
        _ => {}
    }
    // Where a record disagrees, any event since the last one that agrees may be the changed one.
    let intact = walk.trail.intact_end(end);
    let differs = anchors.sealing.as_ref().is_some_and(|sealing| end < sealing.first)
        || walk.trail.damaged_end(intact).is_some()
        || head_differs_at.is_some_and(|at| at > intact);
    Ok((walk, if differs { intact } else { end }))
}

/// Whether an event that this release cannot read is covered by the head all the same, so that a newer one wrote it.
fn is_only_newer(error: &LogError, reader: &Reader, walk: &Walk, anchors: &Anchors) -> bool {
    let LogError::Event { cause: EventError::UnknownCode { .. } | EventError::MalformedBody(_), seq } = error else {
        return false;
    };
    let (mut tree, mut covered) = (walk.tail.tree.clone(), false);
    let Some(head) = &anchors.head else { return false };
    let _: Result<(), LogError> = reader.scan_headers(*seq..Seq::MAX, |event| {
        tree.push_leaf(event.leaf());
        covered |= tree.size() == head.tree.size && head.tree == tree.receipt();
        Ok(())
    });
    covered
}

/// Rebuilds the projections from the kept events, and checks their content.
fn fold(reader: &Reader, kept: Seq) -> Result<Salvage, Damage> {
    let (mut walk, mut state) = (Walk::default(), State::default());
    let (mut erased, mut damaged, mut spoiled) = (Vec::new(), Vec::new(), Vec::new());
    reader.scan_headers(0..kept, |event| {
        let body = || reader.event(event.seq).map(|(_, body)| body);
        let header = walk.step(&event, |_| body())?;
        let body = State::reads_body(header.kind).then(body).transpose()?;
        state.apply(&header, body.as_ref());
        if let Some(Body::Erased(erasure)) = body {
            erased.extend(erasure.ranges.into_iter().filter(|(_, last)| *last < header.seq));
        }
        let check = |stored: StoredEvent| stored.checked_body(&header).map(drop).map_err(LogError::event(header.seq));
        match reader.stored(header.seq).and_then(check) {
            Ok(()) => {}
            Err(LogError::Event { cause: EventError::BodyMissing, .. }) => damaged.push(header.seq),
            Err(error) if error.is_damage() => {
                [&mut damaged, &mut spoiled].into_iter().for_each(|list| list.push(header.seq))
            }
            Err(error) => return Err(error.into()),
        }
        Ok::<_, Damage>(())
    })?;
    let erased: Ranges = erased.into_iter().collect();
    let broken = damaged.into_iter().filter(|seq| !erased.contains(*seq)).map(|seq| reader.header(seq));
    let (broken, Walk { tail, epochs, .. }) = (broken.collect::<Result<_, _>>()?, walk);
    Ok(Salvage {
        state,
        tail,
        epochs,
        unconfirmed: 0,
        lost: 0,
        may_lack_changes: false,
        broken,
        spoiled,
        checkpoint: None,
    })
}

/// As far as the home's own checkpoints tell. They are in order, so those after the last of a kept epoch count.
fn size_of_lost_epochs(anchors: &Anchors, kept: &[Epoch]) -> u64 {
    let notes = anchors.trail.iter().chain(&anchors.checkpoint).filter_map(|note| note.parse().ok());
    let mut sizes = std::collections::HashMap::new();
    for Checkpoint { origin, tree } in notes.chain(anchors.head.clone()) {
        if kept.iter().any(|epoch| epoch.origin == origin) {
            sizes.clear();
        } else {
            sizes.insert(origin, tree.size);
        }
    }
    sizes.into_values().fold(0, u64::saturating_add)
}
