//! `connection credentials`.

use std::path::PathBuf;

use sshledger_admin::{
    operator::{CredentialsView, LoginChange, PersonalLogin},
    requests, text_file,
};

use super::options::key_login;
use crate::cli::{Context, input};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true).args(["key", "password_stdin", "remove"]))]
pub struct PersonalLoginOptions {
    /// The connection's name
    name: String,
    /// Your account on the host [default: the connection's]
    #[arg(long, value_name = "USER")]
    account: Option<String>,
    /// Your private key, which is copied into the secret store
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// Read the key's passphrase from standard input
    #[arg(long, requires = "key")]
    passphrase_stdin: bool,
    /// An OpenSSH certificate for the key
    #[arg(long, value_name = "FILE", requires = "key")]
    cert: Option<PathBuf>,
    /// Your password, from a prompt or standard input
    #[arg(long)]
    password_stdin: bool,
    /// Then read your sudo password in the same way
    #[arg(long, conflicts_with = "remove")]
    sudo_password_stdin: bool,
    /// Forget your credentials instead
    #[arg(long)]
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
        Ok(PersonalLogin {
            user: self.account.clone(),
            login: match &self.key {
                Some(file) => key_login(file, self.passphrase_stdin)?,
                None => LoginChange::Password(input::secret("Password on the host")?),
            },
            certificate: self.cert.as_deref().map(text_file).transpose()?,
            sudo_password: self.sudo_password_stdin.then(|| input::secret("sudo password")).transpose()?,
        })
    }
}
