//! A map in pages, for random keys.
//!
//! The pages are a tree by the hex digits of the keys. An entry begins in the root, and a full page passes those with
//! its commonest next digit down. So an insertion seldom changes more than one page, and a look-up reads one for each
//! level. An entry hides those below it that have its key.

use std::{collections::BTreeSet, ops::RangeInclusive, sync::Arc};

use serde::{Deserialize, Serialize};
use sshledger_events::CallId;

use super::{Item, Pages};

const PER_PAGE: usize = if cfg!(test) { 4 } else { 512 };
/// Pages there are never split.
const DEEPEST: u32 = 15;

pub(crate) trait Key: Item + Ord {
    /// They do not fall as the keys rise.
    fn bits(self) -> u64;

    /// The number of its page at this depth: its first digits, after a 1.
    fn page(self, depth: u32) -> u64 {
        1 << (4 * depth) | self.bits().unbounded_shr(64 - 4 * depth)
    }
}

impl Key for CallId {
    fn bits(self) -> u64 {
        self.0
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(bound = "")]
pub(crate) struct Index<K: Key, V: Item> {
    /// Each is sorted.
    pub pages: Pages<(K, V)>,
}

impl<K: Key, V: Item> Index<K, V> {
    pub fn get(&self, key: K) -> Option<V> {
        let mut path = (0..=DEEPEST).map_while(|depth| self.pages.read(key.page(depth)));
        path.find_map(|page| Some(page.get(page.binary_search_by_key(&key, |entry| entry.0).ok()?)?.1))
    }

    /// In no order.
    pub fn range(&self, keys: RangeInclusive<K>) -> impl Iterator<Item = (K, V)> {
        let ((first, last), mut seen) = (keys.clone().into_inner(), BTreeSet::new());
        let pages = (0..=DEEPEST).flat_map(move |depth| self.pages.range(first.page(depth)..=last.page(depth)));
        pages.flat_map(Arc::unwrap_or_clone).filter(move |(key, _)| keys.contains(key) && seen.insert(*key))
    }

    pub fn insert(&mut self, key: K, value: V) {
        self.put(0, key.page(0), &[(key, value)]);
    }

    fn put(&mut self, depth: u32, number: u64, entries: &[(K, V)]) {
        let passed_down = self.pages.change(number, |page| {
            for entry in entries {
                match page.binary_search_by_key(&entry.0, |entry| entry.0) {
                    Ok(at) => page[at] = *entry,
                    Err(at) => page.insert(at, *entry),
                }
            }
            let mut passed_down = Vec::new();
            while depth < DEEPEST && page.len() >= PER_PAGE {
                let child = |entry: &(K, V)| entry.0.page(depth + 1);
                let most = page.chunk_by(|one, next| child(one) == child(next)).max_by_key(|run| run.len());
                let Some(number) = most.and_then(<[_]>::first).map(child) else { break };
                passed_down.push((number, Vec::from_iter(page.extract_if(.., |entry| child(entry) == number))));
            }
            page.shrink_to(PER_PAGE);
            passed_down
        });
        passed_down.iter().for_each(|(number, entries)| self.put(depth + 1, *number, entries));
    }
}

impl<K: Key, V: Item> Default for Index<K, V> {
    fn default() -> Self {
        Self { pages: Pages::default() }
    }
}
