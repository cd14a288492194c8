//! sshledger: a gateway through which AI agents run approved, recorded commands on SSH hosts.
//!
//! This crate has the command line, and puts the others together. `docs/architecture.md` shows the way around them.

mod cli;
mod control;
mod metrics;

pub use cli::main;
