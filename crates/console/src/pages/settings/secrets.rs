//! The secrets that agents use by name.

use axum::routing::post;
use maud::{Markup, html};
use sshledger_admin::{
    operator::{GivenSource, SecretName, SecretView},
    requests,
};
use sshledger_events::VaultEntry;
use sshledger_identity::Permission;

use crate::{
    Problem, SignedIn,
    pages::{
        Routes,
        fields::Fields,
        parts::{Action, code, input, table},
        reply::{Outcome, Reply},
        text,
    },
};

const REMOVE: Action = Action {
    label: "Remove",
    path: "/settings/secrets/remove",
    confirm: Some("Remove this secret? Calls that name it will fail."),
};

pub fn routes() -> Routes {
    Routes::new().route("/settings/secrets/set", post(set)).route(REMOVE.path, post(remove))
}

pub async fn section(who: &SignedIn) -> Result<Markup, Problem> {
    let secrets: Vec<SecretView> = who.list(requests::ListSecrets).await?;
    let changes = who.operator.may(Permission::Administer);
    let rows = html! {
        @for secret in &secrets {
            tr {
                td { (code(&secret.name)) }
                td { (text::line(&secret.place())) }
                td { (text::line(&secret.source)) }
                td { @if changes { (REMOVE.on(id(secret), &format!("{} on {}", secret.name, secret.place()))) } }
            }
        }
    };
    Ok(html! {
        section {
            h2 { "Secrets" }
            p.muted { "An agent gives a command one of these by its name, and never sees its value." }
            div #secrets data-live { @if !secrets.is_empty() { (table(&["Name", "On", "Source", ""], rows)) } }
            @if changes {
                details {
                    summary { "Set a secret" }
                    form.panel method="post" action="/settings/secrets/set" data-send="reset" {
                        div.fields {
                            (input("Secret’s name", "name", "db").required())
                            (input("For the connection", "connection", ""))
                            (input("Or for the tag", "tag", ""))
                            (input("Its value, or Vault’s token; never shown again", "value", "").secret().required())
                        }
                        div.fields {
                            (input("Vault’s address, to read it there", "address", "https://…"))
                            (input("Path in Vault", "path", "secret/shop"))
                            (input("Field in Vault", "field", "password"))
                        }
                        button.primary { "Save the secret" }
                    }
                }
            }
        }
    })
}

/// Its name, connection and tag. None of them can hold a slash.
fn id(SecretView { name, connection, tag, .. }: &SecretView) -> String {
    format!("{name}/{}/{}", connection.as_deref().unwrap_or_default(), tag.as_deref().unwrap_or_default())
}

async fn set(who: SignedIn, fields: Fields) -> Outcome {
    let which =
        SecretName { name: fields.text("name"), connection: fields.filled("connection"), tag: fields.filled("tag") };
    let value = fields.raw("value").to_owned().into();
    let source = match ["address", "path", "field"].map(|name| fields.text(name)) {
        given if given.iter().all(String::is_empty) => GivenSource::Value(value),
        [address, path, field] => GivenSource::Vault { entry: VaultEntry { address, path, field }, token: value },
    };
    let set: SecretView = who.ask(requests::SetSecret(which, source)).await?;
    Ok(Reply::Done(format!("Set the secret {} on {}.", set.name, set.place())))
}

async fn remove(who: SignedIn, fields: Fields) -> Outcome {
    let id = fields.text("id");
    let mut parts = id.split('/').map(|part| Some(part.to_owned()).filter(|part| !part.is_empty()));
    let [name, connection, tag] = std::array::from_fn(|_| parts.next().flatten());
    let removed: SecretView =
        who.ask(requests::RemoveSecret(SecretName { name: name.unwrap_or_default(), connection, tag })).await?;
    Ok(Reply::Done(format!("Removed the secret {} from {}.", removed.name, removed.place())))
}
