//! What was in force, and what was going on, at an earlier point.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sshledger_events::{AgentId, CallId, JobState, Seq, Setting, SettingValue, Time};
use sshledger_projections::Call;
use sshledger_replay::{Evidence, HistoryRow, Past, Point, Timeline, query::QueryError, state_at, ticket};

use super::InquiryError;
use crate::operator::{BreakGlassView, ConnectionView, HaltView, PersonView, RuleView, ScriptView, WorkSessionView};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PastView {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway: Option<String>,
    pub at: Time,
    /// The latest event by then.
    pub seq: Option<Seq>,
    /// It comes from a bundle that leaves out the rules, and other connections and agents.
    pub partial: bool,
    pub connections: Vec<ConnectionView>,
    pub rules: Vec<RuleView>,
    pub standing_approvals: Vec<ScriptView>,
    pub work_sessions: Vec<WorkSessionView>,
    pub break_glass: Vec<BreakGlassView>,
    pub people: Vec<PersonView>,
    pub agents: Vec<PastAgent>,
    pub settings: BTreeMap<Setting, SettingValue>,
    pub halts: Vec<HaltView>,
    pub open_calls: Vec<HistoryRow>,
    pub jobs: Vec<PastJob>,
}

/// One that was not yet known to have ended.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PastJob {
    pub job_id: CallId,
    pub state: JobState,
    /// The call that started it.
    pub call: HistoryRow,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PastAgent {
    pub id: AgentId,
    pub name: String,
    pub owner: String,
    pub expires_at: Option<Time>,
}

impl PastView {
    pub(super) fn at(evidence: &impl Evidence, point: Point) -> Result<Self, InquiryError> {
        let Past { state, latest } = state_at(evidence, point)?;
        let contents = evidence.bundle().and_then(|bundle| bundle.verification.bundle.as_ref());
        let at = match (point, latest) {
            (Point::Time(time), _) => time,
            (Point::Seq(seq), Some(latest)) if latest.seq < seq && contents.is_none() => {
                return Err(QueryError::PastTheEnd(latest.seq).into());
            }
            (Point::Seq(_), latest) => latest.map(|latest| latest.time).unwrap_or_default(),
        };
        let configuration = &*state.configuration;
        let row = |call: &Call| {
            // It may have been erased since.
            let erasure = evidence.look(|now| now.erasure(call.id))?.filter(|erasure| !erasure.output_only);
            let steps = state.history.steps(call);
            let timeline = erasure.is_none().then(|| Timeline::read(evidence.reader(), &steps)).transpose()?;
            Ok::<_, InquiryError>(HistoryRow::read(
                evidence.reader(),
                (call, &steps),
                timeline.as_ref(),
                erasure.as_deref(),
                configuration,
            )?)
        };
        let open_calls = state.open_calls().map(|call| row(&call));
        let jobs = state.jobs.open().filter(|job| !job.state.has_ended());
        let jobs = jobs.filter_map(|job| Some((job, state.history.get(job.call)?)));
        let jobs = jobs.map(|(job, call)| {
            row(&call).map(|call| PastJob {
                job_id: job.id,
                state: job.state,
                call: call.with_job_under_way(job.state),
            })
        });
        let mut connections: Vec<_> =
            configuration.connections().map(|known| ConnectionView::new(configuration, known)).collect();
        connections.sort_by(|one, other| one.name.cmp(&other.name));
        let rules = configuration.rules_in_force(at);
        let scripts = configuration.scripts.iter().filter(|approved| at < approved.approval.expires_at);
        let work_sessions = configuration.work_sessions.all().filter(|known| known.is_open(at)).map(|known| {
            Ok(WorkSessionView::new(configuration, known, ticket(evidence, configuration, known.session.id)?, at))
        });
        let agents = configuration.agents.values().filter(|known| known.is_active(at)).map(|known| PastAgent {
            id: known.agent.id,
            name: known.agent.name.clone(),
            owner: known.agent.owner.clone(),
            expires_at: known.agent.expires_at,
        });
        let halts = configuration.halts_in_force().map(|halt| HaltView::of(halt, configuration));
        let partial = contents.is_some_and(|contents| {
            !contents.selection.is_whole_gateway() || contents.selection.until.is_some_and(|until| at >= until)
        });
        let settings =
            Setting::ALL.iter().filter(|_| !partial).map(|name| (*name, configuration.settings.value(*name)));
        Ok(Self {
            gateway: evidence.gateway(),
            at,
            seq: latest.map(|latest| latest.seq),
            partial,
            connections,
            rules: rules.map(|rule| RuleView::new(configuration, rule)).collect(),
            people: configuration.people.all().iter().map(|known| PersonView::new(configuration, known)).collect(),
            agents: agents.collect(),
            standing_approvals: scripts.map(|approved| ScriptView::new(configuration, approved)).collect(),
            work_sessions: work_sessions.collect::<Result<_, InquiryError>>()?,
            break_glass: configuration.oversight.open_break_glass(at).map(BreakGlassView::from).collect(),
            settings: settings.collect(),
            halts: halts.collect(),
            open_calls: open_calls.collect::<Result<_, _>>()?,
            jobs: jobs.collect::<Result<_, _>>()?,
        })
    }
}
