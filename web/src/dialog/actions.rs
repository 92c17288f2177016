//! Confirmations, each with its consequence in numbers.

use slackwater_model::{
    Dataset, DrainForecast, Duration, Executor, Group, GroupStatus, Job, JobState, Role, Token, TokenId,
};

use super::Dialog;
use crate::{
    Frame,
    form::{Control, Field},
    pages::all_tasks,
    words::{bytes, count, job_label, number, relative},
};

fn partitions(amount: u64, size: u64) -> String {
    format!("{} ({})", count(amount, "partition"), bytes(size))
}

fn force_field() -> Field {
    let help = "Do not wait for holds, reads or running jobs. Jobs that still need the data fail.";
    Field::new("force", "Force", Control::Checkbox, help)
}

impl Dialog {
    fn about_group(frame: &Frame, verb: &str, group: &Group) -> Self {
        Self::new(frame, format!("{verb} {}?", group.name), verb, format!("/groups/{}", group.name))
    }

    pub fn pause(frame: &Frame, group: &Group, status: &GroupStatus) -> Self {
        let (running, ready) =
            (count(status.slots.busy, "running task"), count(status.backlog, "ready task"));
        Self::about_group(frame, "Pause", group)
            .saying(format!("{running} will finish. {ready} will wait until the group is resumed."))
            .saying("Nothing is launched meanwhile, and idle executors still leave.")
    }

    pub fn resume(frame: &Frame, group: &Group, status: &GroupStatus) -> Self {
        let slots = count(status.slots.active, "active slot");
        Self::about_group(frame, "Resume", group)
            .saying(format!("Ready tasks will start again, on {slots} at first."))
    }

    pub fn launch(frame: &Frame, group: &Group, status: &GroupStatus) -> Self {
        let policy = group.effective.dynamic_allocation;
        let has = count(status.slots.active + status.slots.booting, "slot");
        let limit =
            policy.max_parallelism.map(|max| format!(", and may have {}", number(max))).unwrap_or_default();
        let help = format!("Each has {}.", count(policy.executor_parallelism, "slot"));
        Self::new(
            frame,
            format!("Launch executors in {}", group.name),
            "Launch",
            format!("/groups/{}", group.name),
        )
        .saying(format!("The group has {has}{limit}."))
        .saying_if(policy.enabled, "It scales by itself, so those that stay idle will leave again.")
        .asking(vec![Field::new("count", "Executors", Control::Number, help).with_value(1)])
    }

    pub fn delete_group(frame: &Frame, group: &Group, status: &GroupStatus) -> Self {
        let slots = count(status.slots.active + status.slots.booting + status.slots.draining, "slot");
        let (running, ready) =
            (count(status.slots.busy, "running task"), count(status.backlog, "ready task"));
        let help = "Cancel its jobs, stop its executors and release its data. Without this, only an empty group is deleted.";
        Self::about_group(frame, "Delete", group)
            .saying(format!("It has {slots}, {running}, {ready} and {} of data.", bytes(status.bytes)))
            .saying("Its jobs and events stay listed.")
            .asking(vec![Field::new("force", "Force", Control::Checkbox, help)])
            .dangerous_if(true)
    }

    fn about_executor(frame: &Frame, verb: &str, executor: &Executor) -> Self {
        Self::new(frame, format!("{verb} {}?", executor.name), verb, format!("/executors/{}", executor.id))
    }

    pub fn drain(frame: &Frame, executor: &Executor, forecast: &DrainForecast, timeout: Duration) -> Self {
        let (tasks, moved) = (
            count(forecast.interrupted_tasks, "running task"),
            partitions(forecast.moved_partitions, forecast.moved_bytes),
        );
        let lost = format!(
            "No peer can take {}, of {}. What is not released before the deadline is lost.",
            partitions(forecast.lost_partitions, forecast.lost_bytes),
            count(forecast.lost_datasets.len(), "dataset")
        );
        let help = format!(
            "What still runs after this long is interrupted, and runs elsewhere. Default: {timeout}."
        );
        Self::about_executor(frame, "Drain", executor)
            .saying(format!(
                "It takes no new task, waits for {tasks}, moves {moved} to its peers, and stops."
            ))
            .saying_if(forecast.lost_partitions > 0, lost)
            .asking(vec![Field::new("timeout", "Deadline", Control::Text, help)])
            .dangerous_if(forecast.lost_partitions > 0)
    }

    pub fn call_off_drain(frame: &Frame, executor: &Executor) -> Self {
        Self::about_executor(frame, "Call off the drain of", executor)
            .saying(format!("Its {} will take tasks again.", count(executor.slots, "slot")))
            .saying("If that takes the group above its maximum, the keeper drains the executor that is cheapest to lose.")
            .with_button("Call off the drain")
    }

    pub fn stop(frame: &Frame, executor: &Executor, forecast: &DrainForecast) -> Self {
        let only_here = partitions(
            forecast.moved_partitions + forecast.lost_partitions,
            forecast.moved_bytes + forecast.lost_bytes,
        );
        Self::about_executor(frame, "Stop", executor)
            .saying(format!(
                "This interrupts {}, to be run elsewhere.",
                count(forecast.interrupted_tasks, "task")
            ))
            .saying(format!(
                "It loses {only_here} that no other executor has. A drain would move what it can first."
            ))
            .with_button("Stop now")
            .dangerous_if(true)
    }

    fn about_job(frame: &Frame, verb: &str, job: &Job) -> Self {
        Self::new(
            frame,
            format!("{verb} {}?", job_label(&job.id, &job.name)),
            verb,
            format!("/jobs/{}", job.id),
        )
    }

    pub fn cancel_job(frame: &Frame, job: &Job) -> Self {
        let tasks = all_tasks(job);
        let (running, queued) = (count(tasks.running, "running task"), count(tasks.queued, "queued task"));
        Self::about_job(frame, "Cancel", job)
            .saying(format!("This ends {running}, and drops {queued}."))
            .saying(format!(
                "A retry can reuse {} until their output expires.",
                count(tasks.succeeded, "finished task")
            ))
            .with_button("Cancel the job")
            .dangerous_if(true)
    }

    pub fn retry_job(frame: &Frame, job: &Job) -> Self {
        let tasks = all_tasks(job);
        let (failed, cancelled) =
            (count(tasks.failed, "failed task"), count(tasks.cancelled, "cancelled task"));
        Self::about_job(frame, "Retry", job)
            .saying_if(job.state != JobState::Succeeded, format!("This runs {failed} and {cancelled} again."))
            .saying(format!(
                "Of {}, only those whose output is gone and needed run again.",
                count(tasks.succeeded, "finished task")
            ))
    }

    /// `datasets` are those of the job that are not released.
    pub fn release_job_data(frame: &Frame, job: &Job, datasets: &[Dataset]) -> Self {
        let amount = datasets.iter().map(|dataset| u64::from(dataset.registered)).sum();
        let all = partitions(amount, datasets.iter().map(|dataset| dataset.bytes).sum());
        Self::about_job(frame, "Release the data of", job)
            .saying(format!(
                "This deletes {all} of {}. The job stays listed.",
                count(datasets.len(), "dataset")
            ))
            .saying_if(
                job.state == JobState::Running,
                "The job is running, so the release waits for its end.",
            )
            .asking(vec![force_field()])
            .with_button("Release")
            .dangerous_if(true)
    }

    pub fn release_dataset(frame: &Frame, dataset: &Dataset, holds: usize) -> Self {
        Self::new(frame, "Release this dataset?", "Release", format!("/datasets/{}", dataset.id))
            .saying(format!(
                "This deletes {} of {}.",
                partitions(dataset.registered.into(), dataset.bytes),
                dataset.id
            ))
            .saying(format!(
                "It has {}. A release waits for holds and for running jobs that use it.",
                count(holds, "hold")
            ))
            .asking(vec![force_field()])
            .dangerous_if(true)
    }

    pub fn extend_dataset(frame: &Frame, dataset: &Dataset) -> Self {
        let help = "Counted from now, or from when it is finished: 30min, 12h, 7d or never.";
        let now = match dataset.expires_at {
            Some(time) => {
                format!("It now expires {}. A shorter time brings that forward.", relative(time, frame.now))
            }
            None => "It now has no time of expiry; any but never gives it one.".to_owned(),
        };
        Self::new(frame, "How long should this dataset stay?", "Keep", format!("/datasets/{}", dataset.id))
            .saying(now)
            .saying(format!(
                "{} keeps {} on disk, and an executor to hold it.",
                dataset.id,
                bytes(dataset.bytes)
            ))
            .asking(vec![Field::new("ttl", "Time to live", Control::Text, help)])
    }

    /// `id` is for the new token, so that posting the same form twice creates one.
    pub fn new_token(frame: &Frame, id: TokenId) -> Self {
        let role = |role: &Role| {
            let meaning = match role {
                Role::Admin => "Everything, in every group.",
                Role::Operator => "What a client may, in every group, and drain, stop and launch executors.",
                Role::Client => "Submit, cancel, read, hold and release, in its groups.",
                Role::Viewer => "See state, but not commands, items, logs or data.",
                Role::Executor => "Register executors in its groups. It cannot sign in here.",
            };
            (role.as_str(), meaning)
        };
        let groups = "Separated by commas. A client or an executor needs them; a viewer without them sees every group.";
        let mut dialog = Self::new(frame, "New token", "Create", "/tokens").asking(vec![
            Field::new("name", "Name", Control::Text, "Events show it as who did what."),
            Field::new("role", "Role", Control::Radios(Role::ALL.iter().map(role).collect()), "")
                .with_value(Role::Viewer),
            Field::new("groups", "Groups", Control::Names, groups),
        ]);
        dialog.form.hidden.push(("id", id.to_string()));
        dialog
    }

    pub fn revoke_token(frame: &Frame, token: &Token, is_own: bool) -> Self {
        let scope = if token.groups.is_empty() {
            "every group".to_owned()
        } else {
            count(token.groups.len(), "group")
        };
        Self::new(frame, format!("Revoke {}?", token.name), "Revoke", "/tokens")
            .saying(format!(
                "This {} token for {scope} stops working at once, and so do its sessions.",
                token.role
            ))
            .saying_if(is_own, "You are signed in with it, so this signs you out.")
            .dangerous_if(true)
    }

    fn with_button(self, button: &str) -> Self {
        Self { button: button.to_owned(), ..self }
    }
}
