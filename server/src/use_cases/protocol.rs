//! The executor protocol.

use slackwater_model::{
    Assignment, AttemptId, ExecutorId, InputMode, Page, Problem, Registered, Registration, Source,
    SyncAnswer, SyncRequest, SyncState,
};
use slackwater_planner::Start;
use slackwater_store::Listing;

use crate::{
    app::App,
    auth::{Caller, Permission, forbidden},
    dispatch::Answer,
    error::Result,
    secrets::{ExecutorClaim, Purpose},
};

impl App {
    pub async fn register(&self, caller: &Caller, registration: Registration) -> Result<Registered> {
        let (group, launched) = match caller {
            Caller::Executor(ExecutorClaim { purpose: Purpose::Launch, group, executor }) => {
                registration.check()?;
                (*group, Some(*executor))
            }
            Caller::Executor(_) => {
                return Err(forbidden("This token only syncs; it cannot register an executor.").into());
            }
            Caller::User(user) => {
                user.require(Permission::Register)?;
                registration.check()?;
                (self.find_group(user, Permission::Register, &registration.group).await?.id, None)
            }
        };
        let (id, interval) =
            self.dispatch.write(group, move |ledger| ledger.register(&registration, launched)).await?;
        Ok(Registered {
            id,
            token: self.signer.token(ExecutorClaim { purpose: Purpose::Sync, group, executor: id }),
            data_key: self.signer.data_key(id),
            heartbeat_interval_ms: interval.as_millis(),
        })
    }

    pub async fn sync(&self, claim: ExecutorClaim, mut request: SyncRequest) -> Result<SyncAnswer> {
        let ExecutorClaim { group, executor, .. } = claim;
        request.sanitize()?;
        let Answer { mut orders, receipt } = self.dispatch.sync(group, executor, request).await?;
        if orders.state == SyncState::Stopping {
            let dispatch = self.dispatch.clone();
            self.background.spawn(async move {
                dispatch.record(group, move |ledger| ledger.told_to_stop(executor)).await
            });
        }
        orders.delete.extend(receipt.strays);
        Ok(SyncAnswer {
            state: orders.state,
            start: self.assignments(orders.start).await?,
            cancel: orders.cancel,
            delete: orders.delete,
            copy: orders.copy.into_iter().map(|location| self.source(location)).collect(),
            rejected: receipt.rejected,
            send_inventory: orders.send_inventory || receipt.wants_inventory,
        })
    }

    async fn assignments(&self, starts: Vec<Start>) -> Result<Vec<Assignment>> {
        let tasks: Vec<_> =
            starts.iter().filter(|start| start.definition.has_items).map(|start| start.task).collect();
        let mut items =
            if tasks.is_empty() { Vec::new() } else { self.store.items(&tasks).await? }.into_iter();
        let assign = |start: Start| {
            let item = if start.definition.has_items { items.next().flatten() } else { None };
            start.into_assignment(item)
        };
        Ok(starts.into_iter().map(assign).collect())
    }

    /// The listing's key counts partitions through all of the inputs.
    pub async fn attempt_inputs(
        &self,
        caller: &Caller,
        id: AttemptId,
        listing: Listing<u64>,
    ) -> Result<Page<Source>> {
        // The answer has data keys, which open everything that their executors hold.
        let details = self.find_attempt(caller, Permission::Administer, id).await?;
        if !details.attempt.is_open {
            return Err(
                Problem::new(410, "attempt_closed", format!("Attempt {id} is no longer open.")).into()
            );
        }
        let first = listing.after.map_or(0, |after| after.saturating_add(1));
        let (mut to_skip, mut items, mut count) = (first, Vec::new(), 0);
        for input in &details.inputs {
            let index = details.attempt.index;
            let mut indexes = if input.mode == InputMode::Each { index..index + 1 } else { 0..input.total };
            count += indexes.len() as u64;
            let skipped = to_skip.min(indexes.len() as u64);
            to_skip -= skipped;
            indexes.start += skipped as u32;
            indexes.end = indexes.end.min(indexes.start + listing.limit - items.len() as u32);
            items.extend(self.sources(&input.dataset, indexes).await?);
        }
        let end = first.saturating_add(items.len() as u64);
        Ok(Page { items, next_cursor: (end < count).then(|| (end - 1).to_string()) })
    }
}

impl Caller {
    /// Only the token that an executor got by registering syncs for it.
    pub fn require_executor(&self, id: ExecutorId) -> Result<ExecutorClaim> {
        match self {
            Self::Executor(claim) if claim.purpose == Purpose::Sync && claim.executor == id => Ok(*claim),
            _ => Err(forbidden(format!("Only the token that executor {id} got by registering may do this."))
                .into()),
        }
    }
}
