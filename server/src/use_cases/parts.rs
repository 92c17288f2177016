//! Listing and reading the parts of a partition. Their index is in the partition itself, and not in the database.

use slackwater_client::fetch::{FetchError, parts::Entry};
use slackwater_model::{DatasetId, Part, PartList, Problem, Source, limits, text};

use super::{Download, RangeRequest, reader::Reader};
use crate::{app::App, auth::User, error::Result};

pub enum WhichPart {
    Name(String),
    /// It takes one entry of the index, and not the whole.
    Number(u32),
}

impl App {
    pub async fn parts(&self, user: &User, id: &DatasetId, index: u32) -> Result<PartList> {
        let _hold = self.begin_read(user, id, Some(index)).await?;
        let source = self.sources(id, &[index]).await?.remove(0);
        let all = self.or_why_not(self.fetcher.read_index(&source, self).await).await?;
        let part = |(number, (name, Entry { bytes, is_executable, .. }))| Part {
            number,
            name,
            bytes,
            is_executable,
        };
        Ok(PartList { items: (0..).zip(all).map(part).collect() })
    }

    pub async fn read_part(
        &self,
        user: &User,
        (id, index): (&DatasetId, u32),
        which: WhichPart,
        asked: &RangeRequest,
    ) -> Result<Download> {
        let hold = self.begin_read(user, id, Some(index)).await?;
        let source = self.sources(id, &[index]).await?.remove(0);
        let entry = self.or_why_not(self.find_part(&source, &which).await).await?.ok_or_else(|| {
            let part = match which {
                WhichPart::Name(name) => format!("{:?}", text::clean_head(&name, limits::PART_NAME_BYTES)),
                WhichPart::Number(number) => number.to_string(),
            };
            Problem::new(404, "not_found", format!("Partition {index} of dataset {id} has no part {part}."))
        })?;
        let version = source.version.map(|version| version.to_string()).unwrap_or_default();
        let (total_bytes, etag) = (entry.bytes, format!("\"{version}-{}\"", entry.offset));
        let part = asked.resolve(total_bytes, &etag);
        let (read, bytes) =
            (self.fetcher.read_part(source, entry, part.of(total_bytes)), part.of(total_bytes));
        let reader = Reader::of_one(self.clone(), hold, id, read, bytes.end - bytes.start);
        Ok(Download { total_bytes, part, etag, is_partial: false, body: reader.start().await? })
    }

    async fn find_part(
        &self,
        source: &Source,
        which: &WhichPart,
    ) -> std::result::Result<Option<Entry>, FetchError> {
        match *which {
            WhichPart::Number(number) if source.parts.is_none_or(|parts| number >= parts.count) => Ok(None),
            WhichPart::Number(number) => self.fetcher.read_entry(source, number, self).await.map(Some),
            WhichPart::Name(ref name) => {
                let all = self.fetcher.read_index(source, self).await?;
                Ok(all.into_iter().find(|(own, _)| own == name).map(|(_, entry)| entry))
            }
        }
    }

    async fn or_why_not<T>(&self, fetched: std::result::Result<T, FetchError>) -> Result<T> {
        match fetched {
            Ok(found) => Ok(found),
            Err(error) => Err(self.why_unfetchable(error).await?.into()),
        }
    }
}
