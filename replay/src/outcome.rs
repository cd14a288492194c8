//! What became of a call. The status `done` says only that the gateway did its part, so it is not enough.

use sshledger_events::{Finished, JobState, Status};
use sshledger_projections::Call;

use crate::JobRow;

#[derive(Debug, PartialEq)]
pub(crate) struct Outcome {
    pub text: String,
    pub succeeded: Option<bool>,
}

impl Outcome {
    fn new(text: impl ToString, succeeded: Option<bool>) -> Self {
        Self { text: text.to_string(), succeeded }
    }

    /// `finished` is None for a call that is open or erased.
    pub fn of_call(call: &Call, finished: Option<&Finished>) -> Self {
        let end = finished.and_then(Finished::command_end);
        let exit_code = end.and_then(|end| end.exit_code).or(call.exit_code.map(u32::cast_signed));
        match (call.status, exit_code, end.and_then(|end| end.signal.as_ref())) {
            (Status::Scheduled, ..) if call.is_pending() => Self::new(Status::AwaitingApproval, None),
            (Status::AwaitingApproval, ..) if call.approved => Self::new("approved, not started", None),
            (status, ..) if !status.is_final() => Self::new(status, None),
            (status, ..) if end.is_some_and(|end| end.may_still_run) => {
                Self::new(format!("{status}, may still run"), Some(false))
            }
            (Status::Done, _, Some(signal)) => Self::new(format!("killed by {signal}"), Some(false)),
            (Status::Done, Some(0), _) => Self::new(Status::Done, Some(true)),
            (Status::Done, Some(code), _) => Self::new(format!("exit {code}"), Some(false)),
            (Status::Done, ..) if end.is_some() || (finished.is_none() && call.tool.runs_a_command()) => {
                Self::new("done, exit code unknown", None)
            }
            (status, ..) => Self::new(status, Some(status == Status::Done)),
        }
    }

    /// None if the call's own outcome says more, since the job never got as far as running.
    pub fn of_job(status: Status, job: &JobRow) -> Option<Self> {
        Some(match (job.state, job.exit_code) {
            (JobState::Starting | JobState::NotStarted, _) if status != Status::Done => return None,
            (JobState::Exited, Some(0)) => Self::new("job done", Some(true)),
            (JobState::Exited, Some(code)) => Self::new(format!("job exit {code}"), Some(false)),
            (JobState::Exited, None) => Self::new("job done, exit code unknown", None),
            (state, _) => Self::new(format!("job {state}"), state.has_ended().then_some(false)),
        })
    }

    /// For a command that was left on its host. None until the host has told more than the call's own outcome does.
    pub fn of_left_command(status: Status, job: &JobRow) -> Option<Self> {
        let lead = if status == Status::Failed { "link lost".into() } else { status.to_string() };
        Some(match (job.state, job.exit_code) {
            (JobState::Running, _) => Self::new(format!("{lead}, still running"), None),
            (JobState::Exited, Some(code)) => Self::new(format!("{lead}, then exit {code}"), Some(code == 0)),
            (JobState::Cancelled, _) => Self::new(format!("{lead}, then stopped"), Some(false)),
            _ => return None,
        })
    }

    /// `hosts` says of each whether it succeeded. None if the group's own outcome says more.
    pub fn of_group(status: Status, hosts: &[Option<bool>]) -> Option<Self> {
        let count = |wanted| hosts.iter().filter(|succeeded| **succeeded == wanted).count();
        match (count(Some(false)), count(None), hosts.len()) {
            _ if status != Status::Done => None,
            (0, 0, _) => None,
            (0, unknown, all) => Some(Self::new(format!("unknown on {unknown} of {all} hosts"), None)),
            (failed, _, all) => Some(Self::new(format!("failed on {failed} of {all} hosts"), Some(false))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_succeeds_only_where_every_host_is_known_to() {
        let of = |hosts: &[Option<bool>]| Outcome::of_group(Status::Done, hosts);
        assert_eq!(of(&[Some(true), Some(true)]), None);
        assert_eq!(of(&[Some(true), None]), Some(Outcome::new("unknown on 1 of 2 hosts", None)));
        assert_eq!(of(&[Some(false), None]), Some(Outcome::new("failed on 1 of 2 hosts", Some(false))));
        assert_eq!(Outcome::of_group(Status::Cancelled, &[Some(false)]), None);
    }
}
