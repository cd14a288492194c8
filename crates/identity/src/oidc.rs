//! Asking an OpenID Connect provider who someone is: the code flow with PKCE, and refresh tokens to ask again.

use std::time::Duration;

use jsonwebtoken::{Algorithm, DecodingKey, Validation, errors::ErrorKind, jwk::Jwk};
use reqwest::{Certificate, Method, RequestBuilder, Url, header};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use sshledger_events::{ProviderAccount, Sso};
use sshledger_http::{inbound::is_loopback, outbound};
use sshledger_ledger::Secret;
use tokio::sync::Semaphore;

use crate::pkce_challenge;

const TIMEOUT: Duration = Duration::from_secs(10);
const ANSWER_BYTES: usize = 1 << 20;
const LONGEST_SUBJECT: usize = 255;
const OFFLINE: &str = "offline_access";
static REQUESTS: Semaphore = Semaphore::const_new(16);

#[derive(Clone, Debug, thiserror::Error)]
pub enum OidcError {
    #[error("`{0}` must start with https://, or with http:// for a provider on this machine")]
    Address(String),
    #[error("the provider's {0} cannot be reached: {1}")]
    Unreachable(&'static str, String),
    #[error("the provider's {0} answered with {1}")]
    BadAnswer(&'static str, String),
    #[error("the provider calls itself `{0}`. Give exactly that as the issuer")]
    OtherIssuer(String),
    #[error(
        "the provider refused the gateway's client id or secret ({0}). Check them, and run `sshledger sso set` again"
    )]
    Client(String),
    #[error("the provider no longer accepts this sign-in")]
    Refused,
    #[error("the provider's token is refused: {0}")]
    Token(&'static str),
}

pub struct Provider {
    sso: Sso,
    secret: Option<Secret>,
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
struct Metadata {
    issuer: String,
    authorization_endpoint: String,
    token_endpoint: String,
    jwks_uri: String,
    userinfo_endpoint: Option<String>,
    scopes_supported: Option<Vec<String>>,
    grant_types_supported: Option<Vec<String>>,
    token_endpoint_auth_methods_supported: Option<Vec<String>>,
}

/// What ties the provider's answer to one attempt to sign in.
pub struct Attempt {
    pub redirect_uri: String,
    pub state: String,
    pub nonce: String,
    pub verifier: String,
}

#[derive(Deserialize)]
pub struct Tokens {
    access_token: Secret,
    id_token: Option<Secret>,
    pub refresh_token: Option<Secret>,
}

#[derive(Clone, Copy)]
pub enum Expected<'a> {
    Nonce(&'a str),
    /// After a refresh.
    Subject(&'a str),
}

pub struct Confirmed {
    pub account: ProviderAccount,
    pub user_name: Option<String>,
    pub groups: Vec<String>,
}

impl Provider {
    pub async fn discover(sso: Sso, secret: Option<Secret>) -> Result<Self, OidcError> {
        let url = format!("{}/.well-known/openid-configuration", sso.issuer.trim_end_matches('/'));
        let mut provider = Self { sso, secret, metadata: Metadata::default() };
        provider.metadata = send("discovery document", provider.request(Method::GET, &url)?).await?;
        if provider.metadata.issuer != provider.sso.issuer {
            return Err(OidcError::OtherIssuer(shortened(&provider.metadata.issuer)));
        }
        Ok(provider)
    }

    /// Whether it has keys, and takes the gateway for its client.
    pub async fn test(&self, redirect_uri: &str) -> Result<(), OidcError> {
        if self.keys().await?.is_empty() {
            return Err(OidcError::BadAnswer("list of keys", "none that signs".into()));
        }
        let (redirect_uri, verifier) = (redirect_uri.into(), pkce_challenge(""));
        match self.redeem("none", &Attempt { redirect_uri, verifier, state: String::new(), nonce: String::new() }).await
        {
            Ok(_) | Err(OidcError::Refused) => Ok(()),
            Err(error) => Err(error),
        }
    }

    pub fn offers_refresh_tokens(&self) -> bool {
        self.supports(OFFLINE)
            || self.metadata.grant_types_supported.iter().flatten().any(|grant| grant == "refresh_token")
    }

    /// Some providers give a refresh token only after they have asked for `consent`.
    pub fn authorization_url(&self, attempt: &Attempt, consent: bool) -> Result<Url, OidcError> {
        let usual = ["profile", "email", "groups", OFFLINE]
            .into_iter()
            .filter(|scope| self.sso.scopes.is_empty() && self.supports(scope));
        let given = self.sso.scopes.iter().map(String::as_str).filter(|scope| *scope != "openid");
        let scope = ["openid"].into_iter().chain(usual).chain(given).collect::<Vec<_>>().join(" ");
        let mut url = self.endpoint(&self.metadata.authorization_endpoint)?;
        url.query_pairs_mut()
            .extend_pairs([
                ("response_type", "code"),
                ("client_id", &self.sso.client_id),
                ("redirect_uri", &attempt.redirect_uri),
            ])
            .extend_pairs([("scope", &scope), ("state", &attempt.state), ("nonce", &attempt.nonce)])
            .extend_pairs([("code_challenge", &*pkce_challenge(&attempt.verifier)), ("code_challenge_method", "S256")])
            // Google has this in the place of the scope.
            .extend_pairs((!self.supports(OFFLINE)).then_some(("access_type", "offline")))
            .extend_pairs(consent.then_some(("prompt", "consent")));
        Ok(url)
    }

    pub async fn redeem(
        &self,
        code: &str,
        Attempt { redirect_uri, verifier, .. }: &Attempt,
    ) -> Result<Tokens, OidcError> {
        self.tokens(vec![
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", redirect_uri),
            ("code_verifier", verifier),
        ])
        .await
    }

    pub async fn refresh(&self, token: &Secret) -> Result<Tokens, OidcError> {
        self.tokens(vec![("grant_type", "refresh_token"), ("refresh_token", token.expose())]).await
    }

    /// The ID token says who it is. Where it has no groups, the provider is asked for them.
    pub async fn confirm(&self, tokens: &Tokens, expected: Expected<'_>) -> Result<Confirmed, OidcError> {
        let signed = match (&tokens.id_token, expected) {
            (Some(token), _) => verify(token.expose(), &self.keys().await?, &self.sso, expected)?,
            (None, Expected::Subject(subject)) => serde_json::json!({"sub": subject}),
            (None, Expected::Nonce(_)) => return Err(OidcError::Token("it has no ID token")),
        };
        let mut asked = Value::Null;
        if let Some(url) =
            self.metadata.userinfo_endpoint.as_ref().filter(|_| groups(&signed, &self.sso.groups_claim).is_none())
        {
            asked =
                send("userinfo endpoint", self.request(Method::GET, url)?.bearer_auth(tokens.access_token.expose()))
                    .await?;
            if asked["sub"] != signed["sub"] {
                return Err(OidcError::Token("its user info is about someone else"));
            }
        }
        let text = |name: &str| signed[name].as_str().or(asked[name].as_str()).map(shortened);
        let subject = signed["sub"].as_str().unwrap_or_default().into();
        Ok(Confirmed {
            account: ProviderAccount { issuer: self.sso.issuer.clone(), subject, email: text("email") },
            user_name: text("preferred_username"),
            groups: [&signed, &asked]
                .into_iter()
                .find_map(|claims| groups(claims, &self.sso.groups_claim))
                .unwrap_or_default(),
        })
    }

    fn supports(&self, scope: &str) -> bool {
        self.metadata.scopes_supported.iter().flatten().any(|known| known == scope)
    }

    async fn keys(&self) -> Result<Vec<Jwk>, OidcError> {
        let list: Value = send("list of keys", self.request(Method::GET, &self.metadata.jwks_uri)?).await?;
        let signing =
            list["keys"].as_array().into_iter().flatten().filter(|key| key["use"] != "enc" && key["kty"] != "oct");
        Ok(signing.filter_map(|key| serde_json::from_value(key.clone()).ok()).collect())
    }

    async fn tokens<'a>(&'a self, mut fields: Vec<(&'a str, &'a str)>) -> Result<Tokens, OidcError> {
        let mut request = self.request(Method::POST, &self.metadata.token_endpoint)?;
        let methods = self.metadata.token_endpoint_auth_methods_supported.as_ref();
        let encoded = |text: &str| serde_urlencoded::to_string([("", text)]).unwrap_or_default().replacen('=', "", 1);
        match self.secret.as_ref().map(Secret::expose) {
            Some(secret)
                if methods.is_none_or(|methods| methods.iter().any(|method| method == "client_secret_basic")) =>
            {
                request = request.basic_auth(encoded(&self.sso.client_id), Some(encoded(secret)));
            }
            secret => fields.extend(
                [("client_id", &*self.sso.client_id)].into_iter().chain(secret.map(|secret| ("client_secret", secret))),
            ),
        }
        let request = request.header(header::CONTENT_TYPE, "application/x-www-form-urlencoded");
        send("token endpoint", request.body(serde_urlencoded::to_string(fields).unwrap_or_default())).await
    }

    /// A provider elsewhere cannot send the gateway to its own machine in clear.
    fn endpoint(&self, text: &str) -> Result<Url, OidcError> {
        let is_local = Url::parse(&self.sso.issuer).is_ok_and(|issuer| is_loopback(&issuer));
        outbound::private_url(text)
            .filter(|url| is_local || !is_loopback(url))
            .ok_or_else(|| OidcError::Address(shortened(text)))
    }

    fn request(&self, method: Method, url: &str) -> Result<RequestBuilder, OidcError> {
        let (url, unusable) = (self.endpoint(url)?, |error| OidcError::Unreachable("address", outbound::cause(error)));
        let mut client = outbound::client(&url).timeout(TIMEOUT);
        if let Some(pem) = &self.sso.authorities {
            client = client.tls_certs_only(Certificate::from_pem_bundle(pem.as_bytes()).map_err(unusable)?);
        }
        Ok(client.build().map_err(unusable)?.request(method, url).header(header::ACCEPT, "application/json"))
    }
}

async fn send<T: DeserializeOwned>(what: &'static str, request: RequestBuilder) -> Result<T, OidcError> {
    let (_turn, unreachable) = (REQUESTS.acquire().await, |error| OidcError::Unreachable(what, outbound::cause(error)));
    let response = request.send().await.map_err(unreachable)?;
    let status = response.status();
    let body = outbound::read_body(response, ANSWER_BYTES).await.map_err(unreachable)?.unwrap_or_default();
    let body: Value = serde_json::from_slice(&body).unwrap_or_default();
    match body["error"].as_str().filter(|_| status.is_client_error()) {
        Some("invalid_grant" | "access_denied" | "interaction_required" | "login_required" | "consent_required") => {
            Err(OidcError::Refused)
        }
        Some(error @ ("invalid_client" | "unauthorized_client")) => Err(OidcError::Client(error.into())),
        Some(error) => Err(OidcError::BadAnswer(what, shortened(error))),
        None if !status.is_success() => Err(OidcError::BadAnswer(what, status.to_string())),
        // The cause could quote a token.
        None => serde_json::from_value(body)
            .map_err(|_| OidcError::BadAnswer(what, "something other than OpenID Connect".into())),
    }
}

/// Gives the claims of an ID token.
fn verify(token: &str, keys: &[Jwk], sso: &Sso, expected: Expected) -> Result<Value, OidcError> {
    let header = jsonwebtoken::decode_header(token).map_err(|_| OidcError::Token("it is no signed JWT"))?;
    if matches!(header.alg, Algorithm::HS256 | Algorithm::HS384 | Algorithm::HS512) {
        return Err(OidcError::Token("it is not signed with a public key"));
    }
    let mut validation = Validation::new(header.alg);
    validation.validate_nbf = true;
    validation.set_required_spec_claims(&["exp", "iss", "aud", "sub"]);
    validation.set_issuer(&[&sso.issuer]);
    validation.set_audience(&[&sso.client_id]);
    let named = keys.iter().filter(|key| header.kid.is_none() || key.common.key_id == header.kid);
    let mut why = "none of the provider's keys has signed it";
    for key in named.filter_map(|key| DecodingKey::from_jwk(key).ok()) {
        let claims = match jsonwebtoken::decode::<Value>(token, &key, &validation) {
            Ok(token) => token.claims,
            Err(error) => {
                why = match error.kind() {
                    ErrorKind::InvalidIssuer => "it has another issuer",
                    ErrorKind::InvalidAudience => "it is for another audience",
                    ErrorKind::ExpiredSignature | ErrorKind::ImmatureSignature => {
                        "it is not valid at this time, so check both clocks"
                    }
                    ErrorKind::MissingRequiredClaim(_) => "it lacks a claim that is needed",
                    _ => why,
                };
                continue;
            }
        };
        let has_several = claims["aud"].as_array().is_some_and(|all| all.len() > 1);
        return Err(OidcError::Token(match expected {
            _ if (has_several || !claims["azp"].is_null()) && claims["azp"] != *sso.client_id => {
                "it is for another audience"
            }
            _ if claims["sub"].as_str().is_none_or(|subject| subject.is_empty() || subject.len() > LONGEST_SUBJECT) => {
                "it has no usable subject"
            }
            Expected::Nonce(nonce) if claims["nonce"] != nonce => "it has another nonce",
            Expected::Subject(subject) if claims["sub"] != subject => "it is about someone else",
            _ => return Ok(claims),
        }));
    }
    Err(OidcError::Token(why))
}

/// `name` may be a path, such as `realm_access.roles`.
fn groups(claims: &Value, name: &str) -> Option<Vec<String>> {
    let value = claims.get(name).or_else(|| name.split('.').try_fold(claims, |claims, part| claims.get(part)))?;
    let all = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    Some(all.iter().filter_map(Value::as_str).map(Into::into).collect())
}

fn shortened(text: &str) -> String {
    text.chars().filter(|letter| !letter.is_control()).take(200).collect()
}
