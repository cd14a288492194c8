//! What `upload` and `download` share: waiting for the URL to be used, and judging the call again when it is.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;

use sshledger_events::{AgentId, Digest, Setting, Status, Time};
use sshledger_ledger::{Authorization, Dispatch, hosts::Lane};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit, oneshot};

use super::{Attempt, FileCall, offer::Offer};
use crate::{CallError, rejudge::judge_last};

/// How long the HTTP client may neither send nor take a byte.
pub(crate) const CLIENT_TIMEOUT: Duration = Duration::from_secs(120);
/// Each transfer holds a link and some megabytes, so further ones wait for a turn.
static TURNS: Semaphore = Semaphore::const_new(16);
/// So that one agent with slow clients cannot have them all.
const TURNS_OF_AN_AGENT: usize = 8;

pub(crate) type Turn = (OwnedSemaphorePermit, SemaphorePermit<'static>);

#[derive(Default)]
pub(crate) struct Turns(Mutex<HashMap<AgentId, Arc<Semaphore>>>);

impl Turns {
    async fn take(&self, agent: Option<AgentId>) -> Option<Turn> {
        let own = Arc::clone(self.0.lock().entry(agent?).or_insert_with(|| Semaphore::new(TURNS_OF_AN_AGENT).into()));
        Some((own.acquire_owned().await.ok()?, TURNS.acquire().await.ok()?))
    }
}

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
        "Size mismatch: the content does not have the {0} bytes that the call named. The file on the host is as it was; call upload again."
    )]
    Size(u64),
    #[error("The client went away or stalled after {0} bytes. Nothing was changed; start again with a new call.")]
    Broken(u64),
    #[error("The file was written, but its mode or times could not be set. {0}")]
    Attributes(String),
    #[error("The URL takes one whole {0} request, and is now spent. Call the tool again, and run its curl line.")]
    WrongMethod(&'static str),
    #[error("The transfer's URL was not used in time. Call the tool again for a new one.")]
    Unused,
    #[error("The connection's credentials have changed since the call. Call the tool again for a new URL.")]
    CredentialsChanged,
    #[error("The gateway stopped before the transfer had ended. Check the file, and start again with a new call.")]
    Interrupted,
}

impl TransferError {
    pub fn classify(&self) -> (Status, &'static str) {
        match self {
            Self::TooLarge { .. } => (Status::Failed, "file_too_large"),
            Self::Checksum { .. } => (Status::Failed, "checksum_mismatch"),
            Self::Size(_) => (Status::Failed, "size_mismatch"),
            Self::Attributes(_) => (Status::Failed, "sftp_refused"),
            Self::Broken(_) => (Status::Failed, "transfer_broken"),
            Self::WrongMethod(_) => (Status::Failed, "wrong_method"),
            Self::Unused => (Status::TimedOut, "url_unused"),
            Self::CredentialsChanged => (Status::Denied, "credentials_changed"),
            Self::Interrupted => (Status::Failed, "transfer_interrupted"),
        }
    }
}

/// An attempt that may go ahead.
pub(crate) struct Claim {
    pub attempt: Attempt,
    /// For the host as the configuration has it now.
    pub authorization: Authorization,
    pub _turn: Option<Turn>,
}

impl FileCall<'_> {
    /// The limit is the one at the time of the call.
    pub(crate) fn within_limit(&self, bytes: u64, so_far: bool) -> Result<(), TransferError> {
        let limit = self.max_bytes();
        if bytes <= limit { Ok(()) } else { Err(TransferError::TooLarge { bytes, so_far, limit }) }
    }

    fn agent(&self) -> Option<AgentId> {
        self.engine.ledger.lock().open_call(self.call.id).map(|call| call.agent)
    }

    fn max_bytes(&self) -> u64 {
        self.call.configuration.settings.number(Setting::TransferMaxBytes)
    }

    /// For an SSH client, which needs no URL.
    pub(crate) async fn claim_attached(
        &self,
        attempt: Option<Attempt>,
        authorization: Authorization,
        lane: Lane,
    ) -> Result<Claim, CallError> {
        let turn =
            async { Ok(if matches!(lane, Lane::Bulk) { self.engine.turns.take(self.agent()).await } else { None }) };
        Ok(Claim {
            attempt: attempt.ok_or(CallError::Withdrawn)?,
            authorization,
            _turn: self.unless_stopped(turn).await?,
        })
    }

    /// `bytes` is the size of a download.
    pub(crate) async fn offer(&self, bytes: Option<u64>) -> Result<Claim, CallError> {
        let claiming = async {
            let (attempt, dispatch) = self.wait_for_attempt(bytes).await?;
            let _turn = self.engine.turns.take(self.agent()).await;
            // Judged at once too, so that a client which is refused has no login made for it.
            judge_last(&self.engine.ledger, self.call.id, &self.call.timeline)?;
            // A crash before this leaves a transfer that moved no byte. Either way the next start marks it failed.
            let authorization = self.engine.authorize(self.call.id, dispatch, &self.call.refused).await?;
            if authorization.target().connection.login != self.target.connection.login {
                return Err(TransferError::CredentialsChanged.into());
            }
            Ok(Claim { attempt, authorization, _turn })
        };
        self.unless_stopped(claiming).await
    }

    async fn wait_for_attempt(&self, bytes: Option<u64>) -> Result<(Attempt, Dispatch), CallError> {
        let (live, settings) = (&self.call.live, &self.call.configuration.settings);
        let lifetime = settings.duration(Setting::TransferUrlLifetimeSec);
        // An agent has as long to collect the URL as a person had to approve it.
        let collect_by = Time::now().plus(settings.duration(Setting::ApprovalExpirySec).max(lifetime));
        let (attempts, mut attempt) = oneshot::channel();
        let (id, offers) = (self.call.id, &self.engine.offers);
        let _standing = offers.make(id, Offer { lifetime, max_bytes: self.max_bytes(), bytes, ticket: None, attempts });
        live.changed.send_replace(());
        let mut changes = live.changed.subscribe();
        loop {
            let time_left = |offer: &Offer| {
                offer.ticket.as_ref().map_or(collect_by, |ticket| ticket.terms.expires_at).since(Time::now())
            };
            let time_left = {
                let mut offers = offers.0.lock();
                let time_left = offers.get(&id).map_or(lifetime, time_left);
                if time_left.is_zero() {
                    offers.remove(&id);
                    return Err(TransferError::Unused.into());
                }
                time_left
            };
            tokio::select! {
                attempt = &mut attempt => return attempt.map_err(|_| TransferError::Unused.into()),
                _ = changes.changed() => {}
                () = tokio::time::sleep(time_left) => {}
            }
        }
    }
}
