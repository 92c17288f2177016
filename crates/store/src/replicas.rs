//! The servers that share the database.

use slackwater_model::{
    Duration,
    records::{GroupId, HostId},
};

use crate::{InTime, Result, Store};

/// A server that has not checked in for this long has had a break in its presence.
const BREAK: Duration = Duration::from_secs(5);

/// Another server that is here, or was.
#[derive(Clone, Debug)]
pub struct Peer {
    pub url: String,
    pub silent_for: Duration,
    /// How long ago it last had a request.
    pub unasked_for: Duration,
}

impl Store {
    /// Notes that this server is here, and returns the others in order of URL.
    pub async fn check_in(&self, host: HostId, url: &str, unasked_for: Duration) -> Result<Vec<Peer>> {
        let query = sqlx::query!(
            r#"WITH own AS (
                   INSERT INTO replicas AS old
                   SELECT $1, $2, now, now, now - $4::bigint * interval '1 ms' FROM slackwater_now() AS now
                   ON CONFLICT (host_id) DO UPDATE SET
                       url = excluded.url, seen_at = excluded.seen_at, asked_at = excluded.asked_at,
                       present_since = CASE WHEN old.seen_at < excluded.seen_at - $3::bigint * interval '1 ms'
                                            THEN excluded.seen_at ELSE old.present_since END
                   RETURNING seen_at
               )
               SELECT url, own.seen_at AS now, replicas.seen_at, asked_at
               FROM replicas, own WHERE host_id <> $1 ORDER BY url"#,
            host.0,
            url,
            BREAK.as_millis().cast_signed(),
            unasked_for.as_millis().cast_signed()
        );
        let query = query.map(|row| Peer {
            url: row.url,
            silent_for: row.now.since(row.seen_at),
            unasked_for: row.now.since(row.asked_at),
        });
        query.fetch_all(&self.writers).in_time().await
    }

    /// The servers with local executors to start or stop, by group, that were silent for `silence` while `witness`
    /// was present. After an outage of the database everyone has been silent, and nobody is away.
    pub async fn hosts_away(&self, witness: HostId, silence: Duration) -> Result<Vec<(GroupId, HostId)>> {
        let query = sqlx::query!(
            r#"SELECT DISTINCT group_id, launched_by AS "launched_by!"
               FROM replicas AS witness, LATERAL (SELECT seen_at - $2::bigint * interval '1 ms') AS span (since), executors
               WHERE host_id = $1 AND present_since < since
                 AND gone_at IS NULL AND state IN ('booting', 'stopping') AND launched_by IS NOT NULL AND namespace IS NULL
                 AND NOT EXISTS (SELECT FROM replicas WHERE host_id = launched_by AND seen_at > since)"#,
            witness.0,
            silence.as_millis().cast_signed()
        );
        query.map(|row| (row.group_id, row.launched_by)).fetch_all(&self.pool).in_time().await
    }
}
