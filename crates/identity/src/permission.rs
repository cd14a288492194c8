//! What each role may do and see. It is looked up afresh each time, so a change of role takes effect at once.

use std::time::Duration;

use sshledger_events::{Authentication, Connection, Digest, Role, Setting, SignInMethod, Time};
use sshledger_projections::{Configuration, KnownPerson, Visibility};

use crate::{IdentityError, Principal};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Permission {
    /// Change one's own password, TOTP and keys.
    Account,
    /// Read calls, connections and agents, as far as they are one's to see.
    Look,
    /// Read and export everything.
    Audit,
    /// Sign off the exceptions.
    Review,
    /// Approve, deny and stop calls on the connections given.
    Decide,
    /// Add, rotate and revoke one's own agents.
    OwnAgents,
    /// Store one's own credentials for the connections given.
    OwnCredentials,
    /// Everything else.
    Administer,
}

impl Permission {
    pub(crate) fn is_held_by(self, role: Role) -> bool {
        match self {
            Self::Account | Self::Look => true,
            Self::Audit | Self::Review => matches!(role, Role::Admin | Role::Auditor),
            Self::Decide => matches!(role, Role::Admin | Role::Approver),
            Self::OwnAgents => matches!(role, Role::Admin | Role::Member),
            Self::OwnCredentials => role != Role::Auditor,
            Self::Administer => role == Role::Admin,
        }
    }

    pub fn only_reads(self) -> bool {
        matches!(self, Self::Look | Self::Audit)
    }
}

/// Why the gateway believes an operator.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Proof {
    /// They can open the home.
    Home,
    /// They can open the home, and gave the password of the person whom the actor names.
    Password,
    /// They can open the home, and do what no password may stand in the way of: stopping work, or with the gateway
    /// stopped, getting an admin back in.
    Emergency,
    SignIn(Digest),
}

impl Proof {
    pub fn sign_in(self) -> Result<Digest, IdentityError> {
        if let Self::SignIn(sign_in) = self { Ok(sign_in) } else { Err(IdentityError::SignedOut) }
    }
}

impl Principal {
    /// For hiding what would be refused.
    pub fn may(&self, permission: Permission) -> bool {
        self.require(permission).is_ok()
    }

    pub fn require(&self, permission: Permission) -> Result<(), IdentityError> {
        let configuration = self.configuration();
        if matches!(self.proof, Proof::Home | Proof::Emergency) {
            let asks = self.proof == Proof::Home
                && (configuration.settings.is_on(Setting::RequireSignIn)
                    || self.identity.ledger.secrets.is_protected())
                && !permission.only_reads();
            return if asks { Err(IdentityError::PasswordRequired) } else { Ok(()) };
        }
        let person = &self.known(&configuration).ok_or(IdentityError::SignedOut)?.person;
        // TOTP is set up in the console, and on the socket the home stands in for it. So do a passkey and the provider.
        let lacks_totp = self.proof != Proof::Password
            && configuration.settings.is_on(Setting::RequireTotp)
            && person.totp.is_none()
            && !matches!(self.authentication(Time::now()).method, SignInMethod::Passkey | SignInMethod::Sso);
        if !permission.is_held_by(person.role) {
            Err(IdentityError::Forbidden(person.role))
        } else if lacks_totp && permission != Permission::Account {
            Err(IdentityError::TotpRequired)
        } else {
            Ok(())
        }
    }

    /// How they showed who they are, for their decision on what was requested at that time.
    pub fn authentication(&self, requested_at: Time) -> Authentication {
        let (configuration, id) = (self.configuration(), self.proof.sign_in().ok());
        let known = configuration.people.named(&self.actor.name);
        let sign_in = known.zip(id).and_then(|(known, id)| known.sign_in(id, Duration::MAX, Time::now()));
        let method = match self.proof {
            Proof::Home | Proof::Emergency => SignInMethod::Home,
            _ => sign_in.map_or(SignInMethod::Password, |sign_in| sign_in.method),
        };
        let known = known.filter(|_| method != SignInMethod::Home);
        let known_to = known.map(|known| known.known_to(sign_in, requested_at)).unwrap_or_default();
        let account = known.and_then(|known| Some(known.person.provider.as_ref()?.account.clone()));
        Authentication { id, method, address: self.visit().address(), known_to, account }
    }

    /// They can open the home, so they can run programs on the gateway's machine.
    pub fn is_at_the_home(&self) -> bool {
        !matches!(self.proof, Proof::SignIn(_))
    }

    /// Whose calls they may see.
    pub fn visibility(&self) -> Visibility {
        let configuration = self.configuration();
        match self.known(&configuration) {
            _ if self.may(Permission::Audit) => Visibility::everything(),
            Some(known) if self.may(Permission::Look) => Visibility::of(&configuration, known),
            _ => Visibility::default(),
        }
    }

    /// The person's name. The home's owner counts as the oldest admin, once there is one.
    pub fn name(&self) -> String {
        self.known(&self.configuration()).map_or(&self.actor.name, |known| &known.person.name).clone()
    }

    pub fn is_given(&self, configuration: &Configuration, connection: &Connection) -> bool {
        self.proof == Proof::Home || self.known(configuration).is_some_and(|known| known.is_given(connection))
    }

    pub fn known<'a>(&self, configuration: &'a Configuration) -> Option<&'a KnownPerson> {
        let (people, idle) = (&configuration.people, configuration.settings.duration(Setting::SignInIdleSec));
        match self.proof {
            Proof::Home | Proof::Emergency => people.active(&people.admins().next()?.name),
            Proof::Password => people.active(&self.actor.name),
            Proof::SignIn(sign_in) => {
                people.active(&self.actor.name).filter(|known| known.sign_in(sign_in, idle, Time::now()).is_some())
            }
        }
    }
}
