//! What became of one command on many hosts, with the hosts that fared alike listed together.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;
use sshledger_events::{CallId, Failure, Finished, LogError, Reader, Status, Stream};
use sshledger_projections::{Configuration, Outline};
use sshledger_replay::{Timeline, visit_output};

use crate::{
    CallError, answer::Budget, fitting::json_size, tools::command::result::CommandResult, unmasking::OutputText,
};

/// Kept clear of output for the other fields of each outcome.
const JSON_BYTES_PER_OUTCOME: usize = 320;
/// With more different outcomes than this, the tails of cut output would crowd out the rest.
const MOST_WITH_TAILS: usize = 4;

#[derive(Debug, Serialize)]
pub(crate) struct GroupResult {
    /// How many hosts have each status.
    counts: BTreeMap<Status, usize>,
    commands: Vec<Member>,
    /// Of the hosts whose call has ended.
    outcomes: Vec<Shared>,
}

#[derive(Debug, Serialize)]
struct Member {
    server_id: String,
    command_id: CallId,
    status: Status,
    #[serde(rename = "exitCode", skip_serializing_if = "Option::is_none")]
    exit_code: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    code: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

#[derive(Debug, Serialize)]
struct Shared {
    server_ids: Vec<String>,
    status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    code: Option<String>,
    /// That of the first of these hosts.
    #[serde(flatten)]
    result: Option<CommandResult>,
}

/// The hosts that fared alike, and the first one's call.
struct Alike<'a> {
    servers: Vec<String>,
    outline: &'a Outline,
    finished: Finished,
}

impl GroupResult {
    pub fn output_texts(&mut self) -> Vec<OutputText<'_>> {
        self.outcomes.iter_mut().flat_map(|shared| &mut shared.result).flat_map(CommandResult::output_texts).collect()
    }

    /// Also gives the place of the first host that did not fit. Hosts may take half of the room, and output the rest.
    pub fn read(
        reader: &Reader,
        members: &[Outline],
        configuration: &Configuration,
        budget: Budget,
    ) -> Result<(Self, Option<usize>), LogError> {
        let (mut counts, mut commands) = (BTreeMap::new(), Vec::new());
        let (mut alike, mut places) = (Vec::<Alike>::new(), HashMap::new());
        members.iter().for_each(|member| *counts.entry(member.call.status).or_default() += 1);
        let (mut used, mut next) = (0, None);
        for (place, outline) in members.iter().enumerate().skip(budget.first_entry) {
            if used + alike.len() * JSON_BYTES_PER_OUTCOME > budget.json_bytes / 2 {
                next = Some(place);
                break;
            }
            let call = &outline.call;
            let timeline = outline.erasure.is_none().then(|| Timeline::read(reader, &outline.steps)).transpose()?;
            let named = call.connection.map(|id| configuration.connection_name(id));
            let server_id = named.or_else(|| timeline.as_ref()?.request.context.connection.clone()).unwrap_or_default();
            let finished = timeline.as_ref().and_then(Timeline::finished);
            let erased =
                outline.erasure.as_ref().and_then(|erasure| Finished::from(CallError::Erased(erasure.at)).error);
            let failure = finished.and_then(|finished| finished.error.clone()).or(erased);
            let (code, error) = failure.map(|Failure { code, message }| (code, message)).unzip();
            let end = finished.and_then(Finished::command_end);
            let exit_code = end.and_then(|end| end.exit_code);
            if let Some(finished) = finished {
                let ending =
                    (call.status, code.clone(), exit_code, end.map(|end| (end.signal.clone(), end.may_still_run)));
                let output =
                    [fingerprint(reader, outline, Stream::Stdout)?, fingerprint(reader, outline, Stream::Stderr)?];
                let place = *places.entry((ending, output)).or_insert(alike.len());
                match alike.get_mut(place) {
                    Some(known) => known.servers.push(server_id.clone()),
                    None => alike.push(Alike { servers: vec![server_id.clone()], outline, finished: finished.clone() }),
                }
            }
            used += server_id.len();
            let member = Member { server_id, command_id: call.id, status: call.status, exit_code, code, error };
            used += json_size(&member);
            commands.push(member);
        }

        let json_bytes = budget.json_bytes.saturating_sub(used + alike.len() * JSON_BYTES_PER_OUTCOME);
        let size = |each: &Alike| each.outline.output_bytes(Stream::Stdout) + each.outline.output_bytes(Stream::Stderr);
        let share = share_of(Budget { json_bytes, ..budget }, alike.iter().map(size).collect());
        let keeps_tails = alike.len() <= MOST_WITH_TAILS;
        let mut outcomes = Vec::new();
        for Alike { servers, outline, finished } in alike {
            let result = CommandResult::read(reader, outline, Some(&finished), share)?;
            outcomes.push(Shared {
                server_ids: servers,
                status: finished.status,
                code: finished.error.map(|error| error.code),
                result: if keeps_tails { result } else { result.map(CommandResult::without_tails) },
            });
        }
        Ok((Self { counts, commands, outcomes }, next))
    }
}

/// What an open group waits for most urgently.
pub(crate) fn open_status(members: &[Outline]) -> Status {
    if members.iter().any(|member| member.call.status == Status::PurposeRequired) {
        Status::PurposeRequired
    } else if members.iter().any(|member| member.call.is_pending()) {
        Status::AwaitingApproval
    } else {
        Status::Running
    }
}

fn fingerprint(reader: &Reader, outline: &Outline, stream: Stream) -> Result<blake3::Hash, LogError> {
    let mut hasher = blake3::Hasher::new();
    visit_output(reader, outline.chunks(stream), 0..u64::MAX, |bytes| {
        hasher.update(bytes);
        Ok::<_, LogError>(())
    })?;
    Ok(hasher.finalize())
}

/// What each of several results may hold, whose output has these sizes.
pub(crate) fn share_of(budget: Budget, sizes: Vec<u64>) -> Budget {
    // No byte takes more than eight, as base64 and as readable text together.
    let encoded = sizes.iter().map(|size| size.saturating_mul(8)).collect();
    let json_bytes = fair_share(budget.json_bytes as u64, encoded) as usize;
    Budget { bytes: fair_share(budget.bytes, sizes), json_bytes, ..budget }
}

/// The most that each may have, so that all together stay within `room`. What the small ones leave goes to the rest.
fn fair_share(mut room: u64, mut sizes: Vec<u64>) -> u64 {
    let whole = room;
    sizes.sort_unstable();
    for (size, sharers) in sizes.iter().zip((1..=sizes.len() as u64).rev()) {
        if *size > room / sharers {
            return room / sharers;
        }
        room -= size;
    }
    whole
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn shares_fit_the_room_and_waste_none(room in 0..5000u64, sizes in proptest::collection::vec(0..900u64, 0..12)) {
            let share = fair_share(room, sizes.clone());
            let used = |share: u64| sizes.iter().map(|size| share.min(*size)).sum::<u64>();
            prop_assert!(used(share) <= room);
            prop_assert!(used(share) == used(u64::MAX) || used(share + 1) > room);
        }
    }
}
