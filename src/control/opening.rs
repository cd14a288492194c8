//! Opening a home from the command line: with its key file, with an admin's password, or for the first time.

use std::{io, path::Path, sync::Arc};

use sshledger_admin::{Gateway, operator::Operator};
use sshledger_events::{Actor, Log};
use sshledger_ledger::{Home, OpenError, Secret, SecretError, SecretStore, StoreKey};
use tokio::runtime::Runtime;

use super::{Door, DoorError, HomeSignIn, stops};

/// How a person is asked.
#[derive(Clone, Copy)]
pub struct Prompts {
    pub password: fn(&str) -> Result<Secret, DoorError>,
    /// For the admin of this name. None without a terminal.
    pub new_password: fn(&str) -> Result<Option<Secret>, DoorError>,
    pub is_at_a_terminal: fn() -> bool,
}

impl Door {
    pub(super) fn needs_unlocking(&self) -> bool {
        self.secret_key_file.is_none() && StoreKey::is_locked(&self.home)
    }

    /// Also gives the admin whose password opened it, if one did.
    pub fn store_key(&self) -> Result<(StoreKey, Option<HomeSignIn>), DoorError> {
        if !self.needs_unlocking() {
            return Ok((self.secret_key_file.clone().map_or(StoreKey::InHome, StoreKey::File), None));
        }
        let HomeSignIn { name, password } = self.identity()?;
        match StoreKey::unlock(&self.home, name.as_deref(), &password) {
            Ok((key, name)) => Ok((key, Some(HomeSignIn { name: Some(name), password }))),
            Err(error @ SecretError::WrongPassword) => Err(DoorError::WrongPassword(error.to_string())),
            Err(error) => Err(OpenError::from(error).into()),
        }
    }

    /// The home's owner at a gateway that has not started. The caller holds the home's lock.
    pub async fn open(&self, home: Home) -> Result<(Operator, Option<HomeSignIn>), DoorError> {
        let is_new = !Log::exists(home.path()) && !SecretStore::exists(home.path());
        let (key, opened_by) = if is_new && self.secret_key_file.is_none() {
            let name = first_admin_name();
            let password = (self.prompts.new_password)(&name)?.ok_or(DoorError::Unprotected)?;
            (
                StoreKey::fresh_and_locked(home.path(), &name, &password).map_err(OpenError::from)?,
                Some(self.take_password(password)),
            )
        } else {
            self.store_key()?
        };
        let gateway = Gateway::open(home, &key, |ledger| Arc::new(sshledger_ssh::SshHosts::new(ledger)))?;
        let owner = Operator::new(gateway, owner());
        if let Some(HomeSignIn { password, .. }) = &opened_by {
            owner.clone().in_an_emergency().protect_home(&first_admin_name(), password.clone()).await?;
        }
        stops::carry_out(owner.clone()).await?;
        Ok((owner, opened_by))
    }

    /// As `open`, and at a terminal it protects a home that has its key in a file of its own.
    pub async fn open_protected(&self, home: Home) -> Result<Operator, DoorError> {
        let (owner, opened_by) = self.open(home).await?;
        if opened_by.is_some() || self.secret_key_file.is_some() || !(self.prompts.is_at_a_terminal)() {
            return Ok(owner);
        }
        let people = &owner.gateway().ledger.configuration().people;
        let name = people.admins().next().map_or_else(first_admin_name, |admin| admin.name.clone());
        let (admin, password) = match people.admins().find(|admin| admin.password.is_some()) {
            Some(known) => {
                let name = self.person.clone().unwrap_or_else(|| known.name.clone());
                let password =
                    (self.prompts.password)(&format!("To lock this home's secrets, the password of {name}"))?;
                (owner.clone().identify(Some(name), password.clone()).await?, password)
            }
            None => {
                (owner.clone().in_an_emergency(), (self.prompts.new_password)(&name)?.ok_or(DoorError::Unprotected)?)
            }
        };
        admin.protect_home(&name, password.clone()).await?;
        self.take_password(password);
        Ok(owner)
    }

    /// Protects the home, or makes it, unless its gateway runs.
    pub fn prepare(&self) -> Result<(), DoorError> {
        let Some(home) = self.take_home()? else { return Ok(()) };
        let runtime = runtime()?;
        let owner = runtime.block_on(self.open_protected(home))?;
        owner.gateway().ledger.check_skipped_events_now()?;
        Ok(owner.gateway().ledger.close().map_err(OpenError::from)?)
    }

    pub fn end_protection(&self, key_file: &Path) -> Result<(), DoorError> {
        Home::existing(&self.home)?;
        let (home, runtime) = (self.take_home()?.ok_or(DoorError::Running)?, runtime()?);
        let (mut operator, opened_by) = runtime.block_on(self.open(home))?;
        operator.gateway().ledger.check_skipped_events_now()?;
        if operator.gateway().ledger.secrets.is_protected() {
            let HomeSignIn { name, password } = opened_by.map_or_else(|| self.identity(), Ok)?;
            operator = runtime.block_on(operator.identify(name, password))?;
        }
        operator.end_protection(key_file)?;
        Ok(operator.gateway().ledger.close().map_err(OpenError::from)?)
    }
}

/// For a gateway that is opened for one request.
pub(super) fn runtime() -> io::Result<Runtime> {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()
}

fn owner() -> Actor {
    super::actor(rustix::process::getuid().as_raw())
}

fn first_admin_name() -> String {
    Some(owner().name).filter(|name| sshledger_identity::is_plain_name(name)).unwrap_or_else(|| "admin".into())
}
