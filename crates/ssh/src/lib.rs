//! Reaching hosts. `docs/hosts.md` tells what happens on them.
//!
//! [`SshHosts`] keeps a `pool` for each account. A pool has `link`s, made by `dial`; a link has `channel`s; a channel
//! runs a `shell`. `run` gets a shell ready for a command, and `follow` sends the command and sees it to its end.

mod backoff;
mod call;
mod channel;
mod check;
mod collect;
mod dial;
mod digests;
mod follow;
mod hosts;
mod job;
mod keyring;
mod link;
mod login;
mod marks;
mod plain;
mod pool;
mod proxy;
mod run;
mod script;
mod sftp;
mod sftp_preamble;
mod shell;
mod stop;
mod sudo;
#[cfg(test)]
mod tests;
mod trust;
mod wire;

pub use self::hosts::SshHosts;
