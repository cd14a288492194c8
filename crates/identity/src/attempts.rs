//! The limit on failed attempts to sign in: for each name, and for each address. Each door counts by itself, so that
//! failures at one lock no other.

use std::{
    collections::HashMap,
    net::{IpAddr, Ipv6Addr},
    time::Duration,
};

use parking_lot::Mutex;
use sshledger_events::Time;

const WINDOW: Duration = Duration::from_secs(5 * 60);
const PER_NAME: u32 = 5;
const PER_ADDRESS: u32 = 20;
/// Past this many names and addresses in one window, new ones must wait. It also bounds the failures in the log.
const COUNTED: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Counter {
    Name(blake3::Hash),
    /// Only someone who is past the person's password can fail here.
    Code(blake3::Hash),
    Address(IpAddr),
}

pub(crate) struct Counters {
    pub door: &'static str,
    pub counters: Vec<Counter>,
}

impl Counter {
    pub fn name(name: &str) -> Self {
        Self::Name(blake3::hash(name.trim().to_ascii_lowercase().as_bytes()))
    }

    pub fn code(name: &str) -> Self {
        Self::Code(blake3::hash(name.as_bytes()))
    }

    /// One machine has a whole /64.
    pub fn address(address: IpAddr) -> Self {
        Self::Address(match address.to_canonical() {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        })
    }
}

/// How many, and when their window began.
type Counts = HashMap<Counter, (u32, Time)>;

#[derive(Default)]
pub(crate) struct Attempts(Mutex<HashMap<&'static str, Counts>>);

impl Attempts {
    /// Counts an attempt as failed before it is checked, so that many at once gain nothing. The error is the time to
    /// wait.
    pub fn begin(&self, Counters { door, counters }: &Counters, now: Time) -> Result<(), Duration> {
        let mut doors = self.0.lock();
        let counts = doors.entry(door).or_default();
        counts.retain(|_, (count, since)| *count > 0 && now.since(*since) < WINDOW);
        for counter in counters {
            let limit = if matches!(counter, Counter::Address(_)) { PER_ADDRESS } else { PER_NAME };
            match counts.get(counter) {
                Some((count, since)) if *count >= limit => return Err(since.plus(WINDOW).since(now)),
                None if counts.len() >= COUNTED => return Err(WINDOW),
                _ => {}
            }
        }
        counters.iter().for_each(|counter| counts.entry(*counter).or_insert((0, now)).0 += 1);
        Ok(())
    }

    /// Takes back that one attempt, and none of the failures before it.
    pub fn succeeded(&self, Counters { door, counters }: &Counters) {
        let mut doors = self.0.lock();
        let counts = doors.entry(door).or_default();
        for counter in counters {
            counts.entry(*counter).and_modify(|(count, _)| *count = count.saturating_sub(1));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failures_count_for_the_name_and_the_address_until_their_window_ends() {
        let (attempts, start) = (Attempts::default(), Time(0));
        let from = |name: &str, address: &str| Counters {
            door: "console",
            counters: vec![Counter::name(name), Counter::address(address.parse().unwrap())],
        };
        for _ in 0..100 {
            attempts.begin(&from("ops", "192.0.2.1"), start).unwrap();
            attempts.succeeded(&from("ops", "192.0.2.1"));
        }
        (0..PER_NAME).for_each(|host| attempts.begin(&from("ops", &format!("192.0.2.{host}")), start).unwrap());
        let minute = Duration::from_secs(60);
        assert_eq!(attempts.begin(&from(" OPS", "192.0.2.99"), start.plus(minute)), Err(WINDOW - minute));
        assert!(attempts.begin(&Counters { door: "cli", ..from("ops", "192.0.2.99") }, start).is_ok());

        (0..PER_ADDRESS).for_each(|n| attempts.begin(&from(&n.to_string(), &format!("2001:db8::{n}")), start).unwrap());
        assert!(attempts.begin(&from("other", "2001:db8::ffff"), start).is_err());
        assert!(attempts.begin(&from("other", "2001:db8:1::1"), start).is_ok());
        assert!(attempts.begin(&from("ops", "2001:db8::1"), start.plus(WINDOW)).is_ok());
    }
}
