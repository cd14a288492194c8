//! The wall clock: tokio's paused time, plus the jumps.

use std::{cell::Cell, time::Duration};

use sshledger_events::Time;
use tokio::time::Instant;

/// In 2030.
pub const DAWN: Time = Time(1_900_000_000_000_000);

thread_local! {
    static LAST_SET: Cell<Option<(Instant, Time)>> = const { Cell::new(None) };
}

pub fn set(time: Time) {
    LAST_SET.set(Some((Instant::now(), time)));
    Time::set_clock(Some(|| LAST_SET.get().map_or(DAWN, |(instant, time)| time.plus(instant.elapsed()))));
}

pub fn set_back(by: Duration) {
    set(Time(Time::now().0 - by.as_micros() as u64));
}
