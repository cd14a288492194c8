//! Settings: agents, people, single sign-on, secrets, the webhook and limits.

mod agents;
mod meanings;
mod people;
mod secrets;
mod sso;
mod webhook;

use super::edit::{Edit, Values};
use axum::{
    response::Response,
    routing::{get, post},
};
use maud::{Markup, html};
use sshledger_admin::{
    operator::{Consent, SettingView},
    requests,
};
use sshledger_events::SettingValue;
use sshledger_identity::Permission;
use sshledger_projections::{Limit, Unit};

use super::{
    Problem, Routes, Section, SignedIn,
    fields::Fields,
    framed, parts,
    reply::{Outcome, Reply},
    text,
};

pub fn routes() -> Routes {
    Routes::new()
        .route("/settings", get(show))
        .route("/settings/set", post(set))
        .route("/settings/webhook", post(webhook::set))
        .route(webhook::TEST.path, post(webhook::test))
        .merge(agents::routes())
        .merge(people::routes())
        .merge(secrets::routes())
        .merge(sso::routes())
}

async fn show(who: SignedIn, query: Fields) -> Response {
    framed(&who, Section::Settings, "Settings", content(&who, &query).await)
}

async fn content(who: &SignedIn, query: &Fields) -> Result<Markup, Problem> {
    Ok(html! {
        h1 { "Settings" }
        div #result .result aria-live="polite" {}
        (agents::section(who).await?)
        @if who.operator.may(Permission::Audit) { (people::section(who, query).await?) (sso::section(who).await?)
            (secrets::section(who).await?) (webhook::section(who).await?) }
        (limits(who).await?)
    })
}

async fn limits(who: &SignedIn) -> Result<Markup, Problem> {
    let mut settings: Vec<SettingView> = who.list(requests::GetSettings(None)).await?;
    settings.sort_by_key(|setting| meanings::place(setting.name));
    let changes = who.operator.may(Permission::Administer);
    let rows = html! {
        @for setting in &settings {
            @let value = value(setting);
            tr {
                td.wide { (meanings::meaning(setting.name)) small { code { (setting.name) } ", " (setting.range) } }
                td {
                    @if changes {
                        form.row method="post" action="/settings/set" data-send data-keep={ (setting.name) "=" (value) } {
                            (parts::hidden("name", setting.name)) (Values::default().text("value", &value).carried())
                            @if let SettingValue::Switch(is_on) = setting.value {
                                select name="value" aria-label=(setting.name) {
                                    @for each in [false, true] { option selected[each == is_on] { (each) } }
                                }
                            } @else {
                                input name="value" value=(value) aria-label=(setting.name) autocomplete="off" spellcheck="false";
                            }
                            button.small { "Save" }
                        }
                    } @else { (text::line(&value)) }
                }
            }
        }
    };
    Ok(html! { section #limits data-live { h2 { "Limits" } (parts::table(&["Setting", "Value"], rows)) } })
}

/// Exact, and as a person would type it.
pub fn value(setting: &SettingView) -> String {
    let is_size = Limit::of(setting.name).is_some_and(|limit| limit.unit == Unit::Bytes);
    match &setting.value {
        SettingValue::Number(number) => {
            let unit = [(30, "GiB"), (20, "MiB"), (10, "KiB")]
                .into_iter()
                .find(|(bits, _)| is_size && number.trailing_zeros() >= *bits);
            unit.map_or_else(|| number.to_string(), |(bits, unit)| format!("{} {unit}", number >> bits))
        }
        SettingValue::Text(text) => text.clone(),
        SettingValue::Switch(on) => on.to_string(),
    }
}

async fn set(who: SignedIn, fields: Fields) -> Outcome {
    let consent = if fields.has("consent") { Consent::Given } else { Consent::CanBeAsked };
    who.operator.require_to("set setting", Permission::Administer)?;
    let name = fields.needed("name")?;
    let present: SettingView = who.ask(requests::GetSettings(Some(name))).await?;
    let Some(edited) = Edit::of(&fields, Values::default().text("value", value(&present)))?.text("value")? else {
        return Ok(Reply::Done(format!("{name} was not edited, so nothing was changed.")));
    };
    let setting: SettingView = who.ask(requests::SetSetting(name, edited, consent)).await?;
    Ok(Reply::Done(format!("Saved {}.", setting.name)))
}
