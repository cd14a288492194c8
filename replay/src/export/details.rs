//! What a body says that has a field of its own in a record.

use sshledger_events::{
    Actor, Authentication, Body, Digest, Finished, Header, JobCancelRequested, Labels, PersonId, SignInChanged,
    StopRequested,
};
use sshledger_projections::Configuration;

use super::context::Source;

#[derive(Default)]
pub(super) struct Details<'a> {
    pub by: Option<&'a Actor>,
    /// Who signs in, or tries to.
    pub person: Option<&'a str>,
    pub source: Option<Source>,
    pub sign_in: Option<&'a Authentication>,
    /// Host, port and account.
    pub target: Option<(&'a str, u16, &'a str)>,
    pub reason: Option<&'a str>,
    /// What a change is about.
    pub subject_id: Option<String>,
    pub subject: Option<String>,
    pub is_new: bool,
    pub exit_code: Option<i32>,
    pub signal: Option<&'a str>,
    pub duration_ms: Option<u64>,
    pub error: Option<&'a str>,
    pub pid: Option<u32>,
    pub count: Option<u64>,
    pub bytes: Option<u64>,
    pub sha256: Option<Digest>,

    // The exporter adds the rest, which the body alone does not say.
    /// The name and id of the person behind `by`, or behind an erased approval.
    pub identified: Option<(String, Option<PersonId>)>,
    /// What it changed in the configuration.
    pub change: Option<String>,
    pub weakens: bool,
    /// For the end of a group: what became of its hosts, and whether that is a success.
    pub hosts: Option<(String, Option<bool>)>,
}

/// Who did what the event records, if a person did.
pub(crate) fn actor_of(header: &Header, body: &Body, configuration: &Configuration) -> Option<Actor> {
    Details::of(header, body, configuration).by.map(|by| configuration.people.identify(by, header.seq))
}

impl<'a> Details<'a> {
    /// `before` is the configuration that the event met.
    pub fn of(header: &Header, body: &'a Body, before: &Configuration) -> Self {
        let Labels { connection, agent, .. } = header.labels;
        let none = Self::default;
        let by = |by: &'a Actor| Self { by: Some(by), ..none() };
        let about = |person, id: &dyn ToString, name: Option<String>| Self {
            subject_id: Some(id.to_string()),
            subject: name,
            ..by(person)
        };
        let named = |person, name: &str| Self { subject: Some(name.into()), ..by(person) };
        let signed = |person, sign_in: Option<&'a Authentication>| Self {
            source: sign_in.and_then(|sign_in| Source::of(&sign_in.address)),
            sign_in,
            ..by(person)
        };
        // The header names what it is about.
        let labelled = |person| {
            let names = [agent.map(|id| before.agent_name(id)), connection.map(|id| before.connection_name(id))];
            let subject = names.into_iter().flatten().reduce(|agent, connection| format!("{agent} on {connection}"));
            let subject_id = connection.map(|id| id.to_string()).or(agent.map(|id| id.to_string()));
            Self { subject_id, subject: subject.or(Some("all".into())), ..by(person) }
        };
        match body {
            Body::EpochStarted(epoch) => Self { by: epoch.previous.as_ref().map(|previous| &previous.by), ..none() },
            Body::Erased(erased) => {
                let count = Some(erased.calls.len() as u64);
                Self { by: erased.by.as_ref(), reason: Some(&erased.reason), count, ..none() }
            }
            Body::StrangersRefused(refused) => {
                let source = refused.addresses.first().and_then(|address| Source::of(address));
                Self { count: Some(refused.count), source, ..none() }
            }
            Body::Throttled(refused) => Self { count: Some(refused.count), ..none() },
            Body::ClockJumped(_) => none(),
            Body::ClockConfirmed(confirmed) => by(&confirmed.by),
            Body::LogRewritten(rewritten) => Self { reason: Some(&rewritten.damage), ..by(&rewritten.by) },
            Body::HomeLearned(_) => Self {
                subject_id: connection.map(|id| id.to_string()),
                subject: connection.map(|id| before.connection_name(id)),
                ..none()
            },
            Body::ApprovalLapsed(lapsed) => Self { error: Some(&lapsed.why), ..none() },
            Body::OutputRead(read) => by(&read.by),
            Body::SshLogin(login) => {
                let source = login.source_address.as_deref().and_then(Source::of);
                let source = source.map(|source| Source { port: login.source_port, ..source });
                Self { source, target: Some((&login.host, login.port, &login.user)), ..none() }
            }
            Body::HostKeyRefused(_) => Self { error: Some("the host's key is not the trusted one"), ..none() },
            Body::SignInFailed(failed) => {
                let (person, error) = (failed.person.as_deref(), Some(failed.cause.name()));
                Self { person, error, source: Source::of(&failed.address), ..none() }
            }
            Body::SignedIn(signed) => {
                Self { person: Some(&signed.by.name), source: Source::of(&signed.address), ..by(&signed.by) }
            }
            Body::SignInRenewed(SignInChanged { by: person, .. })
            | Body::SignedOut(SignInChanged { by: person, .. }) => Self { person: Some(&person.name), ..by(person) },
            Body::CodeUsed(used) => Self { person: Some(&used.person), ..none() },

            Body::Approved(approved) => signed(&approved.by, approved.sign_in.as_ref()),
            Body::Endorsed(first) => signed(&first.by, first.sign_in.as_ref()),
            Body::ActionRefused(refused) => Self {
                by: refused.by.as_ref(),
                subject: Some(refused.action.clone()),
                error: Some(&refused.why),
                source: refused.address.as_deref().and_then(Source::of),
                count: Some(refused.count),
                ..none()
            },
            Body::ChangeProposed(proposal) => {
                Self { change: Some(proposal.changes.join("\n")), ..about(&proposal.by, &proposal.id, None) }
            }
            Body::ChangeSettled(settled) => about(&settled.by, &settled.proposal, None),
            Body::BreakGlassOpened(glass) => Self { reason: Some(&glass.reason), ..named(&glass.by, &glass.by.name) },
            Body::BreakGlassClosed(closed) => named(&closed.by, &closed.person),
            Body::Reviewed(review) => Self {
                reason: Some(&review.note),
                count: Some(review.exceptions),
                ..signed(&review.by, Some(&review.sign_in))
            },
            Body::Reconciled(found) => Self { count: Some(found.unmatched), ..by(&found.by) },
            Body::SinkClosed(closed) => {
                Self { subject_id: Some(closed.sink.to_string()), subject: Some(closed.name.clone()), ..none() }
            }
            Body::Denied(denied) => Self { error: denied.message.as_deref(), ..by(&denied.by) },
            Body::Finished(finished) | Body::Interrupted(finished) => Self::of_end(finished),
            Body::Repeated(repeated) => Self { source: Source::of(&repeated.client.address), ..none() },
            Body::TransferClaimed(claimed) => Self { source: Source::of(&claimed.address), ..none() },
            Body::StopRequested(
                StopRequested::Halt { by: person }
                | StopRequested::Person { by: person }
                | StopRequested::Revoked { by: person },
            )
            | Body::JobCancelRequested(JobCancelRequested::Person { by: person }) => by(person),
            Body::JobStarted(started) => Self { pid: Some(started.pid), ..none() },
            Body::JobEnded(ended) => Self { exit_code: ended.exit_code, ..none() },

            Body::ConnectionSet(set) => Self {
                is_new: before.connection(set.connection.id).is_none(),
                ..about(&set.by, &set.connection.id, Some(set.connection.name.clone()))
            },
            Body::AgentSet(set) => Self {
                is_new: !before.agents.contains_key(&set.agent.id),
                ..about(&set.by, &set.agent.id, Some(set.agent.name.clone()))
            },
            Body::ConnectionRemoved(changed) | Body::AgentRevoked(changed) | Body::Halted(changed) => {
                labelled(&changed.by)
            }
            Body::Resumed(resumed) => labelled(&resumed.by),
            Body::HostKeysTrusted(trusted) => labelled(&trusted.by),
            Body::RuleAdded(added) => {
                about(&added.by, &added.rule.id, Some(format!("{} {}", added.rule.effect, added.rule.pattern)))
            }
            Body::RuleRemoved(removed) => {
                let rule = before.rules.iter().find(|rule| rule.id == removed.rule);
                about(&removed.by, &removed.rule, rule.map(|rule| format!("{} {}", rule.effect, rule.pattern)))
            }
            Body::SettingChanged(changed) => named(&changed.by, changed.name.name()),
            Body::ScriptApproved(script) => about(&script.by, &script.approval.id, Some(script.approval.path.clone())),
            Body::ScriptRevoked(revoked) => {
                let script = before.scripts.iter().find(|script| script.approval.id == revoked.approval);
                about(&revoked.by, &revoked.approval, script.map(|script| script.approval.path.clone()))
            }
            Body::WorkSessionSet(set) => Self {
                is_new: before.work_sessions.get(set.work_session.id).is_none(),
                ..about(&set.by, &set.work_session.id, None)
            },
            Body::WorkSessionClosed(closed) => {
                Self { by: closed.by.as_ref(), subject_id: Some(closed.work_session.to_string()), ..none() }
            }
            Body::HoldPlaced(hold) => Self { reason: Some(&hold.reason), ..about(&hold.by, &hold.id, None) },
            Body::HoldReleased(released) => about(&released.by, &released.hold, None),
            Body::PersonSet(set) => {
                Self { is_new: before.people.named(&set.person.name).is_none(), ..named(&set.by, &set.person.name) }
            }
            Body::LinkIssued(link) => named(&link.by, link.person.as_deref().unwrap_or("the first person")),
            Body::CredentialsSet(set) => {
                let user = set.account.as_ref().map(|account| format!("{} as {}", set.person, account.user));
                named(&set.by, user.as_ref().unwrap_or(&set.person))
            }
            Body::SecretSet(set) => Self {
                is_new: before.secret_at(&set.secret.name, &set.secret.place).is_none(),
                subject: Some(set.secret.name.clone()),
                ..by(&set.by)
            },
            Body::SecretRemoved(removed) => Self { subject: Some(removed.name.clone()), ..by(&removed.by) },
            Body::WebhookSet(set) => by(&set.by),
            Body::AuthoritiesSet(set) => by(&set.by),
            Body::SsoSet(set) => Self { subject: set.sso.as_ref().map(|sso| sso.issuer.clone()), ..by(&set.by) },
            Body::TokenRefreshed(refreshed) => Self { source: Source::of(&refreshed.address), ..none() },
            Body::SinkSet(set) => Self {
                is_new: !before.sinks.contains_key(&set.sink.id),
                ..about(&set.by, &set.sink.id, Some(set.sink.name.clone()))
            },
            Body::SinkRemoved(removed) => about(&removed.by, &removed.sink, Some(removed.name.clone())),
            Body::ArchiveSet(set) => Self {
                is_new: before.archives.iter().all(|archive| archive.id != set.archive.id),
                ..about(&set.by, &set.archive.id, Some(set.archive.location.to_string()))
            },
            Body::ArchiveRemoved(removed) => {
                let archive = before.archives.iter().find(|archive| archive.id == removed.archive);
                about(&removed.by, &removed.archive, archive.map(|archive| archive.location.to_string()))
            }
            Body::WitnessAdded(added) => about(&added.by, &added.witness.id, Some(added.witness.name.clone())),
            Body::WitnessRemoved(removed) => {
                let witness = before.witnesses.iter().find(|witness| witness.id == removed.witness);
                about(&removed.by, &removed.witness, witness.map(|witness| witness.name.clone()))
            }
            Body::ForkReported(fork) | Body::ForkCleared(fork) => Self {
                subject_id: Some(fork.witness.to_string()),
                subject: Some(fork.name.clone()),
                error: matches!(body, Body::ForkReported(_))
                    .then_some("the witness has cosigned events that this log lacks"),
                ..none()
            },
            Body::KeyAdded(added) => about(&added.by, &added.key.fingerprint, Some(added.person.clone())),
            Body::KeysRemoved(removed) => {
                about(&removed.by, &removed.fingerprints.join(" "), Some(removed.person.clone()))
            }
            Body::KeysRehashed(rehashed) => by(&rehashed.by),
            Body::MetricsTokenSet(set) => by(&set.by),

            // Either the call's context has what these say, or only their bodies do.
            Body::Requested(_) | Body::Decided(_) | Body::PurposeStated(_) | Body::Dispatched(_) => none(),
            Body::Started(_) | Body::Stdout(_) | Body::Stderr(_) | Body::TransferOffered(_) => none(),
            Body::Replaced(_) | Body::InputSent(_) | Body::TerminalResized(_) | Body::TakenOver(_) => none(),
            Body::StopRequested(_) | Body::AskedAhead(_) | Body::GroupFormed(_) | Body::TurnCame(_) => none(),
            Body::JobCreated(_) | Body::JobOutput(_) | Body::JobGap(_) | Body::JobCancelRequested(_) => none(),
            Body::JobClosed(_) | Body::GatewayStarted(_) | Body::GatewayStopped(_) => none(),
        }
    }

    fn of_end(finished: &'a Finished) -> Self {
        let (command, file) = (finished.command_end(), finished.file_end());
        let streamed = command.and_then(|end| end.streamed());
        Self {
            error: finished.error.as_ref().map(|error| error.message.as_str()),
            exit_code: command.and_then(|end| end.exit_code),
            signal: command.and_then(|end| end.signal.as_deref()),
            duration_ms: command.map(|end| end.duration_ms),
            bytes: file.map(|end| end.bytes).or(streamed.map(|it| it.bytes)),
            sha256: file.and_then(|end| end.sha256).or(streamed.and_then(|it| it.sha256)),
            ..Self::default()
        }
    }
}
