//! Deciding past calls again under rules that are not in force.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sshledger_engine::decide_past_call;
use sshledger_events::{Decision, Ground, RuleId, Verdict, explain};
use sshledger_projections::Configuration;
use sshledger_replay::{Evidence, Filter, HistoryRow, Order, each_call, query::Rows};

use super::InquiryError;
use crate::operator::{ConfigFile, RuleSpec};

#[derive(Debug, Serialize, Deserialize)]
pub enum Proposal {
    /// One more, beside those in force.
    Rule(RuleSpec),
    /// In place of one that is in force.
    Replacement(RuleId, RuleSpec),
    File(ConfigFile),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum SimulationRow {
    Changed(Box<ChangedCall>),
    /// Comes last.
    Decided {
        calls: u64,
        erased: u64,
    },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ChangedCall {
    #[serde(flatten)]
    pub call: HistoryRow,
    /// As it is recorded.
    pub was: Verdict,
    #[serde(flatten)]
    pub would_be: Decision,
    pub why: String,
}

impl Proposal {
    pub(super) fn simulate(self, evidence: &impl Evidence, filter: &Filter, rows: &Rows) -> Result<(), InquiryError> {
        let mut configuration = evidence.look(|state| state.configuration.clone())?;
        let new_rule = self.apply(&mut configuration)?;
        let contents = evidence.bundle().and_then(|bundle| bundle.verification.bundle.as_ref());
        if contents.is_some_and(|contents| !contents.selection.is_whole_gateway()) {
            rows.note(
                "PARTIAL: this bundle leaves out the gateway's rules, so the gateway itself may decide otherwise.",
            )?;
        }
        let (mut calls, mut erased) = (0, 0);
        let progress = &mut |done, all| Ok(rows.progress(done, all)?);
        each_call::<InquiryError>(evidence, filter, Order::NewestFirst, progress, |found| {
            let Some(timeline) = &found.timeline else {
                erased += 1;
                return Ok(());
            };
            // A refused command is recorded with its credential masked, and no rule would have let it run.
            let was = timeline.decided().map(|decided| decided.decision.decision).filter(|was| *was != Verdict::Refuse);
            let Some(was) = was else { return Ok(()) };
            let Some(would_be) = decide_past_call(&configuration, &found.call, timeline) else { return Ok(()) };
            calls += 1;
            // Rules that were changed since the call are not the doing of one new rule.
            let cites =
                |id| would_be.grounds.iter().any(|ground| matches!(ground, Ground::Rule { rule, .. } if *rule == id));
            if would_be.decision == was || !new_rule.is_none_or(cites) {
                return Ok(());
            }
            let changed = ChangedCall { call: found.row, was, why: explain(&would_be), would_be };
            Ok(rows.send(&SimulationRow::Changed(Box::new(changed)))?)
        })?;
        Ok(rows.send(&SimulationRow::Decided { calls, erased })?)
    }

    /// Gives the rule that was added, if that is all.
    fn apply(self, configuration: &mut Arc<Configuration>) -> Result<Option<RuleId>, InquiryError> {
        match self {
            Self::Rule(spec) => {
                let rule = spec.resolve(configuration)?;
                let id = rule.id;
                // First, so that it is the one cited where an older rule says the same.
                Arc::make_mut(configuration).rules.insert(0, rule);
                Ok(Some(id))
            }
            Self::Replacement(old, spec) => {
                Arc::make_mut(configuration).rules.retain(|rule| rule.id != old);
                Self::Rule(spec).apply(configuration).map(|_| None)
            }
            Self::File(file) => {
                *configuration = file.tried_on(configuration)?;
                Ok(None)
            }
        }
    }
}
