//! Keeping a whole answer within a limit. It is read again with less room, so its offsets stay true.

use serde::Serialize;
use serde_json::Value;
use sshledger_events::{AgentId, CallId};

use crate::{Answer, CallError, Engine, answer::Detail, excerpt::add_readable_text};

/// With less than this, paging would hardly get on.
const LEAST_OUTPUT_BYTES: usize = 256;

/// The part of a result that a door wants.
#[derive(Clone, Copy)]
pub struct Portion {
    /// The most that the door can carry of encoded output.
    pub json_bytes: usize,
    /// The most for the whole answer as JSON. The agent's own limit holds too.
    pub whole_bytes: Option<usize>,
    /// Where its list of connections, commands, hosts or steps begins.
    pub first_entry: usize,
}

impl Portion {
    pub fn within(json_bytes: usize) -> Self {
        Self { json_bytes, whole_bytes: None, first_entry: 0 }
    }
}

/// How much one result may hold.
#[derive(Clone, Copy)]
pub(crate) struct Budget {
    pub bytes: u64,
    /// The same output once it is encoded, which is what a transport limits.
    pub json_bytes: usize,
    pub first_entry: usize,
}

impl Budget {
    pub fn at_most(self, bytes: Option<u64>) -> Self {
        Self { bytes: self.bytes.min(bytes.unwrap_or(u64::MAX)), ..self }
    }

    /// The entries from the first that is wanted, as many as fit and at least one, and where the rest begin.
    pub fn page<T: Serialize>(self, mut entries: Vec<T>) -> (Vec<T>, Option<usize>) {
        let mut entries = entries.split_off(self.first_entry.min(entries.len()));
        let mut used = 0;
        let overflows = |entry: &T| {
            used += json_size(entry) + 1;
            used > self.json_bytes
        };
        let end = entries.iter().position(overflows).map(|end| end.max(1)).filter(|end| *end < entries.len());
        entries.truncate(end.unwrap_or(usize::MAX));
        (entries, end.map(|end| self.first_entry + end))
    }
}

pub(crate) fn json_size(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |json| json.len())
}

impl Engine {
    pub async fn answer(&self, agent: AgentId, call: Result<CallId, CallError>, mut portion: Portion) -> Answer {
        let own_limit = self.ledger.configuration().agents.get(&agent).and_then(|known| known.agent.output_limit);
        let own_limit = own_limit.and_then(|limit| usize::try_from(limit).ok());
        let Some(limit) = own_limit.into_iter().chain(portion.whole_bytes).min() else {
            return self.answer_once(agent, call, portion).await;
        };
        portion.json_bytes = portion.json_bytes.min(limit);
        let mut least_cut = LEAST_OUTPUT_BYTES;
        loop {
            let answer = self.answer_once(agent, call.clone(), portion).await;
            let excess = json_size(&answer.to_json()).saturating_sub(limit);
            // A transfer's secret is given out once.
            let is_an_offer = !answer.status.is_final() && matches!(answer.detail, Some(Detail::File(_)));
            if excess == 0 || is_an_offer || answer.detail.is_none() || portion.json_bytes <= LEAST_OUTPUT_BYTES {
                return answer;
            }
            let cut = excess.max(least_cut).min(portion.json_bytes / 2);
            portion.json_bytes = (portion.json_bytes - cut).max(LEAST_OUTPUT_BYTES);
            least_cut = least_cut.saturating_mul(2);
        }
    }
}

impl Answer {
    pub fn to_json(&self) -> Value {
        let mut json = serde_json::to_value(self).unwrap_or_default();
        add_readable_text(&mut json);
        json
    }

    /// Says how to get the entries that did not fit.
    pub(crate) fn continue_at(&mut self, next_offset: Option<usize>, tool: &str) {
        self.next_offset = next_offset;
        if next_offset.is_some() {
            let more = format!("The list goes on: call {tool} with nextOffset as offset.");
            self.hint = Some(self.hint.take().map_or(more.clone(), |hint| format!("{hint} {more}")));
        }
    }
}
