//! People, their roles and their sign-in links.

use axum::routing::post;
use maud::{Markup, html};
use sshledger_admin::{
    operator::{LinkView, PersonChange, PersonView},
    requests,
};
use sshledger_events::Role;
use sshledger_identity::Permission;
use sshledger_ledger::Secret;

use crate::{
    Problem, SignedIn,
    pages::{
        Routes,
        fields::Fields,
        parts,
        parts::{Action, hidden, input, select, tag, tick},
        reply::{Outcome, Reply},
    },
};

const LINK: Action = Action { label: "Sign-in link", path: "/people/link", confirm: None };
const RESET: Action = Action {
    label: "Reset",
    path: "/people/reset",
    confirm: Some("Forget this person’s password and TOTP, and make them a new link?"),
};

pub fn routes() -> Routes {
    Routes::new()
        .route("/people/add", post(add))
        .route("/people/edit", post(edit))
        .route(LINK.path, post(link))
        .route(RESET.path, post(reset))
}

pub async fn section(who: &SignedIn, query: &Fields) -> Result<Markup, Problem> {
    let people: Vec<PersonView> = who.list(requests::ListPeople).await?;
    let changes = who.operator.may(Permission::Administer);
    let edited = people.iter().find(|person| person.name == query.text("person"));
    let rows = html! {
        @for person in &people {
            tr {
                td.wide { b { (person.name) } " " span.muted { (reach(person)) } }
                td { @if person.disabled { (tag("danger", "disabled")) } @else { (tag("plain", person.role)) } }
                td data-label="by" { @if person.has_password { "password" } @else { "link" } @if person.has_totp { " and TOTP" } }
                td.muted data-label="signed in" { @match person.signed_in_at { Some(at) => (parts::ago(at)), None => "never" } }
                td {
                    @if changes {
                        div.row {
                            a.button.small href={ "/settings?person=" (person.name) "#person" } { "Edit" }
                            @if !person.disabled { (LINK.on(&person.name)) (RESET.on(&person.name)) }
                        }
                    }
                }
            }
        }
    };
    Ok(html! {
        section {
            h2 { "People" }
            div #people data-live { (parts::table(&["Name", "Role", "Signs in by", "Last sign-in", ""], rows)) }
            @if changes {
                details #person open[edited.is_some()] {
                    summary { @match edited { Some(person) => { "Change " (person.name) }, None => "Add a person" } }
                    (form(edited))
                }
            }
        }
    })
}

fn reach(person: &PersonView) -> String {
    let given: Vec<_> =
        person.connections.iter().cloned().chain(person.tags.iter().map(|tag| format!("tag {tag}"))).collect();
    match given.is_empty() {
        _ if person.all_connections => "all connections".into(),
        true => "no connections".into(),
        false => given.join(", "),
    }
}

fn form(old: Option<&PersonView>) -> Markup {
    let (connections, tags) = old.map(|old| (old.connections.join(", "), old.tags.join(", "))).unwrap_or_default();
    // An admin or auditor has them all by their role, which must not outlast it.
    let has_all = old.is_some_and(|old| old.all_connections && matches!(old.role, Role::Approver | Role::Member));
    html! {
        form.panel method="post" action=(if old.is_some() { "/people/edit" } else { "/people/add" }) data-send="reset" data-result="result" {
            div.fields {
                @match old {
                    Some(old) => { (hidden("name", &old.name)) (hidden("old-connections", &connections)) (hidden("old-tags", &tags)) },
                    None => (input("Person’s name", "name", "").required()),
                }
                (select("Role", "role", None, Role::ALL, old.map_or(Role::Approver, |old| old.role).name()))
                (input("Their connections", "connections", "web-1, web-2").with(&connections))
                (input("And those with tags", "tags", "").with(&tags))
            }
            (tick("All connections", "all", has_all))
            @if let Some(old) = old { (tick("Disabled, which also revokes their agents for good", "disabled", old.disabled)) }
            p.muted { "An approver decides calls on their connections. An auditor reads everything and changes nothing. A member owns agents, and sees their calls." }
            button.primary { @if old.is_some() { "Save the person" } @else { "Add the person" } }
        }
    }
}

fn change(fields: &Fields) -> Result<PersonChange, Problem> {
    let (connections, tags) = (fields.words("connections"), fields.words("tags"));
    let gone = |field, kept: &[String]| {
        fields.words(field).into_iter().filter(|old| !kept.iter().any(|name| name.eq_ignore_ascii_case(old))).collect()
    };
    Ok(PersonChange {
        role: fields.parsed("role")?,
        all_connections: Some(fields.has("all")),
        remove_connections: gone("old-connections", &connections),
        add_connections: connections,
        remove_tags: gone("old-tags", &tags),
        add_tags: tags,
        disabled: Some(fields.has("disabled")),
        password: None,
    })
}

async fn add(who: SignedIn, fields: Fields) -> Outcome {
    let person: PersonView = who.ask(requests::AddPerson(fields.text("name"), change(&fields)?)).await?;
    Ok(show_link(&person.name, person.url))
}

async fn edit(who: SignedIn, fields: Fields) -> Outcome {
    who.ask::<PersonView>(requests::EditPerson(fields.text("name"), change(&fields)?)).await?;
    Ok(Reply::Go("/settings".into()))
}

async fn link(who: SignedIn, fields: Fields) -> Outcome {
    let link: LinkView = who.ask(requests::IssueLink(Some(fields.text("id")))).await?;
    Ok(show_link(&link.name.unwrap_or_default(), Some(link.url)))
}

async fn reset(who: SignedIn, fields: Fields) -> Outcome {
    let person: PersonView = who.ask(requests::ResetPerson(fields.text("id"))).await?;
    Ok(show_link(&person.name, person.url))
}

fn show_link(name: &str, url: Option<Secret>) -> Reply {
    Reply::Show(html! {
        div.panel {
            h2 { "The sign-in link of " (name) ", shown only now" }
            pre #link .block.secret { (url.as_ref().map_or("", Secret::expose)) }
            p.muted { "It works once. Send it to them by a way that you trust." }
        }
    })
}
