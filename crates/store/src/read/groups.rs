//! Groups and their status.

use slackwater_model::{Group, GroupSpec, GroupStatus, Page, Slots, records::GroupId};

use crate::{Listing, Result, Store};

#[derive(Clone, Debug)]
pub struct StoredGroup {
    pub id: GroupId,
    pub version: i64,
    pub spec: GroupSpec,
}

/// A group that needs a writer.
#[derive(Clone, Copy, Debug)]
pub struct GroupHead {
    pub id: GroupId,
    pub revision: i64,
}

impl Store {
    pub async fn group(&self, name: &str) -> Result<Option<StoredGroup>> {
        let query =
            sqlx::query!("SELECT id, version, spec FROM groups WHERE name = $1 AND deleted_at IS NULL", name);
        let query = query.map(|row| StoredGroup { id: row.id, version: row.version, spec: row.spec.0 });
        Ok(query.fetch_optional(&self.pool).await?)
    }

    pub async fn groups(&self, listing: &Listing<String>) -> Result<Page<Group>> {
        let query = sqlx::query!(
            "SELECT name, spec FROM groups
             WHERE deleted_at IS NULL AND ($1::text[] IS NULL OR name = ANY($1)) AND ($2::text IS NULL OR name > $2)
             ORDER BY name LIMIT $3",
            listing.groups.as_deref(),
            listing.after,
            listing.fetch_limit()
        );
        let groups = query.map(|row| Group::new(row.name, row.spec.0)).fetch_all(&self.pool).await?;
        Ok(Page::from_overfetch(groups, listing.limit, |group| group.name.clone()))
    }

    /// The status of each of these groups that exists, by name.
    pub async fn group_statuses(&self, names: &[String]) -> Result<Vec<(String, GroupStatus)>> {
        let query = sqlx::query!(
            r#"SELECT name, backlog, explanation, last_round_at, memory,
                      active AS "active!", booting AS "booting!", draining AS "draining!", busy AS "busy!"
               FROM groups, LATERAL (
                   SELECT coalesce(sum(slots) FILTER (WHERE state = 'active'), 0) AS active,
                          coalesce(sum(slots) FILTER (WHERE state = 'booting'), 0) AS booting,
                          coalesce(sum(slots) FILTER (WHERE state = 'draining'), 0) AS draining,
                          coalesce(sum(running), 0) AS busy
                   FROM executors WHERE group_id = groups.id AND gone_at IS NULL
               ) AS slots
               WHERE name = ANY($1) AND deleted_at IS NULL ORDER BY name"#,
            names
        );
        let query = query.map(|row| {
            let [active, booting, draining, busy] =
                [row.active, row.booting, row.draining, row.busy].map(i64::cast_unsigned);
            let status = GroupStatus {
                slots: Slots { active, booting, draining, busy },
                backlog: row.backlog.cast_unsigned(),
                explanation: row.explanation,
                last_round_at: row.last_round_at,
                launch_error: row.memory.0.launch_failure.map(|failure| failure.error),
            };
            (row.name, status)
        });
        Ok(query.fetch_all(&self.pool).await?)
    }

    pub async fn group_heads(&self) -> Result<Vec<GroupHead>> {
        let heads = sqlx::query_as!(
            GroupHead,
            "SELECT id, revision FROM groups
             -- A deleted group still needs its executors stopped.
             WHERE deleted_at IS NULL OR EXISTS (SELECT FROM executors WHERE group_id = groups.id AND gone_at IS NULL)"
        );
        Ok(heads.fetch_all(&self.pool).await?)
    }
}
