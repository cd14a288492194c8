//! A person's passkeys and SSH keys, on their account page.

use axum::{http::HeaderMap, routing::post};
use maud::{Markup, html};
use serde_json::json;
use sshledger_admin::{
    operator::{KeysView, NewPersonalKey, PersonView},
    requests,
};
use sshledger_signing::{KeyChange, Namespace, new_passkey, personal_key};

use super::{
    Routes,
    fields::Fields,
    parts::{Action, code, input, tag},
    reply::{Outcome, Reply, invalid},
};
use crate::{SignedIn, account::current_password, passkey, sign_in::code_field, signed_in::ACCOUNT_PATH};

const REMOVE: Action = Action { label: "Remove", path: "/account/keys/remove", confirm: Some("Remove this key?") };

pub fn routes() -> Routes {
    Routes::new().route("/account/keys/add", post(add)).route(REMOVE.path, post(remove))
}

pub fn section(person: &PersonView) -> Markup {
    let passkeys: Vec<_> = person.keys.iter().filter_map(|key| key.passkey.as_deref()).collect();
    html! {
        section.panel #keys {
            h2 { "Passkeys and keys" }
            p { "Once you have one, you sign each approval with it, so that no one can approve in your name. A passkey also signs you in." }
            @for key in &person.keys {
                div.heading {
                    p { (tag("plain", if key.passkey.is_some() { "passkey" } else { "SSH key" })) " " (code(&key.fingerprint)) }
                    (REMOVE.on(&key.fingerprint, &key.fingerprint))
                }
            }
            div #key-result .result {}
            form #new-passkey method="post" action="/account/keys/add" data-send data-result="key-result"
                data-creates=(json!({"id": person.id, "name": person.name, "passkeys": passkeys})) {
                (current_password(person))
                @if person.has_totp { (code_field("TOTP code", true)) }
                button { "Add a passkey" }
            }
            details {
                summary { "Add an SSH key" }
                form method="post" action="/account/keys/add" data-send data-result="key-result" {
                    (input("The text of its .pub file", "key", "ssh-ed25519 AAAA…").required())
                    button { "Add the key" }
                }
            }
        }
    }
}

fn has_passkey(view: &KeysView) -> bool {
    view.keys.iter().any(|key| key.passkey.is_some())
}

async fn add(who: SignedIn, headers: HeaderMap, fields: Fields) -> Outcome {
    let view: KeysView = who.ask(requests::ShowKeys(who.operator.name())).await?;
    let key = match fields.filled("passkey") {
        Some(id) => new_passkey(&id, &fields.text("key"), &passkey::site(&headers)),
        None => personal_key(fields.raw("key"), None),
    };
    let key = key.map_err(|error| invalid(error.to_string()))?;
    let signature = passkey::signature(Namespace::Key, &fields, &view.keys, &headers)?;
    if signature.is_none() && has_passkey(&view) {
        return Ok(Reply::Sign(passkey::request(
            Namespace::Key,
            &view.statement(&KeyChange::Add(&key)),
            &view.keys,
            json!({}),
        )));
    } else if signature.is_none() && !view.keys.is_empty() {
        let id = key.passkey.map(|id| format!(" --passkey {id}")).unwrap_or_default();
        let command = format!("sshledger user key add {} '{}'{id} --sign-with KEY", view.person, key.key);
        return Ok(Reply::Show(
            html! { p.notice.warn { "One of your SSH keys must sign for this. To finish, run: " (code(&command)) } },
        ));
    }
    let (password, code) = (fields.secret("password"), fields.secret("code"));
    let new = NewPersonalKey { key: key.key, passkey: key.passkey, signature, password, code };
    who.ask::<KeysView>(requests::AddKey(view.person, new)).await?;
    Ok(Reply::Go(format!("{ACCOUNT_PATH}#keys")))
}

async fn remove(who: SignedIn, headers: HeaderMap, fields: Fields) -> Outcome {
    let view: KeysView = who.ask(requests::ShowKeys(who.operator.name())).await?;
    let key = view.find(&fields.text("id"))?.fingerprint.clone();
    let signature = passkey::signature(Namespace::Key, &fields, &view.keys, &headers)?;
    if signature.is_none() && has_passkey(&view) {
        return Ok(Reply::Sign(passkey::request(
            Namespace::Key,
            &view.statement(&KeyChange::Remove(&key)),
            &view.keys,
            json!({}),
        )));
    } else if signature.is_none() {
        return Ok(Reply::Partly(format!("Run: sshledger user key remove {} {key} --sign-with KEY", view.person)));
    }
    who.ask::<KeysView>(requests::RemoveKey { name: view.person, key, signature }).await?;
    Ok(Reply::Go(format!("{ACCOUNT_PATH}#keys")))
}
