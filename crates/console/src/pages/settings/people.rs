//! People, their roles and their sign-in links.

use crate::pages::{
    edit::{Edit, Values},
    reply::invalid,
};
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
                td { @if let Some(why) = &person.suspended { (tag("warn", "suspended")) " " small { (why) } } @else if person.disabled { (tag("danger", "disabled")) } @else { (tag("plain", person.role)) } }
                td data-label="by" { @if person.account.is_some() { "single sign-on" } @else if person.has_password { "password" } @else { "link" } @if person.has_totp { " and TOTP" } }
                td.muted data-label="signed in" { @match person.signed_in_at { Some(at) => (parts::ago(at)), None => "never" } }
                td {
                    @if changes {
                        div.row {
                            a.button.small href={ "/settings?person=" (person.name) "#person" } { "Edit" }
                            @if !person.disabled && person.account.is_none() { (LINK.on(&person.name, &person.name)) }
                            @if person.name == who.operator.name() {
                                a.button.small href="/account" { "Your account" }
                            } @else if !person.disabled {
                                (RESET.on(&person.name, &person.name))
                            }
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
    let values = old.map_or_else(|| Values::default().text("role", Role::Approver), values);
    html! {
        form.panel method="post" action=(if old.is_some() { "/people/edit" } else { "/people/add" }) data-send="reset" data-result="result" {
            div.fields {
                @match old {
                    Some(old) => { (hidden("name", &old.name)) (values.carried()) },
                    None => (input("Person’s name", "name", "").required()),
                }
                (select("Role", "role", None, Role::ALL, values.get("role")))
                (input("Their connections", "connections", "web-1, web-2").with(values.get("connections")))
                (input("And those with tags", "tags", "").with(values.get("tags")))
            }
            (tick("All connections", "all", values.is_ticked("all")))
            (tick("May connect OAuth agents that need no work session", "waive", values.is_ticked("waive")))
            @if old.is_some() { (tick("Disabled, which also revokes their agents for good", "disabled", values.is_ticked("disabled"))) }
            p.muted { "An approver decides calls on their connections. An auditor reads everything and changes nothing. A member owns agents, and sees their calls." }
            button.primary { @if old.is_some() { "Save the person" } @else { "Add the person" } }
        }
    }
}

fn values(person: &PersonView) -> Values {
    // An admin or auditor has them all by their role, which must not outlast it.
    let has_all = person.all_connections && matches!(person.role, Role::Approver | Role::Member);
    Values::default()
        .text("role", person.role)
        .text("connections", person.connections.join(", "))
        .text("tags", person.tags.join(", "))
        .tick("all", has_all)
        .tick("waive", person.may_waive_work_session && person.role != Role::Admin)
        .tick("disabled", person.disabled && person.suspended.is_none())
}

fn change(fields: &Fields, edit: &Edit) -> Result<PersonChange, Problem> {
    let [(add_connections, remove_connections), (add_tags, remove_tags)] =
        ["connections", "tags"].map(|name| edit.words(name));
    let (role, all) = (edit.parsed("role")?, edit.tick("all")?);
    let was_by_role = edit.was("role").parse().is_ok_and(|was| matches!(was, Role::Admin | Role::Auditor));
    Ok(PersonChange {
        all_connections: if role.is_some() && was_by_role { Some(fields.has("all")) } else { all },
        role,
        add_connections,
        remove_connections,
        add_tags,
        remove_tags,
        disabled: edit.tick("disabled")?,
        password: None,
        sso_subject: None,
        may_waive_work_session: edit.tick("waive")?,
    })
}

async fn add(who: SignedIn, fields: Fields) -> Outcome {
    who.operator.require_to("add person", Permission::Administer)?;
    let change = change(&fields, &Edit::of_new(&fields))?;
    let person: PersonView = who.ask(requests::AddPerson(fields.text("name"), change)).await?;
    Ok(show_link(&person.name, person.url))
}

async fn edit(who: SignedIn, fields: Fields) -> Outcome {
    who.operator.require_to("edit person", Permission::Administer)?;
    let people: Vec<PersonView> = who.list(requests::ListPeople).await?;
    let present = people.iter().find(|person| person.name == fields.text("name")).map(values);
    let change = change(&fields, &Edit::of(&fields, present.unwrap_or_default())?)?;
    who.ask::<PersonView>(requests::EditPerson(fields.text("name"), change)).await?;
    Ok(Reply::Go("/settings".into()))
}

async fn link(who: SignedIn, fields: Fields) -> Outcome {
    let link: LinkView = who.ask(requests::IssueLink(Some(fields.text("id")))).await?;
    Ok(show_link(&link.name.unwrap_or_default(), Some(link.url)))
}

async fn reset(who: SignedIn, fields: Fields) -> Outcome {
    who.operator.require_to("reset person", Permission::Administer)?;
    // It ends their sign-ins, so this page could not show them the link.
    if fields.text("id").eq_ignore_ascii_case(&who.operator.name()) {
        return Err(invalid("change your own password and TOTP on your account’s page").into());
    }
    let person: PersonView = who.ask(requests::ResetPerson(fields.text("id"))).await?;
    Ok(show_link(&person.name, person.url))
}

fn show_link(name: &str, url: Option<Secret>) -> Reply {
    let Some(url) = url else {
        return Reply::Done(format!("{name} signs in through the provider, and needs no link."));
    };
    Reply::Show(html! {
        div.panel data-once={ "link " (name) } {
            h2 { "The sign-in link of " (name) ", shown only now" }
            pre #link .block.secret { (url.expose()) }
            p.muted { "It works once. Send it to them by a way that you trust." }
        }
    })
}
