//! `sshledger login`: a person lets the command line on their own machine act as them.

use std::sync::Arc;

use axum::{Router, response::Response, routing::get};
use maud::html;
use reqwest::Url;
use sshledger_admin::Gateway;

use crate::{
    Problem, SignedIn,
    pages::{fields::Fields, parts::hidden, reply::invalid},
    sign_in::{leave_for, page},
};

const TITLE: &str = "Sign in on the command line";

pub(super) fn routes() -> Router<Arc<Gateway>> {
    Router::new().route("/login", get(ask).post(confirm))
}

async fn ask(who: SignedIn, fields: Fields) -> Response {
    let form = html! {
        p { "A program on this computer asks to act as " strong { (who.operator.name()) } ". Go on only if you have just run " code { "sshledger login" } "." }
        form method="post" action="/login" {
            (hidden("port", fields.raw("port"))) (hidden("challenge", fields.raw("challenge")))
            button.primary { "Sign it in" }
        }
    };
    page(TITLE, None, &form)
}

async fn confirm(who: SignedIn, fields: Fields) -> Response {
    let destination = || {
        let (port, code) = (fields.needed::<u16>("port")?, who.operator.hand_over(fields.raw("challenge"))?);
        Url::parse(&format!("http://127.0.0.1:{port}/?code={code}")).map_err(|error| invalid(error.to_string()))
    };
    destination().map_or_else(|problem: Problem| page(TITLE, Some(problem), &html! {}), |url| leave_for(&url))
}
