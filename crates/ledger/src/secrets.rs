//! The secret store: one encrypted file for each secret, outside the log.
//!
//! A secret is written under a new id before the event that names it, and removed after the event that drops it. So
//! a crash leaves at most an unnamed file, which the next start sweeps away.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fs::{self, DirBuilder},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use chacha20poly1305::{
    KeyInit, XChaCha20Poly1305,
    aead::{Aead, Payload},
};
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString, zeroize::Zeroizing};
use serde::{Deserialize, Serialize, Serializer, de::DeserializeOwned};
use sshledger_events::{Digest, Receipt, Request, SealKey, Sealing, SecretId, Seq, Signer, replace_file};
use sshledger_replay::Epoch;

use crate::store_key::{Material, SHORTEST_KEY, StoreKey};

const NONCE_BYTES: usize = 24;
const DIRECTORY: &str = "secrets";
const SET_ASIDE: &str = "set-aside";
const ROOT_KEYS: &str = "root";

/// Text that `Debug` hides. It is serialised only for the store and for the control socket.
#[derive(Clone, Debug, Deserialize)]
pub struct Secret(pub SecretString);

pub type Env = BTreeMap<String, Secret>;

impl Secret {
    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

impl Serialize for Secret {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.expose())
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum SecretError {
    #[error("the secret store cannot use {}: {cause}", path.display())]
    Io { path: PathBuf, cause: Arc<io::Error> },
    #[error("{} does not open with this key. Give the key file that the home was made with, in --secret-key-file", .0.display())]
    WrongKey(PathBuf),
    #[error("{} is missing, and so is secret.lock. Put back the one that the home had, or give its key file in --secret-key-file", .0.display())]
    NoKey(PathBuf),
    #[error("the key file {} is too short: it needs {SHORTEST_KEY} random characters or more", .0.display())]
    ShortKey(PathBuf),
    #[error("that is not the password of an admin, and only an admin's opens this home while its gateway is stopped")]
    WrongPassword,
    #[error("{} is damaged. Put it back from a backup", .0.display())]
    DamagedLock(PathBuf),
}

pub(crate) fn io_error(path: &Path) -> impl FnOnce(io::Error) -> SecretError {
    move |cause| SecretError::Io { path: path.to_owned(), cause: Arc::new(cause) }
}

#[derive(Serialize, Deserialize)]
struct RootKeys {
    /// The Ed25519 seed that signs checkpoints.
    #[serde(with = "hex")]
    signing: [u8; 32],
    /// The seed that a rotation is about to hand over to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    next_signing: Option<[u8; 32]>,
    /// Keys the digests of requests, which would otherwise allow guesses at `env` values.
    #[serde(with = "hex")]
    hashing: [u8; 32],
    /// Set in a protected home.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sealed: Option<SealedLog>,
}

/// [`Sealing`], without its key.
#[derive(Serialize, Deserialize)]
struct SealedLog {
    first: Seq,
    before: (u64, [u8; 32]),
    end: Seq,
}

pub struct SecretStore {
    files: Files,
    pub(crate) material: Material,
    root: Mutex<RootKeys>,
    hashing_key: [u8; 32],
    cache: Mutex<HashMap<SecretId, Secret>>,
}

impl SecretStore {
    /// Keys are made only for a `new` home that lacks them: a key must never be replaced in silence.
    pub fn open(home: &Path, key: &StoreKey, new: bool) -> Result<Self, SecretError> {
        let new = new && !Self::exists(home);
        let material = key.material(home, new)?;
        let files = Files::open(home.join(DIRECTORY), &material)?;
        if new {
            let (signing, hashing) = rand::random();
            files.write(ROOT_KEYS, &RootKeys { signing, next_signing: None, hashing, sealed: None })?;
        }
        let root: RootKeys = files.read(ROOT_KEYS)?;
        Ok(Self { hashing_key: root.hashing, root: Mutex::new(root), files, material, cache: Mutex::default() })
    }

    pub fn is_protected(&self) -> bool {
        self.root.lock().sealed.is_some()
    }

    /// None unless the home is protected.
    pub fn sealing(&self) -> Option<Sealing> {
        let &SealedLog { first, before: (size, root), end } = self.root.lock().sealed.as_ref()?;
        Some(Sealing { key: self.seal_key(), first, before: Receipt { size, root }, end })
    }

    pub(crate) fn seal_key(&self) -> SealKey {
        SealKey(self.keyed_hash(&"seal").0)
    }

    pub(crate) fn set_sealing(&self, sealing: Option<Sealing>) -> Result<(), SecretError> {
        let mut root = self.root.lock();
        root.sealed = sealing.map(|Sealing { first, before, end, .. }| SealedLog {
            first,
            before: (before.size, before.root),
            end,
        });
        self.files.write(ROOT_KEYS, &*root)
    }

    pub fn exists(home: &Path) -> bool {
        home.join(DIRECTORY).join(ROOT_KEYS).exists()
    }

    /// Copies those that are not `in_use` to where no sweep reaches. Gives that place, if there were any.
    pub fn set_aside(&self, in_use: &BTreeSet<SecretId>) -> Result<Option<PathBuf>, SecretError> {
        let (aside, mut any) = (self.files.directory.join(SET_ASIDE), false);
        let mut copy = || {
            for entry in fs::read_dir(&self.files.directory)? {
                let name = entry?.file_name();
                if name.to_string_lossy().parse().is_ok_and(|id| !in_use.contains(&id)) {
                    DirBuilder::new().recursive(true).mode(0o700).create(&aside)?;
                    replace_file(&aside.join(&name), &fs::read(self.files.directory.join(&name))?)?;
                    any = true;
                }
            }
            Ok(())
        };
        copy().map_err(io_error(&aside))?;
        Ok(any.then_some(aside))
    }

    /// Other than the home's own keys.
    pub fn holds_any(home: &Path) -> bool {
        let mut entries = fs::read_dir(home.join(DIRECTORY)).into_iter().flatten().flatten();
        entries.any(|entry| entry.file_name().to_string_lossy().parse::<SecretId>().is_ok())
    }

    /// What stands for an idempotency key in a header.
    pub fn key_tag(&self, request: &Request) -> Option<u64> {
        let Digest(hash) = self.keyed_hash(&("idempotency", request.context.idempotency_key.as_ref()?));
        hash.first_chunk().copied().map(u64::from_be_bytes)
    }

    pub fn keyed_hash(&self, value: &impl Serialize) -> Digest {
        let mut hasher = blake3::Hasher::new_keyed(&self.hashing_key);
        // Plain data into a hasher: neither side can fail.
        let _ = ciborium::into_writer(value, &mut hasher);
        hasher.finalize().into()
    }

    pub fn has(&self, id: SecretId) -> bool {
        self.files.directory.join(id.to_string()).exists()
    }

    pub fn signer(&self, origin: &str) -> Signer {
        Signer::new(origin, &self.root.lock().signing)
    }

    /// None if the store does not have the key of this, the last epoch. Settles a rotation that was cut short.
    pub fn signer_of(&self, epoch: &Epoch) -> Result<Option<Signer>, SecretError> {
        let RootKeys { signing, next_signing, .. } = *self.root.lock();
        let fits = |seed: &[u8; 32]| Signer::new(&epoch.origin, seed).verifier().to_string() == epoch.key;
        let Some(seed) = next_signing.into_iter().chain([signing]).find(fits) else { return Ok(None) };
        if next_signing.is_some() {
            self.settle_signing_key(seed)?;
        }
        Ok(Some(self.signer(&epoch.origin)))
    }

    /// Keeps `seed` beside the present one.
    pub fn stage_signing_key(&self, seed: [u8; 32]) -> Result<(), SecretError> {
        let mut root = self.root.lock();
        root.next_signing = Some(seed);
        self.files.write(ROOT_KEYS, &*root)
    }

    /// Keeps `seed` alone.
    pub fn settle_signing_key(&self, seed: [u8; 32]) -> Result<(), SecretError> {
        let mut root = self.root.lock();
        (root.signing, root.next_signing) = (seed, None);
        self.files.write(ROOT_KEYS, &*root)
    }

    pub fn put(&self, secret: &impl Serialize) -> Result<SecretId, SecretError> {
        let id = SecretId::fresh(|_| false);
        self.put_as(id, secret).map(|()| id)
    }

    pub fn put_as(&self, id: SecretId, secret: &impl Serialize) -> Result<(), SecretError> {
        self.files.write(&id.to_string(), secret)
    }

    pub fn get(&self, id: SecretId) -> Result<Secret, SecretError> {
        let mut cache = self.cache.lock();
        if let Some(secret) = cache.get(&id) {
            return Ok(secret.clone());
        }
        let secret: Secret = self.files.read(&id.to_string())?;
        cache.insert(id, secret.clone());
        Ok(secret)
    }

    pub fn read<T: DeserializeOwned>(&self, id: SecretId) -> Result<T, SecretError> {
        self.files.read(&id.to_string())
    }

    /// The values of a waiting call. They can be large, so they are not cached.
    pub fn env(&self, id: Option<SecretId>) -> Result<Env, SecretError> {
        id.map_or(Ok(Env::new()), |id| self.files.read(&id.to_string()))
    }

    /// The id of a second part of a secret, which is read only when needed, and is removed with the first.
    pub fn annex(id: SecretId) -> SecretId {
        SecretId(!id.0)
    }

    pub fn remove(&self, id: SecretId) {
        let mut cache = self.cache.lock();
        cache.remove(&id);
        for id in [Self::annex(id), id] {
            if let Err(error) = fs::remove_file(self.files.directory.join(id.to_string()))
                && error.kind() != io::ErrorKind::NotFound
            {
                tracing::warn!("the unused secret {id} stays until the next start: {error}");
            }
        }
    }

    pub fn sweep(&self, in_use: &BTreeSet<SecretId>) -> Result<(), SecretError> {
        let sweep = || {
            for entry in fs::read_dir(&self.files.directory)? {
                let entry = entry?;
                let name = entry.file_name().to_string_lossy().into_owned();
                if name.ends_with(".new")
                    || name.parse().is_ok_and(|id| !in_use.contains(&id) && !in_use.contains(&Self::annex(id)))
                {
                    fs::remove_file(entry.path())?;
                }
            }
            Ok(())
        };
        sweep().map_err(io_error(&self.files.directory))
    }
}

/// Each file is a nonce, then JSON sealed with the file's name as associated data, so that files cannot be swapped.
struct Files {
    directory: PathBuf,
    key: Zeroizing<[u8; 32]>,
}

impl Files {
    fn open(directory: PathBuf, material: &[u8]) -> Result<Self, SecretError> {
        DirBuilder::new().recursive(true).mode(0o700).create(&directory).map_err(io_error(&directory))?;
        Ok(Self { directory, key: blake3::derive_key("sshledger secret store 1", material).into() })
    }

    fn write(&self, name: &str, value: &impl Serialize) -> Result<(), SecretError> {
        let path = self.directory.join(name);
        let write = || replace_file(&path, &encrypt(&self.key, name, &Zeroizing::new(serde_json::to_vec(value)?))?);
        write().map_err(io_error(&path))
    }

    fn read<T: DeserializeOwned>(&self, name: &str) -> Result<T, SecretError> {
        let path = self.directory.join(name);
        let file = fs::read(&path).map_err(io_error(&path))?;
        let open = || serde_json::from_slice(&decrypt(&self.key, name, &file)?).ok();
        open().ok_or(SecretError::WrongKey(path))
    }
}

pub fn encrypt(key: &[u8; 32], name: &str, plain: &[u8]) -> io::Result<Vec<u8>> {
    let nonce = rand::random::<[u8; NONCE_BYTES]>();
    let sealed =
        XChaCha20Poly1305::new(key.into()).encrypt(&nonce.into(), Payload { msg: plain, aad: name.as_bytes() });
    Ok([&nonce[..], &sealed.map_err(|_| io::ErrorKind::FileTooLarge)?].concat())
}

/// None unless it was encrypted with this key and under this name.
pub fn decrypt(key: &[u8; 32], name: &str, encrypted: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
    let (nonce, msg) = encrypted.split_first_chunk::<NONCE_BYTES>()?;
    XChaCha20Poly1305::new(key.into()).decrypt(nonce.into(), Payload { msg, aad: name.as_bytes() }).ok().map(Into::into)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rotation_that_was_cut_short_is_settled_for_the_key_that_the_log_names() {
        for handed_over in [false, true] {
            let home = tempfile::tempdir().unwrap();
            let reopen = || SecretStore::open(home.path(), &StoreKey::InHome, false).unwrap();
            let store = SecretStore::open(home.path(), &StoreKey::InHome, true).unwrap();
            let [old, new] = [store.signer("log"), Signer::new("log", &[9; 32])].map(|signer| {
                let key = signer.verifier().to_string();
                Epoch { origin: "log".into(), key, first: 0, cause: None, lost: 0, vouched_for: true }
            });
            store.stage_signing_key([9; 32]).unwrap();
            let (named, other) = if handed_over { (new, old) } else { (old, new) };
            assert!(reopen().signer_of(&named).unwrap().is_some());
            assert!(reopen().signer_of(&other).unwrap().is_none());
        }
    }

    #[test]
    fn a_secret_opens_only_with_its_key_and_under_its_own_name() {
        let home = tempfile::tempdir().unwrap();
        let (key, other) = (home.path().join("key"), home.path().join("other"));
        fs::write(&key, "k".repeat(32)).unwrap();
        fs::write(&other, "o".repeat(32)).unwrap();
        let store = SecretStore::open(home.path(), &StoreKey::File(key.clone()), true).unwrap();
        let [first, second] = ["one", "two"].map(|text| store.put(&text).unwrap());

        fs::write(&key, "k".repeat(32) + "\r\n").unwrap();
        let store = SecretStore::open(home.path(), &StoreKey::File(key.clone()), false).unwrap();
        assert_eq!(store.get(first).unwrap().expose(), "one");
        let file = |id: SecretId| home.path().join("secrets").join(id.to_string());
        fs::copy(file(first), file(second)).unwrap();
        assert!(matches!(store.get(second), Err(SecretError::WrongKey(_))));
        assert!(matches!(SecretStore::open(home.path(), &StoreKey::File(other), false), Err(SecretError::WrongKey(_))));
        assert!(matches!(SecretStore::open(home.path(), &StoreKey::InHome, false), Err(SecretError::NoKey(_))));

        store.sweep(&[first].into()).unwrap();
        assert!(file(first).exists() && !file(second).exists());
    }
}
