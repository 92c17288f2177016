//! The overview, and one group.

use askama::Template;
use slackwater_model::{
    Duration, Event, Executor, ExecutorState, Group, GroupStatus, History, Lifetime, Page, PoolStatus,
    Resources, Time,
};
use slackwater_records::{GroupSummary, Trouble, TroubleKind};

use super::executors::SlotBlocks;
use crate::{
    Frame,
    chart::{Chart, Sparkline},
    frame::Link,
    timeline::Bar,
    words,
};

#[derive(Template)]
#[template(path = "overview.html")]
pub struct OverviewPage {
    pub frame: Frame,
    pub troubles: Vec<Trouble>,
    pub groups: Page<GroupSummary>,
}

impl OverviewPage {
    pub const RANGE: Duration = Duration::from_mins(15);

    /// For each kind of which only some are listed: how many are not, and where to find them.
    fn unlisted(&self) -> Vec<(i64, &'static str)> {
        let kinds = self.troubles.chunk_by(|a, b| a.kind == b.kind).map(|listed| {
            let href = match listed[0].kind {
                TroubleKind::KeeperLate | TroubleKind::Unserved => "#groups",
                TroubleKind::LaunchesFail => "/events?kind=launch_failed",
                TroubleKind::StoreFails => "/events?kind=store_failed",
                TroubleKind::Demand => "/events?kind=demand_problem",
                TroubleKind::SetAside => "/events?kind=executor_set_aside",
                TroubleKind::DrainOverdue => "/executors?state=draining",
                TroubleKind::DrainForced => "/events?kind=executor_stopping",
                TroubleKind::Corrupted => "/events?kind=dataset_released",
            };
            (listed[0].alike - listed.len() as i64, href)
        });
        kinds.filter(|(more, _)| *more > 0).collect()
    }
}

#[derive(Template)]
#[template(path = "group.html")]
pub struct GroupPage {
    pub frame: Frame,
    pub group: Group,
    pub status: GroupStatus,
    pub history: History,
    pub troubles: Vec<Trouble>,
    /// Those that are not gone.
    pub executors: Page<Executor>,
    pub events: Vec<Event>,
}

impl GroupPage {
    pub const DEFAULT_RANGE: Duration = OverviewPage::RANGE;

    fn ranges(&self) -> Vec<Link> {
        self.frame
            .tabs("range", [("", "15 min"), ("1h", "1 h"), ("6h", "6 h"), ("24h", "24 h"), ("7d", "7 d")])
    }

    fn can_launch(&self) -> bool {
        let (settings, slots) = (&self.group.effective, self.status.slots);
        let policy = settings.dynamic_allocation;
        let max = self.status.scheduled.map(|limits| limits.max_parallelism).or(policy.max_parallelism);
        let after = slots.active + slots.booting + u64::from(policy.executor_parallelism);
        let has_room = settings.launcher.can_launch() && max.is_none_or(|max| after <= max.into());
        !settings.paused && (has_room || !settings.pools.is_empty())
    }

    /// Each with what its executors are like.
    fn pools(&self) -> impl Iterator<Item = (&PoolStatus, String)> {
        self.group.effective.all_pools().into_iter().filter_map(|pool| {
            let each =
                pool.resources.with(Resources::SLOTS, pool.dynamic_allocation.executor_parallelism.into());
            let each = if pool.launcher.can_launch() { format!("; each has {each}") } else { String::new() };
            Some((
                self.status.pools.iter().find(|it| it.name == pool.name)?,
                format!("{}{each}", pool.launcher.kind()),
            ))
        })
    }

    /// The rules by which its size changes.
    fn policy(&self) -> String {
        let policy = self.group.effective.dynamic_allocation;
        if !self.group.effective.launcher.can_launch() {
            return "Its size changes when you start or drain an executor.".to_owned();
        }
        let Some(max) = policy.max_parallelism.filter(|_| policy.enabled) else {
            return "Its size changes when someone launches or drains an executor.".to_owned();
        };
        let idle = match policy.surplus_idle_timeout {
            Lifetime::For(surplus)
                if surplus < policy.executor_idle_timeout && policy.spare_executors == 0 =>
            {
                surplus.to_string()
            }
            Lifetime::For(surplus) if surplus < policy.executor_idle_timeout => {
                format!(
                    "{surplus}, or {} for {}",
                    policy.executor_idle_timeout,
                    words::count(policy.spare_executors, "spare")
                )
            }
            _ => policy.executor_idle_timeout.to_string(),
        };
        let subject =
            if self.group.effective.schedules.is_empty() { "It" } else { "Outside its schedules it" };
        format!(
            "{subject} keeps {} to {} in executors of {}. It grows once tasks have waited for {}; an idle executor leaves after {idle}.",
            words::number(policy.min_parallelism),
            words::count(max, "slot"),
            policy.executor_parallelism,
            policy.scheduler_backlog_timeout
        )
    }

    /// Seconds paid, and seconds worked.
    fn cost(&self) -> (f64, f64) {
        let points = self.history.points.iter();
        points.fold((0.0, 0.0), |(paid, worked), point| {
            (paid + point.slot_seconds, worked + point.work_seconds)
        })
    }

    fn cost_bar(&self) -> Bar {
        let (paid, worked) = self.cost();
        Bar::of_parts(paid, [("running", worked, format!("{} slot-hours worked", words::hours(worked)))])
    }

    fn worked_share(&self) -> Option<String> {
        let (paid, worked) = self.cost();
        (paid > 0.0).then(|| format!("{:.0}%", 100.0 * worked / paid))
    }
}

/// Its jobs and events outlive a group, and link to it.
#[derive(Template)]
#[template(path = "deleted_group.html")]
pub struct DeletedGroupPage {
    pub frame: Frame,
    pub name: String,
    pub deleted_at: Time,
    pub events: Vec<Event>,
}
