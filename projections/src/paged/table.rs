//! A vector in pages.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Item, Pages};

const PAGE_BYTES: usize = if cfg!(test) { 256 } else { 32 << 10 };

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Table<T: Item> {
    pub(crate) pages: Pages<T>,
    len: usize,
}

impl<T: Item> Table<T> {
    /// A power of two, so that a full page has no spare capacity.
    const PER_PAGE: usize = 1 << (PAGE_BYTES / size_of::<T>()).ilog2();

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn get(&self, slot: usize) -> Option<T> {
        self.pages.read((slot / Self::PER_PAGE) as u64)?.get(slot % Self::PER_PAGE).copied()
    }

    pub fn last(&self) -> Option<T> {
        self.get(self.len.checked_sub(1)?)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = T> {
        self.range(0..self.len)
    }

    /// Those of the slots that there are.
    pub fn range(&self, slots: Range<usize>) -> impl DoubleEndedIterator<Item = T> {
        (slots.start / Self::PER_PAGE..slots.end.min(self.len).div_ceil(Self::PER_PAGE)).flat_map(move |number| {
            let (items, first) = (self.pages.read(number as u64).unwrap_or_default(), number * Self::PER_PAGE);
            let within = slots.start.saturating_sub(first)..items.len().min(slots.end - first);
            within.filter_map(move |at| items.get(at).copied())
        })
    }

    /// As that of a slice.
    pub(crate) fn partition_point(&self, mut slots: Range<usize>, is_before: impl Fn(T) -> bool) -> usize {
        while !slots.is_empty() {
            let middle = slots.start.midpoint(slots.end);
            slots = if self.get(middle).is_some_and(&is_before) { middle + 1..slots.end } else { slots.start..middle };
        }
        slots.start
    }

    /// Gives its slot.
    pub(crate) fn push(&mut self, item: T) -> usize {
        self.pages.change((self.len / Self::PER_PAGE) as u64, |items| items.push(item));
        self.len += 1;
        self.len - 1
    }

    pub(crate) fn change<R>(&mut self, slot: usize, change: impl FnOnce(&mut T) -> R) -> Option<R> {
        self.pages.change((slot / Self::PER_PAGE) as u64, |items| items.get_mut(slot % Self::PER_PAGE).map(change))
    }
}

impl<T: Item> Default for Table<T> {
    fn default() -> Self {
        Self { pages: Pages::default(), len: 0 }
    }
}
