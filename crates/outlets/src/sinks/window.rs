//! What was sent so lately that a receiver which fails now may not have stored it.
//!
//! Syslog acknowledges nothing, and HEC and OTLP receivers commonly answer from memory.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use sshledger_events::Seq;

/// Longer than a stalled connection is put up with, and shorter than the minute after which load balancers commonly
/// drop an idle one: each drop would send the window again.
const SPAN: Duration = Duration::from_secs(45);
/// More than the socket buffers of both ends hold with Linux's default limits.
const BYTES: usize = 16 << 20;

#[derive(Default)]
pub(super) struct Window {
    batches: VecDeque<Sent>,
    bytes: usize,
}

struct Sent {
    end: Seq,
    bytes: usize,
    at: Instant,
}

impl Window {
    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    pub fn add(&mut self, end: Seq, bytes: usize, now: Instant) {
        self.batches.push_back(Sent { end, bytes, at: now });
        self.bytes += bytes;
    }

    /// For a receiver that is still there. Gives the end of what now counts as stored, if that has moved.
    pub fn settle(&mut self, now: Instant) -> Option<Seq> {
        let mut settled = None;
        while let Some(oldest) = self
            .batches
            .pop_front_if(|oldest| now.duration_since(oldest.at) >= SPAN || self.bytes - oldest.bytes >= BYTES)
        {
            self.bytes -= oldest.bytes;
            settled = Some(oldest.end);
        }
        settled
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_settles_once_it_is_old_or_far_behind() {
        let (mut window, start) = (Window::default(), Instant::now());
        window.add(10, 100, start);
        window.add(20, BYTES - 1, start + SPAN / 2);
        assert_eq!(window.settle(start + SPAN / 2), None);
        window.add(30, 1, start + SPAN / 2);
        assert_eq!(window.settle(start + SPAN / 2), Some(10));
        assert_eq!(window.settle(start + SPAN), None);
        assert_eq!(window.settle(start + 2 * SPAN), Some(30));
        assert!(window.is_empty());
    }
}
