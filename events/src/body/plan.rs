//! Commands and edits that are approved together, and run in turn.

use serde::{Deserialize, Serialize};

use crate::{CallId, Digest};

/// It runs nothing itself, and has no text: each step is a call of its own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub steps: usize,
    /// How many further steps run only after a failure.
    pub rollback: usize,
    /// A keyed hash of them all, so that only the same steps make the same request.
    pub digest: Option<Digest>,
}

impl Plan {
    pub fn summary(&self) -> String {
        let steps = if self.steps == 1 { "1 step".into() } else { format!("{} steps", self.steps) };
        let rollback = if self.rollback == 0 { String::new() } else { format!(", and {} to roll back", self.rollback) };
        format!("run_plan of {steps}{rollback}")
    }

    /// Of the member at `index` in the call `plan`.
    pub fn step(&self, plan: CallId, index: usize) -> PlanStep {
        let in_rollback = index.checked_sub(self.steps);
        PlanStep { plan, number: in_rollback.unwrap_or(index) + 1, rollback: in_rollback.is_some() }
    }
}

/// A call's place in a plan.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlanStep {
    pub plan: CallId,
    /// From 1, and from 1 again in the rollback.
    pub number: usize,
    pub rollback: bool,
}

impl std::fmt::Display for PlanStep {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}step {}", if self.rollback { "rollback " } else { "" }, self.number)
    }
}
