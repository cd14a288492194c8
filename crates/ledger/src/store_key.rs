//! Where the key of the secret store comes from. In a protected home it is in `secret.lock`, encrypted once under each
//! admin's password.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use secrecy::zeroize::Zeroizing;
use serde::{Deserialize, Serialize};
use sshledger_events::replace_file;

use crate::{
    HashParameters, PasswordHash, Secret, SecretError,
    secrets::{decrypt, encrypt, io_error},
};

pub(crate) const KEY_FILE: &str = "secret.key";
const LOCK_FILE: &str = "secret.lock";
pub(crate) const SHORTEST_KEY: usize = 32;

pub(crate) type Material = Zeroizing<Vec<u8>>;

#[derive(Default)]
pub enum StoreKey {
    /// The home's own `secret.key`.
    #[default]
    InHome,
    File(PathBuf),
    Unlocked(Material),
}

#[derive(Serialize, Deserialize)]
struct Slot {
    name: String,
    #[serde(flatten)]
    parameters: HashParameters,
    #[serde(with = "hex")]
    key: Vec<u8>,
}

impl StoreKey {
    pub fn is_locked(home: &Path) -> bool {
        home.join(LOCK_FILE).exists()
    }

    /// For a new home. The key is never on disk in clear.
    pub fn fresh_and_locked(home: &Path, name: &str, password: &Secret) -> Result<Self, SecretError> {
        let (material, hash) = (fresh(), HashParameters::fresh().hash(password).ok_or(SecretError::WrongPassword)?);
        write_lock(home, &material, &[(name.into(), hash)]).map(|()| Self::Unlocked(material))
    }

    /// Blocks. Without a name, any admin's password opens it. Also gives that admin's name.
    pub fn unlock(home: &Path, name: Option<&str>, password: &Secret) -> Result<(Self, String), SecretError> {
        let path = home.join(LOCK_FILE);
        let slots = fs::read(&path).map_err(io_error(&path))?;
        let slots: Vec<Slot> = serde_json::from_slice(&slots).map_err(|_| SecretError::DamagedLock(path))?;
        let open = |slot: Slot| {
            let material = decrypt(&slot_key(&slot.parameters.hash(password)?), &slot.name, &slot.key)?;
            Some((Self::Unlocked(material), slot.name))
        };
        let mut meant = slots.into_iter().filter(|slot| name.is_none_or(|name| slot.name.eq_ignore_ascii_case(name)));
        meant.find_map(open).ok_or(SecretError::WrongPassword)
    }

    /// For a `new` store, a key file that is missing is made.
    pub(crate) fn material(&self, home: &Path, new: bool) -> Result<Material, SecretError> {
        let file = match self {
            Self::Unlocked(material) => return Ok(material.clone()),
            Self::InHome => &home.join(KEY_FILE),
            Self::File(file) => file,
        };
        if new && !file.exists() {
            replace_file(&std::path::absolute(file).map_err(io_error(file))?, &fresh()).map_err(io_error(file))?;
        }
        let material = Zeroizing::new(fs::read(file).map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => SecretError::NoKey(file.clone()),
            _ => io_error(file)(cause),
        })?);
        match material.trim_ascii() {
            short if short.len() < SHORTEST_KEY => Err(SecretError::ShortKey(file.clone())),
            material => Ok(material.to_vec().into()),
        }
    }
}

/// Also removes the home's key file, once the lock is on disk.
pub(crate) fn write_lock(home: &Path, material: &[u8], admins: &[(String, PasswordHash)]) -> Result<(), SecretError> {
    let path = home.join(LOCK_FILE);
    let slot = |(name, hash): &(String, PasswordHash)| {
        Ok(Slot { name: name.clone(), parameters: hash.parameters, key: encrypt(&slot_key(hash), name, material)? })
    };
    let write = || replace_file(&path, &serde_json::to_vec(&admins.iter().map(slot).collect::<io::Result<Vec<_>>>()?)?);
    write().map_err(io_error(&path))?;
    remove(&home.join(KEY_FILE))
}

pub(crate) fn remove_lock(home: &Path) -> Result<(), SecretError> {
    remove(&home.join(LOCK_FILE))
}

fn remove(path: &Path) -> Result<(), SecretError> {
    match fs::remove_file(path) {
        Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(io_error(path)(cause)),
        _ => Ok(()),
    }
}

fn fresh() -> Material {
    hex::encode(rand::random::<[u8; 32]>()).into_bytes().into()
}

fn slot_key(hash: &PasswordHash) -> [u8; 32] {
    blake3::derive_key("sshledger home lock 1", &hash.argon2id)
}
