//! Events.

use slackwater_model::{DatasetId, Event, ExecutorId, JobId, Page};

use crate::{InTime, Listing, Result, Store};

#[derive(Clone, Debug, Default)]
pub struct EventFilter {
    pub kind: Option<String>,
    pub executor: Option<ExecutorId>,
    pub job: Option<JobId>,
    pub dataset: Option<DatasetId>,
}

impl Store {
    /// Newest first. `of_group` means the last group of that name, and not those that had it before.
    pub async fn events(
        &self,
        filter: &EventFilter,
        of_group: Option<&str>,
        listing: &Listing<i64>,
    ) -> Result<Page<Event>> {
        let events = sqlx::query_as!(
            Event,
            r#"SELECT events.id, at, kind, actor, message, groups.name AS "group?",
                      executor_id AS "executor: ExecutorId", job_id AS "job: JobId", dataset_id AS "dataset: DatasetId"
               FROM events LEFT JOIN groups ON groups.id = group_id
               WHERE ($1::text IS NULL OR kind = $1)
                   AND ($2::uuid IS NULL OR executor_id = $2)
                   AND ($3::uuid IS NULL OR job_id = $3)
                   AND ($4::text IS NULL OR dataset_id = $4)
                   AND ($5::text[] IS NULL OR groups.name = ANY($5))
                   AND ($6::bigint IS NULL OR events.id < $6)
                 AND ($8::text IS NULL OR group_id = (SELECT max(id) FROM groups WHERE name = $8))
               ORDER BY events.id DESC LIMIT $7"#,
            filter.kind,
            filter.executor as _,
            filter.job as _,
            filter.dataset as _,
            listing.groups.as_deref(),
            listing.after,
            listing.fetch_limit(),
            of_group
        );
        Ok(Page::from_overfetch(events.fetch_all(&self.pool).in_time().await?, listing.limit, |event| {
            event.id.to_string()
        }))
    }
}
