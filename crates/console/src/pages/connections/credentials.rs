//! A person's own credentials for a personal connection.

use maud::{Markup, html};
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
                summary { @if view.stored { "Replace or forget them" } @else { "Store a key or a password" } }
                form method="post" action="/connections/credentials" data-send="reset" {
                    (hidden("id", &view.connection))
                    p.muted { "Your agents log in to " (text::line(&view.host)) " with these, and no one else’s do." }
                    div.fields {
                        (input("Your account there", "user", "").with(&view.user))
                        (input("Your sudo password (optional)", "sudo-password", "").secret())
                    }
                    (form::login_fields(None, &[KEY, PASSWORD]))
                    div.row { button.primary { "Store them" } button.danger name="forget" value="yes" { "Forget them" } }
                }
            }
        }
    }
}

pub async fn set(who: SignedIn, fields: Fields) -> Outcome {
    let login = if fields.has("forget") { None } else { form::login(&fields)? };
    let login = login.map(|login| PersonalLogin {
        user: fields.filled("user"),
        login,
        certificate: form::certificate(&fields),
        sudo_password: fields.secret("sudo-password"),
    });
    let view: CredentialsView = who.ask(requests::SetCredentials(fields.text("id"), login)).await?;
    Ok(Reply::Done(if view.stored { "Stored your credentials." } else { "Forgot your credentials." }.into()))
}
