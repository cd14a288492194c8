//! The settings that `connection add` and `connection edit` share.

use std::{
    io::IsTerminal,
    path::{Path, PathBuf},
};

use anyhow::bail;
use sshledger_admin::{
    operator::{ConnectionChange, LoginChange},
    text_file,
};
use sshledger_events::{Guard, GuardLevel, Mode};
use sshledger_keys as keys;
use sshledger_ledger::{Secret, hosts::KeyError};

use crate::cli::input;

#[derive(clap::Args)]
pub struct Options {
    /// Log in with this private key, which is copied into the secret store
    #[arg(long, value_name = "FILE", group = "login")]
    key: Option<PathBuf>,
    /// Read the key's passphrase from standard input
    #[arg(long, requires = "key")]
    passphrase_stdin: bool,
    /// An OpenSSH certificate for the key
    #[arg(long, value_name = "FILE")]
    cert: Option<PathBuf>,
    /// Log in through the SSH agent at the gateway's SSH_AUTH_SOCK
    #[arg(long, group = "login")]
    agent_auth: bool,
    /// Log in with a password, from a prompt or standard input
    #[arg(long, group = "login")]
    password_stdin: bool,
    /// Reach the host through this connection ('' for none)
    #[arg(long, value_name = "NAME")]
    jump: Option<String>,
    /// What becomes of a command that no rule covers: ask (the default), auto or locked
    #[arg(long)]
    mode: Option<Mode>,
    /// Set a guard to ask, deny or off, as in destructive=deny; may be repeated
    #[arg(long, value_name = "GUARD=LEVEL", value_parser = guard_setting)]
    guard: Vec<(Guard, GuardLevel)>,
    /// Whether a command may hold a literal secret [default: refuse]
    #[arg(long, value_parser = ["allow", "refuse"])]
    inline_credentials: Option<String>,
    /// Whether secrets that are known by their form are masked in output and files [default: on]
    #[arg(long, value_parser = ["on", "off"])]
    masking: Option<String>,
    /// Also mask what this regular expression, or its first group, matches; may be repeated, and replaces the list ('' for none)
    #[arg(long, value_name = "REGEX")]
    mask_pattern: Option<Vec<String>>,
    /// Run commands in this shell, such as bash [default: sh]
    #[arg(long)]
    shell: Option<String>,
    /// Send commands as they are, for a host with a forced command or no POSIX shell
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    plain_exec: Option<bool>,
    /// Accept obsolete key exchanges, ciphers and signatures
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    old_algorithms: Option<bool>,
    /// Each person logs in with their own credentials; see `connection credentials`
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    personal: Option<bool>,
    /// A waiting call needs two different people's approval
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    two_approvers: Option<bool>,
    /// An agent's owner cannot approve its calls
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    no_self_approval: Option<bool>,
    /// Every sudo waits for an approver's TOTP code, whatever the rules allow
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    sudo_totp: Option<bool>,
    /// Shown to agents
    #[arg(long)]
    description: Option<String>,
}

impl Options {
    pub fn into_change(self) -> anyhow::Result<ConnectionChange> {
        let login = match &self.key {
            Some(file) => Some(key_login(file, self.passphrase_stdin)?),
            None if self.password_stdin => Some(LoginChange::Password(input::secret("Password")?)),
            None => self.agent_auth.then_some(LoginChange::Agent),
        };
        Ok(ConnectionChange {
            login,
            certificate: self.cert.as_deref().map(text_file).transpose()?,
            jump: self.jump,
            shell: self.shell,
            plain_exec: self.plain_exec,
            old_algorithms: self.old_algorithms,
            description: self.description,
            mode: self.mode,
            personal: self.personal,
            two_approvers: self.two_approvers,
            no_self_approval: self.no_self_approval,
            sudo_totp: self.sudo_totp,
            guards: self.guard,
            allow_inline_credentials: self.inline_credentials.map(|choice| choice == "allow"),
            masking: self.masking.map(|choice| choice == "on"),
            mask_patterns: self.mask_pattern,
            ..ConnectionChange::default()
        })
    }
}

pub(super) fn key_login(file: &Path, passphrase_stdin: bool) -> anyhow::Result<LoginChange> {
    let key = Secret::from(text_file(file)?);
    let passphrase = match keys::key_fingerprint(&key.0, None) {
        Err(KeyError::NeedsPassphrase) if passphrase_stdin || std::io::stdin().is_terminal() => {
            Some(input::secret("Passphrase")?)
        }
        Err(KeyError::NeedsPassphrase) => {
            bail!("{} is encrypted. Give its passphrase with --passphrase-stdin", file.display())
        }
        Err(error) => bail!("{}: {error}", file.display()),
        Ok(_) => None,
    };
    Ok(LoginChange::Key { key, passphrase })
}

fn guard_setting(text: &str) -> Result<(Guard, GuardLevel), String> {
    let (guard, level) = text.split_once('=').ok_or("expected GUARD=LEVEL, such as destructive=deny")?;
    Ok((
        guard.parse().map_err(|error| format!("the guard: {error}"))?,
        level.parse().map_err(|error| format!("the level: {error}"))?,
    ))
}
