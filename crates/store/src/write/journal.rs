//! The latest changes of a group, for the replicas that did not make them.

use slackwater_model::{
    Time,
    records::{Changes, GroupRecord},
};

use super::LockedGroup;
use crate::{InTime, Result};

/// More than a group commits between two polls of an idle replica.
const SLOTS: i64 = 1024;
/// Beyond this, loading the group is hardly slower.
const MOST_ROWS: usize = 20_000;
/// Another version may mean something else by an entry, so it is not read.
const VERSION: &str = env!("CARGO_PKG_VERSION");

impl LockedGroup {
    pub(super) async fn save_journal(&mut self, group: &GroupRecord, changes: &Changes) -> Result<()> {
        if changes.rows() > MOST_ROWS {
            return Ok(());
        }
        let entry = serde_json::to_vec(&(VERSION, self.served_at, group, changes))
            .map_err(|error| sqlx::Error::Encode(error.into()))?;
        sqlx::query!(
            "INSERT INTO journal VALUES ($1, $2::bigint % $3::bigint, $2, $4)
             ON CONFLICT (group_id, slot) DO UPDATE SET revision = excluded.revision, entry = excluded.entry",
            self.id.0,
            self.revision + 1,
            SLOTS,
            entry
        )
        .execute(&mut *self.transaction)
        .await?;
        Ok(())
    }

    /// What each transaction saved after the revision `known`, which was `served_at`, if all of that is still there.
    pub async fn changes_since(
        &mut self,
        known: i64,
        mut served_at: Time,
    ) -> Result<Option<Vec<(GroupRecord, Changes)>>> {
        let missed = self.revision - known;
        if !(1..=SLOTS).contains(&missed) {
            return Ok((missed == 0 && served_at == self.served_at).then(Vec::new));
        }
        let entries = sqlx::query_scalar!(
            "SELECT entry FROM generate_series($2::bigint + 1, $3::bigint) AS wanted
             JOIN journal ON group_id = $1 AND slot = (wanted % $4::bigint)::integer AND revision = wanted
             ORDER BY wanted",
            self.id.0,
            known,
            self.revision,
            SLOTS
        );
        let entries = entries.fetch_all(&mut *self.transaction).in_time().await?;
        let read = |entry: &Vec<u8>| {
            let (version, follows, group, changes): (String, Time, GroupRecord, _) =
                serde_json::from_slice(entry).ok()?;
            (version == VERSION && follows == std::mem::replace(&mut served_at, group.served_at))
                .then_some((group, changes))
        };
        Ok((entries.len() as i64 == missed).then(|| entries.iter().map(read).collect()).flatten())
    }
}
