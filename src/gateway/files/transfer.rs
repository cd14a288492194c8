//! What `upload` and `download` share: waiting for the URL to be used, and judging the call again when it is.

use std::time::Duration;

use sshledger_events::{Digest, Setting, Status, Time};
use tokio::sync::{Semaphore, SemaphorePermit, oneshot};

use super::{Attempt, Errand, Offer};
use crate::{gateway::Refusal, ssh::Target};

/// How long the HTTP client may neither send nor take a byte.
pub(super) const CLIENT_PATIENCE: Duration = Duration::from_secs(120);
/// Each transfer holds a link and some megabytes, so further ones wait for a turn.
static TURNS: Semaphore = Semaphore::const_new(16);

#[derive(Clone, Debug, thiserror::Error)]
pub enum TransferError {
    #[error(
        "FILE_TOO_LARGE: {}{bytes} bytes, and the limit is {limit} bytes. Compress or split the file, or ask the user \
         to raise transferMaxBytes.",
        if *.so_far { "at least " } else { "" }
    )]
    TooLarge { bytes: u64, so_far: bool, limit: u64 },
    #[error(
        "Checksum mismatch: what arrived has the SHA-256 {got}. The file on the host is as it was; call upload again."
    )]
    Checksum { got: Digest },
    #[error(
        "The HTTP client went away or stalled after {0} bytes. Nothing was changed; call the tool again for a new URL."
    )]
    Broken(u64),
    #[error("The URL takes one whole {0} request, and is now spent. Call the tool again, and run its curl line.")]
    WrongMethod(&'static str),
    #[error("The transfer's URL was not used in time. Call the tool again for a new one.")]
    Unused,
    #[error("The connection's credentials have changed since the call. Call the tool again for a new URL.")]
    CredentialsChanged,
    #[error(
        "The gateway stopped before the transfer had ended. Check the file, and call the tool again for a new URL."
    )]
    Interrupted,
}

impl TransferError {
    pub fn classify(&self) -> (Status, &'static str) {
        match self {
            Self::TooLarge { .. } => (Status::Failed, "file_too_large"),
            Self::Checksum { .. } => (Status::Failed, "checksum_mismatch"),
            Self::Broken(_) => (Status::Failed, "transfer_broken"),
            Self::WrongMethod(_) => (Status::Failed, "wrong_method"),
            Self::Unused => (Status::TimedOut, "url_unused"),
            Self::CredentialsChanged => (Status::Denied, "credentials_changed"),
            Self::Interrupted => (Status::Failed, "transfer_interrupted"),
        }
    }
}

/// An attempt that may go ahead.
pub(super) struct Claim {
    pub attempt: Attempt,
    /// As the configuration is now.
    pub target: Target,
    pub _turn: Option<SemaphorePermit<'static>>,
}

impl Errand<'_> {
    /// The limit is the one at the time of the call.
    pub(super) fn within_limit(&self, bytes: u64, so_far: bool) -> Result<(), TransferError> {
        let limit = self.max_bytes();
        if bytes <= limit { Ok(()) } else { Err(TransferError::TooLarge { bytes, so_far, limit }) }
    }

    fn max_bytes(&self) -> u64 {
        self.run.configuration.settings.number(Setting::TransferMaxBytes)
    }

    /// `bytes` is the size of a download.
    pub(super) async fn offer(&self, bytes: Option<u64>) -> Result<Claim, Refusal> {
        let claiming = async {
            let attempt = self.wait_for_attempt(bytes).await?;
            let _turn = TURNS.acquire().await.ok();
            let target = self.judge_again()?;
            // A crash before this leaves a transfer that moved no byte. Either way the next start marks it failed.
            self.gateway.ledger.sync().await?;
            Ok(Claim { attempt, target, _turn })
        };
        self.unless_stopped(claiming).await
    }

    async fn wait_for_attempt(&self, bytes: Option<u64>) -> Result<Attempt, Refusal> {
        let (live, settings) = (self.live(), &self.run.configuration.settings);
        let lifetime = settings.duration(Setting::TransferUrlLifetimeSec);
        // An agent has as long to collect the URL as a person had to approve it.
        let collect_by = Time::now().plus(settings.duration(Setting::ApprovalExpirySec).max(lifetime));
        let (attempts, mut attempt) = oneshot::channel();
        *live.offer.lock() = Some(Offer { lifetime, max_bytes: self.max_bytes(), bytes, ticket: None, attempts });
        live.changed.send_replace(());
        let mut changes = live.changed.subscribe();
        loop {
            let time_left = |offer: &Offer| {
                offer.ticket.as_ref().map_or(collect_by, |ticket| ticket.terms.expires_at).since(Time::now())
            };
            if live.offer.lock().take_if(|offer| time_left(offer).is_zero()).is_some() {
                return Err(TransferError::Unused.into());
            }
            let time_left = live.offer.lock().as_ref().map_or(lifetime, time_left);
            tokio::select! {
                attempt = &mut attempt => return attempt.map_err(|_| TransferError::Unused.into()),
                _ = changes.changed() => {}
                () = tokio::time::sleep(time_left) => {}
            }
        }
    }

    fn judge_again(&self) -> Result<Target, Refusal> {
        self.gateway.judge_last(self.id(), &self.run.story)?;
        let (now, then) = (self.gateway.ledger.configuration(), &self.run.target.connection);
        let target = self.gateway.target(&now, then.id, now.owner(self.call()?.agent))?;
        if target.connection.login == then.login { Ok(target) } else { Err(TransferError::CredentialsChanged.into()) }
    }
}
