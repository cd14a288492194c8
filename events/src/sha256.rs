//! SHA-256 for the tree and for transfers. On a processor without SHA instructions it sets their pace, and there ring
//! takes little more than half the time of sha2.

use ring::digest::{Context, SHA256};

use crate::Hash;

pub struct Sha256(Context);

impl Default for Sha256 {
    fn default() -> Self {
        Self(Context::new(&SHA256))
    }
}

impl Sha256 {
    pub fn of(parts: &[&[u8]]) -> Hash {
        let mut hasher = Self::default();
        parts.iter().for_each(|part| hasher.update(part));
        hasher.finish()
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub fn finish(self) -> Hash {
        let mut hash = Hash::default();
        hash.copy_from_slice(self.0.finish().as_ref());
        hash
    }
}
