//! An event that belongs to no call, in words, for the report and the console.

use serde::{Deserialize, Serialize};
use sshledger_events::{Body, Header, Labels};
use sshledger_projections::Configuration;

use crate::{Difference, export::actor_of, query::EventRow, visible::shortened};

const LONGEST_DETAIL: usize = 600;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DescribedEvent {
    #[serde(flatten)]
    pub event: EventRow,
    /// The names of the connection and the agent that it is about.
    pub about: Vec<String>,
    /// For a start: the run before it has no recorded stop.
    pub after_crash: bool,
    /// Absent for what the gateway did by itself.
    pub by: Option<String>,
    pub what: String,
    pub details: Vec<String>,
    /// It takes away some protection.
    #[serde(default)]
    pub weakens: bool,
}

impl DescribedEvent {
    /// `configuration` is the one that the event met, and is brought up to date with it.
    pub(crate) fn of(configuration: &mut Configuration, header: &Header, body: &Body, after_crash: bool) -> Self {
        let difference = header.kind.is_configuration().then(|| Difference::of_applying(configuration, header, body));
        let Labels { connection, agent, .. } = header.labels;
        let about =
            [connection.map(|id| configuration.connection_name(id)), agent.map(|id| configuration.agent_name(id))];
        let about: Vec<_> = about.into_iter().flatten().collect();
        let difference = difference.flatten();
        let weakens = difference.as_ref().is_some_and(|difference| difference.weakens);
        let by = actor_of(header, body, configuration);
        let proposer = by.as_ref().and_then(|by| by.proposed_by.as_ref()).map(|name| format!("proposed by {name}"));
        let (what, details) = match difference {
            Some(difference) => (difference.headline(), difference.details),
            None if after_crash => ("Started, after a run that ended without a recorded stop".into(), Vec::new()),
            None => in_words(header, body, &about.join(", ")),
        };
        Self {
            event: EventRow::new(header, Some(body)),
            details: details.iter().chain(&proposer).map(|detail| shortened(detail, LONGEST_DETAIL)).collect(),
            by: by.map(|by| by.name),
            what,
            about,
            after_crash,
            weakens,
        }
    }

    /// On one line.
    pub fn in_full(&self) -> String {
        if self.details.is_empty() { self.what.clone() } else { format!("{}: {}", self.what, self.details.join("; ")) }
    }
}

/// An older copy of a home cannot know what followed it.
fn lost(previous: &sshledger_events::PreviousEpoch) -> String {
    match previous.lost {
        0 if sshledger_events::PreviousEpoch::may_lose_events(&previous.cause) => {
            "lost an unknown number of events, or none".into()
        }
        count => format!("lost {count}"),
    }
}

/// What happened, and the details. A kind without words of its own is told by its name.
fn in_words(header: &Header, body: &Body, about: &str) -> (String, Vec<String>) {
    let scope = if about.is_empty() { "all agents on all hosts" } else { about };
    let plain = |what: String| (what, Vec::new());
    match body {
        Body::EpochStarted(epoch) => match &epoch.previous {
            None => ("Began the log".into(), vec![format!("origin {}", epoch.origin)]),
            Some(previous) => ("Began a new epoch".into(), vec![format!("cause {}", previous.cause), lost(previous)]),
        },
        Body::GatewayStarted(started) => plain(format!("Started version {}", started.version)),
        Body::GatewayStopped(stopped) => plain(format!("Stopped on {}", stopped.signal)),
        Body::HostKeyRefused(key) => {
            (format!("Refused an untrusted host key of {about}"), vec![key.fingerprint.clone()])
        }
        Body::StrangersRefused(refused) => (
            "Refused requests without a valid token".into(),
            vec![format!("count {}", refused.count), format!("from {}", refused.addresses.join(", "))],
        ),
        Body::Throttled(refused) => {
            (format!("Refused calls of {about} past its budget"), vec![format!("count {}", refused.count)])
        }
        Body::ActionRefused(refused) => {
            let call = header.labels.parent.map(|call| format!("call {call}"));
            let about = Some(about.to_owned()).filter(|about| !about.is_empty());
            let address = refused.address.as_ref().map(|address| format!("from {address}"));
            let count = (refused.count > 1).then(|| format!("the last of {} more in a minute", refused.count));
            let details = [Some(refused.why.clone()), about, call, address, count];
            (format!("Was refused `{}`", refused.action), details.into_iter().flatten().collect())
        }
        Body::ChangeProposed(proposal) => (format!("Proposed the change {}", proposal.id), proposal.changes.clone()),
        Body::ChangeSettled(settled) => {
            plain(format!("{} the change {}", if settled.approved { "Approved" } else { "Denied" }, settled.proposal))
        }
        Body::BreakGlassOpened(glass) => {
            (format!("Opened break-glass until {:.0}", glass.expires_at.timestamp()), vec![glass.reason.clone()])
        }
        Body::BreakGlassClosed(closed) => plain(format!("Ended the break-glass of {}", closed.person)),
        Body::Reviewed(review) => (
            format!("Signed off the exceptions before event {}", review.through),
            vec![format!("count {}", review.exceptions), review.note.clone()],
        ),
        Body::Reconciled(found) => (
            format!("Checked the sshd log of {about}"),
            vec![format!("matched {}", found.matched), format!("unmatched {}", found.unmatched)],
        ),
        Body::SinkClosed(closed) if closed.notified => plain(format!("Told the sink {} of its removal", closed.name)),
        Body::SinkClosed(closed) => plain(format!("Gave up telling the sink {} of its removal", closed.name)),
        Body::OutputRead(read) => {
            let whose = header.labels.parent.map_or("several calls".into(), |call| format!("call {call}"));
            plain(format!("Ran {} on the output of {whose}", read.command))
        }
        Body::Erased(erased) => {
            let part = if erased.output_only { "output" } else { "content" };
            let (count, plural) = (erased.calls.len(), if erased.calls.len() == 1 { "" } else { "s" });
            let calls: Vec<_> = erased.calls.iter().take(LONGEST_DETAIL).map(ToString::to_string).collect();
            (format!("Erased the {part} of {count} call{plural}"), vec![erased.reason.clone(), calls.join(", ")])
        }
        Body::ClockJumped(jump) => plain(format!("Found the clock {} s ahead", jump.seconds)),
        Body::ClockConfirmed(_) => plain("Confirmed that the clock is right".into()),
        Body::LogRewritten(rewritten) => ("Rewrote damaged files of the log".into(), vec![rewritten.damage.clone()]),
        Body::LinkIssued(link) => {
            plain(format!("Issued a sign-in link for {}", link.person.as_deref().unwrap_or("the first person")))
        }
        Body::SignedIn(signed) => plain(format!("Signed in by {} from {}", signed.method(), signed.address)),
        Body::SignInFailed(failed) => (failed.to_string(), Vec::from_iter(failed.person.clone())),
        Body::ForkReported(fork) => plain(fork.to_string()),
        Body::ForkCleared(fork) => plain(format!("The witness {} has cosigned the log again", fork.name)),
        Body::SignedOut(_) => plain("Signed out".into()),
        Body::KeysRehashed(_) => plain("Carried idempotency keys over to a new secret store".into()),
        Body::HomeLearned(learned) => {
            (format!("Learned the home of {} on {about}", learned.user), vec![learned.home.path.clone()])
        }
        Body::Halted(_) => plain(format!("Halted {scope}")),
        Body::Resumed(resumed) if resumed.exact => plain(format!("Lifted the halt of {scope}, and no other")),
        Body::Resumed(_) => plain(format!("Resumed {scope}")),
        _ => plain(format!("{} {about}", header.kind.name().replace('_', " "))),
    }
}
