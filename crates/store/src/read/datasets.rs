//! Datasets, their partitions, and where those can be fetched.

use slackwater_model::{
    Checksum, DataSpec, Dataset, DatasetId, DatasetState, ExecutorId, Hold, HoldId, JobId, Lifetime, Page,
    Partition, limits,
};
use slackwater_records::{Content, CopyKey, Lifespan, Location};

use super::snapshot::detached;
use crate::{InGroup, InTime, Listing, Result, Store};

#[derive(Clone, Debug, Default)]
pub struct DatasetFilter {
    /// Without it, every state but `released`.
    pub state: Option<DatasetState>,
    pub job: Option<JobId>,
    pub executor: Option<ExecutorId>,
    /// In place of the order of ids, which for the datasets of stages is oldest first.
    pub is_newest_first: bool,
}

/// Where one partition stands, apart from its dataset.
#[derive(Clone, Copy, Debug)]
pub struct PartitionStatus {
    pub is_released: bool,
    /// Whether an executor or a store has yet to delete it, or holds it.
    pub is_on_disk: bool,
}

/// As many partitions as are looked up together.
#[derive(Clone, Debug, Hash)]
pub struct PartitionPage {
    pub indexes: Vec<u32>,
    pub bytes: u64,
    /// Of their versions.
    pub digest: i64,
}

impl Store {
    pub async fn dataset(&self, id: &DatasetId) -> Result<Option<InGroup<Dataset>>> {
        Ok(self.datasets_by_id(std::slice::from_ref(id)).await?.pop())
    }

    pub async fn datasets(
        &self,
        filter: &DatasetFilter,
        listing: &Listing<DatasetId>,
    ) -> Result<Page<Dataset>> {
        let ids = sqlx::query_scalar!(
            r#"WITH matching AS NOT MATERIALIZED (
                   SELECT datasets.id, created_at FROM datasets JOIN groups ON groups.id = group_id
                   WHERE (state = $1 OR ($1 IS NULL AND released_at IS NULL))
                     AND ($2::uuid IS NULL OR job_id = $2)
                     AND ($3::uuid IS NULL OR EXISTS (
                         SELECT FROM copies WHERE executor_id = $3 AND dataset_id = datasets.id AND copies.state = 'held'
                     ))
                     AND ($4::text[] IS NULL OR groups.name = ANY($4))
               )
               SELECT ARRAY(
                   SELECT id FROM matching WHERE NOT $7 AND ($5::text IS NULL OR id > $5) ORDER BY id LIMIT $6
               ) || ARRAY(
                   SELECT id FROM matching
                   WHERE $7 AND ($5 IS NULL OR (created_at, id) < ((SELECT created_at FROM datasets WHERE id = $5), $5))
                   ORDER BY created_at DESC, id DESC LIMIT $6
               ) AS "ids!: Vec<DatasetId>""#,
            filter.state as _,
            filter.job as _,
            filter.executor as _,
            listing.groups.as_deref(),
            listing.after as _,
            listing.fetch_limit(),
            filter.is_newest_first
        );
        let ids = Page::from_overfetch(
            ids.fetch_one(&self.pool).in_time().await?,
            listing.limit,
            DatasetId::to_string,
        );
        let mut items =
            Vec::from_iter(self.datasets_by_id(&ids.items).await?.into_iter().map(|found| found.item));
        if filter.is_newest_first {
            items.sort_by(|a, b| (b.created_at, &b.id).cmp(&(a.created_at, &a.id)));
        }
        Ok(Page { items, next_cursor: ids.next_cursor })
    }

    pub async fn datasets_by_id(&self, ids: &[DatasetId]) -> Result<Vec<InGroup<Dataset>>> {
        let query = sqlx::query!(
            r#"SELECT datasets.*, groups.name AS group_name, spec #>> '{data, result_ttl}' AS "group_ttl: Lifetime",
                      jobs.name AS job_name, jobs.state AS "job_state?", result_ttl
               FROM datasets JOIN groups ON groups.id = group_id LEFT JOIN jobs ON jobs.id = job_id
               WHERE datasets.id = ANY($1) ORDER BY datasets.id"#,
            ids as _
        );
        let query = query.map(|row| {
            let lifespan = Lifespan {
                state: row.state,
                is_intermediate: row.is_intermediate,
                expires_at: row.expires_at,
                own_ttl: row.ttl,
                release_reason: row.release_reason,
                job: row.job_state.map(|state| (state, result_ttl(row.result_ttl, row.group_ttl))),
            };
            let item = Dataset {
                id: row.id,
                group: row.group_name,
                job: row.job_id,
                job_name: row.job_name,
                job_state: row.job_state,
                stage: row.stage,
                is_intermediate: row.is_intermediate,
                is_partial: row.is_partial,
                state: row.state,
                total: row.total.cast_unsigned(),
                registered: row.registered.cast_unsigned(),
                released: row.released.cast_unsigned(),
                stored_partitions: row.stored.cast_unsigned(),
                release_detail: row.release_detail,
                is_complete: row.state == DatasetState::Complete,
                bytes: row.bytes.cast_unsigned(),
                part_bytes: row.part_bytes.cast_unsigned(),
                parts: row.parts.map(i32::cast_unsigned),
                created_at: row.created_at,
                expires_at: row.expires_at,
                retention: lifespan.retention(),
                release_pending: row.state.is_live() && row.release_reason.is_some(),
                release_reason: row
                    .release_reason
                    .filter(|_| !row.state.is_live())
                    .map(|reason| reason.to_string()),
            };
            InGroup { group_id: row.group_id, item }
        });
        query.fetch_all(&self.pool).in_time().await
    }

    pub async fn partitions(&self, dataset: &DatasetId, listing: &Listing<u32>) -> Result<Page<Partition>> {
        let (store, dataset, listing) = (self.clone(), dataset.clone(), listing.clone());
        detached(async move { store.read_partitions(&dataset, &listing).await }).await
    }

    async fn read_partitions(&self, dataset: &DatasetId, listing: &Listing<u32>) -> Result<Page<Partition>> {
        let query = sqlx::query!(
            r#"-- Every copy of a partition has the same content.
               SELECT index AS "index!", min(coalesce((parts -> 'output_bytes')::bigint, bytes)) AS "bytes!",
                      min(sha256) FILTER (WHERE parts IS NULL) AS "sha256: Checksum",
                      coalesce(min((parts -> 'count')::integer), 0) AS "parts!",
                      array_remove(array_agg(executor_id ORDER BY executor_id), NULL) AS "executors!: Vec<ExecutorId>",
                      bool_or(executor_id IS NULL) AS "stored!",
                      EXISTS (
                          SELECT FROM released_partitions AS own WHERE own.dataset_id = $1 AND own.index = copies.index
                      ) AS "release_pending!"
               FROM (
                   (SELECT index, bytes, sha256, parts, executor_id FROM copies
                    WHERE dataset_id = $1 AND index > $2::bigint AND state = 'held' ORDER BY index)
                   UNION ALL
                   (SELECT index, bytes, sha256, parts, NULL FROM pieces
                    WHERE dataset_id = $1 AND index > $2::bigint AND is_confirmed ORDER BY index LIMIT $3)
               ) AS copies
               GROUP BY index ORDER BY index LIMIT $3"#,
            dataset.as_str(),
            listing.after.map_or(-1, i64::from),
            listing.fetch_limit()
        );
        let query = query.map(|row| Partition {
            index: row.index.cast_unsigned(),
            bytes: row.bytes.cast_unsigned(),
            sha256: row.sha256,
            executors: row.executors,
            release_pending: row.release_pending,
            stored: row.stored,
            parts: row.parts.cast_unsigned(),
        });
        let mut snapshot = self.snapshot().await?;
        let partitions = query.fetch_all(&mut *snapshot).await?;
        snapshot.rollback().await?;
        Ok(Page::from_overfetch(partitions, listing.limit, |partition| partition.index.to_string()))
    }

    /// All that a dataset has just now, in order.
    pub async fn partition_pages(&self, dataset: &DatasetId) -> Result<Vec<PartitionPage>> {
        let query = sqlx::query!(
            r#"SELECT array_agg(index ORDER BY index) AS "indexes!",
                      sum(coalesce((parts -> 'output_bytes')::bigint, bytes))::bigint AS "bytes!",
                      sum(hashtext(concat(index, version))) AS "digest!"
               FROM (
                   SELECT index, version, bytes, parts FROM copies WHERE dataset_id = $1 AND state = 'held'
                   UNION SELECT index, version, bytes, parts FROM pieces WHERE dataset_id = $1 AND is_confirmed
               ) AS partitions GROUP BY index / $2 ORDER BY index / $2"#,
            dataset.as_str(),
            limits::PAGE.cast_signed()
        );
        let query = query.map(|row| PartitionPage {
            indexes: row.indexes.into_iter().map(i32::cast_unsigned).collect(),
            bytes: row.bytes.cast_unsigned(),
            digest: row.digest,
        });
        query.fetch_all(&self.pool).in_time().await
    }

    pub async fn partition_status(&self, dataset: &DatasetId, index: u32) -> Result<PartitionStatus> {
        let status = sqlx::query_as!(
            PartitionStatus,
            r#"SELECT EXISTS (
                   SELECT FROM (
                       SELECT * FROM released_partitions WHERE dataset_id = $1 AND index <= $2::bigint
                       ORDER BY index DESC LIMIT 1
                   ) AS run WHERE index + count > $2 AND state = 'done'
               ) AS "is_released!", EXISTS (
                   SELECT FROM copies WHERE dataset_id = $1 AND index = $2 AND state <> 'incoming'
               ) OR EXISTS (
                   SELECT FROM pieces WHERE dataset_id = $1 AND index = $2 AND is_confirmed
               ) OR EXISTS (
                   SELECT FROM objects WHERE dataset_id = $1 AND index = $2 AND state = 'deleting'
               ) AS "is_on_disk!""#,
            dataset.as_str(),
            i64::from(index)
        );
        status.fetch_one(&self.pool).in_time().await
    }

    /// Oldest first.
    pub async fn holds(&self, dataset: &DatasetId, listing: &Listing<HoldId>) -> Result<Page<Hold>> {
        let holds = sqlx::query_as!(
            Hold,
            "SELECT id, owner, expires_at, is_read FROM holds
             WHERE dataset_id = $1 AND ($2::uuid IS NULL OR id > $2) ORDER BY id LIMIT $3",
            dataset.as_str(),
            listing.after as _,
            listing.fetch_limit()
        );
        Ok(Page::from_overfetch(holds.fetch_all(&self.pool).in_time().await?, listing.limit, |hold| {
            hold.id.to_string()
        }))
    }

    pub async fn has_hold(&self, id: HoldId) -> Result<bool> {
        let query =
            sqlx::query_scalar!(r#"SELECT EXISTS (SELECT FROM holds WHERE id = $1) AS "exists!""#, id.0);
        query.fetch_one(&self.pool).in_time().await
    }

    /// Every copy that can be fetched of these partitions of a live dataset: by index, the best holder first.
    /// The `indexes` must be in rising order.
    pub async fn locations(&self, dataset: &DatasetId, indexes: &[u32]) -> Result<Vec<Location>> {
        let (Some(&first), Some(&last)) = (indexes.first(), indexes.last()) else { return Ok(Vec::new()) };
        let has_gaps = (last - first) as usize >= indexes.len();
        let chosen = has_gaps.then(|| Vec::from_iter(indexes.iter().copied().map(i64::from)));
        let query = sqlx::query!(
            r#"SELECT index, executor_id, copies.version, copies.bytes, sha256, copies.parts, total, data_url AS "data_url!",
                      fingerprint
               FROM copies JOIN datasets ON datasets.id = dataset_id JOIN executors ON executors.id = executor_id
               WHERE dataset_id = $1 AND index >= $2::bigint AND index <= $3::bigint
                   AND ($4::bigint[] IS NULL OR index = ANY($4))
                   AND copies.state = 'held' AND datasets.state IN ('filling', 'complete') AND data_url IS NOT NULL
               ORDER BY index, problem IS NOT NULL, executors.state = 'draining', executor_id"#,
            dataset.as_str(),
            i64::from(first),
            i64::from(last),
            chosen.as_deref()
        );
        let query = query.map(|row| Location {
            key: CopyKey {
                dataset: dataset.clone(),
                index: row.index.cast_unsigned(),
                executor: row.executor_id,
            },
            total: row.total.cast_unsigned(),
            content: Content {
                version: row.version,
                bytes: row.bytes.cast_unsigned(),
                sha256: row.sha256,
                parts: row.parts.map(|it| it.0),
            },
            data_url: row.data_url,
            fingerprint: row.fingerprint,
        });
        query.fetch_all(&self.pool).in_time().await
    }
}

/// How long a job's data stays, by what is written in the job and in its group.
pub(super) fn result_ttl(of_job: Option<Lifetime>, of_group: Option<Lifetime>) -> Lifetime {
    of_job.or(of_group).unwrap_or(DataSpec::default().effective().result_ttl)
}
