//! People, and their signing in. A person has a lasting id, and a name that is never given to another.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    Actor, ConnectionId, Digest, Login, PersonAtProvider, PersonId, ProviderAccount, SecretId, Sha256, Time,
    vocabulary::vocabulary,
};

vocabulary! {
    Role {
        Admin = 1 "admin",
        Approver = 2 "approver",
        Auditor = 3 "auditor",
        Member = 4 "member",
    }
}

/// A person was added or changed, and is now as given.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PersonSet {
    pub by: Actor,
    pub person: Person,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Person {
    /// Absent in format 1. Read it with [`Self::id`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<PersonId>,
    pub name: String,
    pub role: Role,
    pub given: Given,
    /// Where the Argon2 hash is kept.
    pub password: Option<SecretId>,
    /// Where the TOTP seed is kept.
    pub totp: Option<SecretId>,
    pub disabled: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provider: Option<PersonAtProvider>,
    /// They can give an OAuth client an agent that needs no work session. An admin always can.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_waive_work_session: bool,
}

impl Person {
    pub fn new(name: String, role: Role) -> Self {
        let id = Some(PersonId::fresh(|_| false));
        Self {
            id,
            name,
            role,
            given: Given::default(),
            password: None,
            totp: None,
            disabled: false,
            provider: None,
            may_waive_work_session: false,
        }
    }

    /// Why they are shut out until their provider confirms them again.
    pub fn suspension(&self) -> Option<&str> {
        self.provider.as_ref()?.suspended.as_deref()
    }

    /// It changes with their password, and with their account at the provider.
    pub fn ways_in(&self) -> (Option<SecretId>, Option<SecretId>) {
        (self.password, self.provider.as_ref().map(|at| at.confirmation))
    }

    /// By an admin, and not merely suspended.
    pub fn is_disabled_for_good(&self) -> bool {
        self.disabled && self.suspension().is_none()
    }

    /// A person of format 1 has the id that their name gives, so that every reader of such a log finds the same one.
    pub fn id(&self) -> PersonId {
        self.id.unwrap_or_else(|| {
            let [a, b, c, d, e, f, g, h, ..] = Sha256::of(&[self.name.as_bytes()]);
            PersonId(u64::from_be_bytes([a, b, c, d, e, f, g, h]))
        })
    }
}

/// The connections given to an approver or a member: those named, and those with one of the tags.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Given {
    pub all: bool,
    pub connections: Vec<ConnectionId>,
    pub tags: Vec<String>,
}

/// A one-time sign-in link. It replaces the person's earlier one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LinkIssued {
    pub by: Actor,
    /// Absent while there are no people: whoever follows it becomes the first.
    pub person: Option<String>,
    /// A keyed hash of the link's token.
    pub link: Digest,
    pub expires_at: Time,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SignedIn {
    pub by: Actor,
    /// A keyed hash of the sign-in's token.
    pub sign_in: Digest,
    /// With none of these three, it is by password.
    pub by_link: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub by_passkey: bool,
    /// Set for single sign-on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub account: Option<ProviderAccount>,
    pub address: String,
}

impl SignedIn {
    pub fn method(&self) -> SignInMethod {
        match (self.by_link, self.by_passkey) {
            _ if self.account.is_some() => SignInMethod::Sso,
            (true, _) => SignInMethod::Link,
            (_, true) => SignInMethod::Passkey,
            _ => SignInMethod::Password,
        }
    }
}

vocabulary! {
    SignInMethod {
        Password = 1 "password",
        Link = 2 "link",
        /// They could open the home, and gave no password.
        Home = 3 "home",
        Passkey = 4 "passkey", Sso = 5 "sso",
    }
}

/// How a person showed who they are.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Authentication {
    /// The `signIn` of its `signed_in` event. Absent on the control socket.
    pub id: Option<Digest>,
    pub method: SignInMethod,
    /// Where this request came from, or `local` on the control socket.
    pub address: String,
    /// Other people who could have made this sign-in: they issued its link, or had just set its password.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub known_to: Vec<String>,
    /// Set for single sign-on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub account: Option<ProviderAccount>,
}

/// A sign-in was renewed by use, or has ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SignInChanged {
    pub by: Actor,
    pub sign_in: Digest,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SignInFailed {
    /// Absent unless it is someone's, since what was typed as a name may be a password.
    pub person: Option<String>,
    /// Where the provider knows them, and the gateway does not let them in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub account: Option<ProviderAccount>,
    pub cause: Mismatch,
    pub via: String,
    pub address: String,
}

vocabulary! {
    /// What was wrong with an attempt to sign in.
    Mismatch {
        Name = 1 "name",
        Password = 2 "password",
        Code = 3 "code",
        Link = 4 "link",
        Passkey = 5 "passkey", Provider = 6 "provider", Groups = 7 "groups", Disabled = 8 "disabled",
    }
}

impl fmt::Display for SignInFailed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Refused a sign-in from {}", self.address)?;
        self.account.iter().try_for_each(|account| write!(f, " by {account}"))?;
        match self.cause {
            Mismatch::Provider => f.write_str(": the provider did not confirm it"),
            Mismatch::Groups => f.write_str(": in no group that gives access"),
            Mismatch::Disabled => f.write_str(": they are disabled"),
            wrong => write!(f, ": wrong {wrong}"),
        }
    }
}

/// The person's TOTP codes up to this 30-second step are spent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CodeUsed {
    pub person: String,
    pub step: u64,
}

/// A person's own way into the header's connection.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CredentialsSet {
    pub by: Actor,
    pub person: String,
    /// Absent where they were removed.
    pub account: Option<PersonalAccount>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PersonalAccount {
    pub user: String,
    pub login: Login,
    pub sudo_password: Option<SecretId>,
}

/// What a connection demands of those who approve its calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Safeguards {
    pub two_approvers: bool,
    pub no_self_approval: bool,
    pub sudo_totp: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub signed_approvals: bool,
}

impl Safeguards {
    pub fn any(self) -> bool {
        self != Self::default()
    }

    /// Those that are on, in words.
    pub fn names(self) -> Vec<&'static str> {
        let all = [
            (self.two_approvers, "two approvers"),
            (self.no_self_approval, "no self-approval"),
            (self.sudo_totp, "TOTP for sudo"),
            (self.signed_approvals, "signed approvals"),
        ];
        all.into_iter().filter_map(|(is_on, name)| is_on.then_some(name)).collect()
    }
}

/// The first of two approvals. By itself it lets nothing run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Endorsed {
    pub by: Actor,
    pub person: String,
    pub target: Digest,
    /// Absent in format 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sign_in: Option<Authentication>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signed: Option<crate::Signed>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WebhookSet {
    pub by: Actor,
    /// Absent where it was removed.
    pub webhook: Option<Webhook>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Webhook {
    pub url: SecretId,
    pub format: NoticeFormat,
}

vocabulary! {
    NoticeFormat {
        Slack = 1 "slack",
        Json = 2 "json",
    }
}
