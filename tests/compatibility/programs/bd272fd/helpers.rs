//! The model's own functions and constants.

use serde_json::json;
use slackwater_client::model::{limits::*, *};

use crate::structs::UUID;

pub fn call_each() {
    let (second, job) = (Duration::from_secs(1), UUID.parse::<JobId>().unwrap());
    assert_eq!((Duration::from_mins(1) / 60, "1s".parse()), (Duration::from_millis(1000), Ok(second)));
    assert_eq!((second.as_millis(), second.to_std().as_secs(), second.to_string()), (1000, 1, "1s".into()));
    assert!(Duration::ZERO < second.back_off(3, Duration::MAX));
    assert_eq!((Time::EPOCH + second + second - second).since(Time::EPOCH), second);
    assert_eq!((Time::EPOCH + second).floor(Duration::from_mins(1)), Time::EPOCH);
    assert_eq!("never".parse::<Lifetime>().unwrap().end(Time::EPOCH), None);

    let dataset = DatasetId::of_stage(job, 0);
    assert!(dataset.is_reserved() && dataset.as_str().starts_with(DatasetId::RESERVED_PREFIX));
    assert_eq!(check_name("name", NAME_BYTES), Ok(()));
    assert_eq!("00".repeat(32).parse(), Ok(Checksum([0; 32])));
    assert_eq!(fill_placeholders("{index} {stem} {item}", Some("a.txt"), 7), "7 a a.txt");
    assert_eq!(text::count(2, "task"), "2 tasks");
    assert_eq!(text::clean_head("abc", 1) + &text::clean_tail("abc", 1), "ac");
    assert_eq!(Page::from_overfetch(vec![1, 2], 1, u8::to_string).next_cursor.as_deref(), Some("1"));

    assert!(DatasetState::Filling.is_live() && ExecutorState::Draining.is_serving());
    assert!(!LauncherSpec::External {}.can_launch() && LauncherSpec::KINDS.contains(&"local"));

    let stage = StageSpec::new("s", ["cat"]).with_input(InputSpec::dataset(dataset.clone(), InputMode::All));
    assert!(stage.keeps_output());
    let spec = JobSpec::read(json!({ "stages": [stage] })).unwrap();
    assert_eq!(spec.group(), JobSpec::DEFAULT_GROUP);
    let mut faults = Faults::default();
    spec.check(&mut faults);
    faults.add("field", "is wrong");
    assert!(faults.has("field"));
    assert_eq!(faults.into_result(), Err(Problem::invalid_field("field", "is wrong")));
    assert_eq!(
        (Problem::not_found("job", job).status, Problem::conflict("code", "detail").status),
        (404, 409)
    );

    assert!(Registration::default().check().is_err() && Registration::COPY == "copy");
    let finished = FinishedAttempt::new(UUID.parse().unwrap(), ReportedOutcome::Failed);
    let mut sync = SyncRequest { seq: 1, finished: vec![finished], ..SyncRequest::default() };
    assert_eq!((sync.sanitize(), sync.has_news(), sync.entries()), (Ok(()), true, 1));
    let (url, key) = (String::new(), String::new());
    let source = Source { dataset, index: 3, total: 4, version: None, bytes: 5, sha256: None, url, key };
    assert_eq!(source.copy().bytes, Some(5));

    let _: &[usize] = &[
        NAME_BYTES,
        DATASET_ID_BYTES,
        LABEL_BYTES,
        BODY_BYTES,
        FORM_BYTES,
        LARGE_BODY_BYTES,
        LARGE_BODIES_AT_ONCE,
        REQUESTS_AT_ONCE,
        WAITS_AT_ONCE,
        BODY_BYTES_PER_SECOND,
        PAYLOAD_DEPTH,
        FAULTS,
        STAGES,
        ITEM_BYTES,
        STAGE_BYTES,
        RUNNING_JOBS,
        EXECUTORS,
        COPIES_PER_EXECUTOR,
        ATTEMPTS_PER_SYNC,
        COPIES_PER_SYNC,
        DATASETS,
        HOLDS,
        COPIES_PER_ANSWER,
        DELETIONS_PER_ANSWER,
        LOG_BYTES,
        ERROR_BYTES,
    ];
    let _: &[u32] = &[TASKS, ATTEMPTS, SLOTS, PARALLELISM, LAUNCHES_AT_ONCE, DEFAULT_PAGE, PAGE];
    let _: &[u64] = &[PARTITION_BYTES, MIN_FREE_BYTES];
    let _: &[Duration] = &[BODY_TIME, WAIT, OUTAGE, HISTORY_RANGE];
}
