//! The parts of a gateway, put together on one home.

use std::{net::SocketAddr, sync::Arc};

use sshledger_engine::{Engine, end_lost_access};
use sshledger_events::{
    Actor, AgentId, Body, Changed, GatewayStarted, GatewayStopped, Header, Labels, LogError, Webhook,
};
use sshledger_identity::Identity;
use sshledger_ledger::Entry;
use sshledger_ledger::{ConfigChange, Home, Ledger, OpenError, StoreKey, Tasks, hosts::Hosts};
use sshledger_outlets::Outlets;
use sshledger_projections::Configuration;
use tokio::sync::watch;

use crate::{
    expiry::Retention,
    operator::{Delivery, Readings},
};

pub struct Gateway {
    pub engine: Arc<Engine>,
    pub identity: Arc<Identity>,
    pub outlets: Arc<Outlets>,
    pub ledger: Arc<Ledger>,
    pub(crate) hosts: Arc<dyn Hosts>,
    pub(crate) retention: Arc<Retention>,
    pub(crate) readings: Readings,
    pub(crate) discovered: crate::sso::Discovered,
    /// How the latest notice went, and to which webhook.
    pub(crate) last_notice: watch::Sender<Option<(Webhook, Delivery)>>,
    pub(crate) tasks: Tasks,
}

impl Gateway {
    /// Replays the log, or creates one. The caller holds the home's lock. Nothing is appended and nothing runs.
    pub fn open(
        home: Home,
        key: &StoreKey,
        hosts: impl FnOnce(Arc<Ledger>) -> Arc<dyn Hosts>,
    ) -> Result<Arc<Self>, OpenError> {
        let (ledger, epochs) = Ledger::open(home, key)?;
        let (ledger, tasks) = (Arc::new(ledger), Tasks::default());
        let hosts = hosts(Arc::clone(&ledger));
        let outlets = Arc::new(Outlets::new(Arc::clone(&ledger), &epochs, tasks.clone())?);
        Ok(Arc::new(Self {
            engine: Arc::new(Engine::new(Arc::clone(&ledger), Arc::clone(&hosts), tasks.clone())),
            identity: Arc::new(Identity::new(Arc::clone(&ledger))),
            retention: Arc::new(Retention::new(Arc::clone(&ledger), Arc::clone(&outlets), tasks.clone())),
            readings: Readings::default(),
            discovered: Default::default(),
            last_notice: watch::Sender::new(None),
            outlets,
            ledger,
            hosts,
            tasks,
        }))
    }

    pub async fn start(self: &Arc<Self>, address: SocketAddr) -> Result<(), OpenError> {
        self.engine.endpoint.listen_on(address);
        let (version, listen) = (env!("CARGO_PKG_VERSION").into(), address.to_string());
        let started = GatewayStarted { version, listen, pid: std::process::id() };
        self.ledger.lock().record(Labels::default(), Entry::GatewayStarted(started))?;
        self.engine.start().await?;
        self.tasks.spawn(Arc::clone(&self.retention).expire_daily());
        self.outlets.start();
        self.ledger.keep_snapshot(&self.tasks);
        self.start_rechecking().await;
        self.tasks.spawn(Arc::clone(&self.identity).record_counted_refusals(self.tasks.closing.clone()));
        Ok(())
    }

    /// Records what the gateway itself has decided about a person or an agent, and ends the work that loses its access. The
    /// agent's ends as if it were revoked.
    pub(crate) async fn commit_own(
        &self,
        change: &mut ConfigChange<'_>,
        agent: Option<AgentId>,
        body: Body,
    ) -> Result<(), LogError> {
        let (labels, mut next) = (Labels { agent, ..Labels::default() }, Configuration::clone(&change.configuration));
        for body in [&body, &Body::AgentRevoked(Changed { by: Actor::gateway() })] {
            next.apply(&Header::draft(labels, body), body);
        }
        change.commit_all(&[(labels, body)], |guard| end_lost_access(guard, &next, &Actor::gateway()).map(drop)).await
    }

    pub async fn stop(&self, signal: &str) -> Result<(), LogError> {
        self.engine.stop().await;
        let stopped = Entry::GatewayStopped(GatewayStopped { signal: signal.into() });
        let recorded = self.ledger.lock().record(Labels::default(), stopped);
        self.ledger.close().and(recorded)?;
        self.outlets.witness_the_rest().await;
        self.outlets.archive_the_rest().await;
        Ok(())
    }
}
