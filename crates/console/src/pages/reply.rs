//! What an action answers. `assets/forms.js` acts on it.

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use maud::Markup;
use serde_json::json;
use sshledger_replay::visible::visible;

use super::{Problem, text};

pub type Outcome = Result<Reply, Refused>;

pub enum Reply {
    /// A passing message.
    Done(String),
    /// It was done, and not all came of it that the person wanted. The message stays until they close it.
    Partly(String),
    /// The page to open.
    Go(String),
    /// For the place that the form names in `data-result`.
    Show(Markup),
    /// Nothing was done yet: a passkey must sign first.
    Sign(serde_json::Value),
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        Json(match self {
            Self::Done(message) => json!({"done": visible(&message)}),
            Self::Partly(message) => json!({"done": visible(&message), "partly": true}),
            Self::Sign(request) => request,
            Self::Go(page) => json!({"go": page}),
            Self::Show(markup) => json!({"show": markup.into_string()}),
        })
        .into_response()
    }
}

pub struct Refused(Problem);

impl<E: Into<Problem>> From<E> for Refused {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        (self.0.status, Json(json!({"error": text::sentence(&self.0.message)}))).into_response()
    }
}

/// The person must change what they gave.
pub fn invalid(message: impl Into<String>) -> Problem {
    Problem { status: StatusCode::UNPROCESSABLE_ENTITY, message: message.into() }
}
