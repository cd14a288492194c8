//! The pages behind the sign-in. A `GET` renders a whole page, and a `POST` is one action that answers with a `Reply`.
//!
//! Whatever an agent or a host wrote goes through `text`.

mod call;
mod chart;
mod connections;
mod download;
mod edit;
mod evidence;
pub(crate) mod fields;
mod history;
mod jobs;
pub(crate) mod keys;
mod live;
pub mod parts;
mod pulse;
pub(crate) mod reply;
mod review;
mod rules;
mod sessions;
mod settings;
pub mod text;

use std::sync::Arc;

use axum::{
    Router,
    response::{IntoResponse, Response},
};
use maud::{Markup, html};
use sshledger_admin::Gateway;

use super::{
    Problem, SignedIn, layout,
    layout::{Section, Viewer},
};

type Routes = Router<Arc<Gateway>>;

pub fn routes() -> Routes {
    let pages = [
        live::routes(),
        pulse::routes(),
        history::routes(),
        call::routes(),
        sessions::routes(),
        jobs::routes(),
        connections::routes(),
        rules::routes(),
        review::routes(),
        evidence::routes(),
        settings::routes(),
    ];
    pages.into_iter().fold(Router::new(), Router::merge)
}

/// The page, or in its place why there is none.
fn framed(who: &SignedIn, section: Section, title: &str, content: Result<Markup, Problem>) -> Response {
    let status = content.as_ref().err().map(|problem| problem.status).unwrap_or_default();
    let content = content.unwrap_or_else(|problem| {
        html! {
            h1 { (title) }
            (parts::empty("This cannot be shown", html! { (text::sentence(&problem.message)) " " a href="/" { "Go to Live" } }))
        }
    });
    (status, layout::page(title, Some(Viewer::of(&who.operator, section)), content)).into_response()
}
