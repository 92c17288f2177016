//! Finding out whether an executor's data can be fetched, before a reader has to.
//!
//! The server connects to a `data_url` when it is registered, and fetches a partition from it when there is a
//! first one, now and then after that, and when a reader has failed. One that fails is only held against the
//! executor while a peer passes: if none does, the server may be the one that is cut off.

use slackwater_model::{Duration, ExecutorId, ExecutorState, Time, text};
use slackwater_records::{CopyKey, DataFault, DataHealth, ExecutorRecord, PartitionKey};

use super::{
    Fleet,
    health::{CAUSE_BYTES, PAUSES_SET_ASIDE},
};
use crate::facts::{Fact, Facts};

/// While it gains copies.
const CHECK_EVERY: Duration = Duration::from_mins(1);
const PAUSES_AFTER_FAULT: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(30));
const LATE_BY: Duration = Duration::from_secs(2);

/// The error is the cause, in words.
pub type DataVerdict = Result<(), String>;

/// Whether what it holds may turn out to be of no use.
pub fn is_data_in_doubt(record: &ExecutorRecord) -> bool {
    let data = record.health.data.as_ref();
    data.is_some_and(|data| data.fault.is_some() || (!data.is_proven && data.check_at.is_some()))
}

/// When a round must begin its check. That of an old fault may be late, so that a fleet that is cut off shares rounds.
pub(super) fn round_for_check(data: &DataHealth) -> Option<Time> {
    let at = data.check_at?;
    let age = data.fault.as_ref().map_or(Duration::ZERO, |fault| at.since(fault.since));
    Some(if age > PAUSES_AFTER_FAULT.1 / 3 { at + LATE_BY } else { at })
}

fn is_sound_holder(record: &ExecutorRecord) -> bool {
    record.state == ExecutorState::Active
        && record.data_url.is_some()
        && record.health.data_fault().is_none()
        && !record.health.keeps_failing()
}

impl Fleet {
    pub fn has_sound_holder(&self) -> bool {
        self.iter().any(is_sound_holder)
    }

    pub fn has_sound_peer(&self, id: ExecutorId) -> bool {
        self.iter().any(|peer| peer.id != id && is_sound_holder(peer))
    }

    /// An executor has gained a copy that is not empty.
    pub fn schedule_data_check(&mut self, key: CopyKey) -> Facts {
        let (now, mut facts) = (self.now, Facts::none());
        let Some(data) = &mut self.edit(key.executor).health.data else { return facts };
        let was_on_trial = data.fault.as_mut().is_some_and(|fault| std::mem::take(&mut fault.is_on_trial));
        if was_on_trial || data.check_at.is_none() {
            let at = if data.is_proven && !was_on_trial { now + CHECK_EVERY } else { now };
            data.check_at = Some(at);
            // A round begins it, and a job's end may wait for it.
            facts.push(Fact::Due(at));
        }
        if data.check_at > Some(now) || data.sample.is_none() || was_on_trial {
            data.sample = Some((key.dataset, key.index));
        }
        facts
    }

    /// A reader's word drops no copy: the holder is asked to look for itself, and is checked.
    pub fn question(&mut self, holder: ExecutorId, partition: &PartitionKey) -> Facts {
        let (now, record) = (self.now, self.edit(holder));
        record.inventory_wanted = true;
        if let Some(data) = record.health.data.as_mut().filter(|data| data.fault.is_none()) {
            (data.check_at, data.sample) = (Some(now), Some(partition.clone()));
        }
        Facts::of(Fact::ExecutorChanged)
    }

    /// The first verdict, on the connection alone, is what has an executor checked from then on.
    pub fn note_data_verdict(&mut self, id: ExecutorId, had_partition: bool, verdict: &DataVerdict) -> Facts {
        let (now, data) = (self.now, self.edit(id).health.data.get_or_insert_default());
        let had_fault = data.fault.is_some();
        let pause = |fault: &DataFault, (shortest, longest)| now.since(fault.since).clamp(shortest, longest);
        match (verdict, &mut data.fault) {
            (Ok(()), Some(fault)) if fault.needs_partition && !had_partition => {
                fault.is_on_trial = now >= fault.since + PAUSES_SET_ASIDE.0;
                data.check_at = Some(now + pause(fault, PAUSES_SET_ASIDE));
            }
            (Ok(()), fault) => {
                (*fault, data.check_at, data.sample) = (None, None, None);
                data.is_proven |= had_partition;
            }
            (Err(cause), fault) => {
                let since = fault.as_ref().map_or(now, |fault| fault.since);
                let cause = text::clean_head(cause, CAUSE_BYTES);
                let fault = fault.insert(DataFault {
                    since,
                    cause,
                    needs_partition: had_partition,
                    is_on_trial: false,
                });
                data.check_at = Some(now + pause(fault, PAUSES_AFTER_FAULT));
            }
        }
        let news = match round_for_check(data) {
            Some(at) if had_fault && verdict.is_err() => Fact::Due(at),
            _ => Fact::ExecutorChanged,
        };
        let facts = if data.fault.is_some() == had_fault { Facts::none() } else { self.announce_health(id) };
        facts.and(news).and(Fact::DataChecked(id))
    }

    /// Why running jobs should make again what an executor holds, if it has been unreadable for long enough.
    pub fn why_give_up_on_data(&self, id: ExecutorId) -> Option<String> {
        let record = &self[id];
        let (data, fault) = record.health.data.as_ref().zip(record.health.data_fault())?;
        // One that has served before gets as long to come back as a silent one would.
        let patience = if data.is_proven { record.heartbeat_timeout } else { PAUSES_AFTER_FAULT.0 };
        let is_up = record.heartbeat_at > Some(fault.since) || !data.is_proven;
        (self.now >= fault.since + patience && is_up && self.has_sound_peer(id))
            .then(|| format!("it cannot be fetched from executor {}: {}", record.name, fault.cause))
    }
}
