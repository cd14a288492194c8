//! The RFC 6962 Merkle tree over headers.

use serde::{Deserialize, Serialize};

use crate::{Receipt, Sha256};

pub type Hash = [u8; 32];

/// The right edge of a tree: enough to append and to give the root, in logarithmic space.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tree {
    size: u64,
    /// Roots of the complete subtrees, largest first: one for each set bit of `size`.
    edge: Vec<Hash>,
}

impl Tree {
    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn push(&mut self, header: &[u8]) {
        self.push_leaf(Self::leaf(header));
    }

    pub fn push_leaf(&mut self, leaf: Hash) {
        self.join(0, leaf);
    }

    /// Appends `1 << height` leaves by their root. Refuses if no such subtree begins here.
    #[must_use]
    pub fn push_subtree(&mut self, height: u8, root: Hash) -> bool {
        let fits = self.size.trailing_zeros() >= height.into() && height < 62 && self.size < 1 << 62;
        if fits {
            self.join(height, root);
        }
        fits
    }

    /// The root of the subtree of `1 << height` leaves that `leaf` would complete, if there is one.
    pub fn completed_by(&self, leaf: Hash, height: u8) -> Option<Hash> {
        let lower = self.edge.iter().rev().take(height.into());
        (self.size.trailing_ones() >= height.into()).then(|| lower.fold(leaf, |right, left| Self::node(left, &right)))
    }

    fn join(&mut self, height: u8, root: Hash) {
        let complete = self.edge.len() - (self.size >> height).trailing_ones() as usize;
        let joined = self.edge.drain(complete..).rfold(root, |right, left| Self::node(&left, &right));
        self.edge.push(joined);
        self.size += 1 << height;
    }

    pub fn root(&self) -> Hash {
        let joined = self.edge.iter().rev().copied().reduce(|right, left| Self::node(&left, &right));
        joined.unwrap_or_else(|| Sha256::of(&[]))
    }

    pub fn receipt(&self) -> Receipt {
        Receipt { size: self.size, root: self.root() }
    }

    /// Where the right subtree of two or more leaves begins.
    pub fn split(leaves: &std::ops::Range<u64>) -> u64 {
        leaves.start + (1 << (leaves.end - leaves.start - 1).ilog2())
    }

    pub fn leaf(header: &[u8]) -> Hash {
        Sha256::of(&[&[0], header])
    }

    pub fn node(left: &Hash, right: &Hash) -> Hash {
        Sha256::of(&[&[1], left, right])
    }
}

#[cfg(test)]
mod tests {
    use sha2::{Digest, Sha256};

    use super::{Hash, Tree};

    /// The recursive definition of RFC 6962, section 2.1.
    fn defined_root(leaves: &[Vec<u8>]) -> Hash {
        match leaves {
            [] => Sha256::digest(b"").into(),
            [leaf] => Sha256::digest([&[0], &leaf[..]].concat()).into(),
            _ => {
                let (left, right) = leaves.split_at(leaves.len().next_power_of_two() / 2);
                Sha256::digest([&[1], &defined_root(left)[..], &defined_root(right)[..]].concat()).into()
            }
        }
    }

    #[test]
    fn the_root_at_every_size_is_the_defined_one() {
        let (mut tree, mut leaves) = (Tree::default(), Vec::new());
        for size in 0..130 {
            assert_eq!(tree.root(), defined_root(&leaves), "size {size}");
            leaves.push(format!("leaf {size}").into_bytes());
            let subtree = (size % 8 == 7).then(|| defined_root(&leaves[size - 7..]));
            assert_eq!(tree.completed_by(Tree::leaf(&leaves[size]), 3), subtree, "size {size}");
            tree.push(&leaves[size]);
        }
    }
}
