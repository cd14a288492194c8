//! The log as records for a SIEM. Each stands alone: it repeats what earlier events said of its call, and has the
//! names that agents and connections had at its time.
//!
//! `exporter` walks the log and makes a `Record` of each event, `mapping` says what each kind means, and `ocsf`, `cef`
//! and the record's own JSON are the three ways to write one.

mod cef;
mod context;
mod details;
mod exporter;
mod mapping;
mod ocsf;
mod record;
mod render;
mod sparse;

#[cfg(test)]
mod tests;

pub(crate) use details::actor_of;
pub use exporter::Exporter;
pub use mapping::Severity;
pub use record::Record;
