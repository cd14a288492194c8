//! Millions of short lists in one table. A `Vec` for each would cost several times the memory.

use std::num::NonZeroU64;

use borsh::{BorshDeserialize, BorshSerialize};
use serde::{Deserialize, Serialize};

use super::{Item, Pages, Table};

/// The newest item of one list.
#[derive(Clone, Copy, Debug, Default, PartialEq, BorshSerialize, BorshDeserialize)]
pub(crate) struct List(Option<NonZeroU64>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(bound = "")]
pub(crate) struct Lists<T: Item>(Table<(T, List)>);

impl<T: Item> Default for Lists<T> {
    fn default() -> Self {
        Self(Table::default())
    }
}

impl<T: Item> Lists<T> {
    pub fn push(&mut self, list: &mut List, item: T) {
        *list = List(NonZeroU64::new(self.0.push((item, *list)) as u64 + 1));
    }

    /// Oldest first.
    pub fn items(&self, list: List) -> Vec<T> {
        let node = |list: List| self.0.get(list.0?.get() as usize - 1);
        let mut items: Vec<T> =
            std::iter::successors(node(list), |(_, older)| node(*older)).map(|node| node.0).collect();
        items.reverse();
        items
    }

    pub fn pages(&self) -> &Pages<(T, List)> {
        &self.0.pages
    }
}
