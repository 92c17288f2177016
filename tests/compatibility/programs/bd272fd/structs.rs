//! Every struct, with every field.

use std::{collections::BTreeMap, fmt::Debug};

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{from_value, json};
use slackwater_client::model::*;

pub const UUID: &str = "019b5673-2f40-7000-8000-8e3c41d2a7f0";

fn round_trip<T: Clone + PartialEq + Serialize + DeserializeOwned>(value: T) -> T {
    let text = serde_json::to_string(&value).unwrap();
    assert!(serde_json::from_str::<T>(&text).unwrap() == value.clone(), "{text}");
    value
}

fn text() -> String {
    "text".to_owned()
}

/// No literal has `..`, and every value has one possible type.
pub fn write_literals() {
    let uuid = UUID.parse().unwrap();
    let (executor, job, attempt) = (ExecutorId(uuid), JobId(uuid), AttemptId(uuid));
    let (at, sha256) = (Time(Time::EPOCH.0), Some(Checksum([7_u8; 32])));
    let dataset = DatasetId::of_stage(job, 0);

    round_trip(Dataset {
        id: dataset.clone(),
        group: text(),
        job: Some(job),
        job_name: Some(text()),
        stage: Some(text()),
        state: DatasetState::Complete,
        total: 1_u32,
        registered: 1_u32,
        released: 0_u32,
        is_complete: true,
        bytes: 1_u64,
        created_at: at,
        expires_at: Some(at),
        release_pending: false,
        release_reason: Some(text()),
        release_detail: Some(text()),
    });
    round_trip(Partition {
        index: 0_u32,
        bytes: 1_u64,
        sha256,
        executors: vec![executor],
        release_pending: false,
    });
    round_trip(Hold { id: HoldId(uuid), owner: text(), expires_at: at, is_read: false });
    let event = Event {
        id: 1_i64,
        at,
        kind: text(),
        actor: text(),
        message: text(),
        group: Some(text()),
        executor: Some(executor),
        job: Some(job),
        dataset: Some(dataset.clone()),
    };
    round_trip(Page { items: vec![event], next_cursor: Some(text()) });

    round_trip(Executor {
        id: executor,
        name: text(),
        host: Some(text()),
        group: text(),
        state: ExecutorState::Active,
        origin: Origin::External,
        slots: 1_u32,
        running: 1_u32,
        partitions: 1_u64,
        bytes: 1_u64,
        created_at: at,
        heartbeat_at: Some(at),
        idle_since: Some(at),
        drain_deadline: Some(at),
        explanation: text(),
        gone_reason: Some(text()),
    });
    let forecast = DrainForecast {
        id: executor,
        name: text(),
        group: text(),
        interrupted_tasks: 1_u32,
        moved_partitions: 1_u64,
        moved_bytes: 1_u64,
        lost_partitions: 1_u64,
        lost_bytes: 1_u64,
        lost_datasets: vec![dataset.clone()],
    };
    round_trip(JointDrain { dry_run: true, summary: text(), executors: vec![forecast] });

    round_trip(GroupStatus {
        slots: Slots { active: 1_u64, booting: 1_u64, draining: 1_u64, busy: 1_u64 },
        backlog: 1_u64,
        waiting_since: Some(at),
        bytes: 1_u64,
        explanation: text(),
        last_round_at: Some(at),
        launch_error: Some(text()),
    });
    round_trip(LaunchRequest { count: 1_u32 });
    let env = BTreeMap::from([(text(), text())]);
    round_trip(LauncherSpec::Local { command: Some(vec![text()]), env: Some(env.clone()) });
    round_trip(LauncherSpec::Kubernetes {
        namespace: Some(text()),
        image: text(),
        pod_template: Some(BTreeMap::from([(text(), json!({}))])),
    });
    round_trip(LauncherSpec::External {});

    let stage = Stage {
        name: text(),
        dataset: Some(dataset.clone()),
        tasks: TaskCounts {
            total: 5_u32,
            queued: 1_u32,
            running: 1_u32,
            succeeded: 1_u32,
            failed: 1_u32,
            cancelled: 1_u32,
        },
        ready_at: Some(at),
        started_at: Some(at),
        finished_at: Some(at),
    };
    round_trip(Job {
        id: job,
        group: text(),
        name: Some(text()),
        state: JobState::Failed,
        error: Some(text()),
        priority: 1_i32,
        max_running: Some(1_u32),
        on_failure: OnFailure::Continue,
        created_at: at,
        retried_at: Some(at),
        finished_at: Some(at),
        stages: vec![stage],
    });
    let attempts = vec![Attempt {
        id: attempt,
        job,
        stage: text(),
        index: 0_u32,
        executor,
        is_open: false,
        outcome: Some(AttemptOutcome::Lost),
        error: Some(text()),
        has_log: true,
        started_at: at,
        finished_at: Some(at),
    }];
    round_trip(Task { stage: text(), index: 0_u32, item: Some(text()), state: TaskState::Queued, attempts });

    round_trip(Registration {
        group: text(),
        slots: 1_u32,
        name: Some(text()),
        host: Some(text()),
        data_url: Some(text()),
        capabilities: Some(vec![text()]),
    });
    round_trip(Registered { id: executor, token: text(), data_key: text(), heartbeat_interval_ms: 1_u64 });
    let copy = PartitionCopy {
        dataset: text(),
        index: 0_u32,
        total: 1_u32,
        version: Some(attempt),
        bytes: Some(1_u64),
        sha256,
    };
    let finished = FinishedAttempt {
        attempt,
        outcome: ReportedOutcome::InputLost,
        output: Some(Output { bytes: 1_u64, sha256 }),
        error: Some(text()),
        log: Some(text()),
        lost_input: Some(copy.clone()),
    };
    round_trip(SyncRequest {
        seq: 1_u64,
        wait_ms: 1_u64,
        running: vec![attempt],
        finished: vec![finished],
        inventory: Some(vec![copy.clone()]),
        stored: vec![copy.clone()],
        removed: vec![copy.clone()],
        copy_failed: vec![copy.clone()],
        disk_free_bytes: Some(1_u64),
        leaving_in_ms: Some(1_u64),
    });
    let assignment = Assignment {
        attempt,
        job,
        stage: text(),
        index: 0_u32,
        item: Some(text()),
        command: Some(vec![text()]),
        env,
        cwd: Some(text()),
        payload: Some(json!({ "rows": 1 })),
        timeout_ms: Some(1_u64),
        has_inputs: false,
        output: Some(OutputTarget { dataset: dataset.clone(), index: 0_u32, total: 1_u32 }),
    };
    let source = Source {
        dataset,
        index: 0_u32,
        total: 1_u32,
        version: Some(attempt),
        bytes: 1_u64,
        sha256,
        url: text(),
        key: text(),
    };
    round_trip(SyncAnswer {
        state: SyncState::Active,
        start: vec![assignment],
        cancel: vec![attempt],
        delete: vec![copy],
        copy: vec![source],
        rejected: vec![RejectedCopy { dataset: text(), index: 0_u32, reason: text() }],
        send_inventory: true,
    });

    let id = TokenId(uuid);
    round_trip(Token { id, name: text(), role: Role::Viewer, groups: vec![text()], created_at: at });
    round_trip(NewToken { id, token: text() });
}

/// Sets each field of a struct that allows no literal.
macro_rules! set {
    ($value:expr, $($field:ident = $to:expr),+ $(,)?) => {{
        let mut value = $value;
        $(value.$field = $to;)+
        round_trip(value)
    }};
}

fn read<T: DeserializeOwned + Debug>(value: serde_json::Value) -> T {
    from_value(value).unwrap()
}

/// Those that were `non_exhaustive` from the start.
pub fn change_the_others() {
    let (second, never) = (Duration::from_secs(1), Lifetime::Never);
    let executor: ExecutorId = UUID.parse().unwrap();

    set!(read::<DatasetPatch>(json!({ "ttl": "1s" })), ttl = never);
    set!(read::<HoldRequest>(json!({ "ttl": "1min" })), ttl = second);
    set!(DrainRequest::default(), timeout = Some(second));
    set!(
        JointDrainRequest::default(),
        host = Some(text()),
        executors = Some(vec![executor]),
        timeout = Some(second)
    );
    set!(
        TokenSpec::new("name", Role::Admin, Vec::new()),
        name = text(),
        role = Role::Client,
        groups = Some(vec![text()]),
    );

    let allocation = set!(
        AllocationSpec::default(),
        enabled = Some(true),
        preset = Some(Preset::Steady),
        min_parallelism = Some(1_u32),
        max_parallelism = Some(1_u32),
        executor_parallelism = Some(1_u32),
        scheduler_backlog_timeout = Some(second),
        sustained_backlog_timeout = Some(second),
        scale_up = Some(ScaleUp::AtOnce),
        executor_idle_timeout = Some(second),
        spare_executors = Some(1_u32),
        surplus_idle_timeout = Some(never),
        scale_down = Some(ScaleDown::AtOnce),
        scale_down_cooldown = Some(second),
        drain_timeout = Some(second),
        boot_timeout = Some(second),
    );
    let allocation_policy: AllocationPolicy = set!(
        allocation.effective(),
        enabled = true,
        preset = Preset::Steady,
        min_parallelism = 1_u32,
        max_parallelism = Some(1_u32),
        executor_parallelism = 1_u32,
        scheduler_backlog_timeout = second,
        sustained_backlog_timeout = second,
        scale_up = ScaleUp::AtOnce,
        executor_idle_timeout = second,
        spare_executors = 1_u32,
        surplus_idle_timeout = never,
        scale_down = ScaleDown::AtOnce,
        scale_down_cooldown = second,
        drain_timeout = second,
        boot_timeout = second,
    );
    let data = set!(
        DataSpec::default(),
        result_ttl = Some(never),
        reported_ttl = Some(never),
        completion_timeout = Some(second),
        on_idle = Some(OnIdle::Hold),
    );
    let data_policy: DataPolicy = set!(
        data.effective(),
        result_ttl = never,
        reported_ttl = never,
        completion_timeout = second,
        on_idle = OnIdle::Hold,
    );
    let spec = set!(
        GroupSpec::new(LauncherSpec::External {}),
        launcher = LauncherSpec::External {},
        dynamic_allocation = Some(allocation),
        data = Some(data),
        paused = Some(true),
    );
    let settings: GroupSettings = set!(
        spec.effective(),
        launcher = LauncherSpec::External {},
        dynamic_allocation = allocation_policy,
        data = data_policy,
        paused = true,
    );
    set!(Group::new(text(), spec.clone()), name = text(), spec = spec, effective = settings);

    let point = json!({ "at": Time::EPOCH, "load": 0, "capacity": 0, "bytes": 0, "slot_seconds": 0, "work_seconds": 0, "launched": 0, "removed": 0 });
    let point = set!(
        read::<HistoryPoint>(point),
        at = Time::EPOCH,
        load = 1_u64,
        capacity = 1_u64,
        bytes = 1_u64,
        slot_seconds = 1_f64,
        work_seconds = 1_f64,
        launched = 1_u64,
        removed = 1_u64,
    );
    set!(read::<History>(json!({ "step": "1min", "points": [] })), step = second, points = vec![point]);

    let input = set!(
        InputSpec::stage("stage", InputMode::All),
        stage = Some(text()),
        dataset = Some("d".parse::<DatasetId>().unwrap()),
        mode = Some(InputMode::Each),
    );
    let stage = set!(
        StageSpec::default(),
        name = text(),
        command = Some(vec![text()]),
        items = Some(vec![text()]),
        count = Some(1_u32),
        inputs = Some(vec![input]),
        env = Some(BTreeMap::from([(text(), text())])),
        cwd = Some(text()),
        timeout = Some(second),
        max_attempts = Some(1_u32),
        output = Some(true),
        payload = Some(json!({ "rows": 1 })),
    );
    set!(
        JobSpec::new("group", Vec::new()),
        group = Some(text()),
        name = Some(text()),
        priority = Some(1_i32),
        max_running = Some(1_u32),
        on_failure = Some(OnFailure::Stop),
        result_ttl = Some(never),
        stages = vec![stage],
    );

    let mut problem = Problem::invalid_field("field", "message");
    let fault: FieldError = set!(problem.errors.remove(0), field = text(), message = text());
    set!(problem, status = 422_u16, code = text(), detail = text(), errors = vec![fault]);
}
