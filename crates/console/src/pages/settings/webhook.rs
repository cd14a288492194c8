//! The webhook to which waiting requests are announced.

use crate::pages::parts::{Action, ago};
use maud::{Markup, html};
use sshledger_admin::operator::Delivery;
use sshledger_admin::{operator::WebhookView, requests};
use sshledger_events::NoticeFormat;
use sshledger_identity::Permission;

use crate::{
    Problem, SignedIn,
    pages::{
        fields::Fields,
        parts::{input, select, tag},
        reply::{Outcome, Reply},
    },
};

pub const TEST: Action = Action { label: "Send a test", path: "/settings/webhook/test", confirm: None };

pub async fn section(who: &SignedIn) -> Result<Markup, Problem> {
    let WebhookView { format, last } = who.ask(requests::ShowWebhook).await?;
    Ok(html! {
        section {
            div #webhook .row data-live="beat" {
                h2 { "Webhook" }
                @match (format, &last) {
                    (None, _) => (tag("plain", "off")),
                    (Some(format), None) => { (tag("plain", format!("on, as {format}"))) span.muted { "Nothing has been sent since it was set or the gateway started." } },
                    (Some(format), Some(Delivery { at, error: None })) => { (tag("ok", format!("on, as {format}"))) span.muted { "Last sent " (ago(*at)) "." } },
                    (Some(_), Some(Delivery { at, error: Some(error) })) => { (tag("danger", "failing")) span { "When last tried, " (ago(*at)) ", " (error) "." } },
                }
                @if format.is_some() && who.operator.may(Permission::Administer) { (TEST.on("webhook", "")) }
            }
            p.muted { "Announces each waiting request in a chat, with its command and a link to its card." }
            @if who.operator.may(Permission::Administer) {
                details {
                    summary { "Set the webhook" }
                    form.panel method="post" action="/settings/webhook" data-send="reset" {
                        div.fields {
                            (input("Its URL, which is never shown again", "url", "https://…").secret().required())
                            (select("Format", "format", None, NoticeFormat::ALL, format.unwrap_or(NoticeFormat::Slack).name()))
                        }
                        div.row { button.primary { "Save the webhook" } button.danger name="remove" value="yes" formnovalidate { "Turn it off" } }
                    }
                }
            }
        }
    })
}

pub async fn set(who: SignedIn, fields: Fields) -> Outcome {
    let given = if fields.has("remove") { None } else { Some((fields.text("url").into(), fields.needed("format")?)) };
    let webhook: WebhookView = who.ask(requests::SetWebhook(given)).await?;
    Ok(Reply::Done(if webhook.format.is_some() { "Saved the webhook." } else { "The webhook is off." }.into()))
}

pub async fn test(who: SignedIn) -> Outcome {
    who.ask::<WebhookView>(requests::TestWebhook).await?;
    Ok(Reply::Done("The webhook took the test.".into()))
}
