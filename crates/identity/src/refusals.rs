//! Recording what was refused. Past a few in a minute, refusals are only counted, so they cannot fill the log.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc, time::Duration};

use parking_lot::Mutex;
use sshledger_events::{ActionRefused, AgentId, Labels, StrangersRefused, Time};
use sshledger_ledger::Entry;
use tokio_util::sync::CancellationToken;

use crate::{Identity, IdentityError, Permission, Principal};

const INTERVAL: Duration = Duration::from_secs(60);
const ADDRESSES_KEPT: usize = 16;
/// A client with a dead token keeps retrying the same thing, so an agent gets one event and then the count.
const EVENTS_PER_AGENT: u32 = 1;
const EVENTS_PER_PERSON: u32 = 20;

#[derive(Default)]
pub(crate) struct Refusals(Mutex<Minute>);

#[derive(Default)]
struct Minute {
    strangers: Option<StrangersRefused>,
    known: BTreeMap<Who, Count>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Who {
    Person(String),
    Agent(AgentId),
    SshClient(AgentId),
}

#[derive(Default)]
struct Count {
    recorded: u32,
    rest: Option<(Labels, ActionRefused)>,
}

impl Identity {
    pub fn count_unauthenticated(&self, address: IpAddr) {
        let mut minute = self.refusals.0.lock();
        let summary = minute.strangers.get_or_insert_with(|| StrangersRefused {
            count: 0,
            since: Time::now(),
            addresses: Vec::new(),
        });
        summary.count += 1;
        let address = address.to_string();
        if summary.addresses.len() < ADDRESSES_KEPT && !summary.addresses.contains(&address) {
            summary.addresses.push(address);
        }
    }

    pub fn record_dead_token(&self, agent: AgentId, why: &str, address: IpAddr) {
        let address = Some(address.to_string());
        let refused = ActionRefused { by: None, action: "use a token".into(), why: why.into(), address, count: 1 };
        self.record_refusal(Who::Agent(agent), Labels { agent: Some(agent), ..Labels::default() }, refused);
    }

    /// What an agent's SSH client asked for, and no call stands for.
    pub fn record_refused_forwarding(&self, agent: AgentId, connection: &str, action: &str, address: IpAddr) {
        let connection = self.ledger.configuration().usable_named(agent, connection).map(|known| known.connection.id);
        let (why, address) = ("the gateway could not record what it carries".into(), Some(address.to_string()));
        let refused = ActionRefused { by: None, action: action.into(), why, address, count: 1 };
        self.record_refusal(
            Who::SshClient(agent),
            Labels { agent: Some(agent), connection, ..Labels::default() },
            refused,
        );
    }

    fn record_refusal(&self, who: Who, labels: Labels, refused: ActionRefused) {
        let most = if matches!(who, Who::Agent(_)) { EVENTS_PER_AGENT } else { EVENTS_PER_PERSON };
        let mut minute = self.refusals.0.lock();
        let counted = minute.known.entry(who).or_default();
        if counted.recorded >= most {
            let count = counted.rest.as_ref().map_or(0, |(_, earlier)| earlier.count) + 1;
            counted.rest = Some((labels, ActionRefused { count, ..refused }));
            return;
        }
        counted.recorded += 1;
        drop(minute);
        // It is refused either way, and a log that has failed says so itself.
        let _ = self.ledger.lock().record(labels, Entry::ActionRefused(refused));
    }

    /// Runs until `closing` fires.
    pub async fn record_counted_refusals(self: Arc<Self>, closing: CancellationToken) {
        while !closing.is_cancelled() {
            closing.run_until_cancelled(tokio::time::sleep(INTERVAL)).await;
            let Minute { strangers, known } = std::mem::take(&mut *self.refusals.0.lock());
            let known = known.into_values().filter_map(|counted| counted.rest);
            let strangers = strangers.map(|summary| (Labels::default(), Entry::StrangersRefused(summary)));
            for (labels, entry) in known.map(|(labels, rest)| (labels, Entry::ActionRefused(rest))).chain(strangers) {
                if self.ledger.lock().record(labels, entry).is_err() {
                    return;
                }
            }
        }
    }
}

impl Principal {
    /// As `require`, and a refusal is recorded.
    pub fn require_to(&self, action: &str, permission: Permission) -> Result<(), IdentityError> {
        self.require(permission).inspect_err(|error| {
            if error.is_a_refusal() {
                self.record_refusal(action, &error.to_string(), Labels::default())
            }
        })
    }

    /// `why` holds nothing that the person typed.
    pub fn record_refusal(&self, action: &str, why: &str, labels: Labels) {
        let address = self.address.map(|address| address.to_string());
        let refused = ActionRefused { by: Some(self.by()), action: action.into(), why: why.into(), address, count: 1 };
        self.identity.record_refusal(Who::Person(self.actor.name.clone()), labels, refused);
    }
}
