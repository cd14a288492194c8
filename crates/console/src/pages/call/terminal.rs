//! A terminal on its call's page: its screen, what waits to be typed there, and a person's own typing.

use maud::{Markup, html};
use sshledger_admin::{
    human::for_a_person,
    operator::{OwnCall, PendingCall},
    requests,
};
use sshledger_events::{CallId, Kind, Status, TakenOver};
use sshledger_identity::Permission;
use sshledger_replay::query::show::CallRecord;

use super::{output, timeline::body_of};
use crate::{
    Problem, SignedIn,
    pages::{
        fields::Fields,
        live::card::card,
        parts::{hidden, input},
        reply::{Outcome, Reply},
        text,
    },
};

pub const TAKE_PATH: &str = "/terminal/take";
pub const TYPE_PATH: &str = "/terminal/type";
/// The keys that a line of text cannot hold.
const KEYS: [(&str, &str); 5] =
    [("Ctrl-C", "\x03"), ("Ctrl-D", "\x04"), ("Esc", "\x1b"), ("Up", "\x1b[A"), ("Down", "\x1b[B")];

pub async fn section(who: &SignedIn, CallRecord { call, events, .. }: &CallRecord) -> Result<Markup, Problem> {
    let (id, is_open) = (call.call_id, call.status == Status::Running);
    let waiting: Vec<PendingCall> = if is_open { who.list(requests::ListPending).await? } else { Vec::new() };
    let taker = body_of::<TakenOver>(events, Kind::TakenOver).filter(|taken| is_open && !taken.handed_back);
    let types = is_open && who.operator.may(Permission::Decide);
    Ok(html! {
        section #terminal {
            div.heading {
                h2 { "Terminal" }
                @if types {
                    form method="post" action=(TAKE_PATH) data-send {
                        (hidden("id", id))
                        @if taker.is_some() { (hidden("back", "yes")) button.primary { "Hand back" } } @else { button { "Take over" } }
                    }
                }
            }
            (output::screen(id))
            @if let Some(taken) = &taker { p.notice { (text::name(&taken.by.name)) " has taken it over, so " (call.agent) " cannot type." } }
            @if types && taker.is_some() { (keyboard(id)) }
            @for send in waiting.iter().filter(|send| send.terminal == Some(id)) { (card(send, &who.operator)) }
        }
    })
}

fn keyboard(id: CallId) -> Markup {
    html! {
        div #keyboard .columns data-keep {
            form.panel method="post" action=(TYPE_PATH) data-send="reset" {
                (hidden("id", id))
                (input("Text, which is recorded", "text", ""))
                div.row {
                    button.primary name="key" value="Enter" { "Type with Enter" }
                    button name="key" value="" { "Without" }
                    @for (name, _) in KEYS { button.small name="key" value=(name) { (name) } }
                }
            }
            form.panel method="post" action=(TYPE_PATH) data-send="reset" {
                (hidden("id", id))
                (input("A password, for a prompt that you trust. It is not recorded", "password", "").secret().required())
                button.primary { "Type the password" }
            }
        }
    }
}

pub async fn take(who: SignedIn, fields: Fields) -> Outcome {
    let hand_back = fields.has("back");
    who.ask::<CallId>(requests::TakeOver { call: fields.text("id"), hand_back }).await?;
    Ok(Reply::Done(if hand_back { "Handed back." } else { "The agent cannot type until you hand it back." }.into()))
}

pub async fn type_in(who: SignedIn, fields: Fields) -> Outcome {
    let key = KEYS.into_iter().chain([("Enter", "\n")]).find(|(name, _)| *name == fields.raw("key"));
    let keys = format!("{}{}", fields.raw("text"), key.map_or("", |(_, key)| key));
    let typed: OwnCall =
        who.ask(requests::TypeIn { call: fields.text("id"), keys, password: fields.secret("password") }).await?;
    Ok(match (typed.status, typed.error) {
        (Status::Done, _) => Reply::Done("Typed.".into()),
        (Status::AwaitingApproval, _) => Reply::Partly("It is typed once its card below is approved.".into()),
        (_, error) => Reply::Partly(for_a_person(&error.unwrap_or_default()).to_string()),
    })
}
