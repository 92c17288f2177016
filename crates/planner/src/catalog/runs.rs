//! A set of indexes, most of which follow each other.

use std::collections::BTreeMap;

#[derive(Clone, Debug, Default)]
pub(super) struct Runs {
    /// How many there are from each first one on.
    counts: BTreeMap<u32, u32>,
    len: usize,
}

impl Runs {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn contains(&self, index: &u32) -> bool {
        self.counts.range(..=index).next_back().is_some_and(|(first, count)| *index < first + count)
    }

    pub fn firsts(&self) -> impl ExactSizeIterator<Item = u32> {
        self.counts.keys().copied()
    }

    pub fn count_from(&self, first: u32) -> Option<u32> {
        self.counts.get(&first).copied()
    }

    pub fn set(&mut self, first: u32, count: Option<u32>) {
        self.len -= self.counts.remove(&first).unwrap_or(0) as usize;
        self.len += count.unwrap_or(0) as usize;
        self.counts.extend(count.map(|count| (first, count)));
    }

    /// Returns the first index of each run that has changed or gone.
    pub fn insert(&mut self, index: u32) -> Vec<u32> {
        if self.contains(&index) {
            return Vec::new();
        }
        let before = self.counts.range(..index).next_back().filter(|(first, count)| *first + *count == index);
        let (first, after) = (before.map_or(index, |(first, _)| *first), self.count_from(index + 1));
        self.set(index + 1, None);
        self.set(first, Some(index + 1 - first + after.unwrap_or(0)));
        [first].into_iter().chain(after.map(|_| index + 1)).collect()
    }

    /// Likewise.
    pub fn remove(&mut self, index: u32) -> Vec<u32> {
        let run = self.counts.range(..=index).next_back().map(|(first, count)| (*first, first + count));
        let Some((first, end)) = run.filter(|(_, end)| index < *end) else { return Vec::new() };
        self.set(first, Some(index - first).filter(|before| *before > 0));
        let after = Some(end - index - 1).filter(|after| *after > 0);
        self.set(index + 1, after);
        [first].into_iter().chain(after.map(|_| index + 1)).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::tests::seeded(64))]
        #[test]
        fn it_behaves_like_a_set_and_names_every_change(steps in prop::collection::vec((0..40_u32, prop::bool::weighted(0.7)), 0..120)) {
            let (mut runs, mut saved, mut set) = (Runs::default(), Runs::default(), BTreeSet::new());
            for (index, is_added) in steps {
                crate::index::set_member(&mut set, &index, is_added);
                let changed = if is_added { runs.insert(index) } else { runs.remove(index) };
                changed.into_iter().for_each(|first| saved.set(first, runs.count_from(first)));
                assert!((0..42).all(|index| saved.contains(&index) == set.contains(&index)));
                let firsts = set.iter().filter(|index| **index == 0 || !set.contains(&(*index - 1)));
                assert_eq!((saved.len(), saved.firsts().len()), (set.len(), firsts.count()));
            }
        }
    }
}
