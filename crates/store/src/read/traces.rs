//! What the spans of jobs say of them.

use std::collections::BTreeMap;

use slackwater_model::JobId;
use slackwater_records::Trace;

use crate::{InTime, Result, Store};

#[derive(Clone, Debug)]
pub struct TracedJob {
    pub trace: Trace,
    pub group: String,
    /// Their names, by position.
    pub stages: Vec<String>,
}

impl Store {
    /// Those of these jobs whose spans are exported.
    pub async fn traced_jobs(&self, ids: &[JobId]) -> Result<BTreeMap<JobId, TracedJob>> {
        let query = sqlx::query!(
            r#"SELECT jobs.id, trace, groups.name, ARRAY(SELECT name FROM stages WHERE job_id = jobs.id ORDER BY position) AS "stages!"
               FROM jobs JOIN groups ON groups.id = group_id WHERE jobs.id = ANY($1) AND trace -> 'is_exported' = 'true'"#,
            ids as _
        );
        let rows = query.fetch_all(&self.pool).in_time().await?.into_iter();
        let jobs = rows.filter_map(|row| {
            Some((row.id, TracedJob { trace: row.trace?.0, group: row.name, stages: row.stages }))
        });
        Ok(jobs.collect())
    }
}
