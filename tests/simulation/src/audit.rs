//! Holding the log of a run against what was seen of it.

use std::collections::HashMap;

use serde_json::Value;
use sshledger_events::{
    Action, Body, CallId, Effect, Header, JobState, Kind, Request, Seq, ShellCommand, Status, Tool,
};
use sshledger_ledger::hosts::End;
use sshledger_projections::State;
use sshledger_replay::{Evidence, StoppedHome, Trust, verify};

use super::{
    machine::GRACE,
    notes::{Notes, Ran, WRITTEN, text_of},
    rulebook::Rulebook,
};

pub type Event = (Header, Body);

/// With the bodies that were erased.
pub fn events(home: &StoppedHome, notes: &Notes) -> Vec<Event> {
    let mut events = Vec::new();
    let read = home.reader().scan(0..Seq::MAX, |event| {
        let header = event.header().unwrap();
        let copied = || notes.copy_of_log.as_ref().unwrap()[header.seq as usize].1.clone();
        events.push((header, if event.salt_and_body().is_some() { event.body(&header).unwrap() } else { copied() }));
        Ok::<_, sshledger_events::LogError>(())
    });
    read.map(|()| events).unwrap()
}

pub struct Audit<'a> {
    events: &'a [Event],
    chains: HashMap<CallId, Vec<&'a Event>>,
    notes: &'a Notes,
}

impl<'a> Audit<'a> {
    pub fn of(events: &'a [Event], notes: &'a Notes) -> Self {
        let mut chains = HashMap::<_, Vec<_>>::new();
        for event in events {
            event.0.labels.call.into_iter().for_each(|call| chains.entry(call).or_default().push(event));
        }
        Self { events, chains, notes }
    }

    pub fn check(&self, home: &StoppedHome, live: &State) {
        self.notes.ran.iter().for_each(|ran| self.was_recorded(ran));
        self.all_was_allowed();
        self.nothing_ran_twice();
        self.notes.answers.iter().for_each(|(answer, synced)| self.is_in_the_log(answer, *synced));
        for confirmed in &self.notes.confirmed {
            let mut among = confirmed.among.clone().map(|seq| self.events[seq as usize].0.kind);
            assert!(among.any(|kind| kind == confirmed.kind), "{confirmed:?} was not on disk");
        }
        for (id, chain) in &self.chains {
            if chain[0].0.kind == Kind::JobCreated {
                self.job_is_told_truthfully(*id, chain)
            } else {
                self.ended_once_and_truthfully(*id, chain)
            }
        }
        assert!(
            self.notes.jobs.keys().all(|job| self.chains.contains_key(job)),
            "a job ran that the log does not have"
        );
        self.only_what_was_erased_is_gone(home);
        assert!(self.events.is_sorted_by_key(|(header, _)| header.time), "time runs backwards in the log");

        let receipts = self.notes.answers.iter().filter_map(|(answer, _)| answer["receipt"].as_str());
        let trust = Trust { receipts: receipts.map(|text| text.parse().unwrap()).collect(), ..Trust::default() };
        assert_eq!(verify(home, &trust).damage, None);
        assert!(home.look(|replayed| replayed == live).unwrap(), "replay gives another state than the gateway had");
    }

    fn before(&self, call: CallId, end: Seq) -> impl DoubleEndedIterator<Item = &'a Event> + use<'a, '_> {
        self.chains.get(&call).into_iter().flatten().copied().filter(move |(header, _)| header.seq < end)
    }

    fn find(&self, call: CallId, kind: Kind, end: Seq) -> Option<&'a Event> {
        self.before(call, end).rfind(|(header, _)| header.kind == kind)
    }

    fn request(&self, call: CallId) -> &'a Request {
        let Body::Requested(request) = &self.chains[&call][0].1 else { panic!("{call} has no request") };
        request
    }

    fn ran(&self, call: CallId) -> Option<&'a Ran> {
        self.notes.ran.iter().find(|ran| ran.call == call)
    }

    fn was_recorded(&self, ran: &Ran) {
        let Ran { call, text, .. } = ran;
        assert!(self.find(*call, Kind::Dispatched, ran.synced).is_some(), "`{text}` ran before it was on disk");
        let request = self.request(*call);
        assert_eq!(text_of(&request.action), *text, "{call} ran another command");
        assert_eq!(request.context.connection.as_ref(), Some(&ran.connection), "{call} ran on another host");
        let intent = self.notes.intents.iter().find(|intent| intent.text() == *text).unwrap();
        assert!(intent.env.values().map(|value| value.expose()).eq(&ran.env), "{call} ran with other values");
        if request.action.tool() == Tool::WriteFile {
            assert_eq!(ran.stdout, WRITTEN, "{call} wrote something else");
            assert_eq!(self.stdout(*call, ran.synced), WRITTEN, "{call} wrote before its content was on disk");
        }
    }

    fn all_was_allowed(&self) {
        let mut rulebook = Rulebook::default();
        for (header, body) in self.events {
            rulebook.apply(header, body);
            if header.kind == Kind::Dispatched {
                self.was_allowed(header, &rulebook);
                self.was_due(header);
            }
        }
    }

    fn was_allowed(&self, dispatch: &Header, rulebook: &Rulebook) {
        let (call, connection) = (dispatch.labels.call.unwrap(), dispatch.labels.connection.unwrap());
        let action = &self.request(call).action;
        for id in action.group().into_iter().chain([call]) {
            for kind in [Kind::Denied, Kind::StopRequested] {
                assert!(self.find(id, kind, dispatch.seq).is_none(), "{call} starts after the `{kind}` of {id}");
            }
        }
        let user = &rulebook.connections[&connection].user;
        assert!(self.ran(call).is_none_or(|ran| ran.user == *user), "{call} ran under another account");
        let verdict = rulebook.verdict(dispatch.labels.agent.unwrap(), connection, &self.judged_command(action));
        assert_ne!(verdict, Effect::Deny, "{call} starts though a rule, a halt or a revocation forbids it");
        if verdict == Effect::Ask {
            assert!(self.find(call, Kind::Approved, dispatch.seq).is_some(), "{call} starts without an approval");
            // A group's id also stands for those of its hosts that came to wait after the person looked.
            let cards = action.group().into_iter().chain([call]).filter_map(|id| self.notes.approvals.get(&id));
            let was_meant = cards.flatten().any(|shown| shown.as_ref().is_none_or(|shown| shown == user));
            assert!(was_meant, "no one approved {call} for the account {user}");
        }
    }

    /// A file call is judged like a command with its text, and `cancel_job` on the command of its job.
    fn judged_command(&self, action: &Action) -> ShellCommand {
        let plain = |action| ShellCommand { text: text_of(action), ..ShellCommand::default() };
        match action {
            Action::CancelJob { job, .. } => plain(&self.request(self.chains[job][0].0.labels.parent.unwrap()).action),
            _ => action.command().cloned().unwrap_or_else(|| plain(action)),
        }
    }

    fn was_due(&self, dispatch: &Header) {
        let call = dispatch.labels.call.unwrap();
        let Some(schedule) = self.request(call).action.schedule() else { return };
        assert!(schedule.scheduled_at.is_none_or(|time| time <= dispatch.time), "{call} starts before its time");
        if let (Some(time), [], Some(ran)) = (schedule.scheduled_at, &schedule.run_after[..], self.ran(call)) {
            // The log's time can be ahead of a clock that was set back, and the host's ahead of a stalled gateway.
            // Where the one stood still since the request and the other has jumped, neither tells when it started.
            let is_unknown = self.chains[&call][0].0.time == dispatch.time && ran.time.since(dispatch.time) > GRACE;
            let is_late = !is_unknown && ran.time.min(dispatch.time).since(time) > GRACE;
            let waited_for_a_person = self.chains[&call].iter().any(|(header, _)| is_asking(header));
            assert!(!is_late || waited_for_a_person, "{call} starts long after its time");
        }
        assert!(!schedule.in_turn || self.find(call, Kind::TurnCame, dispatch.seq).is_some(), "{call} jumps its turn");
        for earlier in schedule.run_after.iter().flat_map(|id| self.commands_of(*id)) {
            let succeeded =
                self.ran(earlier).is_some_and(|ran| ran.end == Some(End::Exited { code: Some(0), signal: None }));
            let has_ended = self.find(earlier, Kind::Finished, dispatch.seq).is_some();
            assert!(succeeded && has_ended, "{call} starts though {earlier} has not exited 0");
        }
    }

    /// The members of a group, or else the call itself.
    fn commands_of(&self, call: CallId) -> Vec<CallId> {
        if !matches!(self.request(call).action, Action::ExecuteCommandMultiServer(_)) {
            return vec![call];
        }
        let is_member =
            |chain: &[&Event]| matches!(&chain[0].1, Body::Requested(request) if request.action.group() == Some(call));
        self.chains.iter().filter(|(_, chain)| is_member(chain)).map(|(id, _)| *id).collect()
    }

    fn nothing_ran_twice(&self) {
        let (mut by_call, mut by_key, mut by_intent) = (HashMap::new(), HashMap::new(), HashMap::new());
        for Ran { call, text, connection, .. } in &self.notes.ran {
            assert!(by_call.insert(call, ()).is_none(), "{call} ran twice");
            let intent = self.notes.intents.iter().find(|intent| intent.text() == *text).unwrap();
            let times = by_intent.entry((text, connection)).and_modify(|times| *times += 1).or_insert(1);
            assert!(*times <= intent.times_sent, "`{text}` ran more often than it was sent");
            if let Some(key) = &intent.context.idempotency_key {
                let owner = self.request(*call).action.group().unwrap_or(*call);
                assert_eq!(*by_key.entry((intent.agent, key)).or_insert(owner), owner, "`{key}` ran twice");
            }
        }
    }

    fn is_in_the_log(&self, answer: &Value, synced: Seq) {
        // These say that the gateway cannot vouch for anything.
        if ["log_unavailable", "gateway_stopping"].iter().any(|code| answer["code"] == *code) {
            return;
        }
        let call: CallId = answer["callId"].as_str().unwrap_or_else(|| panic!("{answer} has no call")).parse().unwrap();
        let status: Status = answer["status"].as_str().unwrap().parse().unwrap();
        assert!(self.before(call, synced).next().is_some(), "{answer} is about a call that was not on disk");
        let is_derived = matches!(self.request(call).action, Action::ExecuteCommandMultiServer(_));
        let had_status = self.before(call, synced).any(|(header, _)| header.labels.outcome == Some(status));
        // A call has this status from its request on.
        let is_implied = status == Status::Running || (is_derived && !status.is_final());
        assert!(had_status || is_implied, "{answer} was not on disk");
        if answer["code"] == "output_erased" {
            let is_on_disk = self.events[..synced as usize].iter().any(|(header, _)| header.kind == Kind::Erased);
            return assert!(is_on_disk, "{answer} tells of an erasure that was not on disk");
        }
        assert_eq!(answer["receipt"].is_string(), status.is_final(), "{answer}");
        if let Some(stdout) = answer["stdout"].as_str() {
            assert_eq!(stdout, self.stdout(call, synced), "{answer} shows other output than was on disk");
        }
        if let Some(job) = answer["jobId"].as_str().map(|id| id.parse().unwrap()) {
            let has_ended = self.find(job, Kind::JobEnded, synced).is_some();
            assert!(has_ended || ["starting", "running"].iter().any(|state| answer["state"] == *state), "{answer}");
            let is_true = |code| self.notes.jobs.get(&job).is_some_and(|job| i64::from(job.exit_code) == code);
            assert!(answer["exitCode"].as_i64().is_none_or(is_true), "{answer}");
            let is_on_disk = |log| self.stdout(job, synced).contains::<&str>(log);
            assert!(answer["content"].as_str().is_none_or(is_on_disk), "{answer} shows output that was not on disk");
        } else if let Some(code) = answer["exitCode"].as_i64() {
            let end = self.ran(call).and_then(|ran| ran.end.clone());
            assert_eq!(end, Some(End::Exited { code: code.try_into().ok(), signal: None }), "{answer}");
        }
    }

    fn stdout(&self, call: CallId, end: Seq) -> String {
        self.before(call, end)
            .filter_map(|(_, body)| body.output())
            .map(|bytes| String::from_utf8_lossy(bytes))
            .collect()
    }

    fn ended_once_and_truthfully(&self, call: CallId, chain: &[&Event]) {
        let ends: Vec<_> = chain.iter().filter(|(header, _)| header.labels.last).collect();
        let [(_, Body::Finished(finished) | Body::Interrupted(finished))] = ends[..] else {
            panic!("{call} has {} ends", ends.len())
        };
        let code = finished.error.as_ref().map_or("done", |error| &error.code);
        let was_refused = chain.iter().any(|(header, _)| matches!(header.kind, Kind::Denied | Kind::StopRequested));
        assert!(!was_refused || finished.status != Status::Expired, "{call} went on waiting after a no");
        let Some(ran) = self.ran(call) else {
            let exit_code = finished.command_end().and_then(|end| end.exit_code);
            let action = &self.request(call).action;
            assert!(
                code != "done" || (action.file().is_none() && action.tool() != Tool::StartJob),
                "{call} is done, and never ran"
            );
            return assert_eq!(exit_code, None, "{call} has an exit code, and never ran");
        };
        let recorded = self.stdout(call, Seq::MAX);
        match self.request(call).action.tool() {
            Tool::StartJob => {
                return assert!(
                    ["done", "interrupted", "job_start_unconfirmed"].contains(&code),
                    "{call} started a job, and says `{code}`"
                );
            }
            Tool::ReadFile => return assert!(code != "done" || recorded == ran.stdout, "{call} read something else"),
            Tool::WriteFile => {
                return assert!(
                    ["done", "interrupted", "connection_dropped"].contains(&code),
                    "{call} wrote, and says `{code}`"
                );
            }
            _ => {}
        }
        let is_whole = if code == "interrupted" { ran.stdout.starts_with(&recorded) } else { ran.stdout == recorded };
        assert!(is_whole, "{call} has other output on record than the host sent");
        let says_it_may_have_run = finished.command_end().is_some() || code == "interrupted";
        assert!(says_it_may_have_run, "{call} ran, and its record says `{code}`");
    }

    fn job_is_told_truthfully(&self, id: CallId, chain: &[&Event]) {
        let ends: Vec<_> = chain.iter().filter(|(header, _)| header.kind == Kind::JobEnded).collect();
        let [(_, Body::JobEnded(end))] = ends[..] else { panic!("the job {id} has {} ends", ends.len()) };
        let Some(job) = self.notes.jobs.get(&id) else {
            return assert!(matches!(end.state, JobState::NotStarted | JobState::Lost), "the job {id} never ran");
        };
        let started = self.ran(job.started_by).unwrap().synced;
        assert!(self.find(id, Kind::JobCreated, started).is_some(), "the job {id} ran before it was on disk");
        let asked = |synced| self.find(id, Kind::JobCancelRequested, synced).is_some();
        assert!(job.killed.is_none_or(asked), "the job {id} was killed before the request for that was on disk");
        let state = if job.killed.is_some() { JobState::Cancelled } else { JobState::Exited };
        assert_eq!((end.state, end.exit_code), (state, Some(job.exit_code)), "the job {id} ended in another way");
        let cleared = job.cleared.unwrap_or_else(|| panic!("the job {id} has left its directory"));
        assert!(
            self.find(id, Kind::JobEnded, cleared).is_some(),
            "the job {id} was cleared before its end was on disk"
        );
        assert_eq!(
            self.stdout(id, cleared),
            job.whole_log(),
            "the job {id} has another log on record than on its host"
        );
    }

    /// An erased call takes its job with it, and the records of its repeats.
    fn only_what_was_erased_is_gone(&self, home: &StoppedHome) {
        let mut erased = HashMap::new();
        for (header, body) in self.events {
            let Body::Erased(erasure) = body else { continue };
            for chain in &erasure.calls {
                let has_ended = self.before(*chain, header.seq).any(|(header, _)| header.labels.last);
                assert!(has_ended, "{chain} was erased while it was open");
                erased.insert(*chain, header.seq);
            }
        }
        for (header, _) in self.events.iter().filter(|_| !erased.is_empty()) {
            let is_gone = home.reader().stored(header.seq).unwrap().salt_and_body().is_none();
            let is_a_call = |chain: &CallId| self.chains[chain][0].0.kind == Kind::Requested;
            let chain =
                header.labels.call.filter(is_a_call).or(header.labels.parent).filter(|_| header.kind.is_erasable());
            let is_due = chain.and_then(|chain| erased.get(&chain)).is_some_and(|at| header.seq < *at);
            assert_eq!(is_gone, is_due, "the body of event {}", header.seq);
        }
    }
}

fn is_asking(header: &Header) -> bool {
    matches!(header.labels.outcome, Some(Status::AwaitingApproval))
}
