//! Keys in the order of a value that each has, so that a transaction need not look at all of them.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug)]
pub struct Index<K, V> {
    values: BTreeMap<K, V>,
    order: BTreeSet<(V, K)>,
}

impl<K, V> Default for Index<K, V> {
    fn default() -> Self {
        Self { values: BTreeMap::new(), order: BTreeSet::new() }
    }
}

impl<K: Ord + Clone, V: Ord + Copy> Index<K, V> {
    /// Returns the value that it had.
    pub fn set(&mut self, key: &K, value: Option<V>) -> Option<V> {
        let old = self.values.get(key).copied();
        if old != value {
            if let Some(old) = old {
                self.values.remove(key);
                self.order.remove(&(old, key.clone()));
            }
            if let Some(value) = value {
                self.values.insert(key.clone(), value);
                self.order.insert((value, key.clone()));
            }
        }
        old
    }

    pub fn least(&self) -> Option<V> {
        self.order.first().map(|(value, _)| *value)
    }

    pub fn up_to(&self, most: V) -> Vec<K> {
        self.order.iter().take_while(|(value, _)| *value <= most).map(|(_, key)| key.clone()).collect()
    }

    pub fn keys(&self) -> Vec<K> {
        self.values.keys().cloned().collect()
    }

    /// The greatest entry, or the greatest below `above`.
    pub fn next_below(&self, above: Option<&(V, K)>) -> Option<&(V, K)> {
        above.map_or(self.order.last(), |above| self.order.range(..above).next_back())
    }
}

pub fn set_member<K: Ord + Clone>(set: &mut BTreeSet<K>, key: &K, is_member: bool) {
    match is_member {
        true => set.insert(key.clone()),
        false => set.remove(key),
    };
}
