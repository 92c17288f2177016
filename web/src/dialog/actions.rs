//! Confirmations about groups, executors and jobs. What one would cost is the planner's forecast.

use slackwater_model::{Duration, Executor, Forecast, Group, GroupStatus, Job, Stage};

use super::Dialog;
use crate::{
    Frame,
    form::{Control, Field},
    pages::all_tasks,
    words::{self, bytes, count, job_label, number},
};

impl Dialog {
    fn about_group(frame: &Frame, verb: &str, group: &Group) -> Self {
        Self::new(frame, format!("{verb} {}?", group.name), verb, format!("/groups/{}", group.name))
    }

    pub fn pause(frame: &Frame, group: &Group, status: &GroupStatus) -> Self {
        let (running, queued) =
            (count(status.slots.busy, "running task"), count(status.queued, "queued task"));
        Self::about_group(frame, "Pause", group)
            .saying(format!("{running} will finish. {queued} will wait until the group is resumed."))
            .saying("Nothing is launched meanwhile, and idle executors still leave.")
    }

    pub fn resume(frame: &Frame, group: &Group, status: &GroupStatus) -> Self {
        let (tasks, slots) = (count(status.queued, "task"), count(status.slots.active, "active slot"));
        Self::about_group(frame, "Resume", group)
            .saying(format!("It has {tasks} queued. They will start again, on {slots} at first."))
    }

    pub fn launch(frame: &Frame, group: &Group, status: &GroupStatus) -> Self {
        let (policy, has_pools) = (group.effective.dynamic_allocation, !group.effective.pools.is_empty());
        let has = count(status.slots.active + status.slots.booting, "slot");
        let limit = policy.max_parallelism.filter(|_| !has_pools);
        let limit = limit.map(|max| format!(", and may have {}", number(max))).unwrap_or_default();
        let help = if has_pools {
            String::new()
        } else {
            format!("Each has {}.", count(policy.executor_parallelism, "slot"))
        };
        let pools = group.effective.all_pools().into_iter().filter(|pool| pool.launcher.can_launch());
        let pools = Control::Select(pools.map(|pool| (pool.name.clone(), pool.name)).collect());
        let pool = has_pools.then(|| Field::new("pool", "Pool", pools, ""));
        Self::new(
            frame,
            format!("Launch executors in {}", group.name),
            "Launch",
            format!("/groups/{}", group.name),
        )
        .saying(format!("The group has {has}{limit}."))
        .saying_if(policy.enabled, "It scales by itself, so those that stay idle will leave again.")
        .asking(
            pool.into_iter()
                .chain([Field::new("count", "Executors", Control::Number, help).with_value(1)])
                .collect(),
        )
    }

    pub fn delete_group(frame: &Frame, group: &Group, status: &GroupStatus, forced: &Forecast) -> Self {
        let slots = count(status.slots.active + status.slots.booting + status.slots.draining, "slot");
        let (running, queued) =
            (count(status.slots.busy, "running task"), count(status.queued, "queued task"));
        let help = "Cancel its jobs, stop its executors and release its data. Without this, only an empty group is deleted.";
        Self::about_group(frame, "Delete", group)
            .saying(format!("It has {slots}, {running}, {queued} and {} on disk.", bytes(status.bytes)))
            .saying_if(status.queued > 0, format!("Its tasks wait: {}.", words::waiting(&status.waiting)))
            .saying("Its jobs and events stay listed.")
            .offering_force(forced, help)
            .dangerous_if(true)
    }

    fn about_executor(frame: &Frame, verb: &str, executor: &Executor) -> Self {
        Self::new(frame, format!("{verb} {}?", executor.name), verb, format!("/executors/{}", executor.id))
    }

    pub fn drain(frame: &Frame, executor: &Executor, forecast: &Forecast, timeout: Duration) -> Self {
        let help = format!(
            "What still runs after this long is interrupted, and runs elsewhere. Default: {timeout}."
        );
        Self::about_executor(frame, "Drain", executor)
            .foreseeing(forecast)
            .asking(vec![Field::new("timeout", "Deadline", Control::Text, help)])
            .dangerous_if(forecast.lost_later.partitions > 0)
    }

    pub fn call_off_drain(frame: &Frame, executor: &Executor) -> Self {
        Self::about_executor(frame, "Call off the drain of", executor)
            .saying(format!("Its {} will take tasks again.", count(executor.slots, "slot")))
            .saying("If that takes the group above its maximum, the keeper drains the executor that is cheapest to lose.")
            .with_button("Call off the drain")
    }

    pub fn stop(frame: &Frame, executor: &Executor, forecast: &Forecast) -> Self {
        let costs_something = forecast.interrupted_tasks + forecast.lost_now.partitions > 0;
        Self::about_executor(frame, "Stop", executor)
            .foreseeing(forecast)
            .saying_if(costs_something, "A drain would first wait for its tasks, and move what data it can.")
            .with_button("Stop now")
            .dangerous_if(true)
    }

    pub(super) fn about_job(frame: &Frame, verb: &str, job: &Job) -> Self {
        Self::new(
            frame,
            format!("{verb} {}?", job_label(&job.id, &job.name)),
            verb,
            format!("/jobs/{}", job.id),
        )
    }

    pub fn close_stage(frame: &Frame, job: &Job, stage: &Stage) -> Self {
        let items = count(stage.tasks.total, "item");
        Self::about_job(frame, &format!("Close stage {} of", stage.name), job)
            .saying(format!("It has {items}, and will take no more. It ends once those have run."))
            .saying("A program that still has items for it is refused.")
            .with_button("Close the stage")
            .dangerous_if(true)
    }

    pub fn cancel_job(frame: &Frame, job: &Job, forecast: &Forecast) -> Self {
        let finished = count(all_tasks(job).succeeded, "finished task");
        Self::about_job(frame, "Cancel", job)
            .foreseeing(forecast)
            .saying_if(
                forecast.lost_now.partitions == 0,
                format!("A retry can reuse {finished} until their output goes."),
            )
            .with_button("Cancel the job")
            .dangerous_if(true)
    }
}
