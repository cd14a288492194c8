//! Seeing a host's key, and trusting the one that was seen.

use maud::{Markup, html};
use sshledger_admin::{
    operator::{ConnectionView, OfferedKey},
    requests,
};
use sshledger_events::HostKey;

use crate::{
    SignedIn,
    pages::{
        fields::Fields,
        parts::{code, fact, hidden},
        reply::{Outcome, Reply},
        text,
    },
};

pub fn panel(view: &ConnectionView, changes: bool) -> Markup {
    html! {
        div.panel {
            div #keys .stack data-live {
                @if view.host_keys.is_empty() {
                    p.notice.warn { "No key is trusted yet, so nothing runs on this host and no credential is sent to it." }
                }
                @for key in &view.host_keys { p { (fingerprint(key)) } }
            }
            @if changes {
                form method="post" action="/connection/key" data-send data-result="offered" {
                    (hidden("id", view.id))
                    button.primary[!view.host_key_trusted] { "Show the key that the host offers" }
                }
                div #offered .result aria-live="polite" {}
            }
        }
    }
}

fn fingerprint(key: &HostKey) -> Markup {
    html! {
        (code(&key.fingerprint)) br;
        small { (text::line(key.key.split(' ').next().unwrap_or_default())) @if key.authority { ", an authority that signs host certificates" } }
    }
}

pub async fn fetch(who: SignedIn, fields: Fields) -> Outcome {
    let OfferedKey { connection, offered } = who.ask(requests::FetchHostKey(fields.text("id"))).await?;
    if connection.host_keys.contains(&offered) {
        return Ok(Reply::Show(html! { p.notice.ok { "The host offers the trusted key." } }));
    }
    let changed = connection.host_key_trusted;
    Ok(Reply::Show(html! {
        form method="post" action="/connection/trust" data-send {
            (hidden("id", connection.id)) (hidden("host", &connection.host)) (hidden("port", connection.port))
            (hidden("key", &offered.key)) (hidden("authority", offered.authority))
            @if changed { p.notice.danger { b { "The key has changed." } " Either the host was set up anew, or someone is in between." } }
            dl.facts {
                @for old in &connection.host_keys { (fact("Until now", Some(fingerprint(old)))) }
                (fact("Offered", Some(fingerprint(&offered))))
            }
            p { "Compare it with what this prints on the host itself:" }
            pre.block { r#"for key in /etc/ssh/ssh_host_*_key.pub; do ssh-keygen -lf "$key"; done"# }
            @if changed {
                label { input type="checkbox" required; "I know why it changed" }
                button.danger { "Trust the new key instead" }
            } @else {
                button.primary { "Trust this key" }
            }
        }
    }))
}

pub async fn trust(who: SignedIn, fields: Fields) -> Outcome {
    // The gateway works out the fingerprint itself.
    let key = HostKey { key: fields.text("key"), fingerprint: String::new(), authority: fields.needed("authority")? };
    let address = (fields.text("host"), fields.needed("port")?);
    let trusted = who.ask(requests::Trust { connection: fields.text("id"), address, keys: vec![key] }).await?;
    Ok(Reply::Go(super::page_of(&trusted)))
}
