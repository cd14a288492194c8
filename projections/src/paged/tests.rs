use std::{collections::BTreeMap, io, sync::Arc};

use parking_lot::Mutex;
use proptest::{prelude::*, test_runner::RngSeed};
use sshledger_events::CallId;

use super::*;

#[derive(Default)]
struct Memory(Mutex<Vec<u8>>);

impl PageStore for Memory {
    fn read(&self, place: &Place) -> Option<Vec<u8>> {
        Some(self.0.lock()[place.offset as usize..][..place.length].to_vec())
    }

    fn write(&self, page: &[u8]) -> io::Result<Place> {
        let mut bytes = self.0.lock();
        let place = Place { offset: bytes.len() as u64, length: page.len(), digest: blake3::hash(page).into() };
        bytes.extend(page);
        Ok(place)
    }
}

fn store() -> Arc<dyn PageStore> {
    Arc::new(Memory::default())
}

/// Spread over all digits, or alike in all but the first or the last.
fn key() -> impl Strategy<Value = u64> {
    prop_oneof![any::<u64>(), 0..40u64, (0..40u64).prop_map(u64::reverse_bits), Just(u64::MAX)]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn an_index_is_a_map_wherever_its_pages_are(steps in prop::collection::vec((key(), 0..20), 0..200), ends in (key(), key())) {
        let (mut index, mut map, mut target) = (Index::default(), BTreeMap::new(), store());
        for (value, (key, then)) in steps.into_iter().enumerate() {
            let (key, (before, was)) = (CallId(key), (index.clone(), map.get(&CallId(key)).copied()));
            index.insert(key, value);
            map.insert(key, value);
            if then == 0 {
                target = store();
            }
            if then < 3 {
                before.pages.store(&target).unwrap();
            }
            prop_assert_eq!((before.get(key), index.get(key)), (was, Some(value)));
        }
        prop_assert!(map.iter().all(|(key, value)| index.get(*key) == Some(*value)));
        let keys = CallId(ends.0.min(ends.1))..=CallId(ends.0.max(ends.1));
        let mut found = Vec::from_iter(index.range(keys.clone()));
        found.sort();
        prop_assert_eq!(found, Vec::from_iter(map.range(keys).map(|(key, value)| (*key, *value))));
    }

    #[test]
    fn a_table_is_a_vector_wherever_its_pages_are(steps in prop::collection::vec((any::<u64>(), 0..20), 0..200), ends in (0..210usize, 0..210usize)) {
        let (mut table, mut vector, target) = (Table::default(), Vec::new(), store());
        for (item, then) in steps {
            prop_assert_eq!(table.push(item), vector.len());
            vector.push(item);
            let slot = item as usize % vector.len();
            table.change(slot, |item| *item /= 2);
            vector[slot] /= 2;
            if then == 0 {
                table.clone().pages.store(&target).unwrap();
            }
        }
        let wanted = vector.iter().copied().take(ends.1).skip(ends.0);
        prop_assert!(table.range(ends.0..ends.1).eq(wanted.clone()) && table.range(ends.0..ends.1).rev().eq(wanted.rev()));
        prop_assert_eq!(table.last(), vector.last().copied());
    }
}
