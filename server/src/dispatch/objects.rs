//! Writing and deleting the objects of which this server has the lease.

use std::collections::{BTreeMap, HashMap};

use slackwater_model::{Duration, StoreName};
use slackwater_planner::{Ledger, ObjectWrite};
use slackwater_records::{GroupId, ObjectId, ObjectKey, ObjectState, StoreOperation};
use tokio::{
    task::JoinHandle,
    time::{Instant, sleep},
};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Dispatch, transfer::transfer};

/// As many as S3 deletes in one request.
const DELETIONS_AT_ONCE: usize = 1000;
/// So many renewals in a row may be late before a lease ends.
const RENEWALS_PER_LEASE: u64 = 4;

/// One group's work on objects that is under way.
pub struct ObjectWork {
    dispatch: Dispatch,
    writes: HashMap<ObjectId, Write>,
    deletions: HashMap<StoreName, JoinHandle<()>>,
}

struct Write {
    task: JoinHandle<()>,
    /// Dropping it has the task abort its upload and end.
    guard: DropGuard,
}

impl ObjectWork {
    pub fn new(dispatch: Dispatch) -> Self {
        Self { dispatch, writes: HashMap::new(), deletions: HashMap::new() }
    }

    /// Work stays due until its outcome is recorded, so what a restart has cut off is begun again.
    pub fn catch_up(&mut self, ledger: &Ledger) {
        let (mut earlier, group) = (std::mem::take(&mut self.writes), ledger.group().id);
        self.deletions.retain(|_, task| !task.is_finished());
        let mut to_delete = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
        for object in ledger.own_objects() {
            let may_delete = object.state == ObjectState::Deleting && ledger.may_try_store();
            if may_delete && !self.deletions.contains_key(&object.store) {
                let (keys, writes) = to_delete.entry(object.store).or_default();
                if keys.len() < DELETIONS_AT_ONCE {
                    keys.push(object.key());
                    writes.extend(earlier.remove(&object.id));
                    continue;
                }
            }
            let write =
                earlier.remove(&object.id).or_else(|| Some(self.write(group, ledger.object_write(object)?)));
            self.writes.extend(write.map(|write| (object.id, write)));
        }
        for (store, (keys, writes)) in to_delete {
            self.deletions.insert(store, self.spawn(delete(self.dispatch.clone(), group, keys, writes)));
        }
    }

    fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()> {
        let stopped = self.dispatch.0.background.stopped.clone();
        tokio::spawn(async move { stopped.run_until_cancelled(work).await.unwrap_or(()) })
    }

    fn write(&self, group: GroupId, write: ObjectWrite) -> Write {
        let (dispatch, given_up, id) = (self.dispatch.clone(), CancellationToken::new(), write.object.id);
        let guard = given_up.clone().drop_guard();
        let task = self.spawn(async move {
            let began_at = Instant::now();
            let outcome =
                dispatch.under_lease(group, id, &given_up, transfer(&dispatch, write, &given_up)).await;
            let took = Duration::from_millis(began_at.elapsed().as_millis() as u64);
            let record = move |ledger: &mut Ledger| match &outcome {
                Ok(()) => ledger.object_written(id, took),
                Err(fault) => ledger.object_failed(id, fault),
            };
            dispatch.record(group, record).await;
        });
        Write { task, guard }
    }
}

/// The `keys` are of one store.
async fn delete(dispatch: Dispatch, group: GroupId, keys: Vec<ObjectKey>, writes: Vec<Write>) {
    // Or one could finish after its deletion.
    for task in Vec::from_iter(writes.into_iter().map(|Write { task, guard }| (task, drop(guard)).0)) {
        drop(task.await);
    }
    let outcome = async { dispatch.object_stores().get(keys[0].store)?.delete(&keys).await }.await;
    let ids = Vec::from_iter(keys.iter().map(|key| key.id));
    let record = move |ledger: &mut Ledger| match &outcome {
        Ok(()) => ledger.objects_deleted(&ids),
        Err(error) => ledger.store_failed(StoreOperation::Delete, error),
    };
    dispatch.record(group, record).await;
}

impl Dispatch {
    /// Renews an object's lease while `work` writes it. If the object is no longer wanted, that cancels `given_up`.
    pub async fn under_lease<T>(
        &self,
        group: GroupId,
        id: ObjectId,
        given_up: &CancellationToken,
        work: impl Future<Output = T>,
    ) -> T {
        let renew = async {
            loop {
                sleep((self.0.server.object_lease() / RENEWALS_PER_LEASE).to_std()).await;
                // An outage of the database extends every lease.
                if let Ok(false) = self.write(group, move |ledger| Ok(ledger.renew_object(id))).await {
                    given_up.cancel();
                }
            }
        };
        tokio::select! { outcome = work => outcome, never = renew => never }
    }
}
