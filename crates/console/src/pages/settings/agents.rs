//! Agents and their tokens.

use axum::routing::post;
use maud::{Markup, html};
use sshledger_admin::{
    clients::{CLIENTS, output_limit_of, registration_of},
    operator::{AgentSpec, AgentView},
    requests,
};
use sshledger_identity::Permission;

use crate::{
    Problem, SignedIn,
    pages::{
        Routes,
        fields::Fields,
        parts,
        parts::{Action, input, select, tag},
        reply::{Outcome, Reply},
    },
};

const ROTATE: Action = Action {
    label: "New token",
    path: "/agents/rotate",
    confirm: Some("The present token stops working at once. Go on?"),
};
const REVOKE: Action = Action {
    label: "Revoke",
    path: "/agents/revoke",
    confirm: Some("End this agent’s access? Its calls and jobs end at once."),
};

pub fn routes() -> Routes {
    Routes::new().route("/agents/add", post(add)).route(ROTATE.path, post(rotate)).route(REVOKE.path, post(revoke))
}

pub async fn section(who: &SignedIn) -> Result<Markup, Problem> {
    let mut agents: Vec<AgentView> = who.list(requests::ListAgents).await?;
    agents.sort_by_key(|agent| agent.state == "revoked");
    let changes = who.operator.may(Permission::OwnAgents);
    let rows = html! {
        @for agent in &agents {
            tr {
                td.wide { a href={ "/history?agent=" (agent.name) } { b { (agent.name) } } " " span.muted { (crate::pages::text::line(agent.client.as_deref().unwrap_or_default())) }
                    @if agent.oauth.is_some() { " " (tag("plain", "OAuth")) }
                    @if let Some(names) = &agent.connections { small { " only on " (names.join(", ")) } } }
                td { (tag(if agent.state == "active" { "ok" } else { "plain" }, &agent.state)) }
                td data-label="owner" { (crate::pages::text::name(&agent.owner)) }
                td.muted data-label="expires" { @match agent.expires_at { Some(at) => (parts::time(at)), None => "never" } }
                td { @if changes && agent.state != "revoked" { div.row { @if agent.oauth.is_none() && !sshledger_events::Agent::is_personal_name(&agent.name) { (ROTATE.on(agent.id, &agent.name)) } (REVOKE.on(agent.id, &agent.name)) } } }
            }
        }
    };
    let people = who.operator.people().into_iter().filter(|person| !person.disabled).map(|person| person.name);
    Ok(html! {
        section #agents {
            h2 { "Agents" }
            div #agent-list data-live {
                @if agents.is_empty() {
                    (parts::empty("No agents yet", html! { "Each MCP client gets an agent of its own, with a token that is shown once." }))
                } @else {
                    (parts::table(&["Name", "State", "Owner", "Expires", ""], rows))
                }
            }
            @if changes {
                details open[agents.is_empty()] {
                    summary { "Add an agent" }
                    form.panel method="post" action="/agents/add" data-send="reset" data-result="result" {
                        div.fields {
                            (input("Agent’s name", "name", "coder").required())
                            (select("Client", "client", Some("Another"), CLIENTS.map(String::from).into_iter(), ""))
                            div #owners data-live { (select("Owner", "owner", None, people, &who.operator.name())) }
                            (input("Expires", "until", "never, or 90d"))
                        }
                        button.primary { "Add the agent" }
                    }
                }
            }
        }
    })
}

async fn add(who: SignedIn, fields: Fields) -> Outcome {
    let client =
        fields.filled("client").filter(|client| CLIENTS.map(String::from).into_iter().any(|known| known == *client));
    let spec = AgentSpec {
        name: fields.text("name"),
        expires_at: fields.future("until")?,
        output_limit: client.as_deref().map(output_limit_of),
        client,
        owner: fields.filled("owner"),
        access: Default::default(),
    };
    Ok(token(&who.ask(requests::AddAgent(spec)).await?))
}

async fn rotate(who: SignedIn, fields: Fields) -> Outcome {
    Ok(token(&who.ask(requests::RotateAgent { name: fields.text("id"), expires_at: None }).await?))
}

async fn revoke(who: SignedIn, fields: Fields) -> Outcome {
    let agent: AgentView = who.ask(requests::RevokeAgent(fields.text("id"))).await?;
    Ok(Reply::Done(format!("Revoked {}. {}", agent.name, agent.warnings.join(" ")).trim_end().into()))
}

fn token(agent: &AgentView) -> Reply {
    Reply::Show(html! {
        div.panel data-once={ "token " (agent.name) } {
            h2 { "The token of " (agent.name) ", shown only now" }
            pre #token .block.secret { (agent.token.as_ref().map_or("", |token| token.expose())) }
            pre.block { (registration_of(agent)) }
            @for warning in &agent.warnings { p.notice.warn { (crate::pages::text::line(warning)) } }
        }
    })
}
