//! Why someone is not let in, or may not do something.

use sshledger_events::{LogError, Role};
use sshledger_ledger::SecretError;

use crate::NAME_RULE;

#[derive(Debug, thiserror::Error)]
pub enum IdentityError {
    #[error("a password needs from 8 to 1024 characters")]
    PasswordLength,
    #[error("requireSignIn would lock everyone out while no admin has a password. Set one first")]
    NoAdminPassword,
    #[error("TOTP is mandatory here. An admin can reset yours")]
    TotpMandatory,
    #[error("the role `{0}` may not do this. Ask an admin")]
    Forbidden(Role),
    #[error("this sign-in has ended. Sign in again")]
    SignedOut,
    #[error("this gateway asks for a person's password before a change")]
    PasswordRequired,
    #[error("this needs TOTP, or a passkey. Set one up on your account page in the console")]
    TotpRequired,
    #[error("this needs the code from your authenticator app")]
    CodeRequired,
    #[error("the name or the password is wrong")]
    WrongCredentials,
    #[error("the code is wrong, or was used before. Wait for the next one")]
    WrongCode,
    #[error("that passkey is no one's here, did not ask for a PIN or a fingerprint, or came too late. Try again")]
    WrongPasskey,
    #[error("this link was used, replaced or has expired. Get a new one with `sshledger user link`")]
    DeadLink,
    #[error(
        "this takes single sign-on, so passwords and passkeys sign no one in. An admin at the gateway can still make a link"
    )]
    SsoOnly,
    #[error("`{0}` signs in through the provider, and in no other way")]
    AtProvider(String),
    #[error("a sign-in by link cannot be passed on. Sign out, and in again in another way")]
    CameByLink,
    #[error("the provider did not confirm who you are. Try again")]
    NotConfirmed,
    #[error("too many attempts have failed. Try again in {0} seconds")]
    TooManyAttempts(u64),
    #[error("`{0}` is no valid name: it needs {NAME_RULE}")]
    InvalidName(String),
    #[error(transparent)]
    Secret(#[from] SecretError),
    #[error("the log failed, so this may or may not be recorded: {0}. Mend that, restart the gateway, and check")]
    Log(#[from] LogError),
}

impl IdentityError {
    /// The person is known, and may not do it. A request for a password or a code is none.
    pub fn is_a_refusal(&self) -> bool {
        matches!(self, Self::Forbidden(_) | Self::TotpRequired | Self::TotpMandatory)
    }
}
