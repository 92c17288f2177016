//! The executor protocol.

use std::collections::HashSet;

use slackwater_model::{
    AttemptId, ExecutorId, PartitionCopy, Registered, Registration, RejectedCopy, Source, SyncRequest,
    SyncState,
};
use slackwater_planner::Start;
use slackwater_records::{ExecutorRecord, TaskKey};

use crate::{
    app::App,
    auth::{Caller, Permission, forbidden},
    dispatch::Answer,
    error::Result,
    secrets::{ExecutorClaim, Purpose},
};

/// What a sync is answered with.
pub struct SyncReply {
    pub state: SyncState,
    /// Each with its item.
    pub starts: Vec<(Start, Option<String>)>,
    /// So many of those are to begin now. The rest are sent ahead.
    pub due: usize,
    pub recall: Vec<AttemptId>,
    pub cancel: Vec<AttemptId>,
    pub delete: Vec<PartitionCopy>,
    pub copy: Vec<Source>,
    pub rejected: Vec<RejectedCopy>,
    pub send_inventory: bool,
    pub is_drain_urgent: bool,
}

impl App {
    pub async fn register(&self, caller: &Caller, registration: Registration) -> Result<Registered> {
        let (group, launched, token) = match caller {
            Caller::Executor(ExecutorClaim { purpose: Purpose::Launch, group, executor }) => {
                registration.check()?;
                (*group, Some(*executor), None)
            }
            Caller::Executor(_) => {
                return Err(forbidden("This token only syncs; it cannot register an executor.").into());
            }
            Caller::User(user) => {
                user.require(Permission::Register)?;
                registration.check()?;
                (self.find_group(user, Permission::Register, &registration.group).await?.id, None, user.token)
            }
        };
        // Before it registers, so that no task is given to it in the meantime.
        let verdict = match &registration.data_url {
            Some(data_url) => Some(self.dispatch.checker().connect(data_url).await),
            None => None,
        };
        let register = self.dispatch.write(group, move |ledger| {
            let (id, interval) = ledger.register_checked(&registration, launched, verdict.as_ref())?;
            ledger.note_token(id, token);
            let pushes_output = ledger.executor(id).is_some_and(ExecutorRecord::pushes_output);
            Ok((id, interval, ledger.settings().engine.clone(), pushes_output))
        });
        let (id, interval, engine, pushes_output) = register.await?;
        Ok(Registered {
            id,
            token: self.signer.token(ExecutorClaim { purpose: Purpose::Sync, group, executor: id }),
            data_key: self.signer.data_key(id),
            heartbeat_interval_ms: interval.as_millis(),
            engine,
            pushes_output,
        })
    }

    /// `malformed` are entries of its reports that could not be read.
    pub async fn sync(
        &self,
        claim: ExecutorClaim,
        mut request: SyncRequest,
        malformed: Vec<RejectedCopy>,
    ) -> Result<SyncReply> {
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
        let said: HashSet<_> = malformed.iter().map(|entry| (entry.dataset.clone(), entry.index)).collect();
        let others = receipt
            .rejected
            .into_iter()
            .filter(|entry| !said.contains(&(entry.dataset.clone(), entry.index)));
        Ok(SyncReply {
            state: orders.state,
            due: orders.start.len(),
            starts: self.with_items(orders.start.into_iter().chain(orders.ahead).collect()).await?,
            recall: orders.recall,
            cancel: orders.cancel,
            delete: orders.delete,
            copy: orders.copy.into_iter().map(|location| self.signer.source(location)).collect(),
            rejected: malformed.into_iter().chain(others).collect(),
            send_inventory: orders.send_inventory || receipt.wants_inventory,
            is_drain_urgent: orders.is_drain_urgent,
        })
    }

    /// As many of them as have room for their items in one answer.
    async fn with_items(&self, starts: Vec<Start>) -> Result<Vec<(Start, Option<String>)>> {
        let key_of = |Start { task, definition, .. }: &Start| {
            Some(TaskKey { stage: definition.items_at(task.stage)?, ..*task })
        };
        let tasks: Vec<_> = starts.iter().filter_map(key_of).collect();
        let mut items =
            if tasks.is_empty() { Vec::new() } else { Box::pin(self.store.items(&tasks)).await? }.into_iter();
        let with_item = |start: Start| {
            let item = if key_of(&start).is_some() { items.next()? } else { None };
            Some((start, item))
        };
        Ok(starts.into_iter().map_while(with_item).collect())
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
