//! One run: things happen at random, then the faults end and all is left to come to rest.

use std::{fs, path::Path, time::Duration};

use sshledger_admin::Gateway;
use sshledger_events::{Status, Time};
use sshledger_projections::State;

use super::{
    agents, clock,
    dice::{chance, one_of, roll, span_up_to},
    disk,
    disk::Fault,
    machine::Machine,
    notes::{note, notes},
    people,
    scheduler::{run_for, run_turns, run_until},
};

const MOVES: usize = 40;
/// Longer than any run of the simulated disk and host needs to answer.
const MOMENT: Duration = Duration::from_secs(5);
/// Longer than the longest chain of schedules, waits and commands that a run can make.
const EVER: Duration = Duration::from_secs(6 * 60 * 60);

/// Gives the projections at the end.
pub async fn play(machine: &Machine) -> State {
    machine.boot_fully().await;
    // Some runs have no faults, and get far; others have little else.
    let (fault_percent, people_percent) = (one_of([0, 6, 12, 25]), one_of([25, 45]));
    disk::hang_at_cuts(one_of([0, 0, 15]));
    for _ in 0..MOVES {
        let is_broken = notes(|notes| notes.disk_fault.is_some());
        if is_broken && chance(40) {
            restart(machine).await;
        } else if chance(fault_percent) {
            fault(machine).await;
        } else if let Some(gateway) = machine.gateway() {
            if chance(people_percent) { people::act(&gateway) } else { agents::act(&gateway) }
        }
        match roll(0..100) {
            0..25 => {}
            25..60 => run_turns(roll(1..25)).await,
            60..92 => run_for(span_up_to(Duration::from_secs(30))).await,
            _ => rest(machine).await,
        }
    }
    wind_down(machine).await
}

async fn fault(machine: &Machine) {
    match roll(0..100) {
        0..25 => restart(machine).await,
        25..35 => terminate(machine).await,
        35..70 => {
            disk::fail_next_commit(one_of([Fault::WriteLost, Fault::WriteKept, Fault::Signing, Fault::Hang]));
        }
        70..80 => {
            note("the machine stalls");
            tokio::time::advance(span_up_to(Duration::from_secs(20))).await;
        }
        80..90 => {
            clock::set(Time::now().plus(span_up_to(Duration::from_secs(1200))));
            note("the clock jumped ahead");
        }
        _ => {
            clock::set_back(span_up_to(Duration::from_secs(120)));
            note("the clock was set back");
        }
    }
}

async fn restart(machine: &Machine) {
    notes(|notes| notes.met(if machine.gateway().is_some() { "a kill" } else { "a kill during the start" }));
    machine.kill();
    run_for(span_up_to(Duration::from_secs(200))).await;
    machine.boot();
}

async fn terminate(machine: &Machine) {
    let Some(gateway) = machine.gateway() else { return };
    let is_stopped = machine.terminate();
    agents::act(&gateway);
    drop(gateway);
    let stopped = run_until(Duration::from_secs(60), || is_stopped.get()).await;
    notes(|notes| {
        notes.met("a stop");
        assert!(stopped || notes.disk_fault == Some(Fault::Hang), "the gateway never stops");
        assert!(notes.ran.iter().all(|ran| ran.stop.is_none()), "a command outlives the stop");
    });
    restart(machine).await;
}

/// Checks what must hold a moment after anything that happens.
async fn rest(machine: &Machine) {
    let before = notes(|notes| (notes.disk_fault, notes.synced));
    run_for(MOMENT).await;
    let (Some(gateway), true) = (machine.gateway(), notes(|notes| (notes.disk_fault, notes.synced)) == before) else {
        return;
    };
    match before.0 {
        None => check_nothing_is_overlooked(&gateway),
        Some(Fault::Hang) => {}
        Some(_) => {
            assert!(gateway.engine.health().is_err(), "the log has failed, and the gateway says that it is healthy")
        }
    }
}

fn check_nothing_is_overlooked(gateway: &Gateway) {
    let guard = gateway.ledger.lock();
    let end = guard.state().configuration_events.last().map_or(0, |(seq, _)| *seq);
    for call in guard.state().queue.open().into_iter().filter_map(|id| guard.open_call(id)) {
        // What is not on disk yet has only just happened.
        let is_free = call.latest.max(end) < notes(|notes| notes.synced)
            && !guard.state().configuration.is_halted(call.agent, call.connection);
        let waits = call.approved && call.status == Status::AwaitingApproval;
        assert!(!(is_free && waits), "{} is approved, and does not start", call.id);
    }
}

async fn wind_down(machine: &Machine) -> State {
    disk::heal();
    if notes(|notes| notes.disk_fault.is_some()) || machine.gateway().is_none() {
        machine.kill();
        machine.boot_fully().await;
    }
    note("nothing more is asked");
    let gateway = machine.gateway().unwrap();
    let deadline = Time::now().plus(EVER);
    loop {
        let mut open = gateway.ledger.state().queue.open();
        open.extend(gateway.ledger.state().jobs.open().map(|job| job.id));
        let waiting = notes(|notes| notes.waiting);
        if open.is_empty() && waiting == 0 {
            break;
        }
        assert!(Time::now() < deadline, "{open:?} stay open for ever, and {waiting} wait for an answer");
        run_for(Duration::from_secs(30)).await;
    }
    run_for(MOMENT).await;
    // With the root keys.
    let in_use = gateway.ledger.configuration().secrets().len() + 1;
    assert_eq!(files_in(&machine.home.path().join("secrets")), in_use, "the values of an ended call are still kept");
    drop(gateway);
    machine.stop().await
}

fn files_in(directory: &Path) -> usize {
    fs::read_dir(directory).unwrap().count()
}
