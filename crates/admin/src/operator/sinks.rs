//! Adding, resuming and removing sinks.

use std::path::Path;

use reqwest::{
    Url,
    header::{HeaderName, HeaderValue},
};
use serde::{Deserialize, Serialize};
use sshledger_events::{Body, ExportFormat, OutletId, Sink, SinkKind, SinkRemoved, SinkSet, Time};
use sshledger_http::outbound;
use sshledger_identity::Permission;
use sshledger_ledger::{Secret, blocking};
use sshledger_outlets::{OutletStatus, sinks::Sent};
use sshledger_projections::{Configuration, Lookup};
use sshledger_replay::events_between;

use super::{Operator, OperatorError, check_name, starts_with, the_one};

const MOST_SINKS: usize = 16;
const PEM_BYTES: usize = 256 << 10;

#[derive(Debug, thiserror::Error)]
pub enum SinkError {
    #[error("there are {MOST_SINKS} sinks, which is the limit. Remove one, or let a collector pass the records on")]
    TooMany,
    #[error("the address of a sink of the kind {kind} is {}", example(*kind))]
    Address { kind: SinkKind },
    #[error("the address stays in the log for good, so it takes no user, password or query. Give a token instead")]
    SecretInAddress,
    #[error("the file must be in a directory that exists, outside the gateway's home")]
    Directory,
    #[error("{option} does not go with {sink}")]
    Misplaced { option: &'static str, sink: &'static str },
    #[error("Splunk needs the token of an HTTP Event Collector")]
    NoToken,
    #[error("the token would cross the network in clear. Use an https address")]
    ClearToken,
    #[error("the token, or the name of its header, has characters that HTTP does not allow")]
    Header,
    #[error("the certificates are over the limit of 256 KiB. Give only those that this receiver needs")]
    LargePem,
    #[error(transparent)]
    Tls(#[from] outbound::TlsError),
    #[error("the sink {name} did not take a record: {cause}{}", tls_advice(cause))]
    Failed { name: String, cause: String },
}

fn tls_advice(cause: &str) -> &'static str {
    if cause.contains("UnknownIssuer") {
        ". Give its certificate authority with `sink resume --ca`"
    } else if cause.contains("CertificateRequired") {
        ". Give a client certificate with `sink resume --cert --key`"
    } else {
        ""
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SinkSpec {
    pub name: String,
    pub kind: SinkKind,
    pub address: String,
    pub format: ExportFormat,
    pub output: bool,
    /// Without it, the sink gets the whole log.
    pub since: Option<Time>,
    pub index: Option<String>,
    pub token_header: Option<String>,
    pub credentials: SinkCredentials,
}

/// What is absent stays as it is.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct SinkCredentials {
    pub token: Option<Secret>,
    pub authorities: Option<String>,
    /// A certificate chain and its private key, in PEM.
    pub identity: Option<(String, Secret)>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SinkView {
    #[serde(flatten)]
    pub status: OutletStatus,
    pub receiver: SinkKind,
    pub format: ExportFormat,
}

impl Operator {
    /// Sinks and archives.
    pub async fn outlets(&self) -> Result<Vec<OutletStatus>, OperatorError> {
        self.require(Permission::Audit)?;
        Ok(self.gateway.outlets.status_of_all().await?)
    }

    pub async fn sinks(&self) -> Result<Vec<SinkView>, OperatorError> {
        let (outlets, configuration) = (self.gateway.outlets.status().await?, self.configuration());
        let view = |status: OutletStatus| {
            let sink = &configuration.sinks.get(&status.id)?.sink;
            Some(SinkView { receiver: sink.kind, format: sink.format, status })
        };
        Ok(outlets.into_iter().filter_map(view).collect())
    }

    pub async fn test_sink(&self, name: &str) -> Result<Sent, OperatorError> {
        let sink = find_sink(&self.configuration(), name)?;
        let sent = sshledger_outlets::sinks::test(&self.gateway.outlets, &sink).await;
        Ok(sent.map_err(|cause| SinkError::Failed { name: sink.name, cause })?)
    }

    pub async fn add_sink(&self, spec: SinkSpec) -> Result<SinkView, OperatorError> {
        let SinkSpec { name, kind, address, format, output, since, index, token_header, credentials } = spec;
        let name = name.trim().to_owned();
        check_name("name for a sink", &name)?;
        let address = checked_address(kind, address.trim(), self.gateway.ledger.home.path())?;
        let reader = self.gateway.ledger.reader().clone();
        let runs: Vec<_> = self.gateway.ledger.state().clock.ordered_runs().collect();
        let first = blocking(move || {
            let later =
                runs.iter().map(|run| events_between(&reader, run, since, None)).collect::<Result<Vec<_>, _>>()?;
            later.iter().find(|events| !events.is_empty()).map_or_else(|| reader.end(), |events| Ok(events.start))
        })
        .await?;

        let mut change = self.change().await;
        let (sinks, outlets) = (&change.configuration.sinks, change.configuration.outlets());
        if sinks.values().any(|known| known.sink.name.eq_ignore_ascii_case(&name)) {
            return Err(OperatorError::Exists { kind: "sink", name });
        } else if sinks.len() >= MOST_SINKS {
            return Err(SinkError::TooMany.into());
        }
        let id = OutletId::fresh(|id| outlets.iter().any(|outlet| outlet.id == id));
        let (token, authorities, certificate, key) = Default::default();
        let sink = Sink {
            id,
            name,
            kind,
            address,
            format,
            output,
            first,
            token,
            token_header,
            authorities,
            certificate,
            key,
            index,
        };
        let sink = self.with_credentials(sink, credentials)?;
        change.commit(None, None, Body::SinkSet(SinkSet { by: self.by(), sink })).await?;
        self.sink_view(id).await
    }

    /// Has it try again now, from where it stands.
    pub async fn resume_sink(&self, name: &str, credentials: SinkCredentials) -> Result<SinkView, OperatorError> {
        let mut change = self.change().await;
        let sink = self.with_credentials(find_sink(&change.configuration, name)?, credentials)?;
        let id = sink.id;
        change.commit(None, None, Body::SinkSet(SinkSet { by: self.by(), sink })).await?;
        self.sink_view(id).await
    }

    pub async fn remove_sink(&self, name: &str) -> Result<SinkView, OperatorError> {
        let mut change = self.change().await;
        let Sink { id, name, .. } = find_sink(&change.configuration, name)?;
        let view = self.sink_view(id).await?;
        change
            .commit(None, None, Body::SinkRemoved(SinkRemoved { by: self.by(), sink: id, name, notify: true }))
            .await?;
        let removed = change.configuration.removed_sinks.get(&id).cloned();
        drop(change);
        // A running gateway tells it by itself.
        if let Some(removed) = removed.filter(|_| self.gateway.engine.endpoint.listening().is_none()) {
            sshledger_outlets::sinks::notify_of_removal(&self.gateway.outlets, &removed).await;
        }
        Ok(view)
    }

    async fn sink_view(&self, id: OutletId) -> Result<SinkView, OperatorError> {
        the_one("sink", &id.to_string(), self.sinks().await?.into_iter().filter(|view| view.status.id == id).collect())
    }

    /// Stores no secret unless all is well.
    fn with_credentials(&self, mut sink: Sink, credentials: SinkCredentials) -> Result<Sink, OperatorError> {
        let SinkCredentials { token, authorities, identity } = credentials;
        let token = token.map(|token| Secret::from(token.expose().trim().to_owned()));
        let (certificate, key) = identity.unzip();
        check_token(&sink, token.as_ref())?;
        if authorities.is_some() || certificate.is_some() {
            if !["tls://", "https://"].iter().any(|scheme| sink.address.starts_with(scheme)) {
                return Err(SinkError::Misplaced { option: "a certificate", sink: "an address without TLS" }.into());
            } else if authorities.iter().chain(&certificate).any(|pem| pem.len() > PEM_BYTES) {
                return Err(SinkError::LargePem.into());
            }
        }
        // Only the certificates go into the log, and not a key that shares their file.
        let public = |pem: Option<String>| pem.as_deref().map(outbound::certificates_only).transpose();
        sink.authorities = public(authorities).map_err(SinkError::from)?.or(sink.authorities);
        sink.certificate = public(certificate).map_err(SinkError::from)?.or(sink.certificate);
        let identity = sink.certificate.as_deref().zip(key.as_ref().map(Secret::expose));
        if sink.authorities.is_some() || identity.is_some() {
            outbound::tls(sink.authorities.as_deref(), identity).map_err(SinkError::from)?;
        }
        let store = |secret: Option<Secret>| secret.map(|secret| self.gateway.ledger.secrets.put(&secret)).transpose();
        Ok(Sink { token: store(token)?.or(sink.token), key: store(key)?.or(sink.key), ..sink })
    }
}

fn find_sink(configuration: &Configuration, name: &str) -> Result<Sink, OperatorError> {
    let (sinks, name) = (|| configuration.sinks.values().map(|known| &known.sink), name.trim());
    let by_id = || sinks().filter(|sink| starts_with(sink.id, name)).collect();
    the_one("sink", name, sinks().find(|sink| sink.name.eq_ignore_ascii_case(name)).map_or_else(by_id, Lookup::One))
        .cloned()
}

fn check_token(sink: &Sink, new: Option<&Secret>) -> Result<(), SinkError> {
    let has_token = new.is_some() || sink.token.is_some();
    let is_value = |token: &Secret| !token.expose().is_empty() && HeaderValue::from_str(token.expose()).is_ok();
    let is_name = |name: &String| HeaderName::try_from(name).is_ok();
    Err(match sink.kind {
        SinkKind::Syslog | SinkKind::File if has_token => {
            SinkError::Misplaced { option: "a token", sink: "syslog or a file" }
        }
        kind if kind != SinkKind::Hec && sink.index.is_some() => {
            SinkError::Misplaced { option: "an index", sink: "any receiver but Splunk" }
        }
        SinkKind::Hec if !has_token => SinkError::NoToken,
        _ if has_token && outbound::private_url(&sink.address).is_none() => SinkError::ClearToken,
        _ if !new.is_none_or(is_value) || !sink.token_header.as_ref().is_none_or(is_name) => SinkError::Header,
        _ => return Ok(()),
    })
}

/// With the usual port and path, where it has none.
fn checked_address(kind: SinkKind, text: &str, home: &Path) -> Result<String, SinkError> {
    if kind == SinkKind::File {
        return checked_path(Path::new(text), home);
    }
    let url = Url::parse(text).ok().filter(|url| url.host_str().is_some_and(|host| !host.is_empty()));
    let mut url = url.ok_or(SinkError::Address { kind })?;
    if !url.username().is_empty() || url.password().is_some() || url.query().is_some() || url.fragment().is_some() {
        return Err(SinkError::SecretInAddress);
    }
    let is_bare = matches!(url.path(), "" | "/");
    match (kind, url.scheme()) {
        (SinkKind::Syslog, scheme @ ("tcp" | "tls")) if is_bare => {
            let port = url.port().unwrap_or(if scheme == "tls" { 6514 } else { 514 });
            return Ok(format!("{scheme}://{}:{port}", url.host_str().unwrap_or_default()));
        }
        (SinkKind::Hec, "http" | "https") if is_bare => url.set_path("/services/collector/event"),
        (SinkKind::Otlp, "http" | "https") if is_bare => url.set_path("/v1/logs"),
        (SinkKind::Hec | SinkKind::Otlp, "http" | "https") => {}
        _ => return Err(SinkError::Address { kind }),
    }
    Ok(url.into())
}

/// No erasure reaches the file, and after one no file under the home may have the erased bytes.
fn checked_path(path: &Path, home: &Path) -> Result<String, SinkError> {
    if !path.is_absolute() || path.metadata().is_ok_and(|found| !found.is_file()) {
        return Err(SinkError::Address { kind: SinkKind::File });
    }
    let real = path.canonicalize().ok().or_else(|| path.parent()?.canonicalize().ok().filter(|place| place.is_dir()));
    let is_outside = real.zip(home.canonicalize().ok()).is_some_and(|(real, home)| !real.starts_with(home));
    is_outside.then(|| path.display().to_string()).ok_or(SinkError::Directory)
}

fn example(kind: SinkKind) -> &'static str {
    match kind {
        SinkKind::Syslog => "tls://HOST[:6514] or tcp://HOST[:514]",
        SinkKind::Hec => "a URL such as https://splunk.example.com:8088",
        SinkKind::Otlp => "a URL such as https://collector.example.com:4318",
        SinkKind::File => "the absolute path of a regular file",
    }
}
