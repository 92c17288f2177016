//! A map from indexes that takes little more room than its values, where a tree would add a third.

use std::collections::BTreeMap;

const PAGE: u32 = u32::BITS;

#[derive(Clone, Debug)]
pub(super) struct SparseArray<T> {
    /// None is empty.
    pages: BTreeMap<u32, Page<T>>,
    len: usize,
}

#[derive(Clone, Debug)]
struct Page<T> {
    /// One bit for each of the page's indexes.
    present: u32,
    values: Vec<T>,
}

impl<T> Page<T> {
    /// Where the value is, or else where it would go.
    fn find(&self, index: u32) -> Result<usize, usize> {
        let position = (self.present & (bit(index) - 1)).count_ones() as usize;
        if self.present & bit(index) == 0 { Err(position) } else { Ok(position) }
    }
}

fn bit(index: u32) -> u32 {
    1 << (index % PAGE)
}

impl<T> SparseArray<T> {
    pub fn new() -> Self {
        Self { pages: BTreeMap::new(), len: 0 }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn get(&self, index: u32) -> Option<&T> {
        let page = self.pages.get(&(index / PAGE))?;
        Some(&page.values[page.find(index).ok()?])
    }

    pub fn get_mut(&mut self, index: u32) -> Option<&mut T> {
        let page = self.pages.get_mut(&(index / PAGE))?;
        let position = page.find(index).ok()?;
        Some(&mut page.values[position])
    }

    pub fn get_or_insert_with(&mut self, index: u32, value: impl FnOnce() -> T) -> &mut T {
        let page = self
            .pages
            .entry(index / PAGE)
            .or_insert_with(|| Page { present: 0, values: Vec::with_capacity(1) });
        let position = page.find(index).unwrap_or_else(|position| {
            page.values.insert(position, value());
            page.present |= bit(index);
            self.len += 1;
            position
        });
        &mut page.values[position]
    }

    pub fn remove(&mut self, index: u32) {
        let Some(page) = self.pages.get_mut(&(index / PAGE)) else { return };
        let Ok(position) = page.find(index) else { return };
        page.values.remove(position);
        page.present &= !bit(index);
        self.len -= 1;
        if page.present == 0 {
            self.pages.remove(&(index / PAGE));
        }
    }

    /// In the order of their indexes.
    pub fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        self.pages.iter().flat_map(|(number, page)| {
            let offsets = (0..PAGE).filter(|offset| page.present & bit(*offset) != 0);
            offsets.map(move |offset| number * PAGE + offset).zip(&page.values)
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::tests::seeded(64))]

        #[test]
        fn it_behaves_like_a_map(steps in prop::collection::vec((prop_oneof![0..70_u32, u32::MAX - 40..], any::<Option<u8>>()), 0..300)) {
            let (mut array, mut map) = (SparseArray::new(), BTreeMap::new());
            for (index, value) in steps {
                match value {
                    Some(value) => assert_eq!(array.get_or_insert_with(index, || value), map.entry(index).or_insert(value)),
                    None => _ = (array.remove(index), map.remove(&index)),
                }
                assert_eq!((array.len(), array.get(index ^ 1)), (map.len(), map.get(&(index ^ 1))));
                assert!(array.iter().eq(map.iter().map(|(index, value)| (*index, value))));
            }
        }
    }
}
