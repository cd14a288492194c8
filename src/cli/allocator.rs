//! Keeping glibc from holding on to large buffers.
//!
//! By default it serves blocks of up to 32 MiB from a heap for each thread, and keeps them when they are freed. That
//! doubles the peak under large requests. Its limits can be set without `unsafe` only through the environment.

use std::{env, os::unix::process::CommandExt, process::Command};

const MAPPED_FROM: (&str, &str) = ("MALLOC_MMAP_THRESHOLD_", "4194304");
const KEPT_UP_TO: (&str, &str) = ("MALLOC_TRIM_THRESHOLD_", "8388608");
/// Each heap keeps the most that it ever held, and work moves between threads, so with many the sum creeps up.
const HEAPS: (&str, &str) = ("MALLOC_ARENA_MAX", "2");

/// glibc deletes its own variables in a program that has capabilities, so they cannot end the restarting.
const DONE: (&str, &str) = ("SSHLEDGER_HAS_MALLOC_LIMITS", "1");

/// Replaces the process with itself under these limits, unless it has some. Call it before anything is read.
pub fn restart_with_limits() {
    if cfg!(target_env = "gnu")
        && [MAPPED_FROM, DONE].iter().all(|(name, _)| env::var_os(name).is_none())
        && let Ok(program) = env::current_exe()
    {
        // If this fails, the gateway works as well, with more memory.
        let _ = Command::new(program).args(env::args_os().skip(1)).envs([MAPPED_FROM, KEPT_UP_TO, HEAPS, DONE]).exec();
    }
}
