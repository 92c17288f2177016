//! Every route of the API, as a method that is named like its operation in the OpenAPI document.
//!
//! ```no_run
//! # use slackwater_client::{Client, Result, model::JobState};
//! # async fn example(client: Client) -> Result<()> {
//! let failed = client.api().list_jobs().group("default").state(JobState::Failed).all().await?;
//! for job in failed {
//!     client.api().retry_job(job.id).await?;
//! }
//! # Ok(())
//! # }
//! ```
//!
//! Each option of a route is a method of its [`Call`], and takes a value or an `Option` of one.

mod dry_runs;
mod logs;
#[macro_use]
mod routes;

pub use dry_runs::{DryRun, Foreseeable};
pub use logs::LogPiece;
use reqwest::Method;
use serde::Serialize;
use slackwater_model::*;

use crate::Client;
pub use crate::call::{Call, Content, Reply};

/// The routes of one installation, from [`Client::api`].
#[derive(Clone, Copy, Debug)]
pub struct Api<'a>(&'a Client);

impl Client {
    /// Every route, with all of its options.
    pub fn api(&self) -> Api<'_> {
        Api(self)
    }
}

impl<T> Call<RetryJob, T> {
    /// Changes the job for the tasks that are left. A server of the first release ignores this.
    pub fn changes(self, changes: &RetryChanges) -> Self {
        self.body(changes)
    }
}

routes! {
    /// Lists groups.
    list_groups() -> Call<ListGroups, Page<Group>> {
        GET "/groups"
        query(limit: u32, cursor: &'a str)
    }
    /// A group's settings.
    get_group(name: &str) -> Call<GetGroup, Group> {
        GET "/groups/{name}"
    }
    /// Creates or replaces a group, from a [`GroupSpec`] or JSON of that shape.
    put_group(name: &str) -> Call<PutGroup, Group> {
        PUT "/groups/{name}"
        body(spec: impl Serialize)
        query(dry_run: bool)
        headers(if_match = "if-match": &'a str)
    }
    /// Changes some of a group's settings, by a JSON merge patch.
    patch_group(name: &str) -> Call<PatchGroup, Group> {
        PATCH "/groups/{name}"
        body(patch: impl Serialize)
        query(dry_run: bool)
        headers(if_match = "if-match": &'a str)
    }
    /// Deletes a group.
    delete_group(name: &str) -> Call<DeleteGroup, ()> {
        DELETE "/groups/{name}"
        query(force: bool, dry_run: bool)
    }
    /// What a group is doing now.
    get_group_status(name: &str) -> Call<GetGroupStatus, GroupStatus> {
        GET "/groups/{name}/status"
    }
    /// A group's load, capacity and bytes over time.
    get_group_history(name: &str) -> Call<GetGroupHistory, History> {
        GET "/groups/{name}/history"
        query(range: Duration)
    }
    /// Launches executors by hand.
    launch_executors(name: &str) -> Call<LaunchExecutors, Page<Executor>> {
        POST "/groups/{name}/launch"
        body(launch: LaunchRequest)
    }
    /// Reports the slots that are wanted for work other than the group's jobs.
    report_demand(name: &str) -> Call<ReportDemand, DemandStatus> {
        PUT "/groups/{name}/demand"
        body(demand: DemandReport)
    }
    /// Withdraws the reported demand.
    withdraw_demand(name: &str) -> Call<WithdrawDemand, ()> {
        DELETE "/groups/{name}/demand"
    }
    /// Lists executors, newest first.
    list_executors() -> Call<ListExecutors, Page<Executor>> {
        GET "/executors"
        query(group: &'a str, state: ExecutorState, host: &'a str, dataset: &'a DatasetId, limit: u32, cursor: &'a str)
    }
    /// An executor as it is now.
    get_executor(id: ExecutorId) -> Call<GetExecutor, Executor> {
        GET "/executors/{id}"
    }
    /// Stops an executor now.
    stop_executor(id: ExecutorId) -> Call<StopExecutor, Executor> {
        DELETE "/executors/{id}"
        query(dry_run: bool)
    }
    /// Drains an executor.
    drain_executor(id: ExecutorId) -> Call<DrainExecutor, Executor> {
        POST "/executors/{id}/drain"
        body(drain: DrainRequest)
        query(dry_run: bool)
    }
    /// Calls off a drain.
    call_off_drain(id: ExecutorId) -> Call<CallOffDrain, Executor> {
        DELETE "/executors/{id}/drain"
        query(dry_run: bool)
    }
    /// Drains several executors, so that none is handed another's data.
    drain_together() -> Call<DrainTogether, JointDrain> {
        POST "/drains"
        body(drain: JointDrainRequest)
        query(dry_run: bool)
    }
    /// Registers an executor.
    register_executor() -> Call<RegisterExecutor, Registered> {
        POST "/executors"
        body(registration: Registration)
    }
    /// Reports an executor's state, and gets its orders.
    sync_executor(id: ExecutorId) -> Call<SyncExecutor, SyncAnswer> {
        POST "/executors/{id}/sync"
        body(sync: SyncRequest)
    }
    /// Lists jobs, newest first.
    list_jobs() -> Call<ListJobs, Page<Job>> {
        GET "/jobs"
        query(group: &'a str, state: JobState, name: &'a str, known_as: &'a str, label: &'a str, owner: &'a str, limit: u32, cursor: &'a str)
    }
    /// Submits a job, from a [`JobSpec`] or JSON of that shape.
    submit_job() -> Call<SubmitJob, Job> {
        POST "/jobs"
        body(spec: impl Serialize)
        query(path: &'a str)
        headers(idempotency_key = "idempotency-key": &'a str, traceparent = "traceparent": &'a str)
    }
    /// A job as it is now, or with `wait` once it has ended.
    get_job(id: JobId) -> Call<GetJob, Job> {
        GET "/jobs/{id}"
        query(wait: Duration)
    }
    /// Those of a stage's tasks with these indexes that have finished, with their outputs if those are small.
    list_finished_tasks(id: JobId) -> Call<ListFinishedTasks, FinishedTasks> {
        GET "/jobs/{id}/finished"
        query(indexes: &'a Indexes, stage: &'a str, wait: Duration)
    }
    /// A job's whole definition, as JSON that can be submitted again.
    get_job_spec(id: JobId) -> Call<GetJobSpec, JobSpec> {
        GET "/jobs/{id}/spec"
        query(definition: u32, max_items: u32)
    }
    /// The memory and processor time of a job's attempts.
    get_job_usage(id: JobId) -> Call<GetJobUsage, JobUsage> {
        GET "/jobs/{id}/usage"
    }
    /// Changes a running job's priority or `max_running`.
    patch_job(id: JobId) -> Call<PatchJob, Job> {
        PATCH "/jobs/{id}"
        body(patch: JobPatch)
    }
    /// Cancels a job.
    cancel_job(id: JobId) -> Call<CancelJob, Job> {
        POST "/jobs/{id}/cancel"
        query(grace: Duration, dry_run: bool)
    }
    /// Runs again what failed, never ran or has lost its output, with any [`Call::changes`].
    retry_job(id: JobId) -> Call<RetryJob, Job> {
        POST "/jobs/{id}/retry"
        query(while_running: bool, remake_released: bool, dry_run: bool)
    }
    /// Adds items to an open stage, or closes it.
    add_items(id: JobId) -> Call<AddItems, Job> {
        POST "/jobs/{id}/items"
        body(items: NewItems)
    }
    /// The bytes of a job's result.
    read_job_result(id: JobId) -> Call<ReadJobResult, Content> {
        GET "/jobs/{id}/result"
        query(stage: &'a str, partial: bool)
        headers(range = "range": &'a str, if_range = "if-range": &'a str)
    }
    /// Releases a job's data.
    release_job_data(id: JobId) -> Call<ReleaseJobData, Page<Dataset>> {
        DELETE "/jobs/{id}/data"
        query(stage: &'a str, wait: Duration, force: bool, dry_run: bool)
    }
    /// Changes how long a job's data stays.
    patch_job_data(id: JobId) -> Call<PatchJobData, Page<Dataset>> {
        PATCH "/jobs/{id}/data"
        body(patch: DatasetPatch)
    }
    /// Calls off the pending release of a job's data.
    call_off_job_release(id: JobId) -> Call<CallOffJobRelease, Page<Dataset>> {
        DELETE "/jobs/{id}/release"
    }
    /// Lists a job's tasks in order.
    list_tasks(id: JobId) -> Call<ListTasks, Page<Task>> {
        GET "/jobs/{id}/tasks"
        query(stage: &'a str, state: TaskState, has_failed: bool, limit: u32, cursor: &'a str)
    }
    /// One run of a task.
    get_attempt(id: AttemptId) -> Call<GetAttempt, Attempt> {
        GET "/attempts/{id}"
    }
    /// What an attempt last wrote to standard error.
    get_attempt_log(id: AttemptId) -> Call<GetAttemptLog, Content> {
        GET "/attempts/{id}/log"
        query(offset: u64, wait: Duration)
    }
    /// The start of what a failed attempt wrote to standard output.
    read_attempt_output(id: AttemptId) -> Call<ReadAttemptOutput, Content> {
        GET "/attempts/{id}/output"
    }
    /// Sends the output that [`Call::bytes`] gives to the store, for an executor that nobody can reach.
    push_attempt_output(id: AttemptId) -> Call<PushAttemptOutput, PushedOutput> {
        PUT "/attempts/{id}/output"
    }
    /// Where the archive of a stage's `files` is now.
    get_files_source(id: &DatasetId) -> Call<GetFilesSource, Source> {
        GET "/datasets/{id}/source"
    }
    /// Lists an open attempt's inputs, and where each is now.
    list_attempt_inputs(id: AttemptId) -> Call<ListAttemptInputs, Page<Source>> {
        GET "/attempts/{id}/inputs"
        query(limit: u32, cursor: &'a str)
    }
    /// Lists datasets.
    list_datasets() -> Call<ListDatasets, Page<Dataset>> {
        GET "/datasets"
        query(group: &'a str, state: DatasetState, job: JobId, executor: ExecutorId, newest_first: bool, limit: u32, cursor: &'a str)
    }
    /// A dataset as it is now.
    get_dataset(id: &DatasetId) -> Call<GetDataset, Dataset> {
        GET "/datasets/{id}"
    }
    /// Changes how long a dataset stays.
    patch_dataset(id: &DatasetId) -> Call<PatchDataset, Dataset> {
        PATCH "/datasets/{id}"
        body(patch: DatasetPatch)
    }
    /// Releases a dataset.
    release_dataset(id: &DatasetId) -> Call<ReleaseDataset, Dataset> {
        DELETE "/datasets/{id}"
        query(wait: Duration, force: bool, dry_run: bool)
    }
    /// Calls off a dataset's pending release.
    call_off_release(id: &DatasetId) -> Call<CallOffRelease, Dataset> {
        DELETE "/datasets/{id}/release"
    }
    /// Lists a dataset's partitions in order.
    list_partitions(id: &DatasetId) -> Call<ListPartitions, Page<Partition>> {
        GET "/datasets/{id}/partitions"
        query(limit: u32, cursor: &'a str)
    }
    /// The bytes of a partition.
    read_partition(id: &DatasetId, index: u32) -> Call<ReadPartition, Content> {
        GET "/datasets/{id}/partitions/{index}"
        headers(range = "range": &'a str, if_range = "if-range": &'a str)
    }
    /// The files that a task wrote, or its numbered parts.
    list_parts(id: &DatasetId, index: u32) -> Call<ListParts, PartList> {
        GET "/datasets/{id}/partitions/{index}/parts"
    }
    /// The bytes of one of them, by its `name` or its `number`.
    read_part(id: &DatasetId, index: u32) -> Call<ReadPart, Content> {
        GET "/datasets/{id}/partitions/{index}/part"
        query(name: &'a str, number: u32)
        headers(range = "range": &'a str, if_range = "if-range": &'a str)
    }
    /// Creates a dataset whose partitions are then uploaded.
    create_dataset() -> Call<CreateDataset, Dataset> {
        POST "/datasets"
        body(spec: DatasetSpec)
    }
    /// Uploads the partition that [`Call::bytes`] gives. [`Client::upload_file`] takes one of any size.
    upload_partition(id: &DatasetId, index: u32) -> Call<UploadPartition, Partition> {
        PUT "/datasets/{id}/partitions/{index}"
    }
    /// The bytes of a stored input. The client's token must be the key that came with its URL.
    read_piece(address: &str) -> Call<ReadPiece, Content> {
        GET "/pieces/{address}"
        headers(range = "range": &'a str, if_range = "if-range": &'a str)
    }
    /// The bytes of several partitions, one after the other.
    read_partitions(id: &DatasetId) -> Call<ReadPartitions, Content> {
        GET "/datasets/{id}/content"
        query(indexes: &'a Indexes)
    }
    /// Releases several partitions.
    release_partitions(id: &DatasetId) -> Call<ReleasePartitions, Dataset> {
        DELETE "/datasets/{id}/partitions"
        query(indexes: &'a Indexes, force: bool, dry_run: bool)
    }
    /// Releases one partition.
    release_partition(id: &DatasetId, index: u32) -> Call<ReleasePartition, Dataset> {
        DELETE "/datasets/{id}/partitions/{index}"
        query(wait: Duration, force: bool, dry_run: bool)
    }
    /// Lists a dataset's holds.
    list_holds(id: &DatasetId) -> Call<ListHolds, Page<Hold>> {
        GET "/datasets/{id}/holds"
        query(limit: u32, cursor: &'a str)
    }
    /// Defers a dataset's release.
    take_hold(id: &DatasetId) -> Call<TakeHold, Hold> {
        POST "/datasets/{id}/holds"
        body(request: HoldRequest)
    }
    /// Makes a hold last longer.
    renew_hold(id: &DatasetId, hold: HoldId) -> Call<RenewHold, Hold> {
        PUT "/datasets/{id}/holds/{hold}"
        body(request: HoldRequest)
    }
    /// Ends a hold.
    end_hold(id: &DatasetId, hold: HoldId) -> Call<EndHold, ()> {
        DELETE "/datasets/{id}/holds/{hold}"
        query(dry_run: bool)
    }
    /// Lists events, newest first.
    list_events() -> Call<ListEvents, Page<Event>> {
        GET "/events"
        query(group: &'a str, kind: &'a str, executor: ExecutorId, job: JobId, dataset: &'a DatasetId, limit: u32, cursor: &'a str)
    }
    /// Has the server try all that work depends on.
    run_checks() -> Call<RunChecks, Checks> {
        GET "/checks"
    }
    /// Lists tokens, without their secrets.
    list_tokens() -> Call<ListTokens, Page<Token>> {
        GET "/tokens"
        query(name: &'a str, limit: u32, cursor: &'a str)
    }
    /// Creates a token. Its secret is in this answer only.
    create_token() -> Call<CreateToken, NewToken> {
        POST "/tokens"
        body(spec: TokenSpec)
    }
    /// Revokes a token.
    revoke_token(id: TokenId) -> Call<RevokeToken, ()> {
        DELETE "/tokens/{id}"
        query(dry_run: bool)
    }
    /// Revokes every token that has the `name`.
    revoke_tokens() -> Call<RevokeTokens, Page<Token>> {
        DELETE "/tokens"
        query(name: &'a str)
    }
    /// Who the caller is.
    get_identity() -> Call<GetIdentity, Identity> {
        GET "/whoami"
    }
    /// Revokes the caller's own token, if that came from `slackwater login`.
    log_out() -> Call<LogOut, ()> {
        POST "/logout"
    }
    /// Slot-hours and their cost.
    get_usage() -> Call<GetUsage, UsageReport> {
        GET "/usage"
        query(from: DateOrTime, to: DateOrTime, by: UsageBy, label: &'a str, group: &'a str)
    }
    /// The rows of that, for a spreadsheet.
    get_usage_csv() -> Call<GetUsageCsv, Content> {
        GET "/usage/csv"
        query(from: DateOrTime, to: DateOrTime, by: UsageBy, label: &'a str, group: &'a str)
    }
    /// Lists webhooks.
    list_webhooks() -> Call<ListWebhooks, Page<Webhook>> {
        GET "/webhooks"
        query(limit: u32, cursor: &'a str)
    }
    /// Creates a webhook. Its secret is in this answer only.
    create_webhook() -> Call<CreateWebhook, Webhook> {
        POST "/webhooks"
        body(spec: WebhookSpec)
    }
    /// A webhook as it is now.
    get_webhook(name: &str) -> Call<GetWebhook, Webhook> {
        GET "/webhooks/{name}"
    }
    /// Deletes a webhook, with what it has yet to deliver.
    delete_webhook(name: &str) -> Call<DeleteWebhook, ()> {
        DELETE "/webhooks/{name}"
    }
    /// Lists a webhook's deliveries, newest first.
    list_deliveries(name: &str) -> Call<ListDeliveries, Page<Delivery>> {
        GET "/webhooks/{name}/deliveries"
        query(state: DeliveryState, limit: u32, cursor: &'a str)
    }
    /// Tries again at once what a webhook has not delivered.
    retry_deliveries(name: &str) -> Call<RetryDeliveries, Webhook> {
        POST "/webhooks/{name}/retry"
    }
}
