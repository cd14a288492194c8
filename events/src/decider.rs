//! What settled a call without a person. It fits one number, so that a header can keep it.

use std::fmt;

use crate::{Decision, Ground, Guard, Mode, RuleId, ScriptId, WorkSessionId};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Decider {
    /// Any check that is none of the others.
    Gateway,
    Rule(RuleId),
    Guard(Guard),
    StandingApproval(ScriptId),
    WorkSession(WorkSessionId),
    Mode(Mode),
}

impl Decider {
    /// Its kind in the upper 32 bits, and its id or code in the lower.
    pub(crate) fn code(self) -> u64 {
        let (kind, which) = match self {
            Self::Gateway => (0, 0),
            Self::Rule(id) => (1, id.0.into()),
            Self::Guard(guard) => (2, guard.code()),
            Self::StandingApproval(id) => (3, id.0.into()),
            Self::WorkSession(id) => (4, id.0.into()),
            Self::Mode(mode) => (5, mode.code()),
        };
        kind << 32 | which
    }

    pub(crate) fn from_code(code: u64) -> Option<Self> {
        let which = code as u32;
        match code >> 32 {
            0 => (which == 0).then_some(Self::Gateway),
            1 => Some(Self::Rule(RuleId(which))),
            2 => Guard::from_code(which.into()).map(Self::Guard),
            3 => Some(Self::StandingApproval(ScriptId(which))),
            4 => Some(Self::WorkSession(WorkSessionId(which))),
            5 => Mode::from_code(which.into()).map(Self::Mode),
            _ => None,
        }
    }
}

impl Decision {
    pub fn decider(&self) -> Option<Decider> {
        Some(match *self.grounds.first()? {
            Ground::Rule { rule, .. } => Decider::Rule(rule),
            Ground::Guard { guard, .. } => Decider::Guard(guard),
            Ground::StandingApproval { approval } => Decider::StandingApproval(approval),
            Ground::WorkSession { work_session, .. } => Decider::WorkSession(work_session),
            Ground::Mode { mode } => Decider::Mode(mode),
            _ => Decider::Gateway,
        })
    }
}

impl fmt::Display for Decider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gateway => f.write_str("gateway"),
            Self::Rule(rule) => write!(f, "rule {rule}"),
            Self::Guard(guard) => write!(f, "guard {guard}"),
            Self::StandingApproval(approval) => write!(f, "standing approval {approval}"),
            Self::WorkSession(session) => write!(f, "work session {session}"),
            Self::Mode(mode) => write!(f, "mode {mode}"),
        }
    }
}
