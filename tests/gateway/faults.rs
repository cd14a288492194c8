//! The real program under load while it is killed, or while its disk fills, fails or forgets.

mod full_disk;
mod io_errors;
mod journal;
mod kills;
mod load;
mod mounts;
mod power_cuts;

use rand::{SeedableRng, rngs::Xoshiro256PlusPlus};

/// Timing has its say as well, so a run is only much like the one before.
fn dice() -> Xoshiro256PlusPlus {
    Xoshiro256PlusPlus::seed_from_u64(1)
}
