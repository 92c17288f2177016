//! Jobs, tasks and attempts.

use std::sync::Arc;

use slackwater_model::{
    Attempt, AttemptId, Duration, Job, JobId, JobState, JobUsage, PackedJob, Page, Problem, Task, limits,
};
use slackwater_planner::{Act, Submission};
use slackwater_records::{GroupId, StageDefinition};
use slackwater_store::{AttemptDetails, InGroup, JobFilter, Listing, TaskCursor, TaskFilter};
use uuid::Uuid;

use super::{Mode, Outcome, visible};
use crate::{
    app::App,
    auth::{Caller, Permission, User},
    dispatch::Topic,
    error::{Error, Result},
};

impl App {
    pub(super) async fn find_job(
        &self,
        user: &User,
        permission: Permission,
        id: JobId,
    ) -> Result<InGroup<Job>> {
        user.require(permission)?;
        let found = self.store.job(id).await?.ok_or_else(|| Problem::not_found("job", id))?;
        user.require_group(&found.item.group).map(|()| found)
    }

    /// With an `idempotency_key`, the job must have been read with its fingerprints.
    pub async fn submit(
        &self,
        user: &User,
        job: PackedJob,
        idempotency_key: Option<String>,
        traceparent: Option<String>,
    ) -> Result<Job> {
        user.require(Permission::Use)?;
        if idempotency_key.as_ref().is_some_and(|key| key.is_empty() || key.len() > limits::LABEL_BYTES) {
            return Err(Problem::invalid_field(
                "Idempotency-Key",
                format!("must be 1 to {} bytes", limits::LABEL_BYTES),
            )
            .into());
        }
        let trace = self.dispatch.traces().for_new_job(traceparent);
        let submission = Submission { id: JobId(Uuid::now_v7()), job, idempotency_key, trace };
        let name = submission.job.spec.group();
        user.require_group(name)?;
        let no_group =
            || Problem::invalid_field("group", format!("must name a group, and there is no group {name}"));
        let group = self.store.group(name).await?.ok_or_else(no_group)?.id;

        // In a task of its own, so that a caller who hangs up leaves no items without a job.
        let (app, actor) = (self.clone(), user.name.clone());
        let id = tokio::spawn(async move { app.submit_once(group, Arc::new(submission), actor).await });
        self.job(user, id.await.map_err(Error::bug)??, None).await
    }

    async fn submit_once(&self, group: GroupId, submission: Arc<Submission>, actor: String) -> Result<JobId> {
        if let Some(earlier) = self.earlier_submission(group, &submission).await? {
            return Ok(earlier);
        }
        for (position, stage) in (0..).zip(&submission.job.stages) {
            if let Some(items) = &stage.items {
                self.store.insert_items(submission.id, position, items).await?;
            }
        }
        let shared = submission.clone();
        match self.dispatch.write(group, move |ledger| ledger.submit(&shared, &actor)).await {
            Ok(()) => Ok(submission.id),
            // The commit may have happened after all, so the items stay.
            Err(error) if error.0.status == 503 => Err(error),
            Err(error) => {
                self.store.delete_items_without_job(submission.id).await?;
                self.earlier_submission(group, &submission).await?.ok_or(error)
            }
        }
    }

    async fn earlier_submission(&self, group: GroupId, submission: &Submission) -> Result<Option<JobId>> {
        let Some(key) = &submission.idempotency_key else { return Ok(None) };
        match self.store.job_by_idempotency_key(group, key).await? {
            Some((job, stored))
                if !stored.is_some_and(|stored| submission.job.fingerprints.contains(&stored)) =>
            {
                let detail =
                    format!("This Idempotency-Key was used for job {job}, which is a different job.");
                Err(Problem::conflict("idempotency_key_reused", detail).into())
            }
            found => Ok(found.map(|(job, _)| job)),
        }
    }

    pub async fn jobs(&self, user: &User, filter: &JobFilter, listing: Listing<JobId>) -> Result<Page<Job>> {
        let listing = visible(user, listing)?;
        for (field, text) in
            [("name", &filter.name), ("known_as", &filter.known_as), ("owner", &filter.owner)]
        {
            if text.as_ref().is_some_and(|text| text.len() > limits::LABEL_BYTES) {
                return Err(Problem::invalid_field(
                    field,
                    format!("must be at most {} bytes", limits::LABEL_BYTES),
                )
                .into());
            }
        }
        Ok(self.store.jobs(filter, &listing).await?)
    }

    pub async fn job_usage(&self, user: &User, id: JobId) -> Result<JobUsage> {
        self.find_job(user, Permission::See, id).await?;
        Ok(self.store.job_usage(id).await?)
    }

    pub async fn job(&self, user: &User, id: JobId, wait: Option<Duration>) -> Result<Job> {
        let read = || self.find_job(user, Permission::See, id);
        let has_ended = |found: &InGroup<Job>| found.item.state != JobState::Running;
        let found = read().await?;
        match wait {
            Some(wait) if !has_ended(&found) => Ok(self
                .wait_for(
                    (found.group_id, Topic::JobsAndData),
                    wait,
                    |milestone| milestone.concerns_job(id),
                    read,
                    has_ended,
                )
                .await?
                .item),
            _ => Ok(found.item),
        }
    }

    pub async fn cancel_job(
        &self,
        user: &User,
        id: JobId,
        grace: Duration,
        mode: Mode,
    ) -> Result<Outcome<Job>> {
        let group = self.find_job(user, Permission::Use, id).await?.group_id;
        let is_dry_run = matches!(mode, Mode::DryRun);
        let outcome = self.act(user, group, Act::Cancel { job: id, grace }, mode).await;
        let item = self.job(user, id, None).await?;
        let forecast = match outcome {
            // Cancelling twice is no error, so that the request can be repeated.
            Err(_) if item.state == JobState::Cancelled => {
                is_dry_run.then(|| Act::Cancel { job: id, grace }.sum([]))
            }
            outcome => outcome?,
        };
        Ok(Outcome { item, forecast })
    }

    pub async fn tasks(
        &self,
        user: &User,
        id: JobId,
        filter: &TaskFilter,
        listing: Listing<TaskCursor>,
    ) -> Result<Page<Task>> {
        let job = self.find_job(user, Permission::See, id).await?.item;
        check_stage(&job, filter.stage.as_deref())?;
        let mut tasks = self.store.tasks(id, filter, &listing).await?;
        // An item is part of its task's command.
        if !user.may(Permission::Read) {
            tasks.items.iter_mut().for_each(|task| task.item = None);
        }
        Ok(tasks)
    }

    pub async fn stage_definitions(&self, user: &User, id: JobId) -> Result<Vec<StageDefinition>> {
        self.find_job(user, Permission::Read, id).await?;
        Ok(self.store.stage_definitions(id).await?)
    }

    /// An executor may look at its own attempts; a user needs `permission`.
    pub(super) async fn find_attempt(
        &self,
        caller: &Caller,
        permission: Permission,
        id: AttemptId,
    ) -> Result<AttemptDetails> {
        if let Caller::User(user) = caller {
            user.require(permission)?;
        }
        let details = self.store.attempt(id).await?.ok_or_else(|| Problem::not_found("attempt", id))?;
        match caller {
            Caller::User(user) => user.require_group(&details.group)?,
            Caller::Executor(_) => caller.require_executor(details.attempt.executor).map(drop)?,
        }
        Ok(details)
    }

    pub async fn attempt(&self, caller: &Caller, id: AttemptId) -> Result<Attempt> {
        Ok(self.find_attempt(caller, Permission::See, id).await?.attempt)
    }

    pub async fn failed_output(&self, user: &User, id: AttemptId) -> Result<Vec<u8>> {
        self.find_attempt(&Caller::User(user.clone()), Permission::Read, id).await?;
        Ok(self.store.failed_output(id).await?)
    }
}

pub(super) fn check_stage(job: &Job, stage: Option<&str>) -> Result<()> {
    let names: Vec<_> = job.stages.iter().map(|stage| stage.name.as_str()).collect();
    match stage {
        Some(stage) if !names.contains(&stage) => {
            Err(Problem::invalid_field("stage", format!("must be one of {}", names.join(", "))).into())
        }
        _ => Ok(()),
    }
}
