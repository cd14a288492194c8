//! Numbered pages, each in memory or in a store.

use std::{
    collections::{BTreeMap, VecDeque},
    fmt, io,
    ops::RangeInclusive,
    sync::Arc,
};

use borsh::{BorshDeserialize, BorshSerialize};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use sshledger_events::Digest;

/// How many stored pages of one collection are kept decoded.
const CACHED: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub offset: u64,
    pub length: usize,
    pub digest: Digest,
}

pub trait PageStore: Send + Sync {
    /// The bytes that were written there. After None, the store's owner must not use the state again.
    fn read(&self, place: &Place) -> Option<Vec<u8>>;

    fn write(&self, page: &[u8]) -> io::Result<Place>;
}

pub trait Item: Copy + BorshSerialize + BorshDeserialize {}

impl<T: Copy + BorshSerialize + BorshDeserialize> Item for T {}

/// A clone shares the pages until it changes them. So storing a clone frees the original's memory too.
#[derive(Clone, Serialize, Deserialize)]
#[serde(bound = "")]
pub(crate) struct Pages<T> {
    pages: BTreeMap<u64, Arc<Mutex<Page<T>>>>,
    #[serde(skip)]
    cache: Arc<Mutex<Cache<T>>>,
}

type Items<T> = Arc<Vec<T>>;
/// The most recently used first.
type Cache<T> = VecDeque<(Digest, Items<T>)>;

#[derive(Clone, Serialize, Deserialize)]
#[serde(bound = "")]
enum Page<T> {
    Stored(Place, #[serde(skip)] Option<Arc<dyn PageStore>>),
    #[serde(skip)]
    InMemory(Items<T>),
}

impl<T: Item> Pages<T> {
    pub fn read(&self, number: u64) -> Option<Items<T>> {
        let page = self.pages.get(&number)?.lock().clone();
        let (place, store) = match page {
            Page::InMemory(items) => return Some(items),
            Page::Stored(place, store) => (place, store?),
        };
        let mut cache = self.cache.lock();
        let cached = cache.iter().position(|(digest, _)| *digest == place.digest).and_then(|at| cache.remove(at));
        let items = match cached {
            Some((_, items)) => items,
            None => Arc::new(borsh::from_slice(&store.read(&place)?).ok()?),
        };
        cache.truncate(CACHED - 1);
        cache.push_front((place.digest, Arc::clone(&items)));
        Some(items)
    }

    /// Those that there are.
    pub fn range(&self, numbers: RangeInclusive<u64>) -> impl Iterator<Item = Items<T>> {
        self.pages.range(numbers).filter_map(|(number, _)| self.read(*number))
    }

    /// A page that is not there begins empty.
    pub fn change<R>(&mut self, number: u64, change: impl FnOnce(&mut Vec<T>) -> R) -> R {
        if let Some(Page::InMemory(items)) = self.pages.get_mut(&number).and_then(Arc::get_mut).map(Mutex::get_mut) {
            return change(Arc::make_mut(items));
        }
        let replaced = self.read(number).unwrap_or_default();
        self.cache.lock().retain(|(_, cached)| !Arc::ptr_eq(cached, &replaced));
        let mut items = Arc::unwrap_or_clone(replaced);
        let result = change(&mut items);
        self.pages.insert(number, Arc::new(Mutex::new(Page::InMemory(Arc::new(items)))));
        result
    }

    fn contents(&self) -> impl Iterator<Item = (u64, Option<Items<T>>)> {
        self.pages.keys().map(|number| (*number, self.read(*number)))
    }
}

/// What can be done with pages whatever their items are.
pub(crate) trait AnyPages {
    /// Moves there those that are elsewhere, and gives the places of all.
    fn store(&self, target: &Arc<dyn PageStore>) -> io::Result<Vec<Place>>;

    /// Tells deserialized pages which store their places are in.
    fn attach(&self, store: &Arc<dyn PageStore>);
}

impl<T: Item> AnyPages for Pages<T> {
    fn store(&self, target: &Arc<dyn PageStore>) -> io::Result<Vec<Place>> {
        let store = |shared: &Arc<Mutex<Page<T>>>| {
            let page = shared.lock().clone();
            let bytes = match page {
                Page::Stored(place, Some(store)) if Arc::ptr_eq(&store, target) => return Ok(place),
                Page::Stored(place, store) => store.and_then(|it| it.read(&place)).ok_or(io::ErrorKind::InvalidData)?,
                Page::InMemory(items) => borsh::to_vec(&*items)?,
            };
            let place = target.write(&bytes)?;
            *shared.lock() = Page::Stored(place, Some(Arc::clone(target)));
            Ok(place)
        };
        self.pages.values().map(store).collect()
    }

    fn attach(&self, store: &Arc<dyn PageStore>) {
        for page in self.pages.values() {
            if let Page::Stored(_, attached) = &mut *page.lock() {
                *attached = Some(Arc::clone(store));
            }
        }
    }
}

impl<T> Default for Pages<T> {
    fn default() -> Self {
        Self { pages: BTreeMap::new(), cache: Arc::default() }
    }
}

impl<T: Item + PartialEq> PartialEq for Pages<T> {
    fn eq(&self, other: &Self) -> bool {
        self.contents().eq(other.contents())
    }
}

impl<T: Item + fmt::Debug> fmt::Debug for Pages<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.contents()).finish()
    }
}
