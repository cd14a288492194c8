//! Whether a scheduled call is due: its time has come, the calls that it follows exited 0, and its group gave it a turn.

use futures::future::select_all;
use sshledger_events::{CallId, LogError, Schedule, Status, Time, Tool};
use sshledger_projections::Call;

use crate::{CallError, Engine};

pub(crate) enum Readiness {
    /// Since when, if it was scheduled.
    Due(Option<Time>),
    /// Worth another look at this time, or when one of these calls ends.
    NotYet {
        time: Option<Time>,
        open: Vec<CallId>,
    },
    Never(CallError),
}

impl Engine {
    pub(crate) async fn readiness(&self, id: CallId, schedule: &Schedule) -> Result<Readiness, LogError> {
        let (dependencies, turn_came_at) = {
            let guard = self.ledger.lock();
            let (history, fleet) = (&guard.state().history, &guard.state().fleet);
            let mut calls: Vec<Call> = Vec::new();
            for dependency in schedule.run_after.iter().filter_map(|id| history.get(*id)) {
                calls.push(dependency);
                // A group stands for its members, once all of them have ended.
                let members = fleet.members(dependency.id).into_iter().filter(|_| dependency.status.is_final());
                calls.extend(members.filter_map(|id| history.get(id)));
            }
            (calls, fleet.milestones(id).turn_came_at)
        };
        let (ended, open): (Vec<Call>, Vec<Call>) = dependencies.into_iter().partition(|call| call.status.is_final());
        for call in &ended {
            if let Some(how) = self.shortfall(call).await {
                return Ok(Readiness::Never(CallError::DependencyFailed { call: call.id, how }));
            }
        }
        let time = schedule.scheduled_at.filter(|time| Time::now() < *time);
        if time.is_some() || !open.is_empty() || (schedule.in_turn && turn_came_at.is_none()) {
            return Ok(Readiness::NotYet { time, open: open.iter().map(|call| call.id).collect() });
        }
        Ok(Readiness::Due(
            ended.iter().map(|call| call.updated_at).chain(schedule.scheduled_at).chain(turn_came_at).max(),
        ))
    }

    /// How an ended call fell short of exiting 0, if it did.
    pub(crate) async fn shortfall(&self, call: &Call) -> Option<String> {
        if call.status != Status::Done {
            return Some(format!("ended as {}", call.status));
        }
        if call.tool == Tool::ExecuteCommandMultiServer {
            return None;
        }
        let exit_code = match call.exit_code {
            Some(code) => Some(code.cast_signed()),
            None => self
                .ledger
                .timeline(call.id)
                .await
                .ok()
                .flatten()
                .and_then(|timeline| timeline.finished()?.command_end()?.exit_code),
        };
        match exit_code {
            Some(0) => None,
            Some(code) => Some(format!("exited with {code}")),
            None => Some("has no exit code on record".into()),
        }
    }

    pub(crate) async fn next_dependency_ends(&self, readiness: &Readiness) {
        match readiness {
            Readiness::NotYet { open, .. } if !open.is_empty() => {
                select_all(open.iter().map(|id| Box::pin(self.ended(*id)))).await;
            }
            _ => std::future::pending().await,
        }
    }

    pub(crate) async fn ended(&self, id: CallId) {
        self.reached(id, |_| false).await;
    }

    /// Returns once the call has ended or is as `wanted`. Its agent does not count as listening.
    pub(crate) async fn reached(&self, id: CallId, wanted: impl Fn(&Call) -> bool) {
        let Some(live) = self.ledger.lock().live(id) else { return };
        let mut changes = live.changed.subscribe();
        while self.ledger.lock().open_call(id).is_some_and(|call| !wanted(&call)) && changes.changed().await.is_ok() {}
    }
}
