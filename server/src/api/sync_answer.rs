//! The answer to a sync, written in bounded memory.

use std::{borrow::Cow, collections::BTreeMap};

use axum::{
    http::header,
    response::{IntoResponse, Response},
};
use serde::Serialize;
use serde_json::value::RawValue;
use slackwater_model::{
    AttemptId, DatasetId, Duration, JobId, OutputTarget, PartitionCopy, Payload, RejectedCopy, Resources,
    Source, Split, SyncState, limits,
};
use slackwater_planner::Start;
use slackwater_records::TaskKey;

use crate::{error::Error, use_cases::SyncReply};

/// A [`SyncAnswer`](slackwater_model::SyncAnswer) whose assignments are written already.
#[derive(Serialize)]
struct Answer {
    state: SyncState,
    start: Vec<Box<RawValue>>,
    cancel: Vec<AttemptId>,
    delete: Vec<PartitionCopy>,
    copy: Vec<Source>,
    rejected: Vec<RejectedCopy>,
    send_inventory: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    ahead: Vec<Box<RawValue>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    recall: Vec<AttemptId>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_drain_urgent: bool,
}

/// An [`Assignment`](slackwater_model::Assignment) that copies nothing from its stage.
#[derive(Serialize)]
struct Assignment<'a> {
    attempt: AttemptId,
    job: JobId,
    stage: &'a str,
    index: u32,
    item: Option<&'a str>,
    command: Option<Vec<String>>,
    env: Cow<'a, BTreeMap<String, String>>,
    cwd: Option<&'a str>,
    payload: Option<&'a Payload>,
    timeout_ms: Option<u64>,
    has_inputs: bool,
    output: Option<OutputTarget>,
    #[serde(skip_serializing_if = "<[u32]>::is_empty")]
    ok_exit_codes: &'a [u32],
    #[serde(skip_serializing_if = "Option::is_none")]
    files: Option<&'a DatasetId>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    worker: bool,
    #[serde(skip_serializing_if = "Resources::is_empty")]
    resources: &'a Resources,
    #[serde(skip_serializing_if = "Option::is_none")]
    split: Option<&'a Split>,
    #[serde(skip_serializing_if = "Option::is_none")]
    traceparent: Option<String>,
}

impl<'a> Assignment<'a> {
    fn new(start: &'a Start, item: Option<&'a str>) -> Self {
        let (stage, TaskKey { job, index, .. }) = (&*start.definition, start.task);
        let mut traceparent = start.trace.map(|trace| trace.traceparent(job, start.attempt, index));
        let mut env = Cow::Borrowed(&stage.env);
        // There every executor passes it on. But a warm worker only serves tasks that have the same `env`.
        if let Some(context) = traceparent.take_if(|_| !stage.has_workers) {
            env.to_mut().entry("TRACEPARENT".to_owned()).or_insert(context);
        }
        Self {
            attempt: start.attempt,
            job,
            stage: &stage.name,
            index,
            item,
            command: stage.command.as_ref().map(|command| stage.item_form.fill(command, item, index)),
            env,
            cwd: stage.cwd.as_deref(),
            payload: stage.payload.as_ref(),
            timeout_ms: stage.timeout.map(Duration::as_millis),
            has_inputs: !stage.inputs.is_empty(),
            output: stage.dataset.clone().map(|dataset| OutputTarget { dataset, index, total: start.total }),
            ok_exit_codes: &stage.ok_exit_codes,
            files: stage.files.as_ref(),
            worker: stage.has_workers,
            resources: &stage.resources,
            split: stage.split.as_ref(),
            traceparent,
        }
    }
}

impl SyncReply {
    /// What does not fit is not listed by the next sync, and so is sent then.
    fn into_json(self) -> serde_json::Result<Vec<u8>> {
        let Self {
            state,
            starts,
            due,
            recall,
            cancel,
            delete,
            copy,
            rejected,
            send_inventory,
            is_drain_urgent,
        } = self;
        let (mut start, mut bytes) = (Vec::new(), 0);
        for (order, item) in &starts {
            let written = serde_json::value::to_raw_value(&Assignment::new(order, item.as_deref()))?;
            bytes += written.get().len();
            start.push(written);
            if bytes >= limits::ANSWER_BYTES {
                break;
            }
        }
        let ahead = start.split_off(due.min(start.len()));
        serde_json::to_vec(&Answer {
            state,
            start,
            cancel,
            delete,
            copy,
            rejected,
            send_inventory,
            ahead,
            recall,
            is_drain_urgent,
        })
    }
}

impl IntoResponse for SyncReply {
    fn into_response(self) -> Response {
        self.into_json()
            .map(|json| ([(header::CONTENT_TYPE, "application/json")], json))
            .map_err(Error::bug)
            .into_response()
    }
}
