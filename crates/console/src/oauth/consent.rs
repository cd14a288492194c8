//! The page on which a person gives an MCP client an agent.

use std::sync::Arc;

use axum::{Router, http::HeaderMap, response::Response, routing::get};
use maud::{Markup, html};
use reqwest::Url;
use sshledger_admin::{
    Gateway,
    operator::{AgentChange, AgentView},
    requests,
};
use sshledger_events::{OAuthClient, ToolGroup};
use sshledger_http::inbound::is_loopback;
use sshledger_identity::{Permission, is_plain_name};

use super::{AUTHORIZE_PATH, issuer_of, own_url};
use crate::{
    Problem, SignedIn,
    pages::{fields::Fields, parts::hidden, reply::invalid, text},
    sign_in::{leave_for, page},
};

const TITLE: &str = "Connect an agent";
/// The client's part of the form.
const CARRIED: [&str; 7] =
    ["response_type", "client_id", "redirect_uri", "state", "code_challenge", "code_challenge_method", "resource"];
const CHALLENGE_LENGTH: usize = 43;

struct Asked {
    client: OAuthClient,
    destination: Url,
    issuer: String,
    described_by: Option<String>,
}

pub fn routes() -> Router<Arc<Gateway>> {
    Router::new().route(AUTHORIZE_PATH, get(ask).post(answer))
}

/// What is wrong is told to the person. Anyone can register a client, so nothing goes to its address without their word.
async fn read(who: &SignedIn, headers: &HeaderMap, fields: &Fields) -> Result<Asked, Problem> {
    who.operator.require_to("authorize agent", Permission::OwnAgents)?;
    let gateway = who.operator.gateway();
    if fields.raw("response_type") != "code"
        || fields.raw("code_challenge_method") != "S256"
        || fields.raw("code_challenge").len() != CHALLENGE_LENGTH
    {
        return Err(invalid("the client must ask for a code, with PKCE by S256"));
    }
    let own = own_url(gateway, headers);
    let issuer = issuer_of(Some(fields.raw("resource")), &own)
        .ok_or_else(|| invalid(format!("the client wants a token for another resource than {own}/mcp")))?;
    let (id, redirect_uri) = (fields.raw("client_id"), fields.raw("redirect_uri"));
    let client = gateway.identity.client(id, redirect_uri).await.map_err(|error| invalid(error.to_string()))?;
    let destination = client.redirect(redirect_uri).map_err(|error| invalid(error.to_string()))?;
    let name = client.client_name.filter(|name| !name.is_empty()).unwrap_or_else(|| "unnamed".into());
    Ok(Asked {
        client: OAuthClient { id: id.into(), name, redirect_uri: redirect_uri.into() },
        destination,
        issuer,
        described_by: client.described_by,
    })
}

async fn ask(who: SignedIn, headers: HeaderMap, fields: Fields) -> Response {
    match read(&who, &headers, &fields).await {
        Ok(asked) => page(TITLE, None, &form(&who, &asked, &fields, false)),
        Err(problem) => page(TITLE, Some(problem), &html! {}),
    }
}

async fn answer(who: SignedIn, headers: HeaderMap, fields: Fields) -> Response {
    let asked = match read(&who, &headers, &fields).await {
        Ok(asked) => asked,
        Err(problem) => return page(TITLE, Some(problem), &html! {}),
    };
    let outcome = if fields.has("allow") {
        allow(&who, &asked, &fields).await.map(|code| ("code", code))
    } else {
        Ok(("error", "access_denied".into()))
    };
    match outcome {
        Ok(outcome) => {
            let (mut url, state) = (asked.destination, Some(fields.raw("state")).filter(|state| !state.is_empty()));
            url.query_pairs_mut()
                .extend_pairs([outcome, ("iss", asked.issuer)])
                .extend_pairs(state.map(|state| ("state", state)));
            leave_for(&url)
        }
        Err(problem) => page(TITLE, Some(problem), &form(&who, &asked, &fields, true)),
    }
}

async fn allow(who: &SignedIn, asked: &Asked, fields: &Fields) -> Result<String, Problem> {
    let (connections, tools) =
        (if fields.has("all") { Vec::new() } else { fields.all("connection") }, fields.list("tool")?);
    if (connections.is_empty() && !fields.has("all")) || tools.is_empty() {
        return Err(invalid("choose at least one connection and one kind of tool"));
    }
    let access = AgentChange {
        tools: Some(tools),
        requires_work_session: Some(!fields.has("waive")),
        connections: Some(connections),
    };
    let agent =
        who.ask(requests::AuthorizeAgent { name: fields.text("name"), client: asked.client.clone(), access }).await?;
    Ok(who.operator.authorization_code(agent.id, fields.raw("code_challenge"))?)
}

/// `is_filled` says that the fields have the person's own choices. A link cannot make those for them.
fn form(
    who: &SignedIn,
    Asked { client, destination, described_by, .. }: &Asked,
    fields: &Fields,
    is_filled: bool,
) -> Markup {
    let (person, connections) = (who.operator.name(), who.operator.connections());
    let tick = |name: &str, value: &str, label: &str, usual: bool| {
        let checked = if is_filled { fields.all(name).iter().any(|given| given == value) } else { usual };
        html! { label { input type="checkbox" name=(name) value=(value) checked[checked]; (label) } }
    };
    let agents = who
        .operator
        .agents()
        .into_iter()
        .filter(|agent| agent.owner == person && agent.oauth.is_some() && agent.state != "revoked");
    let earlier: Vec<_> = agents.map(|agent| agent.name).collect();
    let name = if is_filled { fields.text("name") } else { proposed_name(who, client) };
    html! {
        p { "A client that calls itself " strong { (text::line(&client.name)) } " asks for an agent that works for " strong { (person) } "." }
        @if let Some(host) = described_by { p { "Its description comes from " strong { (host) } "." } }
        p #destination .notice.warn {
            "The token will go to " strong { (destination.authority()) }
            @if is_loopback(destination) { ", a program on this computer. Any program there can give any name, so go on only if you have just started this one." }
            @else { ". Go on only if you trust that site, and have just asked it to connect." }
        }
        form method="post" action=(AUTHORIZE_PATH) {
            @for name in CARRIED { (hidden(name, fields.raw(name))) }
            label { "The agent’s name" input name="name" value=(name) autocomplete="off" autocapitalize="none" required; }
            @if !earlier.is_empty() { p.muted { "To connect one of yours again, with its history and rules, give its name: " (earlier.join(", ")) "." } }
            fieldset {
                legend { "Connections" }
                @for connection in &connections { (tick("connection", &connection.name, &connection.name, connections.len() == 1)) }
                (tick("all", "yes", "All of yours, also later ones", false))
            }
            fieldset {
                legend { "Tools" }
                @for group in ToolGroup::ALL { (tick("tool", group.name(), meaning(*group), true)) }
            }
            @if who.operator.account().is_ok_and(|account| account.may_waive_work_session) { (tick("waive", "yes", "Let it work without a work session", false)) }
            @else { p.muted { "It will need a work session for commands and files." } }
            div.row {
                button.primary name="allow" value="yes" { "Allow" }
                button name="deny" value="yes" formnovalidate { "Deny" }
            }
        }
    }
}

fn meaning(group: ToolGroup) -> &'static str {
    match group {
        ToolGroup::Exec => "exec: commands and terminals",
        ToolGroup::Files => "files: reading, writing and copying",
        ToolGroup::Jobs => "jobs: commands in the background",
        ToolGroup::Fleet => "fleet: many hosts, scripts and schedules",
    }
}

/// That of this client's agent whose tokens were revoked. Otherwise a free one, so that none in use is replaced by accident.
fn proposed_name(who: &SignedIn, client: &OAuthClient) -> String {
    let words: Vec<_> = client
        .name
        .split(|letter: char| !letter.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .take(2)
        .collect();
    let base = Some(format!("{}-{}", who.operator.name(), words.join("-")).to_ascii_lowercase())
        .filter(|name| is_plain_name(name))
        .unwrap_or("agent".into());
    let agents = who.operator.agents();
    let is_its_own = |agent: &&AgentView| {
        agent.owner == who.operator.name() && agent.oauth.as_ref().is_some_and(|earlier| earlier.name == client.name)
    };
    if let Some(expired) = agents.iter().filter(is_its_own).rfind(|agent| agent.state == "expired") {
        return expired.name.clone();
    }
    let is_free =
        |name: &String| agents.iter().all(|agent| agent.state == "revoked" || !agent.name.eq_ignore_ascii_case(name));
    [base.clone()].into_iter().chain((2..).map(|number| format!("{base}-{number}"))).find(is_free).unwrap_or(base)
}
