//! Collections that grow with history. They are cut into pages, which can move to a store and are read back when needed.
//! Where a page is makes no difference to what a collection holds.

mod index;
mod lists;
mod pages;
mod table;

pub(crate) use index::{Index, Key};
pub(crate) use lists::{List, Lists};
pub(crate) use pages::{AnyPages, Item, Pages};
pub use pages::{PageStore, Place};
pub use table::Table;

#[cfg(test)]
mod tests;
