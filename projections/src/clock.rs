//! How far the times of events can be believed. A clock that was wrong must never make a call seem older than it is.

use std::{ops::Range, time::Duration};

use serde::{Deserialize, Serialize};
use sshledger_events::{Body, Header, Seq, Time};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Clock {
    /// Of the latest event.
    latest: Time,
    /// The events that are earlier than the one before them.
    set_backs: Vec<Seq>,
    /// Steps back that no jump ahead accounts for, each with its first event. The clock may be behind by so much.
    behind: Vec<(Seq, Duration)>,
    /// Jumps ahead that no person has confirmed, and no step back has undone. Each has its event and its time.
    doubted: Vec<(Seq, Time, Duration)>,
    /// Events that were stamped while the clock was behind, and by how much it was.
    stamped_early: Vec<(Range<Seq>, Duration)>,
}

/// How the clock moved, apart from the passing of time.
#[derive(Clone, Copy)]
pub(crate) enum Step {
    Ahead(Duration),
    Back(Duration),
}

impl Clock {
    pub fn latest(&self) -> Time {
        self.latest
    }

    /// The stretches of the log within which time never runs backwards, oldest first.
    pub fn ordered_runs(&self) -> impl Iterator<Item = Range<Seq>> {
        let ends = self.set_backs.iter().copied().chain([Seq::MAX]);
        [0].into_iter().chain(self.set_backs.iter().copied()).zip(ends).map(|(first, end)| first..end)
    }

    /// The time of the latest jump that is not believed, and the sum of them all. None under a day, as is left of a jump
    /// when the clock is set right during a stop.
    pub fn doubt(&self) -> Option<(Time, Duration)> {
        let length: Duration = self.doubted.iter().map(|(.., length)| *length).sum();
        (length >= Duration::from_hours(24)).then_some((self.doubted.last()?.1, length))
    }

    /// The time that is believed to have passed since the event `seq`, which has the time `then`.
    pub fn age(&self, seq: Seq, then: Time, now: Time) -> Duration {
        let doubted = self.doubted.iter().filter(|(jump, ..)| seq < *jump).map(|(.., length)| *length);
        self.age_if_confirmed(seq, then, now).saturating_sub(doubted.sum())
    }

    pub fn age_if_confirmed(&self, seq: Seq, then: Time, now: Time) -> Duration {
        let early = self.stamped_early.iter().filter(|(events, _)| events.contains(&seq)).map(|(_, by)| *by);
        now.since(then).saturating_sub(early.sum())
    }

    pub(crate) fn apply(&mut self, header: &Header, body: Option<&Body>) -> Option<Step> {
        let back = std::mem::replace(&mut self.latest, header.time).since(header.time);
        match body {
            _ if !back.is_zero() => {
                self.step_back(header.seq, back);
                Some(Step::Back(back))
            }
            Some(Body::ClockJumped(jump)) => {
                let length = header.time.since(Time(0)).min(Duration::from_secs(jump.seconds));
                self.jump_ahead(header, length);
                Some(Step::Ahead(length))
            }
            Some(Body::ClockConfirmed(_)) => {
                self.doubted.clear();
                None
            }
            _ => None,
        }
    }

    fn step_back(&mut self, seq: Seq, mut length: Duration) {
        self.set_backs.push(seq);
        while let Some((jump, at, doubted)) = self.doubted.pop() {
            if doubted > length {
                return self.doubted.push((jump, at, doubted - length));
            }
            length -= doubted;
        }
        self.behind.push((seq, length));
    }

    fn jump_ahead(&mut self, header: &Header, mut length: Duration) {
        while let Some((first, behind)) = self.behind.pop() {
            self.stamped_early.push((first..header.seq, behind.min(length)));
            if behind >= length {
                return self.behind.push((first, behind - length));
            }
            length -= behind;
        }
        self.doubted.push((header.seq, header.time, length));
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
    use sshledger_events::{ClockJumped, Digest, Kind, Labels};

    use super::*;

    const DAY: i64 = 24 * 3600;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(2000) })]

        #[test]
        fn however_the_clock_is_set_no_event_seems_older_than_it_is(
            steps in vec((0..40i64, prop_oneof![Just(0), -400..400i64]), 1..12),
        ) {
            let (mut clock, mut events) = (Clock::default(), Vec::new());
            let (mut real, mut shown) = (0, 10_000 * DAY);
            for (days, error) in steps {
                // An event after the days that passed, and one after the clock was set.
                for (passed, set) in [(days * DAY, 0), (0, error * DAY)] {
                    (real, shown) = (real + passed, shown + passed + set);
                    let (seq, time) = (events.len() as Seq, Time(shown as u64 * 1_000_000));
                    let header = Header { seq, time, kind: Kind::Requested, labels: Labels::default(), digest: Digest([0; 32]) };
                    let jump = (set > 0).then_some(Body::ClockJumped(ClockJumped { seconds: set as u64 }));
                    clock.apply(&header, jump.as_ref());
                    events.push((seq, time, real));
                    for (seq, then, born) in &events {
                        prop_assert!(clock.age(*seq, *then, time).as_secs() as i64 <= real - born);
                    }
                }
            }
            if clock.set_backs.is_empty() {
                prop_assert_eq!(clock.age(0, events[0].1, clock.latest).as_secs() as i64, real - events[0].2);
            }
        }
    }
}
