//! Signing with the person's own key. `ssh-keygen` does it, since it knows passphrases, the agent and security keys.

use std::{
    fs,
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::{Context, ensure};
use sshledger_signing::Namespace;

#[derive(clap::Args)]
pub struct SignWith {
    /// Sign with this private key, or with the SSH agent's key that this .pub file names
    #[arg(long, env = "SSHLEDGER_SIGN_WITH", value_name = "KEY")]
    sign_with: Option<PathBuf>,
}

impl SignWith {
    pub fn is_given(&self) -> bool {
        self.sign_with.is_some()
    }

    /// None without a key.
    pub fn sign(&self, namespace: Namespace, statement: &str) -> anyhow::Result<Option<String>> {
        let Some(key) = &self.sign_with else { return Ok(None) };
        let saved = fs::read(key).with_context(|| format!("cannot read the key {}", key.display()))?;
        // A file, so that standard input stays the terminal on which a passphrase is asked for.
        let directory =
            tempfile::Builder::new().permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700)).tempdir()?;
        let file = directory.path().join("statement");
        fs::write(&file, statement)?;
        // ssh-keygen cannot read a public key as some editors save it. No private key is copied.
        let public = sshledger_admin::text_file(key)
            .ok()
            .filter(|text| text.as_bytes() != saved && !text.contains("PRIVATE KEY"));
        let copy = directory.path().join("key.pub");
        let readable = public.map(|text| fs::write(&copy, text)).transpose()?.map_or(key, |()| &copy);
        let mut signer = Command::new("ssh-keygen");
        signer.args(["-q", "-Y", "sign", "-n", namespace.name(), "-f"]).arg(readable).arg(&file).stdout(Stdio::null());
        let status =
            signer.status().context("cannot run ssh-keygen, which signs. Install OpenSSH's client, 8.2 or later")?;
        ensure!(status.success(), "ssh-keygen did not sign with {}, so nothing was done", key.display());
        Ok(Some(fs::read_to_string(file.with_added_extension("sig"))?))
    }
}
