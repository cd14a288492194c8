//! The whole program against real SSH servers and real clients. One binary, since each takes long to link.
//!
//! `SSHLEDGER_BIN` names another build to test than the one that Cargo has just made.

// Clippy allows these in test functions, and not in the functions that those call.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod support;

mod action;
mod approvals;
mod archive;
mod audit;
mod bounds;
mod browser;
mod bundles;
mod certificates;
mod changes;
mod cli;
mod clock;
mod coding_agents;
mod config;
mod conformance;
mod deployment;
mod durability;
mod endpoint;
mod exec;
mod export;
mod faults;
mod files;
mod fixtures;
mod fleet;
mod forensics;
mod import;
mod jobs;
mod masking;
mod monitoring;
mod named_secrets;
mod nginx;
mod oauth;
mod old_logs;
mod oversight;
mod oversized;
mod people;
mod permissions;
mod plans;
mod protected_home;
mod reach;
mod reconcile;
mod recover;
mod release;
mod results;
mod retention;
mod revocation;
mod safeguards;
mod schedules;
mod scripts;
mod sdks;
mod secrets;
mod shells;
mod signing;
mod sinks;
mod snapshots;
mod soak;
mod ssh_door;
mod sso;
mod sudo;
mod survival;
mod tamper;
mod tasks;
mod terminals;
mod transfers;
mod view;
mod waits;
mod webhook;
mod witnesses;
mod work_sessions;
