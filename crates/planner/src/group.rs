//! The group's own row, with the transaction's time: what every owner goes by.

mod demand;
mod pools;
mod schedules;
mod store;

pub use demand::OBSERVATION_TTL;
use slackwater_model::{Duration, GroupSettings, GroupSpec, PoolSettings, Problem, Time};
use slackwater_records::{Demand, GroupRecord, HostId, NewEvent};
use uuid::Uuid;

use crate::facts::{Fact, Facts};

/// Or two servers that both write would each pass requests to the other.
const WRITER_KEEPS_PLACE: Duration = Duration::from_secs(1);

/// The server that runs a transaction.
#[derive(Clone, Copy, Debug)]
pub struct Server {
    pub host: HostId,
    pub heartbeat_timeout: Duration,
}

impl Server {
    pub fn heartbeat_interval(&self) -> Duration {
        heartbeat_interval(self.heartbeat_timeout)
    }
}

/// Five syncs in a row may be lost before an executor is.
pub fn heartbeat_interval(timeout: Duration) -> Duration {
    timeout / 6
}

/// Gives the time that another has become, after an outage or a step of the clock.
pub type Shift<'a> = &'a dyn Fn(Time) -> Time;

#[derive(Clone, Debug)]
pub struct Group {
    pub record: GroupRecord,
    pub settings: GroupSettings,
    /// The group's own first. A pool is known by its position here.
    pub pools: Vec<PoolSettings>,
    pub server: Server,
    pub now: Time,
    next_id: u64,
}

impl Group {
    pub fn new(record: GroupRecord, server: Server) -> Self {
        let settings = record.spec.effective();
        Self { pools: settings.all_pools(), settings, now: record.served_at, record, server, next_id: 0 }
    }

    pub fn begin(&mut self, now: Time, entropy: u64) {
        (self.now, self.next_id) = (now, entropy >> 4);
    }

    pub fn note_commit(&mut self) {
        let (host, now) = (self.server.host, self.now);
        let is_held =
            |(writer, at): (HostId, Time)| writer != host && (at..at + WRITER_KEEPS_PLACE).contains(&now);
        if !self.record.writer.is_some_and(is_held) {
            self.record.writer = Some((host, now));
        }
        self.record.served_at = now;
    }

    pub fn note_served(&mut self, owner: &str) {
        let served = &mut self.record.memory.served_owners;
        if served.last().is_none_or(|last| last != owner) {
            served.retain(|other| other != owner);
            served.push(owner.to_owned());
        }
    }

    pub fn name(&self) -> &str {
        &self.record.name
    }

    /// Refuses requests that were looked up just before the group was deleted.
    pub fn require(&self) -> Result<(), Problem> {
        match self.record.deleted_at {
            Some(_) => Err(Problem::not_found("group", self.name())),
            None => Ok(()),
        }
    }

    /// A version 7 UUID from the group's clock, so that ids sort by age on every replica.
    pub fn new_id(&mut self) -> Uuid {
        self.next_id += 1;
        let ahead = &mut self.record.memory.newest_id_at;
        *ahead =
            ahead.filter(|at| *at >= self.now).map(|at| Time(at.0 + std::time::Duration::from_micros(1)));
        let micros = u128::try_from(ahead.unwrap_or(self.now).0.as_microsecond()).unwrap_or(0);
        let (version, variant) = (7 << 76, 2 << 62);
        Uuid::from_u128(
            (micros / 1000) << 80 | version | (micros % 1000) << 64 | variant | u128::from(self.next_id),
        )
    }

    pub fn replace_spec(&mut self, spec: GroupSpec, actor: &str) -> Facts {
        let old = std::mem::replace(&mut self.settings, spec.effective());
        self.record.spec = spec;
        self.record.version += 1;
        self.change_pools(old.engine != self.settings.engine);
        let memory = &mut self.record.memory;
        if old.engine != self.settings.engine {
            // What was seen of the old one must neither grow the group nor let it shrink.
            memory.demand =
                old.engine.as_ref().and(self.settings.engine.as_ref()).map(|_| Demand::expired(self.now));
        }
        if old.data.store != self.settings.data.store {
            (memory.store_failure, memory.store_speed) = (None, None);
        }
        let pause = match (old.paused, self.settings.paused) {
            (false, true) => Some("Paused the group.".to_owned()),
            (true, false) => Some("Resumed the group.".to_owned()),
            _ => None,
        };
        let changes = self.settings.changes_from(&old);
        let changes = (!changes.is_empty()).then(|| format!("Changed {}.", changes.join(", ")));
        let message = match Vec::from_iter(pause.into_iter().chain(changes)).join(" ") {
            none if none.is_empty() => "Changed the group's spec, with every setting as it was.".to_owned(),
            message => message,
        };
        Facts::of(NewEvent::new("group_changed", actor, message)).and(Fact::Due(self.now))
    }

    /// After the clock was set back.
    pub fn move_back_offs(&mut self, shift: Shift) {
        let memory = &mut self.record.memory;
        for pool in memory.pools.values_mut().chain([&mut memory.own]) {
            for time in [
                &mut pool.demand_since,
                &mut pool.next_launch_at,
                &mut pool.last_scale_down_at,
                &mut pool.needless_since,
            ] {
                *time = time.map(shift);
            }
            for failure in [&mut pool.launch_failure, &mut pool.ended_launch_failure].into_iter().flatten() {
                failure.retry_at = shift(failure.retry_at);
            }
        }
        memory.pool_meters.values_mut().for_each(|meter| meter.since = shift(meter.since));
        memory.demand.iter_mut().for_each(|demand| demand.expires_at = shift(demand.expires_at));
        memory.store_failure.iter_mut().for_each(|failure| failure.retry_at = shift(failure.retry_at));
        memory.newest_id_at = memory.newest_id_at.max(Some(self.record.served_at + Duration::from_millis(1)));
    }
}
