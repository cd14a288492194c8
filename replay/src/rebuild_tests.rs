//! A real log under any order of calls, jobs, holds, erasures and rotations rebuilds into the state that was live.

use proptest::{prelude::*, sample::Index, test_runner::RngSeed};
use sshledger_events::*;
use sshledger_projections::{Selection, State};

use crate::{Evidence, Filter, StoppedHome, Trust, history, verify};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Step {
    Request,
    Output,
    Finish,
    Repeat,
    StartJob,
    JobOutput,
    CloseJob,
    Hold,
    Release,
    Erase { output_only: bool },
    Rotate,
}

pub(crate) struct Live {
    pub log: Log,
    pub state: State,
    now: Time,
    erased: Vec<(Seq, Seq)>,
}

pub(crate) fn person() -> Actor {
    Actor::os_user("root", 0)
}

impl Live {
    pub fn new(home: &std::path::Path) -> Self {
        let signer = Signer::new("log/first", &[0; 32]);
        Log::create(home, signer.clone(), Time(0)).unwrap();
        let first = crate::rebuild(StoppedHome::open(home).unwrap().reader(), &Anchors::read(home).unwrap()).unwrap();
        Self {
            log: Log::open(home, first.position.tail, signer).unwrap(),
            state: first.state,
            now: Time(1),
            erased: Vec::new(),
        }
    }

    pub fn record(&mut self, labels: Labels, body: Body) {
        self.now.0 += 1;
        let header = self.log.append(labels, Sealed::new(&body), self.now).unwrap();
        self.state.apply(&header, Some(&body));
    }

    /// The folds read no call's body, so any of a fitting kind will do. None if the step does not fit the state.
    pub fn take(&mut self, step: Step, pick: Index) -> Option<()> {
        let (id, client) = (CallId(self.now.0), Client { name: None, address: "here".into() });
        let chunk = Body::Stdout(Chunk { data: "text".into() });
        let calls = self.state.history.calls();
        let call = (!calls.is_empty()).then(|| calls.get(pick.index(calls.len())).unwrap());
        let open = call.filter(|call| !call.status.is_final()).map(|call| call.next_labels());
        let job = call.and_then(|call| self.state.jobs.started_by(call.id));
        let open_job = job.filter(|job| job.open).map(|job| job.next_labels());
        match step {
            Step::Request => {
                let (agent, session, connection) = (Some(AgentId(1)), Some(SessionId(1)), Some(ConnectionId(1)));
                let (tool, key) = (Some(Tool::Exec), Some(id.0));
                let labels = Labels { call: Some(id), agent, session, connection, tool, key, ..Labels::default() };
                let (action, context) = (Action::ListConnections { name: None, tag: None }, RequestContext::default());
                self.record(
                    labels,
                    Body::Requested(Request { action, client, context, digest: None, elevates: false }),
                );
            }
            Step::Output => self.record(Labels { length: Some(4), ..open? }, chunk),
            Step::Finish => {
                let labels = Labels { outcome: Some(Status::Done), last: true, ..open? };
                self.record(labels, Body::Finished(Finished::done(None)));
            }
            Step::Repeat => {
                let labels = Labels { parent: Some(call?.id), ..Labels::default() };
                self.record(labels, Body::Repeated(Repeated { client, by_idempotency_key: true }));
            }
            Step::StartJob => {
                let labels =
                    Labels { call: Some(id), previous: None, parent: open?.call, ..open.filter(|_| job.is_none())? };
                self.record(labels, Body::JobCreated(JobCreated { env: None, ends_at: None }));
            }
            Step::JobOutput => self.record(Labels { length: Some(4), ..open_job? }, chunk),
            Step::CloseJob => self.record(Labels { last: true, ..open_job? }, Body::Dispatched(Dispatched {})),
            Step::Hold => {
                let (id, by, reason, call) = (HoldId(id.0 as u32), person(), "a case".into(), Some(call?.id));
                let hold = Hold { id, by, reason, call, connection: None, since: None, until: None };
                self.record(Labels::default(), Body::HoldPlaced(hold));
            }
            Step::Release => {
                let hold = self.state.configuration.holds.first()?.id;
                self.record(Labels::default(), Body::HoldReleased(HoldReleased { by: person(), hold }));
            }
            Step::Erase { output_only } => self.erase_all_that_may_go(output_only),
            Step::Rotate => {
                self.now.0 += 1;
                let next = Signer::new(&format!("log/{id}"), &[id.0 as u8; 32]);
                self.state.apply(&self.log.hand_over(next, person(), self.now).unwrap(), None);
            }
        }
        Some(())
    }

    pub fn erase_all_that_may_go(&mut self, output_only: bool) {
        let mut selection = Selection::default();
        for call in self.state.history.calls().iter().filter(|call| self.state.why_kept(call).is_none()) {
            self.state.select(&call, output_only, &mut selection);
        }
        let erased = selection.into_event(None, "old".into(), output_only);
        self.erased.extend(&erased.ranges);
        self.record(Labels::default(), Body::Erased(erased));
    }

    pub fn purge(&self) {
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(self.log.sync()).unwrap();
        let through = self.log.reader().end().unwrap();
        self.log.purge(&self.erased.iter().copied().collect(), through, &|| true).unwrap();
    }
}

pub(crate) fn steps() -> impl Strategy<Value = Vec<(Step, Index)>> {
    use Step::*;
    let often = [Request, Output, Finish, StartJob, JobOutput, CloseJob].repeat(3);
    let seldom = [Repeat, Repeat, Hold, Release, Erase { output_only: true }, Erase { output_only: false }, Rotate];
    proptest::collection::vec((proptest::sample::select([&often[..], &seldom].concat()), any::<Index>()), 40..160)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 12, rng_seed: RngSeed::Fixed(5), max_shrink_iters: 50, ..ProptestConfig::default()
    })]

    #[test]
    fn a_rebuild_equals_the_live_state_and_just_the_erased_bodies_are_gone(steps in steps()) {
        let (home, signer) = (tempfile::tempdir().unwrap(), Signer::new("log/first", &[0; 32]));
        let mut live = Live::new(home.path());
        for part in steps.chunks(steps.len() / 2 + 1) {
            for (step, pick) in part {
                live.take(*step, *pick);
            }
            live.erase_all_that_may_go(false);
            live.purge();
        }
        live.log.close()?;

        let stopped = StoppedHome::open(home.path())?;
        prop_assert!(stopped.look(|state| *state == live.state)?);
        let trust = Trust { keys: vec![signer.verifier().clone()], ..Trust::default() };
        prop_assert_eq!(verify(&stopped, &trust).damage, None);
        history(&stopped, &Filter::default(), |_| Ok::<_, crate::Damage>(()))?;
        for seq in 0..stopped.reader().end()? {
            let (event, state) = (stopped.reader().stored(seq)?, &live.state);
            let labels = event.header()?.labels;
            let has_body = event.salt_and_body().is_some();
            let Some(call) = labels.parent.or(labels.call).and_then(|id| state.history.get(id)) else {
                prop_assert!(has_body);
                continue;
            };
            let job_is_open = state.jobs.started_by(call.id).is_some_and(|job| job.open);
            let is_held = state.configuration.holds.iter().any(|hold| hold.call == Some(call.id));
            if !call.status.is_final() || job_is_open {
                prop_assert!(has_body, "event {} of an open call or job", seq);
            } else if !is_held {
                prop_assert!(!has_body && call.erased, "event {} was due", seq);
            } else if !call.output_erased() {
                prop_assert!(has_body, "event {} is held", seq);
            }
        }
    }
}
