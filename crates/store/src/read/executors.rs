//! Executors.

use slackwater_model::{DatasetId, Executor, ExecutorId, ExecutorState, Origin, Page};

use crate::{InGroup, InTime, Listing, Result, Store};

/// Empty lists do not filter.
#[derive(Clone, Debug, Default)]
pub struct ExecutorFilter {
    pub ids: Vec<ExecutorId>,
    pub states: Vec<ExecutorState>,
    pub host: Option<String>,
    /// Those that hold a copy of it.
    pub dataset: Option<DatasetId>,
}

impl ExecutorFilter {
    pub fn not_gone() -> Self {
        let states = ExecutorState::ALL.iter().copied().filter(|state| *state != ExecutorState::Gone);
        Self { states: states.collect(), ..Self::default() }
    }
}

impl Store {
    pub async fn executor(&self, id: ExecutorId) -> Result<Option<InGroup<Executor>>> {
        let filter = ExecutorFilter { ids: vec![id], ..ExecutorFilter::default() };
        Ok(self.find_executors(&filter, &Listing::first(1)).await?.pop())
    }

    /// Newest first.
    pub async fn executors(
        &self,
        filter: &ExecutorFilter,
        listing: &Listing<ExecutorId>,
    ) -> Result<Page<Executor>> {
        let executors =
            self.find_executors(filter, listing).await?.into_iter().map(|found| found.item).collect();
        Ok(Page::from_overfetch(executors, listing.limit, |executor: &Executor| executor.id.to_string()))
    }

    pub async fn find_executors(
        &self,
        filter: &ExecutorFilter,
        listing: &Listing<ExecutorId>,
    ) -> Result<Vec<InGroup<Executor>>> {
        let query = sqlx::query!(
            "SELECT executors.*, groups.name AS group_name
             FROM executors JOIN groups ON groups.id = group_id
             WHERE ($1::uuid[] = '{}' OR executors.id = ANY($1))
                 AND ($2::text[] = '{}' OR state = ANY($2))
                 AND ($3::text IS NULL OR host = $3)
                 AND ($4::text[] IS NULL OR groups.name = ANY($4))
                 AND ($5::uuid IS NULL OR executors.id < $5)
                 AND ($7::text IS NULL OR EXISTS (
                     SELECT FROM copies WHERE executor_id = executors.id AND dataset_id = $7 AND copies.state = 'held'
                 ))
             ORDER BY executors.id DESC LIMIT $6",
            &filter.ids as _,
            &filter.states as _,
            filter.host,
            listing.groups.as_deref(),
            listing.after as _,
            listing.fetch_limit(), filter.dataset as _
        );
        let query = query.map(|row| InGroup {
            group_id: row.group_id,
            item: Executor {
                id: row.id,
                name: row.name,
                host: row.host,
                group: row.group_name,
                state: row.state,
                origin: if row.launched_by.is_some() { Origin::Launched } else { Origin::External },
                slots: row.slots.cast_unsigned(),
                running: row.running.cast_unsigned(),
                partitions: row.partitions.cast_unsigned(),
                bytes: row.bytes.cast_unsigned(),
                created_at: row.created_at,
                heartbeat_at: row.heartbeat_at,
                idle_since: row.last_busy_at.filter(|_| row.running == 0 && row.state.is_serving()),
                drain_deadline: row.deadline.filter(|_| row.state == ExecutorState::Draining),
                explanation: row.explanation,
                gone_reason: row.gone_reason.map(|reason| reason.to_string()),
            },
        });
        query.fetch_all(&self.pool).in_time().await
    }

    /// Those of `ids` that have a row and are not gone.
    pub async fn executors_not_gone(&self, ids: &[ExecutorId]) -> Result<Vec<ExecutorId>> {
        let query =
            sqlx::query_scalar!("SELECT id FROM executors WHERE id = ANY($1) AND gone_at IS NULL", ids as _);
        query.fetch_all(&self.pool).in_time().await
    }
}
