//! One connection of a client. Sessions get a task each, and every kind of forwarding is refused.

use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::{Arc, OnceLock, atomic::AtomicU64},
};

use russh::{
    Channel, ChannelId, ChannelOpenFailure, Error, Pty, Sig,
    server::{Auth, ChannelOpenHandle, Handler, Msg, Session},
};
use sshledger_events::{AgentId, SshConnectionId};
use sshledger_ledger::Secret;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{Door, session};

pub(crate) struct Client {
    pub door: Arc<Door>,
    pub id: SshConnectionId,
    pub agent: AgentId,
    /// It is checked for each call, since a connection can outlast it.
    pub token: Secret,
    pub address: SocketAddr,
    /// That of the gateway's connection to the host.
    pub connection: String,
    /// The account that it asked for, and the name of its program.
    pub login: OnceLock<String>,
    pub program: OnceLock<String>,
    pub calls: AtomicU64,
}

pub(crate) struct Connection {
    client: Arc<Client>,
    /// Dropping one ends the calls of its channel.
    channels: HashMap<ChannelId, DropGuard>,
}

impl Connection {
    pub fn new(door: Arc<Door>, agent: AgentId, token: Secret, address: SocketAddr, connection: String) -> Self {
        let (id, (login, program, calls)) = (SshConnectionId::fresh(|_| false), Default::default());
        Self {
            client: Arc::new(Client { door, id, agent, token, address, connection, login, program, calls }),
            channels: HashMap::new(),
        }
    }

    fn refuse(&self, action: &str) {
        let Client { door, agent, connection, address, .. } = &*self.client;
        door.identity.record_refused_forwarding(*agent, connection, action, address.ip());
    }
}

/// A session reads its requests from its channel, so here they are only answered.
impl Handler for Connection {
    type Error = Error;

    async fn auth_none(&mut self, user: &str) -> Result<Auth, Error> {
        self.client.login.get_or_init(|| user.into());
        Ok(Auth::Accept)
    }

    async fn channel_open_session(
        &mut self,
        channel: Channel<Msg>,
        reply: ChannelOpenHandle,
        session: &mut Session,
    ) -> Result<(), Error> {
        let Some(place) = self.client.door.channels.take(self.client.agent) else {
            reply.reject(ChannelOpenFailure::ResourceShortage).await;
            return Ok(());
        };
        let program = || {
            String::from_utf8_lossy(session.remote_sshid()).trim_start_matches("SSH-2.0-").chars().take(100).collect()
        };
        self.client.program.get_or_init(program);
        let (client, left, handle) = (Arc::clone(&self.client), CancellationToken::new(), session.handle());
        self.channels.insert(channel.id(), left.clone().drop_guard());
        reply.accept().await;
        tokio::spawn(async move {
            let _place = place;
            left.run_until_cancelled(session::serve(client, channel, handle, left.clone())).await;
            left.cancel();
        });
        self.channels.retain(|_, open| !open.token().is_cancelled());
        Ok(())
    }

    async fn channel_close(&mut self, channel: ChannelId, _: &mut Session) -> Result<(), Error> {
        self.channels.remove(&channel);
        Ok(())
    }

    async fn exec_request(&mut self, channel: ChannelId, _: &[u8], session: &mut Session) -> Result<(), Error> {
        session.channel_success(channel)
    }

    async fn shell_request(&mut self, channel: ChannelId, session: &mut Session) -> Result<(), Error> {
        session.channel_success(channel)
    }

    async fn subsystem_request(&mut self, channel: ChannelId, name: &str, session: &mut Session) -> Result<(), Error> {
        if name == "sftp" {
            return session.channel_success(channel);
        }
        self.refuse("use a subsystem other than SFTP");
        session.channel_failure(channel)
    }

    async fn env_request(&mut self, channel: ChannelId, _: &str, _: &str, session: &mut Session) -> Result<(), Error> {
        session.channel_success(channel)
    }

    async fn pty_request(
        &mut self,
        channel: ChannelId,
        _: &str,
        _: u32,
        _: u32,
        _: u32,
        _: u32,
        _: &[(Pty, u32)],
        session: &mut Session,
    ) -> Result<(), Error> {
        session.channel_success(channel)
    }

    /// A command ends by the gateway's TERM and KILL, whichever of these is asked for.
    async fn signal(&mut self, channel: ChannelId, signal: Sig, session: &mut Session) -> Result<(), Error> {
        if !matches!(signal, Sig::HUP | Sig::INT | Sig::KILL | Sig::QUIT | Sig::TERM) {
            return Ok(());
        }
        self.channels.remove(&channel);
        session.exit_signal_request(channel, signal, false, "", "")?;
        session.close(channel)
    }

    async fn x11_request(
        &mut self,
        channel: ChannelId,
        _: bool,
        _: &str,
        _: &str,
        _: u32,
        session: &mut Session,
    ) -> Result<(), Error> {
        self.refuse("forward X11");
        session.channel_failure(channel)
    }

    async fn agent_request(&mut self, _: ChannelId, _: &mut Session) -> Result<bool, Error> {
        self.refuse("forward an SSH agent");
        Ok(false)
    }

    async fn channel_open_direct_tcpip(
        &mut self,
        _: Channel<Msg>,
        _: &str,
        _: u32,
        _: &str,
        _: u32,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<(), Error> {
        self.refuse("forward a port to the host");
        reply.reject(ChannelOpenFailure::AdministrativelyProhibited).await;
        Ok(())
    }

    async fn channel_open_direct_streamlocal(
        &mut self,
        _: Channel<Msg>,
        _: &str,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<(), Error> {
        self.refuse("forward a socket to the host");
        reply.reject(ChannelOpenFailure::AdministrativelyProhibited).await;
        Ok(())
    }

    async fn tcpip_forward(&mut self, _: &str, _: &mut u32, _: &mut Session) -> Result<bool, Error> {
        self.refuse("forward a port from the host");
        Ok(false)
    }

    async fn streamlocal_forward(&mut self, _: &str, _: &mut Session) -> Result<bool, Error> {
        self.refuse("forward a socket from the host");
        Ok(false)
    }
}
