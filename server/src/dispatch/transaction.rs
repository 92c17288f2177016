//! Beginning a transaction on a group's newest state, and saving it.
//!
//! A writer that has no reason to doubt its ledger takes no lock: its commit only counts if the group is still at that
//! revision. Any other locks the group's row, and first brings its ledger up to date.

use slackwater_planner::{Ledger, Server};
use slackwater_records::{Changes, GroupId};
use slackwater_store::{Commit, Entries, GroupTransaction, News, Revision, Store};

use super::clock::Clock;
use crate::error::Result;

/// An entry with fewer costs less than the queries of a load.
const FEW_ROWS: usize = 10;
const COMMITS_PER_LOOK: usize = 4;

/// A group as of one revision.
pub(super) struct Known {
    pub ledger: Ledger,
    pub revision: Revision,
    pub clock: Clock,
}

impl Known {
    /// Follows other replicas without holding them up. `None` if the group has no rows.
    pub async fn catch_up(self, store: &Store, server: Server) -> Result<Option<Self>> {
        let Self { ledger, revision, clock } = self;
        let group = ledger.group().id;
        let followed =
            store.news_since(group, revision).await?.and_then(|News { entries, revision, now }| {
                let clock = Clock::new(now);
                Some(Self { ledger: replay(ledger, entries)?, revision, clock })
            });
        if followed.is_some() {
            return Ok(followed);
        }
        Ok(load_without_lock(store, server, group).await?.map(|(ledger, revision)| Self {
            ledger,
            revision,
            clock,
        }))
    }
}

pub(super) struct Transaction {
    pub ledger: Ledger,
    pub lock: Option<GroupTransaction>,
    pub follows: Revision,
    clock: Clock,
}

impl Transaction {
    pub fn without_lock(Known { mut ledger, revision, clock }: Known) -> Self {
        ledger.begin(clock.now(), rand::random());
        Self { ledger, lock: None, follows: revision, clock }
    }

    /// From what is `known` and the journal if that reaches, or else from the group's rows. `None` if it has none.
    pub async fn with_lock(
        store: &Store,
        server: Server,
        group: GroupId,
        known: Option<Known>,
        is_shared: bool,
    ) -> Result<Option<Self>> {
        // With other replicas at work it is loaded without the lock, so that they are not held up meanwhile.
        let (mut known, mut may_peek) = (known.map(|known| (known.ledger, known.revision)), is_shared);
        loop {
            if known.is_none() && std::mem::take(&mut may_peek) {
                known = load_without_lock(store, server, group).await?;
            }
            let Some(mut lock) = store.lock_group(group).await? else { return Ok(None) };
            let clock = Clock::new(lock.now);
            let followed = match known.take() {
                Some((ledger, revision)) => {
                    lock.changes_since(revision).await?.and_then(|entries| replay(ledger, entries))
                }
                None => None,
            };
            let mut ledger = match followed {
                Some(ledger) => ledger,
                None if may_peek => {
                    lock.release().await?;
                    continue;
                }
                None => Ledger::load(lock.load().await?, server),
            };
            ledger.begin(lock.now, rand::random());
            return Ok(Some(Self { ledger, follows: lock.revision, lock: Some(lock), clock }));
        }
    }

    /// `None` if it had no lock and was out of date, so that nothing of it counts.
    pub async fn save(
        self,
        store: &Store,
        changes: Option<&Changes>,
        is_shared: bool,
    ) -> Result<Option<Known>> {
        let Self { ledger, lock, follows, clock } = self;
        let commit = changes.map(|changes| {
            // With the lock, replicas may be taking turns, and then each needs every entry.
            let is_for_journal = is_shared && (lock.is_some() || !is_cheaper_to_load(&ledger, changes));
            Commit { follows, group: ledger.group(), changes, is_for_journal }
        });
        let (revision, range) =
            (commit.as_ref().map_or(follows, Commit::revision), clock.range_since(ledger.now()));
        let clock = match (lock, commit) {
            (Some(lock), Some(commit)) => Some(Clock::new(lock.commit(commit).await?)),
            (Some(lock), None) => lock.release().await.map(|()| Some(clock))?,
            (None, Some(commit)) => store.commit_if_current(commit, range).await?.map(Clock::new),
            (None, None) => store.confirm_current(ledger.group().id, follows, range).await?.map(Clock::new),
        };
        Ok(clock.map(|clock| Known { ledger, revision, clock }))
    }
}

async fn load_without_lock(
    store: &Store,
    server: Server,
    group: GroupId,
) -> Result<Option<(Ledger, Revision)>> {
    Ok(store.peek_at_group(group).await?.map(|(records, revision)| (Ledger::load(records, server), revision)))
}

/// Than to follow commits such as this one. A follower finds several of them each time that it looks.
fn is_cheaper_to_load(ledger: &Ledger, changes: &Changes) -> bool {
    changes.rows() >= FEW_ROWS && ledger.has_fewer_rows_than(COMMITS_PER_LOOK * changes.rows())
}

fn replay(ledger: Ledger, entries: Entries) -> Option<Ledger> {
    entries.into_iter().try_fold(ledger, |ledger, (group, changes)| ledger.replay(group, changes))
}
