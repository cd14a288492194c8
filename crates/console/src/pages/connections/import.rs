//! Taking in the hosts of an SSH config or an `.axle` file.

use axum::response::Response;
use maud::html;
use sshledger_admin::{
    import::read_upload,
    operator::{ImportOutcome, ImportResult},
    requests,
};
use sshledger_identity::Permission;
use sshledger_ledger::blocking;

use super::form;
use crate::{
    Problem, SignedIn,
    layout::Section,
    pages::{
        fields::Fields,
        framed, parts,
        parts::{input, tag},
        reply::{Outcome, Reply, invalid},
        text,
    },
};

pub async fn show(who: SignedIn) -> Response {
    let content = html! {
        h1 { "Import connections" }
        form.panel.narrow method="post" action="/connection/import" data-send data-result="result" {
            label { "An OpenSSH client config, or an .axle file" textarea name="text" rows="8" required spellcheck="false" autocomplete="off" placeholder="Host web-1\n  HostName 192.0.2.10\n  User deploy" {} }
            div.fields { label { "Or choose the file" input type="file" data-into="text"; } (input("Tags for the new connections", "tags", "")) }
            (form::login_fields(Some("Nothing yet"), &[form::KEY, form::PASSWORD, form::AGENT]))
            p.muted { "Key files that it names are not read here. " code { "sshledger connection import" } " reads those too, and follows Include and Match." }
            button.primary { "Import" }
        }
        div #result .result aria-live="polite" {}
    };
    let content = who.operator.require_to("import connections", Permission::Administer).map(|()| content);
    framed(&who, Section::Connections, "Import connections", content.map_err(Problem::from))
}

pub async fn import(who: SignedIn, fields: Fields) -> Outcome {
    who.operator.require_to("import connections", Permission::Administer)?;
    let (text, login) = (fields.text("text"), form::login(&fields)?);
    let read = blocking(move || read_upload(&text)).await;
    let (mut hosts, skipped) = read.map_err(|error| invalid(format!("that cannot be imported: {error:#}")))?;
    if hosts.is_empty() && skipped.is_empty() {
        return Err(invalid("that names no host").into());
    }
    for host in &mut hosts {
        host.tags = fields.words("tags");
        if host.login.is_none() {
            host.login.clone_from(&login);
            host.certificate = form::certificate(&fields);
        }
    }
    let results: Vec<ImportResult> = who.list(requests::ImportConnections(hosts)).await?;
    let rows = html! {
        @for result in results.iter().chain(&skipped) {
            @let is_skipped = result.outcome == ImportOutcome::Skipped;
            tr {
                td { (tag(if is_skipped { "warn" } else { "ok" }, result.outcome.word())) }
                td.wide {
                    @if is_skipped { (text::short(&result.name)) } @else { a href={ "/connections/" (result.name) } { (result.name) } }
                    @for note in &result.notes { small { (text::prose(note)) } }
                }
                td data-label="login" { @if let Some(login) = &result.login { (login) } }
                td { @if result.host_key_trusted { (tag("ok", "trusted")) } @else if !is_skipped { (tag("warn", "not trusted")) } }
            }
        }
    };
    Ok(Reply::Show(parts::table(&["Outcome", "Name", "Login", "Host key"], rows)))
}
