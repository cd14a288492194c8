//! The settings that `connection add` and `connection edit` share.

use std::{
    io::IsTerminal,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use sshledger_admin::{
    operator::{ConnectionChange, LoginChange},
    text_file,
};
use sshledger_events::{Guard, GuardLevel, Mode};
use sshledger_keys as keys;
use sshledger_ledger::{Secret, hosts::KeyError};

use crate::cli::input;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("login").multiple(true))]
pub struct Options {
    /// Log in with this private key, which is copied into the secret store; may be repeated
    #[arg(long, value_name = "FILE", group = "login")]
    key: Vec<PathBuf>,
    /// Read each encrypted key's passphrase from a line of standard input
    #[arg(long, requires = "key")]
    passphrase_stdin: bool,
    /// An OpenSSH certificate for the key
    #[arg(long, value_name = "FILE")]
    cert: Option<PathBuf>,
    /// Log in with the SSH agent's key that has this public key; may be repeated
    #[arg(long, value_name = "FILE", group = "login")]
    agent_key: Vec<PathBuf>,
    /// Log in with short-lived certificates from the authority that `sshledger ca` prints
    #[arg(long, group = "login")]
    ca: bool,
    /// Log in with any key of the SSH agent
    #[arg(long, group = "login")]
    agent_auth: bool,
    /// The SSH agent's socket ('' for the default) [default: the gateway's SSH_AUTH_SOCK]
    #[arg(long, value_name = "PATH")]
    agent_socket: Option<String>,
    /// Log in with a password, from a prompt or standard input; with a key, for a host that wants both
    #[arg(long, group = "login")]
    password_stdin: bool,
    /// Reach the host through this connection ('' for none)
    #[arg(long, value_name = "NAME")]
    jump: Option<String>,
    /// Reach the host through this command, which runs as the gateway's user; %h, %p and %r are the host, port and account ('' for none)
    #[arg(long, value_name = "COMMAND")]
    proxy_command: Option<String>,
    /// The name in the host's certificate, where it is not the host's address ('' for none)
    #[arg(long, value_name = "NAME")]
    host_key_alias: Option<String>,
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
    /// Every sudo waits for an approver's TOTP code or passkey, whatever the rules allow
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    sudo_totp: Option<bool>,
    /// Every approval must be signed with the approver's own key or passkey
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    signed_approvals: Option<bool>,
    /// A call runs only once a witness has cosigned its record
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    witnessed: Option<bool>,
    /// Shown to agents
    #[arg(long)]
    description: Option<String>,
}

impl Options {
    pub fn into_change(self) -> anyhow::Result<ConnectionChange> {
        let keys = self.key.iter().map(|file| key_login(file, self.passphrase_stdin));
        let keys = keys.chain(self.agent_key.iter().map(|file| agent_key_login(file)));
        let mut logins = keys.collect::<anyhow::Result<Vec<_>>>()?;
        logins.extend(self.agent_auth.then_some(LoginChange::Agent));
        logins.extend(self.ca.then_some(LoginChange::Authority));
        if self.password_stdin {
            logins.push(LoginChange::Password(input::secret("Password")?));
        }
        Ok(ConnectionChange {
            login: (!logins.is_empty()).then_some(LoginChange::Several(logins)),
            agent_socket: self.agent_socket,
            proxy_command: self.proxy_command,
            host_key_alias: self.host_key_alias,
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
            signed_approvals: self.signed_approvals,
            witnessed: self.witnessed,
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
        Err(error @ KeyError::PublicKey) => {
            bail!("{}: {error}. If an SSH agent holds it, use --agent-key", file.display())
        }
        Err(error) => bail!("{}: {error}", file.display()),
        Ok(_) => None,
    };
    Ok(LoginChange::Key { key, passphrase })
}

fn agent_key_login(file: &Path) -> anyhow::Result<LoginChange> {
    let public_key = text_file(file)?;
    // Checked here, so that a private key given by mistake is not sent.
    keys::public_fingerprint(&public_key).with_context(|| file.display().to_string())?;
    Ok(LoginChange::AgentKey { public_key })
}

fn guard_setting(text: &str) -> Result<(Guard, GuardLevel), String> {
    let (guard, level) = text.split_once('=').ok_or("expected GUARD=LEVEL, such as destructive=deny")?;
    Ok((
        guard.parse().map_err(|error| format!("the guard: {error}"))?,
        level.parse().map_err(|error| format!("the level: {error}"))?,
    ))
}
