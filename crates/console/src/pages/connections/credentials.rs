//! A person's own credentials for a personal connection.

use crate::pages::edit::{Edit, Values};
use maud::{Markup, html};
use sshledger_admin::operator::ConnectionView;
use sshledger_admin::{
    operator::{CredentialsView, PersonalLogin},
    requests,
};
use sshledger_identity::Permission;

use super::{
    form,
    form::{KEY, PASSWORD},
};
use crate::{
    Problem, SignedIn,
    pages::{
        fields::Fields,
        parts::{hidden, input, tag},
        reply::{Outcome, Reply},
        text,
    },
};

/// None for someone who can store none.
pub async fn own(who: &SignedIn) -> Result<Vec<CredentialsView>, Problem> {
    if who.operator.may(Permission::OwnCredentials) {
        who.list(requests::ListCredentials).await
    } else {
        Ok(Vec::new())
    }
}

pub fn section(view: &CredentialsView) -> Markup {
    html! {
        section {
            div #credentials .row data-live {
                h2 { "Your credentials" }
                @if view.stored { (tag("ok", "stored")) } @else { (tag("warn", "missing")) }
                @if view.sudo_password_stored { (tag("plain", "with a sudo password")) }
            }
            details.panel open[!view.stored] {
                summary { @if view.stored { "Change or forget them" } @else { "Store a key or a password" } }
                form method="post" action="/connection/credentials" data-send="reset" {
                    (hidden("id", &view.connection)) (values(view).carried())
                    p.muted { "Your agents log in to " (text::line(&view.host)) " with these, and no one else’s do." }
                    div.fields {
                        (input("Your account there", "user", "").with(&view.user))
                        (input("Your sudo password (optional)", "sudo-password", if view.sudo_password_stored { "As before" } else { "" }).secret())
                    }
                    (form::login_fields(view.stored.then_some("As before"), &[KEY, PASSWORD]))
                    div.row { button.primary { "Store them" } button.danger name="forget" value="yes" data-confirm="Forget your login and sudo password for this connection?" { "Forget them" } }
                }
            }
        }
    }
}

fn values(view: &CredentialsView) -> Values {
    Values::default().text("user", &view.user)
}

pub async fn set(who: SignedIn, fields: Fields) -> Outcome {
    who.operator.require_to("set credentials", Permission::OwnCredentials)?;
    let connection: ConnectionView = who.ask(requests::ShowConnection(fields.text("id"))).await?;
    let present = own(&who).await?.iter().find(|own| own.connection == connection.name).map(values);
    let login = if fields.has("forget") {
        None
    } else {
        Some(PersonalLogin {
            user: Edit::of(&fields, present.unwrap_or_default())?.text("user")?,
            login: form::login(&fields)?,
            certificate: form::certificate(&fields),
            sudo_password: fields.secret("sudo-password"),
        })
    };
    who.ask::<CredentialsView>(requests::SetCredentials(fields.text("id"), login)).await?;
    Ok(Reply::Go(super::page_of(&connection)))
}
