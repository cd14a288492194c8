//! What a page and its action exchange for a passkey. `assets/passkey.js` is the other side.

use axum::http::{HeaderMap, Uri, header};
use serde_json::{Value, json};
use sshledger_events::PersonalKey;
use sshledger_signing::{Assertion, Namespace, challenge};

use crate::{
    Problem,
    pages::{fields::Fields, reply::invalid},
};

/// The origin of the page that sent a request. The guard has found it to be this gateway's.
pub fn page_origin(headers: &HeaderMap) -> &str {
    headers.get(header::ORIGIN).and_then(|origin| origin.to_str().ok()).unwrap_or_default()
}

/// The host name that a passkey from that page is bound to.
pub fn site(headers: &HeaderMap) -> String {
    page_origin(headers).parse::<Uri>().ok().and_then(|uri| uri.host().map(Into::into)).unwrap_or_default()
}

/// Has the page sign `statement` with one of these keys, or with any if there is none. It then sends its form again, with
/// `fields` changed.
pub fn request(namespace: Namespace, statement: &str, keys: &[PersonalKey], fields: Value) -> Value {
    let passkeys: Vec<_> = keys.iter().filter_map(|key| key.passkey.as_ref()).collect();
    let verification = if namespace == Namespace::SignIn { "required" } else { "preferred" };
    json!({"sign": {"challenge": challenge(namespace, statement), "passkeys": passkeys, "verification": verification, "fields": fields}})
}

pub fn assertion(fields: &Fields) -> Result<Option<Assertion>, Problem> {
    let parse = |text: String| serde_json::from_str(&text).map_err(|_| invalid("the passkey's answer cannot be read"));
    fields.filled("assertion").map(parse).transpose()
}

/// None if the form has not been signed yet.
pub fn signature(
    namespace: Namespace,
    fields: &Fields,
    keys: &[PersonalKey],
    headers: &HeaderMap,
) -> Result<Option<String>, Problem> {
    let convert = |assertion: Assertion| {
        assertion
            .signature(namespace, keys, page_origin(headers))
            .ok_or_else(|| invalid("that passkey is not one of yours"))
    };
    assertion(fields)?.map(convert).transpose()
}
