//! What an executor says of itself, when it registers and in each sync.

use std::collections::BTreeSet;

use slackwater_model::{
    Duration, ExecutorId, ExecutorState, OwnWork, Problem, Registration, Resources, SyncRequest, TokenId,
    limits,
};
use slackwater_records::{Capability, Life, NewEvent};

use super::{Fleet, gone};
use crate::{
    facts::{EXECUTOR, Fact, Facts},
    group::Group,
};

impl Fleet {
    /// Adds an external executor, or activates a `launched` one.
    pub fn register(
        &mut self,
        group: &mut Group,
        registration: &Registration,
        launched: Option<ExecutorId>,
    ) -> Result<(ExecutorId, Facts), Problem> {
        let mut capabilities: BTreeSet<_> =
            registration.capabilities.iter().flatten().filter_map(|word| word.parse().ok()).collect();
        if !capabilities.contains(&Capability::Engines) {
            group.refuse_if_it_has_an_engine(
                "its executors need the capability `engines`. Upgrade this one",
            )?;
        }
        if capabilities.contains(&Capability::Push) && registration.data_url.is_none() {
            group.require_store()?;
            // The output of a task that was sent ahead would come before its attempt is open.
            capabilities.remove(&Capability::Ahead);
        }
        let id = match launched {
            Some(id) => self.check_launched(group, id, registration).map(|()| id)?,
            None => self.check_external(group).map(|()| self.add(group, registration.slots))?,
        };
        let record = self.edit(id);
        record.name =
            registration.name.clone().filter(|name| !name.is_empty()).unwrap_or(record.name.clone());
        record.host.clone_from(&registration.host);
        record.slots = registration.slots;
        record.resources = registration.resources.clone().unwrap_or_default().with(Resources::SLOTS, 0);
        record.data_url = registration.data_url.as_ref().map(|url| url.trim_end_matches('/').to_owned());
        record.fingerprint = registration.fingerprint.filter(|_| record.data_url.is_some());
        record.capabilities = capabilities;
        record.health.data.take_if(|_| record.data_url.is_none());
        // Its worker may be at work before its first sync has arrived.
        record.own_work = group.settings.engine.as_ref().map(|_| OwnWork::default());
        record.heartbeat_timeout = group.server.heartbeat_timeout;
        (record.heartbeat_at, record.last_busy_at) = (Some(group.now), Some(group.now));
        record.life = registration.time_limit_ms.map(Duration::from_millis).map(|length| Life {
            ends_at: group.now + length,
            length,
            waited: group.now.since(record.created_at),
        });
        if record.state != ExecutorState::Booting {
            return Ok((id, Facts::none()));
        }

        (record.state, record.deadline, record.launcher_note) = (ExecutorState::Active, None, None);
        record.explanation = "It has just registered.".to_owned();
        if launched.is_some() && !group.is_outdated(record) {
            let memory = group.pool_memory(group.pool_of(record));
            memory.ended_launch_failure = memory.launch_failure.take().or(memory.ended_launch_failure.take());
            memory.seen_memory = Some(record.resources.memory());
        }
        let message = format!(
            "{} registered with {}.",
            record.name,
            record.resources.clone().with(Resources::SLOTS, record.slots.into())
        );
        Ok((id, Facts::of(NewEvent::new("executor_registered", EXECUTOR, message).of_executor(id))))
    }

    fn check_external(&self, group: &Group) -> Result<(), Problem> {
        if self.executors.len() >= limits::EXECUTORS {
            let detail =
                format!("Group {} has {} executors, which is the limit.", group.name(), limits::EXECUTORS);
            return Err(Problem::new(429, "too_many_executors", detail));
        }
        group.require()
    }

    fn check_launched(
        &self,
        group: &Group,
        id: ExecutorId,
        registration: &Registration,
    ) -> Result<(), Problem> {
        let record = self.get(id).ok_or_else(|| gone(id))?;
        if record.gone_reason.is_some() {
            Err(gone(id))
        } else if record.seq > 0 {
            Err(Problem::conflict(
                "already_registered",
                format!("Executor {id} has synced, so it cannot register again."),
            ))
        } else if registration.group != group.name() {
            Err(Problem::invalid_field(
                "group",
                format!("must be {}, which launched this executor", group.name()),
            ))
        } else if registration.slots > record.slots {
            Err(Problem::invalid_field(
                "slots",
                format!("must be at most the {} it was launched with", record.slots),
            ))
        } else {
            Ok(())
        }
    }

    pub fn note_token(&mut self, id: ExecutorId, token: Option<TokenId>) {
        self.edit(id).registered_with = token;
    }

    /// Takes a sync as a heartbeat, or refuses it.
    pub fn note_sync(&mut self, id: ExecutorId, request: &SyncRequest) -> Result<(), Problem> {
        let record =
            self.get(id).filter(|record| record.state != ExecutorState::Gone).ok_or_else(|| gone(id))?;
        if request.seq < record.seq {
            let detail =
                format!("Sync {} is older than sync {}, so it changed nothing.", request.seq, record.seq);
            return Err(Problem::conflict("stale_sync", detail));
        }
        if record.state == ExecutorState::Booting {
            return Err(Problem::conflict("not_registered", "An executor must register before it syncs."));
        }
        let (now, record) = (self.now, self.edit(id));
        (record.seq, record.heartbeat_at) = (request.seq, Some(now));
        record.disk_free_bytes = request.disk_free_bytes.map(|bytes| bytes.min(i64::MAX as u64));
        Ok(())
    }

    pub fn ask_for_inventory(&mut self, id: ExecutorId) {
        self.edit(id).inventory_wanted = true;
    }

    pub fn note_inventory(&mut self, id: ExecutorId) -> Facts {
        let was_wanted = std::mem::take(&mut self.edit(id).inventory_wanted);
        was_wanted.then_some(Fact::InventoryReceived(id)).into_iter().collect()
    }
}
