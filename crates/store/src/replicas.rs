//! The servers that share the database.

use slackwater_model::Duration;
use slackwater_records::{GroupId, HostId};
use sqlx::types::Uuid;

use crate::{InTime, Result, Store};

/// A server that has not checked in for this long has had a break in its presence.
const BREAK: Duration = Duration::from_secs(5);

/// Another server that is here, or was.
#[derive(Clone, Debug)]
pub struct Peer {
    pub host: HostId,
    /// For executors.
    pub url: String,
    /// For other replicas.
    pub peer_url: Option<String>,
    /// Replicas with the same one share the store `local`.
    pub local_store: Option<Uuid>,
    pub silent_for: Duration,
    /// How long ago it last had a request.
    pub unasked_for: Duration,
}

impl Store {
    /// Notes that this server is here, and returns the others in order of URL.
    pub async fn check_in(
        &self,
        host: HostId,
        url: &str,
        peer_url: &str,
        local_store: Uuid,
        unasked_for: Duration,
    ) -> Result<Vec<Peer>> {
        let query = sqlx::query!(
            r#"WITH own AS (
                   INSERT INTO replicas AS old
                   SELECT $1, $2, now, now, now - $4::bigint * interval '1 ms', $5, $6 FROM slackwater_now() AS now
                   ON CONFLICT (host_id) DO UPDATE SET
                       url = excluded.url, peer_url = excluded.peer_url, local_store = excluded.local_store,
                       seen_at = excluded.seen_at, asked_at = excluded.asked_at,
                       present_since = CASE WHEN old.seen_at < excluded.seen_at - $3::bigint * interval '1 ms'
                                            THEN excluded.seen_at ELSE least(old.present_since, excluded.seen_at) END
                   RETURNING seen_at
               ), set_back AS (
                   -- Or after the clock was set back, a server that is away would seem to be here until it has caught up.
                   UPDATE replicas SET seen_at = own.seen_at, asked_at = least(asked_at, own.seen_at) FROM own
                   WHERE host_id IN (
                       SELECT host_id FROM replicas
                       WHERE host_id <> $1 AND seen_at > (SELECT seen_at FROM own) + $3::bigint * interval '1 ms'
                       FOR UPDATE SKIP LOCKED
                   )
               )
               SELECT host_id, url, peer_url, local_store, own.seen_at AS now, replicas.seen_at, asked_at
               FROM replicas, own WHERE host_id <> $1 ORDER BY url"#,
            host.0,
            url,
            BREAK.as_millis().cast_signed(),
            unasked_for.as_millis().cast_signed(),
            peer_url,
            local_store
        );
        let query = query.map(|row| Peer {
            host: row.host_id,
            url: row.url,
            peer_url: row.peer_url,
            local_store: row.local_store,
            silent_for: row.now.since(row.seen_at),
            unasked_for: row.now.since(row.asked_at),
        });
        query.fetch_all(&self.writers).in_time().await
    }

    /// The servers with executors that only they can start or stop, by group, that were silent for `silence` while `witness`
    /// was present. After an outage of the database everyone has been silent, and nobody is away.
    pub async fn hosts_away(&self, witness: HostId, silence: Duration) -> Result<Vec<(GroupId, HostId)>> {
        let query = sqlx::query!(
            r#"SELECT DISTINCT group_id, launched_by AS "launched_by!"
               FROM replicas AS witness, LATERAL (SELECT seen_at - $2::bigint * interval '1 ms') AS span (since), executors
               WHERE host_id = $1 AND present_since < since
                 AND gone_at IS NULL AND state IN ('booting', 'stopping') AND launcher IN ('local', 'slurm', 'script')
                 AND NOT EXISTS (SELECT FROM replicas WHERE host_id = launched_by AND seen_at > since)"#,
            witness.0,
            silence.as_millis().cast_signed()
        );
        query.map(|row| (row.group_id, row.launched_by)).fetch_all(&self.pool).in_time().await
    }
}
