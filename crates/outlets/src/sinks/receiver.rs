//! The other end of a sink, whatever its kind.

use std::{sync::Arc, time::Duration};

use rustls::ClientConfig;
use sshledger_events::{Sink, SinkKind};
use sshledger_http::outbound;
use sshledger_ledger::{Secret, blocking};

use super::{Failure, file, http::Collector, syslog::Syslog};
use crate::Outlets;

pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(500);
const CLOSING_POLLS: usize = 4;

pub(super) enum Receiver {
    Syslog(Box<Syslog>),
    Http(Box<Collector>),
    File(String),
}

/// Records that a receiver dropped from a request which it otherwise took.
pub(super) struct Dropped {
    pub count: u64,
    pub why: String,
}

impl Receiver {
    pub async fn open(outlets: &Arc<Outlets>, sink: &Sink) -> Result<Self, Failure> {
        let (outlets, owned) = (Arc::clone(outlets), sink.clone());
        let (token, tls) = blocking(move || credentials(&outlets, &owned)).await?;
        Ok(match sink.kind {
            SinkKind::Syslog => Self::Syslog(Box::new(Syslog::connect(&sink.address, tls).await?)),
            SinkKind::Hec | SinkKind::Otlp => Self::Http(Box::new(Collector::new(sink, token, tls)?)),
            SinkKind::File => Self::File(sink.address.clone()),
        })
    }

    /// Whether so many bytes of records can be sent at once.
    pub fn takes(&self, bytes: usize) -> bool {
        !matches!(self, Self::Http(_)) || bytes <= Collector::RECORDS_BYTES
    }

    /// What it has taken is on its disk.
    pub fn stores_at_once(&self) -> bool {
        matches!(self, Self::File(_))
    }

    pub async fn send(&mut self, records: &[u8]) -> Result<Option<Dropped>, Failure> {
        match self {
            Self::Syslog(syslog) => syslog.send(records).await.map(|()| None),
            Self::Http(collector) => collector.send(records).await,
            Self::File(path) => {
                let (path, records) = (path.clone(), records.to_vec());
                blocking(move || file::append(&path, &records)).await.map(|()| None)
            }
        }
    }

    /// For a receiver that says what it has stored.
    pub fn acknowledging(&mut self) -> Option<&mut Collector> {
        match self {
            Self::Http(collector) if collector.acknowledgements.are_on => Some(collector),
            _ => None,
        }
    }

    /// Resolves when a receiver that keeps a connection is found to be gone.
    pub async fn broken(&mut self) -> Failure {
        match self {
            Self::Syslog(syslog) => syslog.broken().await,
            Self::Http(_) | Self::File(_) => std::future::pending().await,
        }
    }

    /// Whether it is known to have read all that it was sent.
    pub async fn close(self) -> Result<bool, Failure> {
        match self {
            Self::Syslog(syslog) => syslog.close().await,
            Self::Http(mut collector) => {
                for _ in 0..CLOSING_POLLS {
                    collector.poll().await?;
                    if collector.acknowledgements.open().is_empty() {
                        return Ok(true);
                    }
                    tokio::time::sleep(POLL_INTERVAL).await;
                }
                Ok(false)
            }
            Self::File(_) => Ok(true),
        }
    }
}

fn credentials(outlets: &Outlets, sink: &Sink) -> Result<(Option<Secret>, Option<ClientConfig>), Failure> {
    let (token, key) = outlets.secrets_of(sink).map_err(|error| Failure::Paused(error.to_string()))?;
    let identity = sink.certificate.as_deref().zip(key.as_ref().map(Secret::expose));
    let uses_tls = ["tls://", "https://"].iter().any(|scheme| sink.address.starts_with(scheme));
    let tls = uses_tls.then(|| outbound::tls(sink.authorities.as_deref(), identity)).transpose();
    Ok((token, tls.map_err(|error| Failure::Paused(error.to_string()))?))
}
