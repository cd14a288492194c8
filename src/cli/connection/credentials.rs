//! `connection credentials`.

use std::path::PathBuf;

use sshledger_admin::{
    operator::{CredentialsView, LoginChange, PersonalLogin},
    requests, text_file,
};

use super::options::key_login;
use crate::cli::{Context, input};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true).multiple(true).args(["key", "password_stdin", "remove"]))]
pub struct PersonalLoginOptions {
    /// The connection's name
    name: String,
    /// Your account on the host [default: the one you have, or the connection's]
    #[arg(long, value_name = "USER")]
    account: Option<String>,
    /// Your private key, which is copied into the secret store; may be repeated
    #[arg(long, value_name = "FILE")]
    key: Vec<PathBuf>,
    /// Read each encrypted key's passphrase from a line of standard input
    #[arg(long, requires = "key")]
    passphrase_stdin: bool,
    /// An OpenSSH certificate for the key
    #[arg(long, value_name = "FILE", requires = "key")]
    cert: Option<PathBuf>,
    /// Your password, from a prompt or standard input; with a key, for a host that wants both
    #[arg(long)]
    password_stdin: bool,
    /// Then read your sudo password in the same way
    #[arg(long, conflicts_with = "remove")]
    sudo_password_stdin: bool,
    /// Forget your credentials instead
    #[arg(long, conflicts_with_all = ["key", "password_stdin"])]
    remove: bool,
}

impl PersonalLoginOptions {
    pub(super) fn run(self, Context { door, out }: &Context) -> anyhow::Result<()> {
        let login = (!self.remove).then(|| self.login()).transpose()?;
        let view: CredentialsView = door.ask(requests::SetCredentials(self.name, login))?;
        let verb = if view.stored { "Stored" } else { "Forgot" };
        Ok(out.done(&view, &format!("{verb} your credentials for {}.", view.connection))?)
    }

    fn login(&self) -> anyhow::Result<PersonalLogin> {
        let keys = self.key.iter().map(|file| key_login(file, self.passphrase_stdin));
        let mut logins = keys.collect::<anyhow::Result<Vec<_>>>()?;
        if self.password_stdin {
            logins.push(LoginChange::Password(input::secret("Password on the host")?));
        }
        Ok(PersonalLogin {
            user: self.account.clone(),
            login: (!logins.is_empty()).then_some(LoginChange::Several(logins)),
            certificate: self.cert.as_deref().map(text_file).transpose()?,
            sudo_password: self.sudo_password_stdin.then(|| input::secret("sudo password")).transpose()?,
        })
    }
}
