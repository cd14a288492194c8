//! `state`.

use sshledger_admin::{
    address::address,
    human::HumanError,
    inquiry::PastView,
    operator::{ConnectionView, HaltView, PersonView, WorkSessionView},
    requests::inquiries,
};
use sshledger_replay::{HistoryRow, Point};

use super::{
    Context, history, output,
    output::{fields, or_blank},
    rule, script, when,
};

#[derive(clap::Args)]
pub struct State {
    /// A time, a date, an age such as 2h, or the number of an event, which has then just happened
    #[arg(long, value_name = "WHEN|SEQ", value_parser = point, default_value = "0s", hide_default_value = true)]
    at: Point,
}

fn point(text: &str) -> Result<Point, HumanError> {
    text.trim().parse().map(Point::Seq).or_else(|_| when::past(text).map(Point::Time))
}

impl State {
    pub(super) fn run(self, Context { door, out }: &Context) -> anyhow::Result<()> {
        Ok(door.stream(inquiries::State(self.at), |past| out.show(&past, describe))?)
    }
}

fn describe(past: &PastView) -> String {
    let after = past.seq.map_or("before the first event".into(), |seq| format!("after event {seq}"));
    let partial = past.partial.then_some("the bundle holds only a part of the configuration of that time");
    let mut lines = vec![
        ("gateway", or_blank(past.gateway.as_ref())),
        ("at", format!("{}, {after}", past.at)),
        ("PARTIAL", or_blank(partial)),
    ];
    lines.extend(past.halts.iter().map(|halt| ("HALTED", halted(halt))));
    for connection in &past.connections {
        lines.push(("connection", described(connection)));
        lines.extend(connection.host_keys.iter().map(|key| ("", format!("  trusts {}", key.fingerprint))));
    }
    lines.extend(past.rules.iter().map(|view| ("rule", rule::describe(view).trim_start_matches("rule ").to_owned())));
    let scripts = past.standing_approvals.iter().map(script::describe);
    lines.extend(scripts.map(|text| ("script", text)));
    lines.extend(past.work_sessions.iter().map(|session| ("work", work_session(session))));
    let people = past.people.iter().filter(|person| !person.disabled);
    lines.extend(people.map(|person| ("person", format!("{}, {}, {}", person.name, person.role, hosts_of(person)))));
    let glass = past.break_glass.iter();
    lines.extend(
        glass.map(|it| ("BREAK-GLASS", format!("{} until {}: {}", it.by, output::time(it.expires_at), it.reason))),
    );
    lines.extend(past.agents.iter().map(|agent| ("agent", format!("{}, owned by {}", agent.name, agent.owner))));
    let calls = past.open_calls.iter();
    lines.extend(calls.map(|call| ("open call", format!("{}  {}  {}", call.call_id, call.status, doing(call)))));
    lines.extend(past.jobs.iter().map(|job| ("job", format!("{}  {}  {}", job.job_id, job.state, doing(&job.call)))));
    fields(lines)
}

fn doing(call: &HistoryRow) -> String {
    format!("{}  {}  {}", call.agent, or_blank(call.connection.as_ref()), output::shortened(&history::command(call)))
}

fn described(connection: &ConnectionView) -> String {
    let ConnectionView { name, user, host, port, mode, sudo, .. } = connection;
    let trust = if connection.host_key_trusted { "" } else { ", no trusted key" };
    let tags = connection.tags.iter().map(|tag| format!(", tag {tag}"));
    let way = connection
        .jump
        .iter()
        .map(|jump| format!(", through {jump}"))
        .chain(connection.personal.then(|| ", personal logins".into()));
    let more: String =
        way.chain(tags).chain(connection.safeguards.names().into_iter().map(|name| format!(", {name}"))).collect();
    format!("{name}: {}, mode {mode}, sudo {sudo}{more}{trust}", address(user, host, *port))
}

fn hosts_of(person: &PersonView) -> String {
    let given: Vec<_> =
        person.connections.iter().cloned().chain(person.tags.iter().map(|tag| format!("tag {tag}"))).collect();
    match &given[..] {
        _ if person.all_connections => "on all connections".into(),
        [] => "on no connection".into(),
        given => format!("on {}", given.join(", ")),
    }
}

fn work_session(session: &WorkSessionView) -> String {
    let WorkSessionView { id, description, agent, connections, sudo_patterns, expires_at, .. } = session;
    let (agent, until) = (agent.as_deref().unwrap_or("any agent"), output::time(*expires_at));
    let patterns: String = sudo_patterns.iter().map(|pattern| format!(", allows `{pattern}`")).collect();
    format!("session {id} ({description}): {agent} on {} until {until}{patterns}", connections.join(", "))
}

fn halted(HaltView { agent, connection }: &HaltView) -> String {
    format!("{} on {}", agent.as_deref().unwrap_or("all agents"), connection.as_deref().unwrap_or("all connections"))
}
