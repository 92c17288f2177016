//! Every stated limit, with the reason for its value.

use crate::Duration;

/// Group and stage names fit a Kubernetes label.
pub const NAME_BYTES: usize = 63;
/// A dataset id fits a file name with room for an index and a version.
pub const DATASET_ID_BYTES: usize = 128;
/// Free text that is shown in a table cell: names of jobs, executors, hosts and tokens.
pub const LABEL_BYTES: usize = 255;

/// Any request body but a job or a sync.
pub const BODY_BYTES: usize = 1 << 20;
/// A form of the dashboard, which may have a job's items pasted into it.
pub const FORM_BYTES: usize = 8 << 20;
/// Several times as many as the largest form has.
pub const FORM_FIELDS: usize = 200;
/// A million items of 100 bytes, or a full inventory.
pub const LARGE_BODY_BYTES: usize = 128 << 20;
/// Requests with a body above `BODY_BYTES` that one server reads at a time; each takes several times its size.
pub const LARGE_BODIES_AT_ONCE: usize = 4;
/// Requests that one server works on at a time, not counting syncs and waits. More would only queue.
pub const REQUESTS_AT_ONCE: usize = 512;
/// Requests with `?wait` on one server; each looks at the database every few seconds.
pub const WAITS_AT_ONCE: usize = 2000;
/// A body may take this long, and a second more for each `BODY_BYTES_PER_SECOND` that have come.
pub const BODY_TIME: Duration = Duration::from_secs(30);
pub const BODY_BYTES_PER_SECOND: usize = 64 << 10;
/// Levels of lists and objects in a payload. Wrapped in an answer, it must stay within any parser's limit.
pub const PAYLOAD_DEPTH: usize = 32;
/// Enough to mend a document in one go; a million bad items would otherwise give a million faults.
pub const FAULTS: usize = 100;

/// Stages of one job; every change to a job looks at all of them.
pub const STAGES: usize = 64;
/// Tasks of one job.
pub const TASKS: u32 = 10_000_000;
/// An item goes into an argument and a variable, which Linux limits to 128 KiB each.
pub const ITEM_BYTES: usize = 32 << 10;
/// A stage's command, environment and payload together; they are sent with every task.
pub const STAGE_BYTES: usize = 256 << 10;
/// Beyond this a task is broken, not unlucky.
pub const ATTEMPTS: u32 = 100;
/// Jobs that run in one group at a time; every server holds them all in memory.
pub const RUNNING_JOBS: usize = 50_000;

/// Slots of one executor.
pub const SLOTS: u32 = 10_000;
/// Executors of one group, beyond which no external one may register. Each may park one sync.
pub const EXECUTORS: usize = 10_000;
/// Slots of one group.
pub const PARALLELISM: u32 = 1_000_000;
/// Executors launched by one request or one round, so that a transaction stays short.
pub const LAUNCHES_AT_ONCE: u32 = 1000;
/// Copies on one executor; its whole inventory must fit in one sync.
pub const COPIES_PER_EXECUTOR: usize = 250_000;
/// Attempts in one list of a sync: a full executor's, and as many again that are being cancelled.
pub const ATTEMPTS_PER_SYNC: usize = 2 * SLOTS as usize;
/// Copies in one list of a sync: a full executor's, and as many again that nothing accounts for.
pub const COPIES_PER_SYNC: usize = 2 * COPIES_PER_EXECUTOR;
/// New partitions of reported datasets that one sync adds; each takes 500 bytes until it is saved.
pub const NEW_PARTITIONS_PER_SYNC: usize = 50_000;
/// Reported datasets that one sync creates; each takes 3,000 bytes until it is saved.
pub const NEW_DATASETS_PER_SYNC: usize = 10_000;
/// One partition; a dataset of the most tasks still sums to a `bigint`.
pub const PARTITION_BYTES: u64 = 512 << 30;
/// With less free space than this an executor is short of disk: a task's output would hardly fit.
pub const MIN_FREE_BYTES: u64 = 16 << 20;
/// Unreleased datasets of one group, beyond which no new one may be reported; all are held in memory.
pub const DATASETS: usize = 100_000;
/// Holds on one dataset, reads in flight included.
pub const HOLDS: usize = 10_000;
/// Hand-offs in one answer to a sync; each is a download.
pub const COPIES_PER_ANSWER: usize = 256;
/// Deletions in one answer to a sync; the rest follow in later ones.
pub const DELETIONS_PER_ANSWER: usize = 5000;
/// The tail of an attempt's standard error that is kept.
pub const LOG_BYTES: usize = 16 << 10;
/// The start of a longer one is kept too, since the first error often causes the rest.
pub const LOG_HEAD_BYTES: usize = 4 << 10;
/// The start of a failed attempt's standard output that is kept. It is in the database, like a log.
pub const FAILED_OUTPUT_BYTES: usize = 64 << 10;
/// Changes to one stage's definition; the earlier ones stay in memory while its job runs.
pub const REDEFINITIONS: usize = 100;
/// A stage's files together, as the command line sends them. Each task gets a tree of its own.
pub const FILES: usize = 100_000;
pub const FILES_BYTES: u64 = 64 << 30;
/// Points of a sweep in a job file; about as many as fit in the body of a job.
pub const POINTS: usize = 2_000_000;
/// The `PATH` that a submission gives to its stages.
pub const PATH_BYTES: usize = 16 << 10;
/// Items that one request adds to an open stage, or skips.
pub const ITEMS_PER_REQUEST: usize = 10_000;
/// Columns of a stage's items.
pub const COLUMNS: usize = 1000;
/// Attempts that wait on one executor for their turn.
pub const AHEAD_PER_EXECUTOR: usize = 1000;
/// The small partitions that one request fetches from an executor together.
pub const BATCH_BYTES: u64 = 1 << 20;
/// Partitions in one object, so that planning it stays a short transaction.
pub const PARTITIONS_PER_OBJECT: usize = 5000;
/// Partitions share an object up to this size. It is also a part of a larger upload, which is held in memory.
pub const PART_BYTES: u64 = 8 << 20;
/// Parts of one object, as S3 allows.
pub const PARTS: u64 = 10_000;
/// Uploads to one server at a time; each holds a few parts in memory.
pub const UPLOADS_AT_ONCE: usize = 32;
/// The start of an attempt's error that is kept.
pub const ERROR_BYTES: usize = 1000;

/// Items of a list when no `limit` is given.
pub const DEFAULT_PAGE: u32 = 100;
/// Items of one page of a list.
pub const PAGE: u32 = 1000;
/// A longer `?wait` is cut to this, which common proxies let through.
pub const WAIT: Duration = Duration::from_secs(60);
/// The outage that costs nothing: a launched executor waits this long for the control plane.
pub const OUTAGE: Duration = Duration::from_mins(60);
/// How far back a group's load, capacity and bytes are kept.
pub const HISTORY_RANGE: Duration = Duration::from_mins(7 * 24 * 60);
/// Different words of a newer server that a client keeps; each stays in memory.
pub const UNKNOWN_WORDS: usize = 1000;
/// Values in a body, besides a job's items and payloads and the lists of a sync. As a tree, each takes up to
/// 150 bytes however short it is written.
pub const BODY_VALUES: usize = 200_000;
/// Objects among those values; each takes 700 bytes.
pub const BODY_OBJECTS: usize = 20_000;
/// The memory that one server gives to the bodies of requests at a time, not counting the large ones.
pub const BODIES_MEMORY_BYTES: usize = 128 << 20;
/// The bytes of large syncs that one server reads at a time. Further ones wait.
pub const SYNCS_BYTES_AT_ONCE: usize = 2 * LARGE_BODY_BYTES;
/// One argument, or one `NAME=VALUE`. Linux starts no program with a longer one.
pub const STRING_BYTES: usize = (128 << 10) - 1;
/// A command with its placeholders filled. Linux allows a process this much by default.
pub const FILLED_COMMAND_BYTES: usize = 2 << 20;
/// The tasks in one answer to a sync, or in one page of tasks. At least one is always sent.
pub const ANSWER_BYTES: usize = 4 << 20;
/// Downloads from one server at a time; each has buffers of its own.
pub const READS_AT_ONCE: usize = 512;
/// A caller that takes nothing of an answer for this long is cut off. Proxies commonly allow as much.
pub const STALL_TIME: Duration = Duration::from_secs(60);
/// Requests that one server works on at a time for callers whom it does not know, or not yet.
pub const STRANGERS_AT_ONCE: usize = 64;
/// The body of a request without a token, which can only be the form for signing in.
pub const STRANGER_BODY_BYTES: usize = 16 << 10;
/// The time for that body, and for a connection's first request to begin.
pub const STRANGER_TIME: Duration = Duration::from_secs(10);
/// How long a report of demand may hold; a reporter that has died is noticed by then.
pub const DEMAND_TTL: Duration = Duration::from_mins(24 * 60);
/// One answer of an engine. Spark's has about 500 bytes for each worker and application.
pub const ENGINE_ANSWER_BYTES: usize = 32 << 20;
/// The problems of an engine that are kept; each application of Spark may have its own.
pub const ENGINE_PROBLEMS: usize = 10;
/// Names in one `resources`; a placement looks at each.
pub const RESOURCES: usize = 32;
/// Of one counted resource.
pub const RESOURCE_COUNT: u32 = 1_000_000;
/// Ids of one resource on one executor; a task may keep a file open for each of its own.
pub const RESOURCE_IDS: usize = 64;
/// No process runs in less, so a smaller number has lost its unit.
pub const MEMORY_BYTES: std::ops::RangeInclusive<u64> = 1 << 20..=1 << 50;
/// Pools of one group, besides its own; a round plans each.
pub const POOLS: usize = 16;
/// Files or numbered parts of one task. Their index is read in one piece.
pub const PARTS_PER_PARTITION: u32 = 20_000;
/// The path of such a file; macOS allows no more.
pub const PART_NAME_BYTES: usize = 1024;
/// One line that `partition_by` sends to a part; it is held in memory.
pub const LINE_BYTES: usize = 64 << 20;
/// Attempts of one stage that its usage is worked out from, on every refresh of its page.
pub const USAGE_SAMPLE: u32 = 5000;
/// Partitions of which one request fetches a part from an executor, and the largest part that comes with the answer.
pub const PARTS_PER_BATCH: usize = 64;
pub const BATCHED_PART_BYTES: u64 = 128 << 10;
/// The `options` of a `slurm` launcher, and the length of each. A list of nodes to exclude can be long.
pub const SLURM_OPTIONS: usize = 100;
pub const SLURM_OPTION_BYTES: usize = 16 << 10;
/// Its `setup`; the controller keeps a copy for each allocation.
pub const SLURM_SETUP_BYTES: usize = 64 << 10;
/// The longest that a launcher's script may be given. A stop is given up on after as long.
pub const SCRIPT_TIME: Duration = OUTAGE;
/// What `squeue` or a `list` script prints; a site's whole queue is smaller.
pub const LISTING_BYTES: u64 = 64 << 20;
/// Windows of one pool's `schedules`; a round looks at each.
pub const SCHEDULES: usize = 100;
/// Of one executor, in any currency.
pub const PRICE_PER_HOUR: f64 = 1e12;
/// Owners that a group names with a cap of their own.
pub const CAPPED_OWNERS: usize = 10_000;
/// The `labels` of one job. They are kept with its usage for years.
pub const JOB_LABELS: usize = 32;
/// Rows of one report of usage. The smallest are left out beyond that.
pub const USAGE_ROWS: usize = 50_000;
/// Webhooks of an installation; every event is matched against each.
pub const WEBHOOKS: usize = 200;
/// A webhook's URL, which may have a token in it.
pub const URL_BYTES: usize = 8 << 10;
/// The `groups` of one webhook.
pub const WEBHOOK_GROUPS: usize = 1000;
