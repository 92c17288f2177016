//! A sync as it arrives, read in bounded memory.
//!
//! An executor repeats its news until it is answered, so refusing a whole sync for one entry would silence it.

use std::{fmt, marker::PhantomData};

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, IgnoredAny, MapAccess, SeqAccess, Visitor, value::MapAccessDeserializer},
};
use serde_json::value::RawValue;
use slackwater_model::{
    AttemptId, Checksum, FailedOutput, FinishedAttempt, Output, OwnWork, PartitionCopy, RejectedCopy,
    ReportedOutcome, SyncRequest,
    limits::{self, ATTEMPTS_PER_SYNC, COPIES_PER_SYNC},
    text,
};

#[derive(Deserialize)]
pub(super) struct SyncBody {
    seq: u64,
    #[serde(default)]
    wait_ms: u64,
    #[serde(default)]
    running: List<AttemptId, ATTEMPTS_PER_SYNC>,
    #[serde(default)]
    finished: List<Finished, ATTEMPTS_PER_SYNC>,
    inventory: Option<Copies>,
    #[serde(default)]
    stored: Copies,
    #[serde(default)]
    removed: Copies,
    #[serde(default)]
    copy_failed: Copies,
    disk_free_bytes: Option<u64>,
    leaving_in_ms: Option<u64>,
    #[serde(default)]
    queued: List<AttemptId, ATTEMPTS_PER_SYNC>,
    #[serde(default)]
    returned: List<AttemptId, ATTEMPTS_PER_SYNC>,
    own_work: Option<OwnWork>,
}

type Copies = List<Entry, COPIES_PER_SYNC>;

impl SyncBody {
    /// Also returns the entries that are refused for a malformed field.
    pub fn into_request(self) -> (SyncRequest, Vec<RejectedCopy>) {
        let Self {
            seq,
            wait_ms,
            running,
            finished,
            inventory,
            mut stored,
            removed,
            copy_failed,
            disk_free_bytes,
            leaving_in_ms,
            queued,
            returned,
            own_work,
        } = self;
        let gained = stored.0.iter().chain(inventory.iter().flat_map(|inventory| &inventory.0));
        let rejected = gained.filter_map(Entry::rejection).take(limits::DELETIONS_PER_ANSWER).collect();
        // In an inventory it stays, without a size: left out, a copy that is known would count as lost.
        stored.0.retain(|entry| entry.malformed.is_none());
        let copies = |list: Copies| list.0.into_iter().map(Entry::into_copy).collect();
        let request = SyncRequest {
            seq,
            wait_ms,
            running: running.0,
            finished: finished.0.into_iter().map(Finished::into_attempt).collect(),
            inventory: inventory.map(copies),
            stored: copies(stored),
            removed: copies(removed),
            copy_failed: copies(copy_failed),
            disk_free_bytes,
            leaving_in_ms,
            queued: queued.0,
            returned: returned.0,
            own_work,
        };
        (request, rejected)
    }
}

/// Keeps one more than `MOST`, which is enough for the list to be refused.
struct List<T, const MOST: usize>(Vec<T>);

impl<T, const MOST: usize> Default for List<T, MOST> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: Deserialize<'de>, const MOST: usize> Deserialize<'de> for List<T, MOST> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Reader<T, const MOST: usize>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>, const MOST: usize> Visitor<'de> for Reader<T, MOST> {
            type Value = List<T, MOST>;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("a list")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
                let mut kept = Vec::new();
                while let Some(entry) = list.next_element()? {
                    kept.push(entry);
                    if kept.len() > MOST {
                        while list.next_element::<IgnoredAny>()?.is_some() {}
                        break;
                    }
                }
                Ok(List(kept))
            }
        }

        deserializer.deserialize_seq(Reader(PhantomData))
    }
}

/// A field that may be left out, or else is malformed without failing what it is part of.
struct Loose<T>(Result<Option<T>, Malformed>);

struct Malformed;

impl<T> Default for Loose<T> {
    fn default() -> Self {
        Self(Ok(None))
    }
}

impl<T> Loose<T> {
    fn valid(self) -> Option<T> {
        self.0.ok().flatten()
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Loose<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(Option::deserialize(<&RawValue>::deserialize(deserializer)?).map_err(|_| Malformed)))
    }
}

/// A [`PartitionCopy`] spelled out, so that `malformed` fits in its padding. A sync may have two million.
struct Entry {
    dataset: String,
    index: u32,
    total: u32,
    version: Option<AttemptId>,
    bytes: Option<u64>,
    sha256: Option<Checksum>,
    malformed: Option<Field>,
}

/// Only from an object. serde would also take `["d",0]`, which is a seventeenth of the memory that it becomes.
impl<'de> Deserialize<'de> for Entry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Reader;

        impl<'de> Visitor<'de> for Reader {
            type Value = Entry;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<Entry, A::Error> {
                LooseEntry::deserialize(MapAccessDeserializer::new(fields)).map(Entry::from)
            }
        }

        deserializer.deserialize_map(Reader)
    }
}

#[derive(Clone, Copy)]
enum Field {
    Total,
    Version,
    Bytes,
    Sha256,
}

#[derive(Deserialize)]
struct LooseEntry {
    dataset: String,
    index: u32,
    #[serde(default)]
    total: Loose<u32>,
    #[serde(default)]
    version: Loose<AttemptId>,
    #[serde(default)]
    bytes: Loose<u64>,
    #[serde(default)]
    sha256: Loose<Checksum>,
}

impl From<LooseEntry> for Entry {
    fn from(LooseEntry { dataset, index, total, version, bytes, sha256 }: LooseEntry) -> Self {
        let fields = [
            (total.0.is_err(), Field::Total),
            (version.0.is_err(), Field::Version),
            (bytes.0.is_err(), Field::Bytes),
            (sha256.0.is_err(), Field::Sha256),
        ];
        let malformed = fields.into_iter().find_map(|(is_malformed, field)| is_malformed.then_some(field));
        let (total, bytes) = (total.valid().unwrap_or(0), bytes.valid().filter(|_| malformed.is_none()));
        Self { dataset, index, total, version: version.valid(), bytes, sha256: sha256.valid(), malformed }
    }
}

impl Entry {
    fn into_copy(self) -> PartitionCopy {
        let Self { dataset, index, total, version, bytes, sha256, .. } = self;
        PartitionCopy { dataset, index, total, version, bytes, sha256 }
    }

    fn rejection(&self) -> Option<RejectedCopy> {
        let reason = match self.malformed? {
            Field::Total => "total must be a whole number",
            Field::Version => "version must be an attempt's id",
            Field::Bytes => "bytes must be a whole number",
            Field::Sha256 => "sha256 must be 64 hexadecimal digits",
        };
        let dataset = text::clean_head(&self.dataset, limits::LABEL_BYTES);
        Some(RejectedCopy { dataset, index: self.index, reason: reason.to_owned() })
    }
}

#[derive(Deserialize)]
struct Finished {
    attempt: AttemptId,
    outcome: ReportedOutcome,
    #[serde(default)]
    output: Loose<Output>,
    error: Option<String>,
    log: Option<String>,
    lost_input: Option<Entry>,
    #[serde(default)]
    try_elsewhere: bool,
    #[serde(default)]
    ran_ms: Loose<u64>,
    #[serde(default)]
    failed_output: Loose<FailedOutput>,
    #[serde(default)]
    peak_memory_bytes: Loose<u64>,
    #[serde(default)]
    cpu_ms: Loose<u64>,
    #[serde(default)]
    object: Loose<uuid::Uuid>,
}

impl Finished {
    fn into_attempt(self) -> FinishedAttempt {
        FinishedAttempt {
            attempt: self.attempt,
            outcome: self.outcome,
            output: self.output.valid(),
            error: self.error,
            log: self.log,
            lost_input: self.lost_input.map(Entry::into_copy),
            try_elsewhere: self.try_elsewhere,
            ran_ms: self.ran_ms.valid(),
            failed_output: self.failed_output.valid(),
            peak_memory_bytes: self.peak_memory_bytes.valid(),
            cpu_ms: self.cpu_ms.valid(),
            object: self.object.valid(),
        }
    }
}
