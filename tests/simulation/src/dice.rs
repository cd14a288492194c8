//! Every choice of a run comes from its seed.

use std::{cell::RefCell, ops::Range, time::Duration};

use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};

thread_local! {
    static DICE: RefCell<Xoshiro256PlusPlus> = RefCell::new(Xoshiro256PlusPlus::seed_from_u64(0));
}

pub fn seed(seed: u64) {
    DICE.set(Xoshiro256PlusPlus::seed_from_u64(seed));
}

pub fn roll(range: Range<usize>) -> usize {
    DICE.with_borrow_mut(|dice| dice.random_range(range))
}

pub fn chance(percent: usize) -> bool {
    roll(0..100) < percent
}

pub fn pick<T: Clone>(from: &[T]) -> Option<T> {
    (!from.is_empty()).then(|| from[roll(0..from.len())].clone())
}

pub fn one_of<T: Clone, const N: usize>(from: [T; N]) -> T {
    from[roll(0..N)].clone()
}

/// Short times are as likely as long ones, whatever the scale.
pub fn span_up_to(longest: Duration) -> Duration {
    let millis = usize::try_from(longest.as_millis()).unwrap();
    let ceiling = millis >> roll(0..millis.ilog2() as usize + 1);
    Duration::from_millis(roll(ceiling / 2..ceiling + 1) as u64)
}

pub async fn pause_up_to(longest: Duration) {
    tokio::time::sleep(span_up_to(longest)).await;
}
