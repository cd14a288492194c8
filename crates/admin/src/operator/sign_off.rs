//! Recording that a person has reviewed the exceptions.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sshledger_events::{Body, Reviewed, Seq, Time};
use sshledger_identity::Permission;
use sshledger_ledger::blocking;
use sshledger_replay::{
    Evidence, Exception, ExceptionKind,
    query::{QueryError, Rows, review::open_exceptions},
};

use super::{Operator, OperatorError, OversightError, retention::reason};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SignedOff {
    /// It covers the events before this one.
    pub through: Seq,
    pub exceptions: u64,
    /// The person's own break-glass, which only someone else can sign off.
    pub still_open: u64,
    pub checkpoint: String,
}

impl Operator {
    /// `through` comes from the list that the person looked at, so that nothing later is signed off unseen.
    pub async fn sign_off(&self, note: &str, through: Seq) -> Result<SignedOff, OperatorError> {
        let (note, sign_in) = (reason(note)?, self.authentication(Time::now()));
        let own: Vec<String> = sign_in.known_to.iter().cloned().chain([self.name()]).collect();
        let (ledger, before) = (Arc::clone(&self.gateway.ledger), self.configuration());
        let counting = blocking(move || {
            let mut signed = SignedOff { through, exceptions: 0, still_open: 0, checkpoint: String::new() };
            let mut count = |found: Exception| {
                let is_opening = found.kind == ExceptionKind::BreakGlass && found.call_id.is_none();
                let stays = is_opening && found.by.is_some_and(|by| own.contains(&by));
                *(if stays { &mut signed.still_open } else { &mut signed.exceptions }) += 1;
                Ok(())
            };
            open_exceptions(&*ledger, Some(through), &Rows::new(&mut |_, _| Ok(())), &mut count)?;
            Ok::<_, QueryError>(SignedOff {
                checkpoint: ledger.anchors()?.checkpoint.ok_or(QueryError::NoCheckpoint)?,
                ..signed
            })
        });
        let signed = counting.await.map_err(OversightError::from)?;

        let mut change = self.change_as(Permission::Review).await;
        if let Some(since) = change.configuration.oversight.sign_offs.get(before.oversight.sign_offs.len()) {
            return Err(OversightError::from(QueryError::ReviewedSince(since.by.clone())).into());
        }
        let (exceptions, checkpoint) = (signed.exceptions, signed.checkpoint.clone());
        let reviewed = Reviewed { by: self.by(), note, sign_in, through, exceptions, checkpoint };
        change.commit(None, None, Body::Reviewed(reviewed)).await.map(|()| signed)
    }
}
