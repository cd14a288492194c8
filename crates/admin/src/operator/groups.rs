//! The waiting members of a group, shown and decided as one.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};
use sshledger_events::{Action, CallId, Digest, Ground, Status, Tool};
use sshledger_projections::{Call, State};
use sshledger_replay::Timeline;

use super::{Demands, Operator, OperatorError, PendingCall, outlook};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PendingGroup {
    /// Those that wait for a person. Each can also be decided alone.
    pub hosts: Vec<PendingHost>,
    /// Also those that were allowed, refused or decided.
    pub hosts_in_all: usize,
    pub batch_size: Option<u64>,
    pub max_failures: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PendingHost {
    pub call_id: CallId,
    pub connection: String,
    pub host: String,
    pub port: u16,
    pub user: String,
    pub why: String,
    pub grounds: Vec<Ground>,
    pub obstacle: Option<String>,
    #[serde(flatten)]
    pub demands: Demands,
    pub shown: Digest,
    pub request: Digest,
}

/// The groups among `open` whose list of waiting hosts is about to grow. A decision on one would cover hosts that the
/// person has not seen.
pub(super) fn unsettled_groups(state: &State, open: &[Call]) -> HashSet<CallId> {
    let unsettled = |call: &Call| match call.tool {
        tool if tool.has_members() && !state.fleet.milestones(call.id).formed => Some(call.id),
        _ => call.parent.filter(|_| call.status == Status::PurposeRequired),
    };
    open.iter().filter_map(unsettled).collect()
}

impl PendingCall {
    /// Adds a host to a group's card, which then has the grounds and the proposed rules of all its hosts.
    fn join(&mut self, other: Self, host: PendingHost) {
        self.demands.merge(&other.demands);
        self.expires_at = self.expires_at.min(other.expires_at);
        for ground in other.grounds {
            if !self.grounds.contains(&ground) {
                self.grounds.push(ground);
            }
        }
        if self.obstacle != other.obstacle {
            self.obstacle = None;
        }
        // Rules are added for all hosts or for none.
        if self.proposed_rules.is_empty() || other.proposed_rules.is_empty() {
            self.proposed_rules.clear();
        } else {
            for rule in other.proposed_rules {
                let same = self
                    .proposed_rules
                    .iter_mut()
                    .find(|known| (&known.pattern, &known.width) == (&rule.pattern, &rule.width));
                match same {
                    Some(known) => known.connections.extend(rule.connections),
                    None => self.proposed_rules.push(rule),
                }
            }
        }
        if let Some(group) = &mut self.group {
            group.hosts.push(host);
        }
    }
}

impl Operator {
    /// Puts one card in place of those of each group's members, under the group's id.
    pub(super) async fn merge_groups(
        &self,
        cards: Vec<(Option<CallId>, PendingCall)>,
    ) -> Result<Vec<PendingCall>, OperatorError> {
        let (mut merged, mut places) = (Vec::<PendingCall>::new(), HashMap::new());
        let mut plans = HashSet::new();
        for (group, card) in cards {
            let Some(id) = group else {
                merged.push(card);
                continue;
            };
            if plans.contains(&id) {
                continue;
            } else if !places.contains_key(&id)
                && let Some(timeline) = self.gateway.ledger.timeline(id).await?
                && let Action::RunPlan(plan) = &timeline.request.action
            {
                plans.insert(id);
                merged.push(self.plan_card(id, (plan, &timeline), card).await?);
                continue;
            }
            let PendingCall { call_id, port, .. } = card;
            let [connection, host, user, why] =
                [&card.connection, &card.host, &card.user, &card.why].map(String::clone);
            let (grounds, obstacle, demands) = (card.grounds.clone(), card.obstacle.clone(), card.demands.clone());
            let host = PendingHost {
                call_id,
                connection,
                host,
                port,
                user,
                why,
                grounds,
                obstacle,
                demands,
                shown: card.shown,
                request: card.request,
            };
            if let Some(first) = places.get(&id).and_then(|place: &usize| merged.get_mut(*place)) {
                first.join(card, host);
            } else if let Some(Action::ExecuteCommandMultiServer(asked)) =
                self.gateway.ledger.timeline(id).await?.map(|timeline| timeline.request.action)
            {
                let mut guard = self.gateway.ledger.lock();
                let (hosts_in_all, batch_size, max_failures) =
                    (guard.state().fleet.members(id).len(), asked.batch_size, asked.max_failures);
                places.insert(id, merged.len());
                merged.push(PendingCall {
                    call_id: id,
                    tool: Tool::ExecuteCommandMultiServer,
                    agent_waiting: guard.live(id).is_some_and(|live| live.listeners.get() > 0),
                    schedule: Default::default(),
                    group: Some(PendingGroup { hosts: vec![host], hosts_in_all, batch_size, max_failures }),
                    ..card
                });
            }
        }
        for card in &mut merged {
            if let Some(group) = &card.group {
                card.shown = outlook::together(group.hosts.iter().map(|host| host.shown));
            }
        }
        Ok(merged)
    }

    /// The members that wait for a person. None while the group is unsettled.
    pub(super) async fn waiting_members(&self, group: CallId) -> Result<Vec<(Call, Timeline)>, OperatorError> {
        let members = {
            let guard = self.gateway.ledger.lock();
            let open = [Vec::from_iter(guard.open_call(group)), guard.open_members(group)].concat();
            if unsettled_groups(guard.state(), &open).is_empty() { open } else { Vec::new() }
        };
        let mut waiting = Vec::new();
        for call in members.into_iter().filter(Call::is_pending) {
            let timeline = self.gateway.ledger.timeline(call.id).await?;
            waiting.extend(timeline.filter(super::approvals::is_in_time).map(|timeline| (call, timeline)));
        }
        Ok(waiting)
    }
}
