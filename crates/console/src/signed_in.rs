//! The person behind a request, known by their cookie.

use std::{net::SocketAddr, sync::Arc};

use axum::{
    extract::{ConnectInfo, FromRequestParts},
    http::{HeaderMap, HeaderValue, Method, StatusCode, header, request::Parts},
    response::{IntoResponse, Redirect, Response},
};
use serde::de::DeserializeOwned;
use sshledger_admin::{
    Gateway,
    inquiry::InquiryError,
    operator::{Operator, OperatorError},
    requests,
    requests::Answers,
};
use sshledger_identity::{IdentityError, Permission, Visit};
use sshledger_ledger::Secret;
use sshledger_replay::query::{LookupError, QueryError};

pub(super) const SIGN_IN_PATH: &str = "/sign-in";
pub(super) const ACCOUNT_PATH: &str = "/account";
const VIA: &str = "console";

/// Sends anyone who is not signed in to the sign-in page.
#[derive(Clone)]
pub struct SignedIn {
    pub operator: Operator,
}

impl SignedIn {
    /// The rows of a request, if the person may make it, and as far as they may see them.
    pub async fn list<T: DeserializeOwned + Send + 'static>(
        &self,
        request: impl Answers<T>,
    ) -> Result<Vec<T>, Problem> {
        Ok(requests::list(self.operator.clone(), request.into_request()).await?)
    }

    /// The one row of an answer.
    pub async fn ask<T: DeserializeOwned + Send + 'static>(&self, request: impl Answers<T>) -> Result<T, Problem> {
        let missing = || Problem { status: StatusCode::NOT_FOUND, message: "there is no such thing".into() };
        self.list(request).await?.pop().ok_or_else(missing)
    }
}

impl FromRequestParts<Arc<Gateway>> for SignedIn {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, gateway: &Arc<Gateway>) -> Result<Self, Response> {
        let name = gateway.identity.cookie_name();
        // An open page keeps asking by itself.
        let attended = !parts.headers.contains_key("sshledger-unattended") && parts.uri.path() != "/pulse";
        let operator = cookies(&parts.headers).find_map(|(each, token)| {
            Operator::signed_in(gateway, token, visit(parts), attended).filter(|_| each == name)
        });
        let Some(operator) = operator else { return Err(to_sign_in(parts)) };
        if !operator.may(Permission::Look) && !parts.uri.path().starts_with(ACCOUNT_PATH) {
            return Err(Redirect::to(ACCOUNT_PATH).into_response());
        }
        Ok(Self { operator })
    }
}

fn visit(parts: &Parts) -> Visit {
    Visit { via: VIA, address: parts.extensions.get::<ConnectInfo<SocketAddr>>().map(|peer| peer.ip()) }
}

pub(super) fn cookies(headers: &HeaderMap) -> impl Iterator<Item = (&str, &str)> {
    let lines = headers.get_all(header::COOKIE).iter().filter_map(|line| line.to_str().ok());
    lines.flat_map(|line| line.split(';')).filter_map(|pair| pair.trim().split_once('='))
}

/// A shared link to a page still leads there afterwards.
fn to_sign_in(parts: &Parts) -> Response {
    let wanted = parts.uri.path_and_query().map(|wanted| wanted.as_str());
    let next = wanted.filter(|wanted| parts.method == Method::GET && *wanted != "/");
    match next.and_then(|next| serde_urlencoded::to_string([("next", next)]).ok()) {
        Some(query) => Redirect::to(&format!("{SIGN_IN_PATH}?{query}")),
        None => Redirect::to(SIGN_IN_PATH),
    }
    .into_response()
}

/// A browser, whether or not anyone is signed in there.
pub(super) struct Browser {
    pub gateway: Arc<Gateway>,
    pub visit: Visit,
    uses_tls: bool,
}

impl FromRequestParts<Arc<Gateway>> for Browser {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, gateway: &Arc<Gateway>) -> Result<Self, Response> {
        let origin = parts.headers.get(header::ORIGIN).and_then(|origin| origin.to_str().ok()).map(str::to_owned);
        let uses_tls = origin.unwrap_or_else(|| gateway.engine.endpoint.console_url()).starts_with("https:");
        Ok(Self { gateway: Arc::clone(gateway), visit: visit(parts), uses_tls })
    }
}

impl Browser {
    /// Sets the cookie, or without a token clears it. It is `Lax` so that a link in a chat opens signed in; the
    /// gateway ends the sign-in long before the browser forgets it.
    pub fn keep(&self, token: Option<&Secret>, then: &str) -> Response {
        let (token, age) = token.map_or(("", 0), |token| (token.expose(), 365 * 24 * 60 * 60));
        self.set_cookie("", token, age, then)
    }

    /// `suffix` follows the gateway's own name for cookies.
    pub fn set_cookie(&self, suffix: &str, value: &str, seconds: u32, then: &str) -> Response {
        let (name, secure) = (self.gateway.identity.cookie_name(), if self.uses_tls { "; Secure" } else { "" });
        let cookie = format!("{name}{suffix}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}");
        let headers: HeaderMap =
            HeaderValue::try_from(cookie).map(|cookie| (header::SET_COOKIE, cookie)).into_iter().collect();
        (headers, Redirect::to(then)).into_response()
    }
}

/// Why a request was not carried out, for a page to show. By itself it answers as plain text.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    pub status: StatusCode,
    pub message: String,
}

impl From<OperatorError> for Problem {
    fn from(error: OperatorError) -> Self {
        use OperatorError as Error;
        let status = match error {
            Error::Identity(error) => return error.into(),
            Error::Lookup(LookupError::NotFound { .. }) => StatusCode::NOT_FOUND,
            Error::NotPending { .. }
            | Error::Exists { .. }
            | Error::NotAsShown
            | Error::NotHalted
            | Error::RuleGone => StatusCode::CONFLICT,
            Error::NeedsConsent(_) => StatusCode::PRECONDITION_REQUIRED,
            Error::Log(_) | Error::Secret(_) => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::UNPROCESSABLE_ENTITY,
        };
        Self { status, message: error.to_string() }
    }
}

impl From<IdentityError> for Problem {
    fn from(error: IdentityError) -> Self {
        use IdentityError as Error;
        let status = match error {
            Error::SignedOut
            | Error::WrongCredentials
            | Error::WrongCode
            | Error::WrongPasskey
            | Error::CodeRequired => StatusCode::UNAUTHORIZED,
            Error::SsoOnly | Error::Forbidden(_) | Error::TotpRequired | Error::PasswordRequired => {
                StatusCode::FORBIDDEN
            }
            Error::DeadLink => StatusCode::NOT_FOUND,
            Error::TooManyAttempts(_) => StatusCode::TOO_MANY_REQUESTS,
            Error::Log(_) | Error::Secret(_) => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::UNPROCESSABLE_ENTITY,
        };
        Self { status, message: error.to_string() }
    }
}

impl From<InquiryError> for Problem {
    fn from(error: InquiryError) -> Self {
        let status = match error {
            InquiryError::Operator(error) => return error.into(),
            InquiryError::Query(QueryError::Lookup(error)) => return OperatorError::from(error).into(),
            InquiryError::Query(QueryError::Damage(_) | QueryError::Output(_)) => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::UNPROCESSABLE_ENTITY,
        };
        Self { status, message: error.to_string() }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.status, self.message).into_response()
    }
}
