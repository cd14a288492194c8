//! The provider through which people sign in.

use axum::routing::post;
use maud::{Markup, html};
use sshledger_admin::{
    operator::{SsoChange, SsoView},
    requests,
};
use sshledger_events::GroupMapping;
use sshledger_identity::Permission;

use crate::{
    Problem, SignedIn,
    pages::{
        Routes,
        fields::Fields,
        parts::{Action, code, input, tag},
        reply::{Outcome, Reply, invalid},
        text,
    },
};

const TEST: Action = Action { label: "Test", path: "/settings/sso/test", confirm: None };
const REMOVE: Action = Action {
    label: "Remove",
    path: "/settings/sso/remove",
    confirm: Some("Everyone who comes through the provider is suspended, with their agents. Go on?"),
};

pub fn routes() -> Routes {
    Routes::new().route("/settings/sso", post(set)).route(TEST.path, post(test)).route(REMOVE.path, post(remove))
}

pub async fn section(who: &SignedIn) -> Result<Markup, Problem> {
    let (sso, changes) =
        (who.list::<SsoView>(requests::ShowSso).await?.pop(), who.operator.may(Permission::Administer));
    let value = |pick: fn(&SsoView) -> String| sso.as_ref().map(pick).unwrap_or_default();
    Ok(html! {
        section {
            div #sso data-live {
                div.row {
                    h2 { "Single sign-on" }
                    @match &sso {
                        None => (tag("plain", "off")),
                        Some(sso) => { (tag("ok", "on")) (code(&sso.issuer)) @if changes { (TEST.on("sso", "the provider")) (REMOVE.on("sso", "the provider")) } }
                    }
                }
                @if let Some(sso) = &sso {
                    p { @for mapping in &sso.groups { (code(mapping)) " " } }
                    @for warning in &sso.warnings { p.notice.warn { (text::line(warning)) } }
                }
            }
            p.muted { "At the provider, register this redirect URI: " (code(&who.operator.gateway().sso_redirect_uri())) }
            @if changes {
                details {
                    summary { "Set the provider" }
                    form.panel method="post" action="/settings/sso" data-send {
                        div.fields {
                            (input("Issuer", "issuer", "https://id.example.com").with(&value(|sso| sso.issuer.clone())).required())
                            (input("Client id", "client-id", "").with(&value(|sso| sso.client_id.clone())).required())
                            (input("Client secret, if it is new", "client-secret", "").secret())
                            (input("The claim that has the groups", "claim", "groups").with(&value(|sso| sso.groups_claim.clone())))
                        }
                        label {
                            "Groups, one on each line"
                            textarea name="groups" rows="4" placeholder="ops=admin\nsre=approver:prod\ndev=member:staging" spellcheck="false" { (value(|sso| sso.groups.join("\n"))) }
                        }
                        button.primary { "Save the provider" }
                    }
                }
            }
        }
    })
}

async fn set(who: SignedIn, fields: Fields) -> Outcome {
    let lines = fields.raw("groups").lines().filter(|line| !line.trim().is_empty());
    let groups: Vec<GroupMapping> = lines
        .map(|line| line.parse().map_err(|error| invalid(format!("{line}: {error}"))))
        .collect::<Result<_, _>>()?;
    let present =
        who.list::<SsoView>(requests::ShowSso).await?.into_iter().filter(|sso| sso.issuer == fields.text("issuer"));
    let present = present.flat_map(|sso| sso.groups).flat_map(|line| line.parse()).map(|old: GroupMapping| old.group);
    let change = SsoChange {
        remove_groups: present.collect(),
        issuer: fields.text("issuer"),
        client_id: fields.filled("client-id"),
        client_secret: fields.secret("client-secret"),
        groups_claim: fields.filled("claim"),
        groups,
        ..SsoChange::default()
    };
    who.ask::<SsoView>(requests::SetSso(change)).await?;
    Ok(Reply::Done("Saved the provider.".into()))
}

async fn test(who: SignedIn) -> Outcome {
    who.ask::<SsoView>(requests::TestSso).await?;
    Ok(Reply::Done("The provider answers, and knows the gateway.".into()))
}

async fn remove(who: SignedIn) -> Outcome {
    who.ask::<()>(requests::RemoveSso).await?;
    Ok(Reply::Done("Single sign-on is off.".into()))
}
