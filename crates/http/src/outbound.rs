//! HTTP requests and TLS connections that this program makes.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use reqwest::{Client, ClientBuilder, Url};
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use rustls_platform_verifier::BuilderVerifierExt;

use crate::inbound::is_loopback;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[expect(deprecated, reason = "ring lacks post-quantum TLS, but is the back end that SSH uses already")]
pub fn tls_back_end() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("expected certificates in PEM, each starting with -----BEGIN CERTIFICATE-----")]
    Certificates,
    #[error("expected a private key in PEM, without a passphrase")]
    Key,
    #[error("TLS cannot be set up: {0}")]
    Unusable(#[from] rustls::Error),
}

/// Before any client uses TLS.
pub fn choose_tls_back_end() {
    // An error means that it is installed already.
    let _ = tls_back_end().install_default();
}

/// One to which a secret can be sent: over TLS, or within this machine.
pub fn private_url(text: &str) -> Option<Url> {
    Url::parse(text.trim()).ok().filter(|url| url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url)))
}

/// It sends nothing twice, and nothing on to another address.
pub fn client(url: &Url) -> ClientBuilder {
    choose_tls_back_end();
    let builder = Client::builder().redirect(reqwest::redirect::Policy::none()).retry(reqwest::retry::never());
    let builder = if url.scheme() == "http" { builder.tls_certs_only([]) } else { builder };
    if is_loopback(url) { builder.no_proxy() } else { builder }.connect_timeout(CONNECT_TIMEOUT)
}

/// None if the body is longer than `most`.
pub async fn read_body(mut response: reqwest::Response, most: usize) -> reqwest::Result<Option<Vec<u8>>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > most {
            return Ok(None);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(Some(body))
}

/// What lies behind a failed request, without its URL.
pub fn cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}

/// Trusts `authorities`, or else the system's. `identity` is a chain and its private key. All are in PEM.
pub fn tls(authorities: Option<&str>, identity: Option<(&str, &str)>) -> Result<ClientConfig, TlsError> {
    let builder = ClientConfig::builder_with_provider(tls_back_end().into()).with_safe_default_protocol_versions()?;
    let builder = match authorities {
        Some(pem) => {
            let mut roots = RootCertStore::empty();
            certificates(pem)?.into_iter().try_for_each(|certificate| roots.add(certificate))?;
            builder.with_root_certificates(roots)
        }
        None => builder.with_platform_verifier()?,
    };
    let Some((chain, key)) = identity else { return Ok(builder.with_no_client_auth()) };
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|_| TlsError::Key)?;
    Ok(builder.with_client_auth_cert(certificates(chain)?, key)?)
}

/// `pem` without whatever else it holds.
pub fn certificates_only(pem: &str) -> Result<String, TlsError> {
    let block = |der| format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", BASE64.encode(der));
    Ok(certificates(pem)?.into_iter().map(block).collect())
}

fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    found.ok().filter(|found| !found.is_empty()).ok_or(TlsError::Certificates)
}
