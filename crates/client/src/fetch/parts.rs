//! The index at the end of a partition that has parts, and reading single parts by it. docs/shuffle.md has the format.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};
use reqwest::Method;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use slackwater_model::{PartLayout, PartitionCopy, Source, check_part_name, limits};

use super::{
    FetchError, Fetcher, Holder, Locate, PartitionRead,
    optional::{TIMEOUT, answer_within},
};

pub const ENTRY_BYTES: usize = PartLayout::ENTRY_BYTES as usize;

/// The start of a SHA-256, which is enough to notice damage.
pub fn digest(hasher: Sha256) -> u32 {
    (&hasher.finalize()[..]).get_u32()
}

fn digest_of(bytes: &[u8]) -> u32 {
    digest(Sha256::new_with_prefix(bytes))
}

/// Where one part is in its partition.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Entry {
    pub offset: u64,
    pub bytes: u64,
    pub digest: u32,
    pub is_executable: bool,
}

impl Entry {
    pub fn new(offset: u64, bytes: u64, digest: u32, is_executable: bool) -> Self {
        Self { offset, bytes, digest, is_executable }
    }

    /// Takes one from the start of `index`. It must lie within the `body_bytes` before the index.
    pub fn take(index: &mut impl Buf, body_bytes: u64) -> Option<Self> {
        let (offset, bytes) = (index.try_get_u64().ok()?, index.try_get_u64().ok()?);
        let entry = Self::new(offset, bytes, index.try_get_u32().ok()?, index.try_get_u32().ok()? & 1 == 1);
        // No read would check an empty one, which is what a block of zeros looks like.
        (offset.checked_add(bytes)? <= body_bytes && (bytes > 0 || entry.digest == digest_of(&[])))
            .then_some(entry)
    }

    pub fn is_batched(self) -> bool {
        self.bytes <= limits::BATCHED_PART_BYTES
    }
}

/// Without `names` the parts are numbered.
pub fn write_index(entries: &[Entry], names: &[String]) -> Vec<u8> {
    let mut index = Vec::new();
    for entry in entries {
        index.put_u64(entry.offset);
        index.put_u64(entry.bytes);
        index.put_u32(entry.digest);
        index.put_u32(entry.is_executable.into());
    }
    if !names.is_empty() {
        index.put_slice(names.join("\0").as_bytes());
        index.put_u32(digest_of(&index));
    }
    index
}

/// Each part with its name. `None` if the index is damaged, or a name could leave its folder.
pub fn read_index(index: &[u8], layout: PartLayout, body_bytes: u64) -> Option<Vec<(String, Entry)>> {
    let mut rest = index;
    let entries =
        (0..layout.count).map(|_| Entry::take(&mut rest, body_bytes)).collect::<Option<Vec<_>>>()?;
    let names: Vec<String> = match layout.numbered() {
        Some(count) => (0..count).map(|number| number.to_string()).collect(),
        None => {
            let (names, sum) = rest.split_last_chunk()?;
            (digest_of(&index[..index.len() - sum.len()]) == u32::from_be_bytes(*sum)).then_some(())?;
            str::from_utf8(names).ok()?.split('\0').map(str::to_owned).collect()
        }
    };
    let is_sound = names.len() == entries.len() && names.iter().all(|name| check_part_name(name).is_ok());
    is_sound.then(|| names.into_iter().zip(entries).collect())
}

/// Where the index of a source begins.
pub fn body_bytes(source: &Source) -> u64 {
    source.bytes.saturating_sub(source.parts.map_or(0, PartLayout::index_bytes))
}

/// Asks an executor for one part of each of several copies.
#[derive(Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct PartBatch {
    /// Each with the offset of the part's entry.
    pub entries: Vec<(PartitionCopy, u64)>,
}

fn entry_offset(source: &Source, number: u32) -> u64 {
    body_bytes(source) + u64::from(number) * PartLayout::ENTRY_BYTES
}

impl Fetcher {
    /// Reads a range of what its task has written to standard output. The whole of that is checked.
    pub fn read_output(&self, source: Source, range: Range<u64>) -> PartitionRead {
        match source.parts {
            Some(layout) => {
                self.read_part(source, Entry::new(0, layout.output_bytes, layout.output_digest, false), range)
            }
            None => self.read_range(source, range),
        }
    }

    /// The same for one part.
    pub fn read_part(&self, source: Source, entry: Entry, range: Range<u64>) -> PartitionRead {
        let expected = (range == (0..entry.bytes)).then(|| entry.digest.to_be_bytes().to_vec());
        self.read_checked(source, entry.offset + range.start..entry.offset + range.end, expected)
    }

    /// `number` must be below the count of its parts.
    pub async fn read_entry(
        &self,
        source: &Source,
        number: u32,
        locator: &impl Locate,
    ) -> Result<Entry, FetchError> {
        let offset = entry_offset(source, number);
        let parse = |mut bytes: &[u8]| Entry::take(&mut bytes, body_bytes(source));
        self.read_range(source.clone(), offset..offset + PartLayout::ENTRY_BYTES).parse(locator, parse).await
    }

    pub async fn read_index(
        &self,
        source: &Source,
        locator: &impl Locate,
    ) -> Result<Vec<(String, Entry)>, FetchError> {
        let Some(layout) = source.parts else { return Ok(Vec::new()) };
        let parse = |bytes: &[u8]| read_index(bytes, layout, body_bytes(source));
        self.read_range(source.clone(), body_bytes(source)..source.bytes).parse(locator, parse).await
    }

    /// The entry of the `part` of each of these sources on one executor, and its checked bytes if they are few.
    /// Any failure is just `None`, since ranged reads can do the same.
    pub async fn read_part_batch(
        &self,
        data_url: &str,
        sources: &[&Source],
    ) -> Option<Vec<(Entry, Option<Bytes>)>> {
        let entries = sources.iter().map(|source| Some((source.copy(), entry_offset(source, source.part?))));
        let request = self.call(Method::POST, Holder::of(sources.first()?, data_url), "/parts").ok()?;
        let request = request.json(&PartBatch { entries: entries.collect::<Option<_>>()? });
        let most = sources.len() as u64 * (PartLayout::ENTRY_BYTES + limits::BATCHED_PART_BYTES);
        let mut all = answer_within(request.timeout(TIMEOUT), most).await?;
        let take = |source: &&Source| {
            let entry = Entry::take(&mut all, body_bytes(source))?;
            if !entry.is_batched() {
                return Some((entry, None));
            }
            let bytes = all.split_to(Some(entry.bytes as usize).filter(|bytes| *bytes <= all.len())?);
            (digest_of(&bytes) == entry.digest).then_some((entry, Some(bytes)))
        };
        sources.iter().map(take).collect()
    }
}

impl PartitionRead {
    async fn parse<T>(
        mut self,
        locator: &impl Locate,
        parse: impl Fn(&[u8]) -> Option<T>,
    ) -> Result<T, FetchError> {
        let mut bytes = Vec::new();
        while let Some(chunk) = self.next(locator).await? {
            bytes.extend_from_slice(&chunk);
        }
        match parse(&bytes) {
            Some(parsed) => Ok(parsed),
            None => Err(self.damaged().await),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn round_trip(names: &[&str], damage: impl Fn(&mut [u8])) -> Option<Vec<String>> {
        let entries = [Entry::new(0, 3, digest_of(b"abc"), true), Entry::new(3, 0, digest_of(b""), false)];
        let mut index = write_index(&entries, &Vec::from_iter(names.iter().map(|name| name.to_string())));
        damage(&mut index);
        let read = read_index(&index, PartLayout::new(0, 0, 2, (index.len() - 2 * ENTRY_BYTES) as u32), 3)?;
        assert!(read.iter().map(|(_, entry)| entry).eq(&entries));
        Some(read.into_iter().map(|(name, _)| name).collect())
    }

    #[test]
    fn an_index_comes_back_whole_or_not_at_all() {
        assert_eq!(round_trip(&["a/b", "é"], |_| ()).unwrap(), ["a/b", "é"]);
        assert_eq!(round_trip(&[], |_| ()).unwrap(), ["0", "1"]);
        assert_eq!(round_trip(&[], |index| index.fill(0)), None);
        assert_eq!(round_trip(&["a", "../b"], |_| ()), None);
        for position in 0..2 * ENTRY_BYTES + 7 {
            assert_eq!(round_trip(&["a", "b"], |index| index[position] ^= 2), None);
        }
    }
}
