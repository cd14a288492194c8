//! Exporting the configuration, and bringing it in line with a file.

mod file;
mod plan;

use std::sync::Arc;

pub use file::ConfigFile;
use sshledger_events::{Actor, Setting};
use sshledger_projections::Configuration;
use sshledger_replay::Difference;

use self::plan::Plan;
use super::{
    Consent, Operator, OperatorError, outcome_of,
    rules::{self, Named},
};

impl ConfigFile {
    /// What applying it would make of a configuration.
    pub fn tried_on(self, configuration: &Arc<Configuration>) -> Result<Arc<Configuration>, OperatorError> {
        Ok(Plan::new(configuration, Actor::gateway(), self, false)?.draft.configuration)
    }
}

impl Operator {
    pub fn export_config(&self) -> ConfigFile {
        ConfigFile::of(&self.configuration())
    }

    /// Changes nothing unless all of the file is valid. `prune` removes the connections that it lacks.
    pub async fn apply_config(
        &self,
        file: ConfigFile,
        prune: bool,
        dry_run: bool,
        consent: Consent,
    ) -> Result<Vec<Difference>, OperatorError> {
        let mut change = self.change().await;
        let Plan { events, mut differences, removed, draft, .. } =
            Plan::new(&change.configuration, self.by(), file, prune)?;
        outcome_of(&self.gateway.ledger.state(), &events)?;
        let (before, after) = (&change.configuration, &draft.configuration);
        let loss = self.check_shortening(&after.settings, if dry_run { Consent::Given } else { consent }).await?;
        let is_retention =
            |name: &str| [Setting::RetentionDays, Setting::OutputRetentionDays].iter().any(|it| it.name() == name);
        if let Some(setting) = differences.iter_mut().rfind(|each| each.kind == "setting" && is_retention(&each.name)) {
            setting.details.extend(loss);
        }
        for each in differences.iter_mut().filter(|each| each.kind == "connection") {
            match (each.change.as_str(), before.connection_named(&each.name)) {
                ("remove", Some(known)) => {
                    each.details.extend(rules::ending_with(before, Named::Connection(known.connection.id)))
                }
                ("add", _) => {
                    each.details.extend(rules::left_by_earlier(before, Named::connections(before, &each.name)))
                }
                _ => {}
            }
        }
        if !dry_run {
            change.commit_all(events).await?;
            removed.into_iter().for_each(|id| self.gateway.hosts.disconnect(id));
        }
        Ok(differences)
    }
}
