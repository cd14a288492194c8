//! RFC 6962 consistency proofs, which show that a tree begins with a smaller one.

use std::ops::Range;

use crate::{Hash, Receipt, Tree};

/// The runs of leaves whose roots, in this order, prove that the tree of `new` leaves extends that of `old`.
pub fn consistency_ranges(old: u64, new: u64) -> Vec<Range<u64>> {
    let (mut ranges, mut rest) = (Vec::new(), 0..new);
    while 0 < old && old < rest.end {
        let middle = Tree::split(&rest);
        if old <= middle {
            ranges.push(middle..rest.end);
            rest.end = middle;
        } else {
            ranges.push(rest.start..middle);
            rest.start = middle;
        }
    }
    // Otherwise the old tree is a subtree of the new, and the verifier has its root.
    if rest.start > 0 {
        ranges.push(rest);
    }
    ranges.reverse();
    ranges
}

pub fn is_consistent(old: Receipt, new: Receipt, proof: &[Hash]) -> bool {
    let ranges = consistency_ranges(old.size, new.size);
    if old.size > new.size || ranges.len() != proof.len() {
        return false;
    } else if old.size == 0 {
        return new.size > 0 || new == Tree::default().receipt();
    }
    let mut steps = ranges.iter().zip(proof).peekable();
    let first = steps.next_if(|(range, _)| range.end == old.size).map_or(old.root, |(_, root)| *root);
    let (mut old_root, mut new_root) = (first, first);
    for (range, root) in steps {
        if range.start < old.size {
            (old_root, new_root) = (Tree::node(root, &old_root), Tree::node(root, &new_root));
        } else {
            new_root = Tree::node(&new_root, root);
        }
    }
    (old_root, new_root) == (old.root, new.root)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tree(leaves: Range<u64>) -> Receipt {
        let mut tree = Tree::default();
        leaves.for_each(|leaf| tree.push(&leaf.to_be_bytes()));
        tree.receipt()
    }

    #[test]
    fn a_proof_holds_for_its_two_trees_and_for_nothing_else() {
        for (old, new) in (1..34).flat_map(|new| (1..=new).map(move |old| (old, new))) {
            let proof: Vec<_> = consistency_ranges(old, new).into_iter().map(|range| tree(range).root).collect();
            assert!(is_consistent(tree(0..old), tree(0..new), &proof), "{old} to {new}");
            assert!(!is_consistent(tree(1..old + 1), tree(0..new), &proof));
            assert!(!is_consistent(tree(0..old), tree(1..new + 1), &proof));
            assert!(!is_consistent(tree(0..new + 1), tree(0..old), &proof));
            for place in 0..proof.len() {
                let mut changed = proof.clone();
                changed[place][0] ^= 1;
                assert!(!is_consistent(tree(0..old), tree(0..new), &changed));
            }
        }
    }

    #[test]
    fn the_ranges_are_those_of_the_rfc() {
        assert_eq!(consistency_ranges(3, 7), [2..3, 3..4, 0..2, 4..7]);
        assert_eq!(consistency_ranges(6, 7), [4..6, 6..7, 0..4]);
    }
}
