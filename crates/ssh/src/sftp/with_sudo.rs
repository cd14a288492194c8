//! An SFTP server that runs as root.

use std::sync::Arc;

use bytes::BytesMut;
use sshledger_events::{Seq, Stream};
use sshledger_ledger::hosts::{Command, FileError, SshError, Sudo, Target};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

use crate::{
    channel::{Incoming, Outgoing, Process},
    marks::Mark,
    pool::Pool,
    run::Shells,
    script::{Script, without_comments},
    sudo,
    wire::Wire,
};

const BUFFER_BYTES: usize = 256 * 1024;

/// `name` is for sudo's own log. Also gives the `ssh_login` event of the link.
pub(super) async fn start(pool: &Arc<Pool>, target: &Target, name: &str) -> Result<(Box<dyn Wire>, Seq), FileError> {
    if target.connection.plain_exec {
        let because = "on this connection, which sends plain exec requests";
        return Err(SshError::Unsupported { what: "sudo", because }.into());
    }
    let mut source = Shells::new(pool, target, None);
    let mut shell = loop {
        match sudo::whole::prepare(&mut source, &Command::default(), &Sudo::default(), name).await {
            Err(error) if source.may_try_again(&error) => {}
            launch => break launch?.shell,
        }
    };
    shell.send(Script::default().code(&without_comments(include_str!("server.sh")))).await?;
    if shell.next_mark().await? != Some(Mark::Status(0)) {
        let because = "on this host, which has no sftp-server program. Use exec with sudo";
        return Err(SshError::Unsupported { what: "A file tool with sudo", because }.into());
    }
    let (login, nonce, (ours, theirs)) = (shell.link().seq, shell.nonce.clone(), tokio::io::duplex(BUFFER_BYTES));
    tokio::spawn(carry(shell.into_process(), nonce, ours));
    Ok((Box::new(theirs), login))
}

/// Until either side ends. A mark on standard error is the collector's word that the server has.
async fn carry(mut process: Process, nonce: String, stream: DuplexStream) {
    let ((mut reader, mut writer), outbox) = (tokio::io::split(stream), process.outbox());
    let sending = async {
        let mut buffer = BytesMut::with_capacity(BUFFER_BYTES);
        while reader.read_buf(&mut buffer).await.is_ok_and(|count| count > 0)
            && outbox.send(Outgoing::Data(buffer.split().freeze())).await.is_ok()
        {
            buffer.reserve(BUFFER_BYTES);
        }
    };
    let receiving = async {
        loop {
            let goes_on = match process.next().await {
                Incoming::Data(Stream::Stdout, bytes) => writer.write_all(&bytes).await.is_ok(),
                Incoming::Data(Stream::Stderr, bytes) => memchr::memmem::find(&bytes, nonce.as_bytes()).is_none(),
                _ => false,
            };
            if !goes_on {
                return;
            }
        }
    };
    tokio::select! {
        () = sending => {}
        () = receiving => {}
    }
}
