//! A person's password, as the secret store keeps it.

use argon2::{Algorithm, Argon2, Params, Version};
use serde::{Deserialize, Serialize};

use crate::Secret;

const MEMORY_KIB: u32 = 19 * 1024;
const PASSES: u32 = 2;
/// How much more than those two a hash may ask for.
const MOST_TIMES: u32 = 16;

#[derive(Serialize, Deserialize)]
pub struct PasswordHash {
    #[serde(flatten)]
    pub parameters: HashParameters,
    #[serde(with = "hex")]
    pub argon2id: [u8; 32],
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HashParameters {
    memory_kib: u32,
    passes: u32,
    #[serde(with = "hex")]
    salt: [u8; 16],
}

impl HashParameters {
    pub fn fresh() -> Self {
        Self { memory_kib: MEMORY_KIB, passes: PASSES, salt: rand::random() }
    }

    /// Blocks. None for parameters that would make guessing cheaper or exhaust the machine, since a file or a socket
    /// can name any.
    pub fn hash(self, password: &Secret) -> Option<PasswordHash> {
        let is_sound = |given, least| (least..=least * MOST_TIMES).contains(&given);
        if !is_sound(self.memory_kib, MEMORY_KIB) || !is_sound(self.passes, PASSES) {
            return None;
        }
        let (params, mut argon2id) = (Params::new(self.memory_kib, self.passes, 1, None).ok()?, [0; 32]);
        let argon2 = Argon2::new(Algorithm::Argon2id, Version::V0x13, params);
        argon2.hash_password_into(password.expose().as_bytes(), &self.salt, &mut argon2id).ok()?;
        Some(PasswordHash { parameters: self, argon2id })
    }
}
