//! Changing the configuration, one change at a time.

use std::sync::Arc;

use sshledger_events::{Body, Labels, LogError};
use sshledger_projections::Configuration;
use tokio::sync::MutexGuard;

use crate::{Ledger, LedgerGuard};

/// No one else changes the configuration until this is dropped.
pub struct ConfigChange<'a> {
    ledger: &'a Ledger,
    pub configuration: Arc<Configuration>,
    _turn: MutexGuard<'a, ()>,
}

impl Ledger {
    pub async fn change(&self) -> ConfigChange<'_> {
        let _turn = self.changing.lock().await;
        ConfigChange { ledger: self, configuration: self.configuration(), _turn }
    }

    /// Returns once the change that is under way, if any, is made. An approval adds its grant after its call has started.
    pub async fn changes_made(&self) {
        drop(self.changing.lock().await);
    }
}

impl ConfigChange<'_> {
    /// For one event that concerns no connection and no agent.
    pub async fn commit(&mut self, body: Body) -> Result<(), LogError> {
        self.commit_all(&[(Labels::default(), body)], |_| Ok(())).await
    }

    /// Appends what `first` appends and then the events, with no call judged in between. Syncs them, and deletes the
    /// secrets that they left unused.
    pub async fn commit_all<E: From<LogError>>(
        &mut self,
        events: &[(Labels, Body)],
        first: impl FnOnce(&mut LedgerGuard) -> Result<(), E>,
    ) -> Result<(), E> {
        {
            let mut guard = self.ledger.lock();
            first(&mut guard)?;
            events.iter().try_for_each(|(labels, body)| guard.record_any(*labels, body).map(drop))?;
        }
        self.ledger.sync().await?;
        let before = std::mem::replace(&mut self.configuration, self.ledger.configuration());
        self.ledger.keep_protection(&before, &self.configuration);
        for unused in before.secrets().difference(&self.configuration.secrets()) {
            self.ledger.secrets.remove(*unused);
        }
        Ok(())
    }
}
