//! Single sign-on for people, and OAuth for agents.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{Actor, Role, SecretId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SsoSet {
    pub by: Actor,
    /// Absent where it was removed.
    pub sso: Option<Sso>,
}

/// An OpenID Connect provider.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sso {
    pub issuer: String,
    pub client_id: String,
    pub client_secret: Option<SecretId>,
    pub groups_claim: String,
    /// Asked for beside `openid`. With none, the usual ones that the provider lists.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scopes: Vec<String>,
    pub groups: Vec<GroupMapping>,
    /// In PEM: the only ones to trust for its TLS.
    pub authorities: Option<String>,
}

/// Written `GROUP=ROLE`, or `GROUP=ROLE:TAG,TAG`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GroupMapping {
    pub group: String,
    pub role: Role,
    /// [`Self::EVERY_CONNECTION`] may be among them.
    pub tags: Vec<String>,
}

impl GroupMapping {
    pub const EVERY_CONNECTION: &str = "*";
}

impl FromStr for GroupMapping {
    type Err = String;

    /// A group's name may have `=` and `:` in it, as one from LDAP does.
    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text.rsplit_once('=').filter(|(group, _)| !group.trim().is_empty());
        let (group, given) = parts.ok_or("expected GROUP=ROLE or GROUP=ROLE:TAG,TAG, such as sre=approver:prod")?;
        let given = given.to_ascii_lowercase();
        let (role, tags) = given.split_once(':').unwrap_or((&given, ""));
        Ok(Self {
            group: group.trim().into(),
            role: role.trim().parse().map_err(|error| format!("the role: {error}"))?,
            tags: tags.split(',').map(str::trim).filter(|tag| !tag.is_empty()).map(Into::into).collect(),
        })
    }
}

impl fmt::Display for GroupMapping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}{}{}", self.group, self.role, if self.tags.is_empty() { "" } else { ":" }, self.tags.join(","))
    }
}

/// Someone at a provider. The issuer and the subject tell who.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProviderAccount {
    pub issuer: String,
    pub subject: String,
    /// For readers alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub email: Option<String>,
}

impl ProviderAccount {
    pub fn is(&self, other: &Self) -> bool {
        (&self.issuer, &self.subject) == (&other.issuer, &other.subject)
    }
}

impl fmt::Display for ProviderAccount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.subject, self.issuer)?;
        self.email.iter().try_for_each(|email| write!(f, " ({email})"))
    }
}

/// What ties a person to the provider.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PersonAtProvider {
    #[serde(flatten)]
    pub account: ProviderAccount,
    /// Where the provider's latest answer about them is kept, with its refresh token.
    pub confirmation: SecretId,
    /// Why they are disabled, where that lasts only until the provider confirms them again.
    pub suspended: Option<String>,
}

/// The MCP client to which a person gave an agent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OAuthClient {
    pub id: String,
    /// As the client calls itself.
    pub name: String,
    pub redirect_uri: String,
}

/// The header's agent got new tokens. Its refresh tokens of earlier generations are spent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TokenRefreshed {
    pub generation: u64,
    pub address: String,
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_mapping_reads_back_whatever_its_group_is_called(group in "[!-~é]([ -~é]{0,20}[!-~])?", tags in prop::collection::vec("[a-z*][a-z:.-]{0,5}", 0..3)) {
            let mapping = GroupMapping { group, role: Role::Member, tags };
            prop_assert_eq!(format!(" {mapping}\r").parse(), Ok(mapping));
        }
    }
}
