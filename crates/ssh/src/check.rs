//! Trying a connection one step at a time.

use std::sync::Arc;

use sshledger_events::SudoAccess;
use sshledger_ledger::hosts::{Check, Command, SshError, Step, Sudo, Target, excerpt};

use super::{
    channel::SETUP_TIMEOUT, collect::collect, dial::Dialer, pool::Pool, sftp_preamble::Preamble, sudo::forbids_shell,
    wire,
};

const MOST_OUTPUT: usize = 4096;

/// The detail of a step that passed, or of one that failed.
type Finding = Result<String, String>;

/// Gathers the steps of a [`Check`].
#[derive(Default)]
pub(super) struct Checker {
    steps: Vec<Step>,
    passwordless_sudo: Option<bool>,
}

impl Checker {
    pub(super) async fn check(target: &Target, dialer: Arc<Dialer>) -> Check {
        std::iter::successors(Some(target), |hop| hop.jump.as_deref())
            .for_each(|hop| dialer.end_pauses(hop.connection.id));
        // A pool of its own, so that it logs in anew.
        let (mut check, pool) = (Self::default(), Pool::new(dialer));
        if check.reach(&pool, target).await {
            let plain = target.connection.plain_exec;
            let has_shell = !plain && check.add("shell", try_shell(&pool, target).await);
            if plain {
                check.add("shell", Ok("not tried: commands are sent as plain exec requests".into()));
            }
            let sftp = try_sftp(&pool, target).await;
            check.add("sftp", if plain { sftp.or_else(Ok) } else { sftp });
            if has_shell {
                check.try_sudo(&pool, target).await;
            }
        }
        pool.retire();
        Check { steps: check.steps, passwordless_sudo: check.passwordless_sudo }
    }

    fn add(&mut self, step: &str, outcome: Finding) -> bool {
        let ok = outcome.is_ok();
        self.steps.push(Step { step: step.into(), ok, detail: outcome.unwrap_or_else(|detail| detail) });
        ok
    }

    async fn reach(&mut self, pool: &Arc<Pool>, target: &Target) -> bool {
        let connection = &target.connection;
        let login = pool.channel(target).await.map(|channel| channel.link().login.clone());
        let failed_step = login.as_ref().err().map(|error| match error {
            SshError::Unresolved { .. } => "name",
            SshError::Unreachable { .. }
            | SshError::Jump { .. }
            | SshError::Proxy { .. }
            | SshError::LoginsHeldBack { .. } => "tcp",
            SshError::Handshake { .. } | SshError::NoCommonAlgorithm { .. } => "key",
            error if error.code().contains("host_key") => "key",
            _ => "login",
        });
        let name = match &target.jump {
            Some(jump) => format!("{} is left to the jump host {}", connection.host, jump.connection.name),
            None if connection.proxy_command.is_some() => format!("{} is left to the proxy command", connection.host),
            None => format!("{} has an address", connection.host),
        };
        let known = login.as_ref().ok();
        let passed = [
            ("name", name),
            ("tcp", format!("{} answers", wire::address(&connection.host, connection.port))),
            ("key", known.map_or("trusted".into(), |login| format!("{} is trusted", login.host_key_fingerprint))),
            (
                "login",
                known.map_or(String::new(), |login| {
                    format!(
                        "as {}, by {}{}",
                        login.user,
                        login.method,
                        if login.serial.is_some() { ", with a certificate" } else { "" }
                    )
                }),
            ),
        ];
        passed.into_iter().all(|(step, detail)| match &login {
            Err(error) if failed_step == Some(step) => self.add(step, Err(error.to_string())),
            _ => self.add(step, Ok(detail)),
        })
    }

    /// A host without sudo passes, unless the connection counts on it.
    async fn try_sudo(&mut self, pool: &Arc<Pool>, target: &Target) {
        let without_password = Target { sudo_password: None, ..target.clone() };
        let with_sudo = Command { sudo: Some(Sudo::default()), ..probe("true") };
        let mut outcome = collect(pool, &without_password, &with_sudo, MOST_OUTPUT).await.map(|_| "needs no password");
        self.passwordless_sudo = outcome.is_ok().then_some(true);
        if outcome.as_ref().is_err_and(|error| *error == SshError::NoSudoPassword) {
            self.passwordless_sudo = Some(false);
            if target.sudo_password.is_some() {
                outcome = collect(pool, target, &with_sudo, MOST_OUTPUT).await.map(|_| "takes the stored password");
            }
        }
        match &outcome {
            Err(SshError::SudoRefused { said }) if target.sudo_password.is_some() && forbids_shell(said) => {
                outcome = Ok("takes the stored password, for single plain commands only");
            }
            // By default, sudo lists an account's rights without a password if any of them needs none.
            Err(SshError::NoSudoPassword | SshError::SudoRefused { .. }) if target.sudo_password.is_none() => {
                let listing = collect(pool, target, &probe("sudo -k -n -l | grep -q NOPASSWD"), MOST_OUTPUT).await;
                if listing.is_ok_and(|listing| listing.succeeded()) {
                    self.passwordless_sudo = Some(true);
                    outcome = Ok("needs no password, for some plain commands only");
                }
            }
            _ => {}
        }
        let counted_on = target.sudo_password.is_some() || target.connection.sudo != SudoAccess::None;
        let finding = match outcome {
            Ok(detail) => Ok(detail.into()),
            Err(error) if counted_on => Err(error.to_string()),
            Err(SshError::NoSudoPassword) => Ok(Step::WANTS_SUDO_PASSWORD.into()),
            Err(SshError::SudoRefused { said }) => Ok(format!("{}: {said}", Step::NO_SUDO)),
            Err(error) => Err(error.to_string()),
        };
        self.add("sudo", finding);
    }
}

async fn try_shell(pool: &Arc<Pool>, target: &Target) -> Finding {
    let ran = collect(pool, target, &probe(r#"echo "$_sl_program on $(uname -sr)""#), MOST_OUTPUT)
        .await
        .map_err(|error| error.to_string())?;
    if !ran.succeeded() {
        return Err(format!("a trivial command failed: {}", excerpt(&ran.stderr)));
    }
    Ok(excerpt(&ran.stdout))
}

async fn try_sftp(pool: &Arc<Pool>, target: &Target) -> Finding {
    let subsystem = pool.subsystem(target, "sftp").await;
    let stream = subsystem.map_err(|error| error.to_string())?.ok_or("the host has no SFTP subsystem")?;
    let (stream, preamble) = Preamble::skip(stream);
    match russh_sftp::client::RawSftpSession::new(stream).init().await {
        Ok(version) => Ok(format!("protocol version {}", version.version)),
        Err(_) => Err(preamble.error().to_string()),
    }
}

fn probe(text: &str) -> Command {
    Command { text: text.into(), timeout: Some(SETUP_TIMEOUT), ..Command::default() }
}
