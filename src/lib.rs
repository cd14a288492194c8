//! sshledger: a gateway through which AI agents run approved, recorded commands on SSH hosts.
//!
//! This crate has the command line, and puts the others together. `docs/architecture.md` shows the way around them.

mod cli;
mod control;
mod metrics;

use std::{path::Path, sync::Arc};

pub use cli::main;
use sshledger_admin::Gateway;
use sshledger_ledger::{Home, OpenError};

/// A gateway on real hosts.
fn open_gateway(home: Home, key_file: Option<&Path>) -> Result<Arc<Gateway>, OpenError> {
    Gateway::open(home, key_file, |ledger| Arc::new(sshledger_ssh::SshHosts::new(ledger)))
}
