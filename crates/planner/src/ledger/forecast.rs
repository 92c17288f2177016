//! Dry runs. An act is carried out on a copy of the ledger, so what it is said to do is what it does.

use std::collections::{BTreeMap, BTreeSet};

use slackwater_model::{DataAmount, DatasetId, ExecutorId, Forecast, JobId, Problem};
use slackwater_records::CopyKey;

use super::Ledger;
use crate::{Act, facts::KEEPER, view::DrainOutlook};

/// What can be lost.
struct Stock {
    executors: usize,
    with_own_work: usize,
    jobs: BTreeMap<JobId, Tasks>,
    datasets: BTreeMap<DatasetId, Held>,
}

/// Of a running job.
#[derive(Clone, Copy, Default)]
struct Tasks {
    running: u64,
    /// Those that are running or queued.
    unfinished: u64,
}

/// Of a live dataset.
#[derive(Clone, Copy, Default)]
struct Held {
    partitions: u64,
    bytes: u64,
    holds: u64,
}

impl Ledger {
    pub fn act(&mut self, act: &Act, actor: &str) -> Result<(), Problem> {
        match *act {
            Act::Drain { executor, timeout } => self.drain(executor, timeout, actor),
            Act::CallOffDrain(executor) => self.call_off_drain(executor, actor)?,
            Act::Stop(executor) => self.stop_executor(executor, actor),
            Act::Cancel { job, grace } => self.cancel_job(job, grace, actor)?,
            Act::Retry(job, ref terms) => self.retry_job(job, terms, actor)?,
            Act::Release { ref datasets, force } => {
                datasets.iter().for_each(|id| self.release_dataset(id, force, actor))
            }
            Act::ReleasePartitions { ref dataset, ref indexes, force } => {
                self.release_partitions(dataset, indexes, force, actor)?
            }
            Act::EndHold { ref dataset, hold } => self.end_hold(dataset, hold),
            Act::DeleteGroup { force } => self.delete_group(force, actor)?,
            Act::RevokeToken(token) => self.token_revoked(token, actor),
        }
        Ok(())
    }

    /// What [`Ledger::act`] would do, or its refusal.
    pub fn forecast(&self, act: &Act) -> Result<Forecast, Problem> {
        let mut copy = self.clone();
        let before = copy.settled_stock();
        // A cancel's grace is counted as if it had run out.
        let at_once = if let Act::Cancel { job, .. } = *act {
            Some(Act::Cancel { job, grace: Default::default() })
        } else {
            None
        };
        copy.act(at_once.as_ref().unwrap_or(act), KEEPER)?;
        let after = copy.settled_stock();
        let mut forecast = before.loss_to(&after);
        match act {
            Act::Drain { executor, .. } => copy.foresee_deadline(*executor, &after, &mut forecast),
            Act::Release { datasets, .. } => copy.foresee_releases(datasets, None, &mut forecast),
            Act::ReleasePartitions { dataset, indexes, .. } => {
                copy.foresee_releases(std::slice::from_ref(dataset), Some(indexes), &mut forecast);
            }
            Act::EndHold { .. } => forecast.broken_holds = 0,
            _ => {}
        }
        Ok(Forecast { summary: act.summary(&forecast), ..forecast })
    }

    /// As it is once the transaction has drawn its consequences.
    fn settled_stock(&mut self) -> Stock {
        self.settle_jobs();
        self.release_what_is_due();
        self.settle_jobs();
        let tasks = |id| {
            let job = self.jobs.job(id);
            (id, Tasks { running: job.running().into(), unfinished: (job.running() + job.queued()).into() })
        };
        let held = |id: DatasetId| {
            let (record, holds) = (self.catalog[&id].current_record(), self.catalog[&id].hold_count() as u64);
            (id, Held { partitions: record.registered.into(), bytes: record.bytes, holds })
        };
        Stock {
            executors: self.fleet.iter().filter(|executor| executor.gone_reason.is_none()).count(),
            with_own_work: self.fleet.iter().filter(|executor| executor.own_work.is_some()).count(),
            jobs: self.jobs.running_ids().into_iter().map(tasks).collect(),
            datasets: self.catalog.live_ids().into_iter().map(held).collect(),
        }
    }

    /// One lost partition may take its whole dataset with it, so the stranded ones are lost here in earnest.
    fn foresee_deadline(&mut self, executor: ExecutorId, before: &Stock, forecast: &mut Forecast) {
        let Some(DrainOutlook { running, moved, stranded, unwritten, .. }) =
            self.view().drain_outlooks(&[executor].into()).pop()
        else {
            return;
        };
        let unwritten = Vec::from_iter(unwritten.into_iter().cloned());
        let copies = stranded.iter().flat_map(|((id, index), _)| {
            self.catalog[id].holders(*index).iter().map(move |holder| CopyKey::new(id, *index, *holder))
        });
        self.lose_copies(copies.collect(), "its drain timed out");
        let after = self.settled_stock();
        let datasets = BTreeSet::from_iter(before.losses(&after).map(|(id, ..)| id).chain(&unwritten));
        let lost = before.loss_to(&after).lost_now;
        forecast.interrupted_tasks = running as u64;
        forecast.executors_with_own_work = self.fleet[executor].own_work.is_some().into();
        forecast.lost_later = DataAmount {
            partitions: lost.partitions + unwritten.len() as u64,
            datasets: datasets.len() as u64,
            ..lost
        };
        forecast.moved = DataAmount {
            partitions: moved.len() as u64,
            bytes: moved.iter().map(|(_, bytes)| bytes).sum(),
            datasets: BTreeSet::from_iter(moved.iter().map(|((id, _), _)| id)).len() as u64,
        };
    }

    /// Adds what is still there of the datasets, or of the partitions at `indexes`, and what it waits for.
    fn foresee_releases(&self, ids: &[DatasetId], indexes: Option<&[u32]>, forecast: &mut Forecast) {
        let mut jobs = BTreeSet::new();
        for dataset in ids.iter().filter_map(|id| self.catalog.live(id)) {
            let (record, usage) = (dataset.current_record(), self.use_of(&dataset.record().id));
            let (partitions, bytes) = match indexes {
                Some(indexes) => (indexes.iter().filter_map(|index| dataset.partition(*index)))
                    .fold((0, 0), |(count, bytes), partition| (count + 1, bytes + partition.content.bytes)),
                // What was freed between two stages may have to be made again.
                None if usage.feeds_a_later_stage => (record.total, record.bytes),
                None if usage.running_maker.is_some() => (record.total - record.released, record.bytes),
                None => (record.registered, record.bytes),
            };
            if partitions == 0 {
                continue;
            }
            forecast.lost_later.partitions += u64::from(partitions);
            forecast.lost_later.bytes += bytes;
            forecast.lost_later.datasets += 1;
            forecast.blocking_holds += dataset.hold_count() as u64;
            jobs.extend(self.jobs.outside_readers(&record.id));
            jobs.extend(usage.running_maker.filter(|_| indexes.is_none() || usage.feeds_a_later_stage));
        }
        forecast.blocking_jobs = jobs.len() as u64;
    }
}

impl Stock {
    /// The datasets that have fewer partitions `later`, each with what it has now and then.
    fn losses<'a>(&'a self, later: &Self) -> impl Iterator<Item = (&'a DatasetId, Held, Held)> {
        let all = self
            .datasets
            .iter()
            .map(|(id, now)| (id, *now, later.datasets.get(id).copied().unwrap_or_default()));
        all.filter(|(_, now, later)| later.partitions < now.partitions)
    }

    fn loss_to(&self, later: &Self) -> Forecast {
        let mut loss =
            Forecast { stopped_executors: (self.executors - later.executors) as u64, ..Forecast::default() };
        loss.executors_with_own_work = (self.with_own_work - later.with_own_work) as u64;
        for (_, now, later) in self.losses(later) {
            loss.lost_now.partitions += now.partitions - later.partitions;
            loss.lost_now.bytes += now.bytes - later.bytes;
            loss.lost_now.datasets += 1;
            loss.broken_holds += now.holds;
        }
        for (_, now) in self.jobs.iter().filter(|(id, _)| !later.jobs.contains_key(id)) {
            loss.ended_jobs += 1;
            loss.cancelled_tasks += now.unfinished;
        }
        for (id, later) in &later.jobs {
            let now = self.jobs.get(id).copied().unwrap_or_default();
            loss.interrupted_tasks += now.running.saturating_sub(later.running);
            loss.rerun_tasks += later.unfinished.saturating_sub(now.unfinished);
        }
        loss
    }
}
