//! sshledger: a gateway through which AI agents run approved, recorded commands on SSH hosts.
//!
//! The interfaces are the command line and the MCP endpoint. `docs/architecture.md` shows the way around the code.

mod address;
mod archive;
mod cli;
mod console;
mod control;
mod forensics;
mod gateway;
mod home;
mod human;
mod inbound;
mod mcp;
mod metrics;
mod notices;
mod outbound;
mod policy;
mod sinks;
mod ssh;

pub use cli::main;
use sshledger_replay::visible;
