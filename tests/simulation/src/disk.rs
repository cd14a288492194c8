//! The log's commit thread as a task: slow or quick, cutting batches anywhere, and failing when it is told to.

use std::{
    cell::{Cell, RefCell},
    rc::{Rc, Weak},
    time::Duration,
};

use sshledger_events::{ManualCommitter, Reader, Seq};
use tokio::sync::Notify;

use super::{
    dice::{chance, pause_up_to, roll},
    notes::{note, notes},
};

thread_local! {
    static BELL: Rc<Notify> = Rc::default();
    /// It belongs to the task of `serve`, and ends with the process.
    static COMMITTER: RefCell<Weak<RefCell<ManualCommitter>>> = RefCell::default();
    static NEXT_FAULT: Cell<Option<Fault>> = const { Cell::new(None) };
    static CUT_PERCENT: Cell<usize> = const { Cell::new(0) };
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    WriteLost,
    WriteKept,
    /// A checkpoint cannot be written. What was appended before is still committed.
    Signing,
    /// The write is kept, and the sync never returns.
    Hang,
}

pub fn expect_events() {
    BELL.with(|bell| bell.notify_one());
}

pub fn fail_next_commit(fault: Fault) {
    NEXT_FAULT.set(Some(fault));
}

/// How often a commit that leaves events behind is the last.
pub fn hang_at_cuts(percent: usize) {
    CUT_PERCENT.set(percent);
}

pub fn heal() {
    NEXT_FAULT.set(None);
    CUT_PERCENT.set(0);
}

/// Called before a purge can have removed the bodies of these events.
pub fn copy_log(reader: &Reader, synced: Seq) {
    notes(|notes| {
        let Some(copy) = &mut notes.copy_of_log else { return };
        copy.extend((copy.len() as Seq..synced).map(|seq| reader.event(seq).unwrap()));
    });
}

pub async fn serve(committer: ManualCommitter, reader: Reader) {
    let committer = Rc::new(RefCell::new(committer));
    COMMITTER.set(Rc::downgrade(&committer));
    ManualCommitter::when_a_purge_waits(close_volume);
    commit_until_a_fault(&committer, &reader).await;
    std::future::pending().await
}

fn close_volume() {
    let committer = COMMITTER.with_borrow(Weak::upgrade).unwrap();
    let mut committer = committer.borrow_mut();
    if notes(|notes| notes.disk_fault.is_some()) {
        return committer.fail();
    }
    committer.close_volume().unwrap();
    notes(|notes| notes.synced = committer.synced());
}

async fn commit_until_a_fault(committer: &RefCell<ManualCommitter>, reader: &Reader) {
    let bell = BELL.with(Rc::clone);
    loop {
        notes(|notes| notes.synced = committer.borrow().synced());
        copy_log(reader, committer.borrow().synced());
        while committer.borrow_mut().waiting() == 0 {
            bell.notified().await;
        }
        if chance(60) {
            pause_up_to(Duration::from_millis(60)).await;
        }
        let mut committer = committer.borrow_mut();
        let waiting = committer.waiting();
        if waiting == 0 {
            continue;
        }
        let count = if chance(50) { waiting } else { roll(1..waiting + 1) };
        // Half of what was appended together is the hardest thing to start from.
        let falls_in_a_cut = count < waiting && chance(CUT_PERCENT.get());
        let fault = NEXT_FAULT.take().or(falls_in_a_cut.then_some(Fault::Hang));
        if let Some(fault) = fault {
            note(format!("the commit of {count} of {waiting} events from {} meets {fault:?}", committer.synced()));
            notes(|notes| {
                notes.met(format!("{fault:?}"));
                notes.disk_fault = Some(fault);
            });
        }
        if fault.is_some_and(|fault| fault != Fault::Hang) {
            super::scheduler::spawn(expect_all_to_stop());
        }
        match fault {
            None => committer.commit(count).unwrap(),
            Some(Fault::Signing) => committer.fail(),
            Some(Fault::WriteLost) => return committer.fail(),
            Some(Fault::WriteKept) => return committer.write_unannounced(count).map(|()| committer.fail()).unwrap(),
            Some(Fault::Hang) => return committer.write_unannounced(count).unwrap(),
        }
    }
}

async fn expect_all_to_stop() {
    // In steps, since a stall lets one pass while other tasks still wait for their turn.
    for _ in 0..5 {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    assert_eq!(notes(|notes| notes.running()), [], "commands run on though nothing can record them");
}
